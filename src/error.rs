//! The one error type of vastfs, and its table to errno.

use std::io;
use std::path::Path;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Routine outcomes carry no text, so that they cost nothing to make. Faults say what failed and what to do next.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("no such file or directory")]
    NotFound,
    #[error("it already exists")]
    Exists,
    #[error("not a directory")]
    NotDirectory,
    #[error("it is a directory")]
    IsDirectory,
    #[error("the directory is not empty")]
    NotEmpty,
    #[error("a name or a link target is too long")]
    NameTooLong,
    #[error("a super-large directory cannot be listed; use `vastfs scan`")]
    Unlistable,
    #[error("it is, or holds, a super-large directory or the location of a store")]
    Pinned,
    #[error("the two paths are in different stores")]
    CrossStore,
    #[error("the file was removed or replaced")]
    Stale,
    #[error("operation not permitted")]
    NotPermitted,
    #[error("operation not supported")]
    Unsupported,
    #[error("too many links")]
    TooManyLinks,
    #[error("the file would be too large")]
    TooLarge,
    #[error("no such extended attribute")]
    NoAttribute,
    #[error("the offset is past the last data of the file")]
    PastEnd,
    #[error("the file is locked")]
    Locked,
    #[error("waiting for the lock would deadlock")]
    Deadlock,
    #[error("interrupted")]
    Interrupted,
    #[error("the quota is used up")]
    OverQuota,
    #[error("the volume is open read-only")]
    ReadOnly,
    #[error("invalid argument: {0}")]
    Invalid(&'static str),
    #[error("the reader of the output has gone")]
    ClosedPipe,
    /// The disk, the store or the object store has no room.
    #[error("{0}")]
    Full(String),
    /// Stored bytes fail their checksum or do not decode.
    #[error("{0}")]
    Damaged(String),
    /// The pack is not in the data root. Compaction may have moved its blobs, so read the inode again.
    #[error("pack {0} is missing from the data root")]
    PackGone(String),
    /// A store, a disk or the network failed. A commit that ends in this may or may not have been applied.
    #[error("{0}")]
    Io(String),
    /// Settings, arguments or the state of the volume forbid the request. The text gives the next step.
    #[error("{0}")]
    Refused(String),
}

impl Error {
    /// Wraps an error of the operating system with the path that it concerns.
    pub fn io(path: impl AsRef<Path>, error: impl Into<io::Error>) -> Self {
        let error = error.into();
        let text = format!("{}: {error}", path.as_ref().display());
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::Full(text),
            io::ErrorKind::BrokenPipe => Self::ClosedPipe,
            _ => Self::Io(text),
        }
    }

    /// The operating system would not start a thread.
    pub fn no_thread(error: io::Error) -> Self {
        Self::Io(format!("starting a thread: {error}"))
    }

    /// For people: puts the path or name that the error concerns before its text.
    pub fn about(self, subject: impl std::fmt::Display) -> Self {
        let text = format!("{subject}: {self}");
        match self {
            Self::ClosedPipe => self,
            Self::Full(_) => Self::Full(text),
            Self::Damaged(_) | Self::PackGone(_) => Self::Damaged(text),
            Self::Io(_) => Self::Io(text),
            _ => Self::Refused(text),
        }
    }

    /// Whether an operator should hear of it, as opposed to an outcome that callers meet every day.
    pub fn is_fault(&self) -> bool {
        matches!(self, Self::Full(_) | Self::Damaged(_) | Self::PackGone(_) | Self::Io(_) | Self::Refused(_))
    }

    pub fn errno(&self) -> i32 {
        match self {
            Self::NotFound => libc::ENOENT,
            Self::Exists => libc::EEXIST,
            Self::NotDirectory => libc::ENOTDIR,
            Self::IsDirectory => libc::EISDIR,
            Self::NotEmpty => libc::ENOTEMPTY,
            Self::NameTooLong => libc::ENAMETOOLONG,
            Self::Unlistable | Self::Unsupported => libc::EOPNOTSUPP,
            Self::Pinned => libc::EBUSY,
            Self::CrossStore => libc::EXDEV,
            Self::Stale => libc::ESTALE,
            Self::NotPermitted => libc::EPERM,
            Self::TooManyLinks => libc::EMLINK,
            Self::TooLarge => libc::EFBIG,
            Self::NoAttribute => libc::ENODATA,
            Self::PastEnd => libc::ENXIO,
            Self::Locked => libc::EAGAIN,
            Self::Deadlock => libc::EDEADLK,
            Self::Interrupted => libc::EINTR,
            Self::OverQuota => libc::EDQUOT,
            Self::ReadOnly => libc::EROFS,
            Self::Invalid(_) => libc::EINVAL,
            Self::ClosedPipe => libc::EPIPE,
            Self::Full(_) => libc::ENOSPC,
            Self::Damaged(_) | Self::PackGone(_) | Self::Io(_) | Self::Refused(_) => libc::EIO,
        }
    }
}

/// Adds the path to an error of the operating system: `fs::read(&path).at(&path)?`.
pub trait At<T> {
    fn at(self, path: impl AsRef<Path>) -> Result<T>;
}

impl<T, E: Into<io::Error>> At<T> for Result<T, E> {
    fn at(self, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|error| Error::io(path, error))
    }
}
