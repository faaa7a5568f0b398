//! One connection to one server. A connection that has failed is never used again, since a late reply may be on its way.

use std::path::PathBuf;
use std::time::Duration;

use redis::io::tcp::TcpSettings;
use redis::{
    Client, ClientTlsConfig, Cmd, ConnectionAddr, FromRedisValue, InfoDict, IntoConnectionInfo, RedisConnectionInfo,
    RedisResult, TlsCertificates, Value,
};

use super::fault::Fault;
use super::scripts;
use super::settings::Settings;
use super::url::{Address, Login, Topology};
use crate::error::{At, Error, Result};

/// How long a server may stay silent before the request is sent again, perhaps to another.
const REPLY_WAIT: Duration = Duration::from_secs(5);
/// Connecting and finding the masters take no work, so there silence means sooner that the server is gone.
const GREETING_WAIT: Duration = Duration::from_secs(2);
const OLDEST_MAJOR_VERSION: u32 = 7;

/// Makes connections.
pub struct Dialer {
    pub settings: Settings,
    certificates: TlsCertificates,
}

pub struct Link {
    pub address: Address,
    connection: redis::Connection,
}

impl Dialer {
    pub fn new(settings: &Settings) -> Result<Self> {
        let read = |path: &PathBuf| match std::fs::read(path).at(path)? {
            pem if pem.windows(10).any(|text| text == b"-----BEGIN") => Ok(pem),
            _ => {
                Err(Error::Refused(format!("{} is not a PEM file; give certificates and keys as PEM", path.display())))
            }
        };
        let client_tls = match &settings.identity {
            Some((certificate, key)) => {
                Some(ClientTlsConfig { client_cert: read(certificate)?, client_key: read(key)? })
            }
            None => None,
        };
        let root_cert = settings.ca_file.as_ref().map(read).transpose()?;
        Ok(Self { settings: settings.clone(), certificates: TlsCertificates { client_tls, root_cert } })
    }

    /// A connection for asking where the masters are.
    pub fn guide(&self, address: &Address) -> Result<Link, Fault> {
        match self.settings.url.topology {
            Topology::Sentinel { .. } => self.dial(address, &self.settings.sentinel_login, 0),
            _ => self.dial(address, &self.settings.url.login, 0),
        }
    }

    /// A connection to a master that is fit to hold a volume, and has the scripts.
    pub fn master(&self, address: &Address) -> Result<Link, Fault> {
        let mut link = self.dial(address, &self.settings.url.login, self.settings.url.database)?;
        self.vet(address, &link.info()?)?;
        let mut loads = redis::pipe();
        for script in scripts::all() {
            loads.cmd("SCRIPT").arg("LOAD").arg(&script.source);
        }
        link.send(&loads.get_packed_pipeline())?;
        for _ in scripts::all() {
            link.receive()??;
        }
        link.wait_at_most(REPLY_WAIT.min(self.settings.timeout)).map_err(|error| Fault::of(address, &error))?;
        Ok(link)
    }

    fn dial(&self, address: &Address, login: &Login, database: u16) -> Result<Link, Fault> {
        let wait = GREETING_WAIT.min(self.settings.timeout);
        let connect = || {
            let connection = self.client(address, login, database)?.get_connection_with_timeout(wait)?;
            let link = Link { address: address.clone(), connection };
            link.wait_at_most(wait).map(|()| link)
        };
        connect().map_err(|error| Fault::of(address, &error))
    }

    fn client(&self, address: &Address, login: &Login, database: u16) -> RedisResult<Client> {
        let mut greeting = RedisConnectionInfo::default().set_db(database.into()).set_skip_set_lib_name();
        if let Some(username) = &login.username {
            greeting = greeting.set_username(username);
        }
        if let Some(password) = &login.password {
            greeting = greeting.set_password(&password.0);
        }
        let (Address { host, port }, tls) = (address.clone(), self.settings.url.tls);
        let target = match tls {
            true => ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None },
            false => ConnectionAddr::Tcp(host, port),
        };
        // With no lingering, the kernel does not go on delivering a commit after its connection was given up.
        let tcp = TcpSettings::default().set_nodelay(true).set_linger_time(Duration::ZERO);
        let info = target.into_connection_info()?.set_redis_settings(greeting).set_tcp_settings(tcp);
        if tls { Client::build_with_tls(info, self.certificates.clone()) } else { Client::open(info) }
    }

    fn vet(&self, address: &Address, info: &InfoDict) -> Result<(), Fault> {
        let field = |name| info.get::<String>(name).unwrap_or_default().escape_debug().to_string();
        let (version, policy) = (field("redis_version"), field("maxmemory_policy"));
        let major: u32 = version.split('.').next().and_then(|major| major.parse().ok()).unwrap_or_default();
        let why = if major < OLDEST_MAJOR_VERSION {
            format!("has version {version}; upgrade it to {OLDEST_MAJOR_VERSION}.0 or later")
        } else if [field("redis_mode"), field("server_mode")].contains(&"sentinel".into()) {
            "is a sentinel; use a redis+sentinel:// url".into()
        } else if field("cluster_enabled") == "1" && self.settings.url.topology != Topology::Cluster {
            "is part of a cluster; use a redis+cluster:// url".into()
        } else if field("loading") == "1" {
            return Err(Fault::NotReady(format!("Redis at {address} is still loading its data")));
        } else if field("role") != "master" {
            return Err(Fault::Unreachable(format!("Redis at {address} is a replica, and vastfs needs the master")));
        } else if policy != "noeviction" {
            format!("has `maxmemory-policy {policy}`, so it may drop files; set `maxmemory-policy noeviction`")
        } else if field("aof_enabled") != "1" {
            "keeps no append-only file, so a restart would lose files; set `appendonly yes`".into()
        } else {
            return Ok(());
        };
        Err(Fault::refused(address, &why))
    }
}

impl Link {
    fn wait_at_most(&self, wait: Duration) -> RedisResult<()> {
        self.connection.set_read_timeout(Some(wait))?;
        self.connection.set_write_timeout(Some(wait))
    }

    pub fn send(&mut self, commands: &[u8]) -> Result<(), Fault> {
        self.connection.send_packed_command(commands).map_err(|error| Fault::of(&self.address, &error))
    }

    /// The outer fault is that of the connection, and the inner one the server's answer.
    pub fn receive(&mut self) -> Result<Result<Value, Fault>, Fault> {
        match self.connection.recv_response() {
            Ok(Value::ServerError(error)) => Ok(Err(Fault::of(&self.address, &error.into()))),
            Ok(value) => Ok(Ok(value)),
            Err(error) if error.is_timeout() => {
                Err(Fault::Unreachable(format!("Redis at {} does not answer", self.address)))
            }
            Err(error) => Err(Fault::of(&self.address, &error)),
        }
    }

    pub fn ask<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T, Fault> {
        self.send(&command.get_packed_command())?;
        parse(self.receive()??).map_err(Fault::Fatal)
    }

    pub fn info(&mut self) -> Result<InfoDict, Fault> {
        self.ask(&redis::cmd("INFO"))
    }
}

/// The parser's own error would quote the reply, which may hold the content of files.
pub fn parse<T: FromRedisValue>(reply: Value) -> Result<T> {
    T::from_redis_value(reply).map_err(|_| Error::Io("Redis sent a reply of an unexpected form".into()))
}
