//! One connection to one server. A connection that has failed is never used again, since a late reply may be on its way.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use redis::{Cmd, FromRedisValue, InfoDict, Parser, Value};
use rustls::{ClientConfig, ClientConnection, StreamOwned};

use super::fault::Fault;
use super::scripts;
use super::settings::Settings;
use super::socket::Socket;
use super::url::{Address, Login, Topology};
use crate::error::{Error, Result};
use crate::store::tls;

/// How long a server may stay silent before the request is sent again, perhaps to another.
const REPLY_WAIT: Duration = Duration::from_secs(5);
/// Connecting and finding the masters take no work, so there silence means sooner that the server is gone.
const GREETING_WAIT: Duration = Duration::from_secs(2);
const OLDEST_MAJOR_VERSION: u32 = 7;

/// Makes connections.
pub struct Dialer {
    pub settings: Settings,
    tls: Option<Arc<ClientConfig>>,
}

/// The connections of the `redis` crate are not used because they hide their sockets.
enum Stream {
    Plain(Socket),
    Tls(Box<StreamOwned<ClientConnection, Socket>>),
}

pub struct Link {
    pub address: Address,
    stream: Stream,
    parser: Parser,
}

impl Dialer {
    pub fn new(settings: &Settings) -> Result<Self> {
        let identity = settings.identity.as_ref().map(|(certificate, key)| (certificate.as_path(), key.as_path()));
        let tls = settings.url.tls.then(|| tls::config("redis", settings.ca_file.as_deref(), identity));
        Ok(Self { settings: settings.clone(), tls: tls.transpose()? })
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
        let waits = link.stream.socket().wait_at_most(REPLY_WAIT.min(self.settings.timeout));
        waits.map(|()| link).map_err(|error| Fault::of(address, &error.into()))
    }

    fn dial(&self, address: &Address, login: &Login, database: u16) -> Result<Link, Fault> {
        let stream = self.connect(address).map_err(|error| Fault::of(address, &error.into()))?;
        let mut link = Link { address: address.clone(), stream, parser: Parser::new() };
        if let Some(password) = &login.password {
            link.send(&redis::cmd("AUTH").arg(&login.username).arg(&password.0).get_packed_command())?;
            // The server's own words might quote the password.
            link.receive()?.map_err(|fault| match fault {
                Fault::Fatal(_) => Fault::login_refused(address),
                passing => passing,
            })?;
        }
        if database != 0 {
            link.send(&redis::cmd("SELECT").arg(database).get_packed_command())?;
            link.receive()??;
        }
        Ok(link)
    }

    fn connect(&self, address: &Address) -> io::Result<Stream> {
        let socket = Socket::connect(address, GREETING_WAIT.min(self.settings.timeout))?;
        let Some(config) = &self.tls else { return Ok(Stream::Plain(socket)) };
        let name = address.host.clone().try_into().map_err(io::Error::other)?;
        let session = ClientConnection::new(config.clone(), name).map_err(io::Error::other)?;
        Ok(Stream::Tls(Box::new(StreamOwned::new(session, socket))))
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

impl Stream {
    fn socket(&self) -> &Socket {
        match self {
            Self::Plain(socket) => socket,
            Self::Tls(stream) => &stream.sock,
        }
    }
}

impl Link {
    pub fn send(&mut self, commands: &[u8]) -> Result<(), Fault> {
        let sent = match &mut self.stream {
            Stream::Plain(socket) => socket.write_all(commands),
            Stream::Tls(stream) => stream.write_all(commands).and_then(|()| stream.flush()),
        };
        sent.map_err(|error| Fault::of(&self.address, &error.into()))
    }

    /// The outer fault is that of the connection, and the inner one the server's answer.
    pub fn receive(&mut self) -> Result<Result<Value, Fault>, Fault> {
        let reply = match &mut self.stream {
            Stream::Plain(socket) => self.parser.parse_value(socket),
            Stream::Tls(stream) => self.parser.parse_value(stream),
        };
        match reply {
            Ok(Value::ServerError(error)) => Ok(Err(Fault::of(&self.address, &error.into()))),
            Ok(value) => Ok(Ok(value)),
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
