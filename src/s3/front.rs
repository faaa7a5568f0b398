//! What happens around s3s: the limits that it lacks, before it sees a request, and last touches to its answer.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use futures::StreamExt;
use http::header::{self, HeaderValue};
use http::{Extensions, HeaderMap, Method, Request, Response, StatusCode, Uri};
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Incoming;
use parking_lot::Mutex;
use s3s::config::{S3Config, StaticConfigProvider};
use s3s::service::{S3Service, S3ServiceBuilder};
use s3s::{Body, S3Error, S3Result, StdError, s3_error};

use super::Gateway;
use super::access::Access;
use super::digests::Digests;
use super::service::Service;
use crate::filer::Observer;

const MAX_HEAD_BYTES: usize = 16 << 10;
const MAX_XML_BYTES: usize = 4 << 20;
/// s3s holds each chunk of an `aws-chunked` body in memory until it has all of it.
const MAX_CHUNK_BYTES: usize = 16 << 20;
/// The framing of a chunk, and what has been read beyond its end.
const CHUNK_SLACK_BYTES: usize = 512 << 10;

/// What the front and an operation tell each other past s3s, in the request's extensions.
#[derive(Default)]
pub struct Exchange {
    pub operation: OnceLock<&'static str>,
    /// Read from the client since the operation last took a piece of the body.
    pub held_bytes: AtomicUsize,
    /// The rest of the answer to an operation that is still running.
    pub late_body: Mutex<Option<Body>>,
    /// Why the body was cut short; s3s would call it an internal error.
    refusal: Mutex<Option<S3Error>>,
}

impl Exchange {
    pub fn of(extensions: &Extensions) -> Arc<Self> {
        extensions.get().cloned().unwrap_or_default()
    }

    fn refuse(&self, refusal: S3Error) -> StdError {
        *self.refusal.lock() = Some(refusal);
        "the body was refused".into()
    }
}

pub struct Front {
    service: S3Service,
    observer: Option<Observer>,
}

/// The decoded names and values of a URI's query.
pub fn query(uri: &Uri) -> url::form_urlencoded::Parse<'_> {
    url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes())
}

/// A header's value, if it is there and is text.
pub fn text(headers: &HeaderMap, name: impl header::AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

impl Front {
    pub fn new(gateway: Arc<Gateway>, observer: Option<Observer>) -> Self {
        let mut config = S3Config::default();
        config.xml_max_body_size = MAX_XML_BYTES;
        let mut builder = S3ServiceBuilder::new(Service(gateway.clone()));
        builder.set_config(Arc::new(StaticConfigProvider::new(Arc::new(config))));
        builder.set_auth(Access(gateway.clone()));
        builder.set_access(Access(gateway));
        Self { service: builder.build(), observer }
    }

    pub async fn answer(&self, request: Request<Incoming>) -> Response<Body> {
        let (began, exchange, has_body) = (Instant::now(), Arc::<Exchange>::default(), !request.body().is_end_stream());
        let mut response =
            self.call(request, &exchange).await.or_else(S3Error::to_http_response).unwrap_or_else(|_| {
                let mut bare = Response::new(Body::empty());
                *bare.status_mut() = StatusCode::INTERNAL_SERVER_ERROR;
                bare
            });
        if let Some(body) = exchange.late_body.lock().take() {
            response = Response::new(body);
            response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/xml"));
        }
        let status = response.status();
        if status == StatusCode::OK && response.headers().contains_key(header::CONTENT_RANGE) {
            *response.status_mut() = StatusCode::PARTIAL_CONTENT;
        }
        response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        if has_body && !status.is_success() {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        if let Some(observe) = &self.observer {
            let is_fault = status.is_server_error() && status != StatusCode::NOT_IMPLEMENTED;
            observe(exchange.operation.get().unwrap_or(&"Refused"), began.elapsed(), is_fault);
        }
        response
    }

    async fn call(&self, request: Request<Incoming>, exchange: &Arc<Exchange>) -> S3Result<Response<Body>> {
        check(&request)?;
        let (mut head, body) = request.into_parts();
        drop_ignorable(&mut head.headers);
        let body = if head.method == Method::POST && query(&head.uri).any(|(name, _)| name == "delete") {
            verified(body, Digests::expected_by(&head.headers)?, exchange.clone())
        } else if is_in_chunks(&head.headers) {
            with_bounded_chunks(body, exchange.clone())
        } else {
            body.into()
        };
        head.extensions.insert(exchange.clone());
        let response = self.service.call(Request::from_parts(head, body)).await;
        exchange.refusal.lock().take().map_or(Ok(()), Err)?;
        response.map_err(|error| s3_error!(InternalError, "the answer cannot be written: {}", StdError::from(error)))
    }
}

fn is_in_chunks(headers: &HeaderMap) -> bool {
    headers.get_all("x-amz-content-sha256").iter().any(|kind| kind.as_bytes().starts_with(b"STREAMING-"))
}

/// Refuses what s3s must not see: it would accept the older signature, and read a whole form before any check of access.
fn check(request: &Request<Incoming>) -> S3Result<()> {
    let (headers, uri) = (request.headers(), request.uri());
    let header_bytes: usize = headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
    if header_bytes + uri.path_and_query().map_or(0, |target| target.as_str().len()) > MAX_HEAD_BYTES {
        return Err(s3_error!(RequestHeaderSectionTooLarge, "the URL and headers come to over 16 KiB"));
    }
    let is_older = |value: &HeaderValue| !value.as_bytes().starts_with(b"AWS4-HMAC-SHA256");
    if headers.get_all(header::AUTHORIZATION).iter().any(is_older) || query(uri).any(|(name, _)| name == "Signature") {
        return Err(s3_error!(
            InvalidRequest,
            "only AWS4-HMAC-SHA256 signatures are accepted; in boto3, use Config(signature_version='s3v4')"
        ));
    }
    if request.method() != Method::POST {
        return Ok(());
    }
    let is_form = |value: &HeaderValue| value.as_bytes().to_ascii_lowercase().starts_with(b"multipart/form-data");
    if headers.get_all(header::CONTENT_TYPE).iter().any(is_form) {
        return Err(s3_error!(NotImplemented, "uploads from HTML forms are not implemented; use a presigned PUT"));
    }
    if is_in_chunks(headers) {
        return Err(s3_error!(NotImplemented, "only a PUT can have an aws-chunked body; send the XML whole"));
    }
    if request.body().size_hint().lower() > MAX_XML_BYTES as u64 {
        return Err(s3_error!(MaxMessageLengthExceeded, "the XML body is over 4 MiB"));
    }
    Ok(())
}

/// HTTP has a server ignore ranges and dates that it does not understand, where s3s would refuse the request. A signed
/// request is left whole, since its signature may cover them.
fn drop_ignorable(headers: &mut HeaderMap) {
    if headers.contains_key(header::AUTHORIZATION) {
        return;
    }
    if text(headers, header::RANGE).is_none_or(|range| s3s::dto::Range::parse(range).is_err()) {
        headers.remove(header::RANGE);
    }
    for name in [header::IF_MODIFIED_SINCE, header::IF_UNMODIFIED_SINCE] {
        if super::conditions::date(headers, name.as_str()).is_none() {
            headers.remove(name);
        }
    }
}

fn with_bounded_chunks(body: Incoming, exchange: Arc<Exchange>) -> Body {
    let pieces = body.into_data_stream().map(move |piece| {
        let piece = piece?;
        if exchange.held_bytes.fetch_add(piece.len(), Relaxed) > MAX_CHUNK_BYTES + CHUNK_SLACK_BYTES {
            return Err(exchange.refuse(s3_error!(EntityTooLarge, "a chunk of the body is over 16 MiB")));
        }
        Ok(Frame::data(piece))
    });
    Body::http_body_unsync(StreamBody::new(pieces).map_err(boxed))
}

/// A body that s3s parses itself, and which fails at its end unless it has the digests that it was sent with.
fn verified(body: Incoming, digests: Digests, exchange: Arc<Exchange>) -> Body {
    let mut digests = Some(digests);
    let pieces = body.into_data_stream().map(Some).chain(futures::stream::iter([None])).map(move |piece| {
        let Some(piece) = piece.transpose()? else {
            let outcome = digests.take().map(|digests| digests.verify(None)).transpose();
            return outcome.map(|_| Frame::data(bytes::Bytes::new())).map_err(|refusal| exchange.refuse(refusal));
        };
        digests.iter_mut().for_each(|digests| digests.update(&piece));
        Ok(Frame::data(piece))
    });
    Body::http_body_unsync(StreamBody::new(pieces).map_err(boxed))
}

fn boxed(error: StdError) -> std::io::Error {
    std::io::Error::other(error)
}
