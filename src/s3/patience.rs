//! Operations that copy for longer than a client would wait in silence. As S3 does, they then answer 200, send spaces
//! while they work, and end the body with the result or the error.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use s3s::dto::StreamingBlob;
use s3s::xml::{Serialize, Serializer};
use s3s::{S3Error, S3Result};

use super::digests::Digests;
use super::front::Exchange;
use super::get::Content;
use super::put::Draft;

const SILENCE: Duration = Duration::from_secs(1);
const DECLARATION: &[u8] = br#"<?xml version="1.0" encoding="UTF-8"?>"#;

/// Copies content into a draft, and pauses whenever it is time to be heard from.
pub struct Copier {
    pub draft: Draft,
    /// `None` if no digest is needed.
    pub digests: Option<Digests>,
    copied: u64,
    heard_at: Instant,
}

impl Copier {
    pub fn new(draft: Draft, digests: Option<Digests>) -> Self {
        Self { draft, digests, copied: 0, heard_at: Instant::now() }
    }

    pub async fn append(&mut self, content: Content) -> crate::error::Result<()> {
        for piece in content {
            let piece = piece?;
            self.digests.iter_mut().for_each(|digests| digests.update(&piece));
            self.draft.write(self.copied, &piece)?;
            self.copied += piece.len() as u64;
            if self.heard_at.elapsed() > SILENCE {
                pause().await;
                self.heard_at = Instant::now();
            }
        }
        Ok(())
    }
}

async fn pause() {
    let mut paused = false;
    std::future::poll_fn(|context| {
        context.waker().wake_by_ref();
        if std::mem::replace(&mut paused, true) { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}

fn step<T>(work: &mut BoxFuture<'static, T>) -> Poll<T> {
    work.poll_unpin(&mut Context::from_waker(Waker::noop()))
}

/// The result of `work` if it ends without a pause. Otherwise the front sends the late body, and not what this returns.
pub fn finish_or_go_on<T: Serialize + Default + Send + 'static>(
    exchange: &Arc<Exchange>,
    work: impl Future<Output = S3Result<T>> + Send + 'static,
) -> S3Result<T> {
    let mut work = work.boxed();
    if let Poll::Ready(result) = step(&mut work) {
        return result;
    }
    let rest = futures::stream::unfold(Some(parking_lot::Mutex::new(work)), |work| async move {
        let mut work = work?;
        // Lets hyper send what it has.
        pause().await;
        let Poll::Ready(result) = step(work.get_mut()) else { return Some((Ok(Bytes::from_static(b" ")), Some(work))) };
        let mut xml = Vec::new();
        let written = match result {
            Ok(result) => result.serialize(&mut Serializer::new(&mut xml)),
            Err(error) => error.serialize(&mut Serializer::new(&mut xml)),
        };
        Some((written.map(|()| xml.into()).map_err(S3Error::internal_error), None))
    });
    let body = futures::stream::iter([Ok(Bytes::from_static(DECLARATION))]).chain(rest);
    *exchange.late_body.lock() = Some(StreamingBlob::wrap(body).into());
    Ok(T::default())
}

#[cfg(test)]
mod tests {
    use futures::TryStreamExt;
    use s3s::dto::CopyObjectResult;

    use super::*;

    fn late_body(result: S3Result<CopyObjectResult>) -> String {
        let exchange = Arc::default();
        let work = async {
            pause().await;
            pause().await;
            result
        };
        finish_or_go_on(&exchange, work).unwrap();
        let body = exchange.late_body.lock().take().unwrap();
        let pieces: Vec<Bytes> = futures::executor::block_on(body.try_collect()).unwrap();
        String::from_utf8(pieces.concat().strip_prefix(DECLARATION).unwrap().to_vec()).unwrap()
    }

    #[test]
    fn long_work_sends_spaces_and_then_its_result_or_error() {
        assert!(late_body(Ok(CopyObjectResult::default())).starts_with(" <CopyObjectResult"));
        assert!(late_body(Err(s3s::s3_error!(InvalidPart))).starts_with(" <Error><Code>InvalidPart<"));
    }
}
