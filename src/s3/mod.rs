//! The gateway: S3 and public HTTP over the filer. It only translates: a bucket is a child of the root directory, and a
//! key is a path below it.
//!
//! Each connection has a thread, which reads a request, calls the filer and writes the answer. So nothing is handed from
//! thread to thread, and `async` functions here may block: a slow client or store stalls only its own connection.
//!
//! A request goes through `server` and `link` (sockets), `front` (limits), s3s (signatures and XML), `access` (who may
//! do what) and `service` (the operations).

mod access;
mod batch;
mod buckets;
mod conditions;
mod copy;
mod delete;
mod digests;
mod errors;
mod etag;
mod front;
mod get;
mod headers;
mod keys;
mod link;
mod listing;
mod multipart;
mod patience;
mod put;
mod server;
mod service;
mod settings;
mod uploads;
mod walk;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use crate::filer::Filer;
pub use server::Server;
pub use settings::GatewaySettings;

/// What the operations share.
struct Gateway {
    filer: Arc<Filer>,
    settings: GatewaySettings,
    batches: batch::Batches,
    /// The memory that the bodies of small objects take.
    buffered_bytes: AtomicUsize,
}
