//! The one table from [`Error`] to S3's codes.

use http::StatusCode;
use s3s::{S3Error, S3ErrorCode as Code};

use crate::error::Error;

/// A refusal with a code that s3s does not know.
pub fn custom(status: StatusCode, code: &'static str, message: impl Into<String>) -> S3Error {
    let mut error = S3Error::with_message(Code::Custom(code.into()), message.into());
    error.set_status_code(status);
    error
}

impl From<Error> for S3Error {
    fn from(error: Error) -> Self {
        // The text of a fault names the server's files and hosts, so it goes to the log and not to the client.
        if error.is_fault() {
            log::error!("{error}");
        }
        let plain = |code, message: &str| Self::with_message(code, message.to_owned());
        let conflict = |code, message: &str| custom(StatusCode::CONFLICT, code, message);
        match &error {
            Error::NotFound => plain(Code::NoSuchKey, "there is no such key"),
            Error::Exists => plain(Code::PreconditionFailed, "the object is not as the request's condition asks"),
            Error::NotDirectory => conflict(
                "KeyConflict",
                "a leading part of the key is a file or a link, so it cannot be a directory too",
            ),
            Error::IsDirectory => {
                conflict("KeyConflict", "the key is a directory, so it cannot be a file too; delete the keys under it")
            }
            Error::NotEmpty => {
                plain(Code::BucketNotEmpty, "the bucket holds objects, or files that only a mount shows")
            }
            Error::Pinned => conflict("InvalidBucketState", &error.to_string()),
            Error::Unlistable => custom(
                StatusCode::BAD_REQUEST,
                "SuperLargeDirectory",
                "the listing reaches a super-large directory; list a deeper prefix, or use `vastfs scan`",
            ),
            Error::NameTooLong => plain(Code::KeyTooLongError, "a part of the key between slashes is over 255 bytes"),
            Error::TooLarge => plain(Code::EntityTooLarge, "the object is larger than the limit"),
            Error::OverQuota => custom(StatusCode::FORBIDDEN, "QuotaExceeded", error.to_string()),
            Error::NotPermitted | Error::ReadOnly => plain(Code::AccessDenied, &error.to_string()),
            Error::Unsupported | Error::CrossStore => plain(Code::NotImplemented, &error.to_string()),
            Error::Invalid(_) | Error::TooManyLinks | Error::NoAttribute | Error::PastEnd => {
                plain(Code::InvalidArgument, &error.to_string())
            }
            Error::Stale | Error::Locked | Error::Deadlock | Error::Interrupted | Error::ClosedPipe => {
                plain(Code::ServiceUnavailable, "the object changed during the request; try again")
            }
            Error::Full(_) => custom(StatusCode::INSUFFICIENT_STORAGE, "InsufficientStorage", "the volume is full"),
            Error::Io(_) => {
                plain(Code::ServiceUnavailable, "a store or a disk failed; the gateway's log has the cause")
            }
            Error::Damaged(_) | Error::PackGone(_) | Error::Refused(_) => {
                plain(Code::InternalError, "the volume is damaged or misconfigured; the gateway's log has the cause")
            }
        }
    }
}

/// For the result of work in which `NotFound` can only mean the bucket.
pub fn in_bucket(error: Error) -> S3Error {
    match error {
        Error::NotFound => S3Error::with_message(Code::NoSuchBucket, "there is no such bucket"),
        other => other.into(),
    }
}
