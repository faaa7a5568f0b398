//! What can go wrong with one attempt at a request, sorted by what to do about it.

use redis::RedisError;

use super::url::Address;
use crate::error::Error;

#[derive(Debug, Clone)]
pub enum Fault {
    /// The connection failed, or led to no master. The request may have run.
    Unreachable(String),
    /// The server is loading, busy or no longer the master. The request wrote nothing.
    NotReady(String),
    /// Another node of the cluster has the slot for good, or has this key while the slot moves.
    Redirected { to: Address, for_good: bool },
    /// The server refused this attempt without looking for the receipt of an earlier one.
    DiskFull(String),
    /// Trying again would not help.
    Fatal(Error),
}

/// The key of a place is not on the server that should have it.
pub fn lost(server: &Address, key: &str) -> Error {
    Error::Damaged(format!(
        "Redis at {server} has lost the key {}, as after FLUSHALL or a restart without its files; restore it from a backup",
        key.escape_debug()
    ))
}

impl Fault {
    pub fn refused(server: &Address, why: &str) -> Self {
        Self::Fatal(Error::Refused(format!("Redis at {server} {why}")))
    }

    pub fn login_refused(server: &Address) -> Self {
        Self::refused(server, "refused the login; check the user and the password in the settings")
    }

    pub fn of(server: &Address, error: &RedisError) -> Self {
        let (code, detail) = (error.code().unwrap_or_default(), error.detail().unwrap_or_default());
        let said = || format!("Redis at {server}: {code} {}", detail.replace(char::is_control, " "));
        if let Some((target, _slot)) = error.redirect_node()
            && let Some((host, port)) = target.rsplit_once(':')
            && let Ok(port) = port.parse()
        {
            return Self::Redirected { to: server.peer(host, port), for_good: code == "MOVED" };
        }
        match code {
            "" if error.is_timeout() => Self::Unreachable(format!("Redis at {server} does not answer")),
            "" => Self::Unreachable(format!("Redis at {server}: {error}")),
            "LOADING" | "BUSY" | "TRYAGAIN" | "CLUSTERDOWN" | "MASTERDOWN" | "READONLY" | "NOREPLICAS" | "NOSCRIPT"
            | "UNBLOCKED" => Self::NotReady(said()),
            "NOAUTH" | "WRONGPASS" => Self::login_refused(server),
            "OOM" => Self::Fatal(Error::Full(format!("Redis at {server} is full; raise `maxmemory`, or delete files"))),
            "MISCONF" if detail.contains("No space left") => Self::DiskFull(said()),
            "NOPERM" => Self::Fatal(Error::Refused(format!("{}; allow it with ACL SETUSER", said()))),
            "LOST" => Self::Fatal(lost(server, detail.split(' ').next().unwrap_or_default())),
            "DAMAGED" | "WRONGTYPE" => Self::Fatal(Error::Damaged(format!("{}; restore it from a backup", said()))),
            _ => Self::Fatal(Error::Io(said())),
        }
    }

    pub fn into_error(self) -> Error {
        match self {
            Self::Unreachable(why) | Self::NotReady(why) | Self::DiskFull(why) => Error::Io(why),
            Self::Redirected { to, .. } => Error::Io(format!("Redis Cluster keeps redirecting, last to {to}")),
            Self::Fatal(error) => error,
        }
    }
}
