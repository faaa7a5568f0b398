//! The connection to a bucket, for callers that block. Every request runs on a small runtime of its own, and ends in a
//! bounded time. An object counts as absent only when a listing of the bucket says so too.

use std::ops::Range;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use bytes::Bytes;
use object_store::aws::AmazonS3;
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path;
use object_store::{BackoffConfig, ClientOptions, GetOptions, ObjectStore, RetryConfig};
use tokio::runtime::Runtime;

use super::settings::{Settings, variable};
use crate::error::{Error, Result};

const THREADS: usize = 2;
/// A request gets a second more for each so many bytes that it carries.
const SLOWEST_BYTES_PER_SECOND: u64 = 128 << 10;
const MESSAGE_CHARS: usize = 500;

pub type Answer<T> = object_store::Result<T>;

pub struct Client {
    /// Tries again on another connection when one falls silent.
    pub quick: AmazonS3,
    /// For uploads, during which the server is silent for as long as they take.
    pub patient: AmazonS3,
    /// How long a silence is taken for a stall.
    pub stall: Duration,
    name: String,
    timeout: Duration,
}

impl Client {
    /// Runs requests that carry about `bytes` in all, within the time limit.
    pub async fn limit<T>(&self, bytes: u64, requests: impl Future<Output = Answer<T>>) -> Result<T> {
        let limit = self.timeout + Duration::from_secs(bytes / SLOWEST_BYTES_PER_SECOND);
        let silence = |_| Error::Io(format!("{}: the object store gave no answer in {limit:?}", self.name));
        tokio::time::timeout(limit, requests).await.map_err(silence)?.map_err(|error| self.explain(&error))
    }

    /// The part of `range` that the object has, and the object's size.
    pub async fn read(&self, path: &Path, range: Range<u64>) -> Answer<(Bytes, u64)> {
        let object = self.quick.get_opts(path, GetOptions::new().with_range(Some(range))).await?;
        let size = object.meta.size;
        Ok((object.bytes().await?, size))
    }

    /// A missing bucket, and a proxy with nothing behind it, answer 404 as well; a listing tells them apart.
    pub async fn unless_absent<T, F: Future<Output = Answer<T>>>(
        &self,
        path: &Path,
        request: impl Fn() -> F,
    ) -> Answer<Option<T>> {
        match request().await {
            Err(object_store::Error::NotFound { .. }) => {}
            answer => return answer.map(Some),
        }
        let first = PaginatedListOptions { max_keys: Some(1), ..Default::default() };
        let listed = self.quick.list_paginated(Some(path.as_ref()), first).await?.result.objects;
        if listed.iter().any(|object| object.location == *path) { request().await.map(Some) } else { Ok(None) }
    }

    /// The library keeps the server's error code only as text. What follows the server's message can quote the
    /// request, with its key and token, so it is cut off.
    fn explain(&self, error: &object_store::Error) -> Error {
        let whole = error.to_string();
        let said = whole.split("</Message>").next().unwrap_or_default();
        let code = said.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<')).map_or("", |(code, _)| code);
        let cause = match said.split_once("<Message>") {
            Some((_, message)) => format!("{code}: {message}"),
            None => {
                let root = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source()).last();
                let root = root.map(ToString::to_string).filter(|root| !whole.contains(root));
                root.map_or(said.into(), |root| format!("{said}: {root}"))
            }
        };
        let cause: String = cause.chars().map(|c| if c.is_control() { ' ' } else { c }).take(MESSAGE_CHARS).collect();
        let advice = match (code, error) {
            ("NoSuchBucket", _) => "create the bucket, or correct `url` in [data]",
            ("XMinioStorageFull" | "XMinioAdminBucketQuotaExceeded" | "QuotaExceeded", _) => {
                return Error::Full(format!("{}: {cause}", self.name));
            }
            ("AccessDenied" | "InvalidAccessKeyId" | "SignatureDoesNotMatch" | "ExpiredToken", _)
            | (_, object_store::Error::PermissionDenied { .. }) => "check the credentials, and what they may do",
            _ => "check the object store, and `endpoint` and `region` in [data]",
        };
        Error::Io(format!("{}: {}; {advice}", self.name, cause.trim_end_matches('.')))
    }
}

/// Tasks hold the [`Client`] alone, so the runtime ends with the last caller.
pub struct Bucket {
    client: Arc<Client>,
    runtime: Option<Runtime>,
}

impl Bucket {
    /// Sends no request yet.
    pub fn new(settings: &Settings) -> Result<Self> {
        let builder = settings.builder(variable)?.with_disable_bulk_delete(true).with_retry(RetryConfig {
            backoff: BackoffConfig { max_backoff: settings.timeout / 10, ..BackoffConfig::default() },
            max_retries: 30,
            retry_timeout: settings.timeout / 2,
        });
        let stall = settings.timeout / 3;
        let options = ClientOptions::new().with_allow_http(true).with_timeout_disabled().with_connect_timeout(stall);
        let build = |options| {
            let built = builder.clone().with_client_options(options).build();
            built.map_err(|error| Error::Refused(format!("{settings}: {error}")))
        };
        let (quick, patient) = (build(options.clone().with_read_timeout(stall))?, build(options)?);
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(THREADS).thread_name("vastfs-objects").enable_all().build();
        Ok(Self {
            client: Arc::new(Client { quick, patient, stall, name: settings.to_string(), timeout: settings.timeout }),
            runtime: Some(runtime.map_err(|error| Error::Io(format!("{settings}: cannot start threads: {error}")))?),
        })
    }

    /// Begins a task, which runs to its end whether or not anyone waits for it.
    pub fn start<T: Send + 'static, F>(&self, task: impl FnOnce(Arc<Client>) -> F) -> Task<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let (task, (sender, receiver)) = (task(self.client.clone()), mpsc::sync_channel(1));
        self.runtime.as_ref().expect("taken only on drop").spawn(async move { drop(sender.send(task.await)) });
        Task(receiver)
    }

    /// Runs requests that carry about `bytes` in all, and waits for them.
    pub fn call<T: Send + 'static, F>(&self, bytes: u64, requests: impl FnOnce(Arc<Client>) -> F) -> Result<T>
    where
        F: Future<Output = Answer<T>> + Send + 'static,
    {
        let requests = requests(self.client.clone());
        self.start(|client| async move { client.limit(bytes, requests).await }).wait()
    }
}

impl Drop for Bucket {
    fn drop(&mut self) {
        // A plain drop would panic on a thread of another runtime.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

pub struct Task<T>(mpsc::Receiver<Result<T>>);

impl<T> Task<T> {
    pub fn wait(self) -> Result<T> {
        self.0.recv().unwrap_or_else(|_| Err(Error::Io("a request to the object store was cut short".into())))
    }
}
