//! GET and HEAD. A small object is one read; a longer one goes on as the client takes it, and is cut short rather than
//! mixed if the file is changed in place meanwhile.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use s3s::dto::{self, StreamingBlob, TimestampFormat};
use s3s::{S3Error, S3ErrorCode, S3Result, s3_error};

use super::Gateway;
use super::conditions::{self, OF_OBJECT, Verdict};
use super::etag::size;
use super::front::query;
use super::keys::{Address, Object};
use crate::error::{Error, Result};
use crate::filer::rows::CHUNK_BYTES;
use crate::filer::{Filer, Handle, Node, Txn};

/// Part of one version of a file. It keeps the file open, so the key may be deleted or put anew while it is read.
pub struct Content {
    filer: Arc<Filer>,
    node: Node,
    left: Range<u64>,
    _open: Handle,
}

impl Content {
    pub fn new(filer: &Arc<Filer>, node: &Node, range: Range<u64>) -> Self {
        Self {
            filer: filer.clone(),
            node: node.clone(),
            left: range,
            _open: filer.hold(node.ino, node.inode.generation),
        }
    }
}

impl Iterator for Content {
    type Item = Result<Bytes>;

    fn next(&mut self) -> Option<Self::Item> {
        let piece = Some(first_piece(&self.left)).filter(|piece| !piece.is_empty())?;
        self.left.start = piece.end;
        Some(self.filer.read_version(&self.node, piece.start, piece.end - piece.start).map(joined))
    }
}

fn first_piece(range: &Range<u64>) -> Range<u64> {
    range.start..range.end.min((range.start / CHUNK_BYTES + 1) * CHUNK_BYTES)
}

fn joined(mut pieces: Vec<Bytes>) -> Bytes {
    if pieces.len() == 1 { pieces.remove(0) } else { pieces.concat().into() }
}

fn value(text: String) -> S3Result<HeaderValue> {
    HeaderValue::try_from(text).map_err(|_| s3_error!(InvalidArgument, "a response- parameter is no header value"))
}

/// The headers that say which version an object is, and how long it may be cached.
fn validators(object: &Object) -> S3Result<HeaderMap> {
    let (mut headers, mut date) = (object.kept.to_response(), Vec::with_capacity(32));
    conditions::modified(&object.node).format(TimestampFormat::HttpDate, &mut date).map_err(S3Error::internal_error)?;
    headers.insert(header::LAST_MODIFIED, HeaderValue::try_from(date).map_err(S3Error::internal_error)?);
    headers.insert(header::ETAG, value(format!("\"{}\"", object.tag.text()))?);
    Ok(headers)
}

fn refusal(code: S3ErrorCode, headers: HeaderMap) -> S3Error {
    let mut error = S3Error::new(code);
    error.set_headers(headers);
    error
}

/// The bytes that a range asks for; `None` if there are none.
fn select(range: Option<dto::Range>, size: u64) -> Option<Range<u64>> {
    range.map_or(Some(0..size), |range| range.check(size).ok().filter(|range| !range.is_empty()))
}

pub struct Read<'a> {
    pub address: Address,
    pub headers: &'a HeaderMap,
    pub uri: &'a http::Uri,
    pub range: Option<dto::Range>,
    pub with_body: bool,
}

impl Gateway {
    /// A file that no one has open goes at once with its name. This fails as `Stale` if that has happened since it was
    /// found, so that [`find`](Self::find) starts again before anything is sent.
    pub(super) fn keep_open(&self, node: &Node) -> Result<Handle> {
        let handle = self.filer.hold(node.ino, node.inode.generation);
        self.filer.read_version(node, 0, 0).map(|_| handle)
    }

    pub(super) fn get(&self, read: Read<'_>) -> S3Result<(HeaderMap, Option<StreamingBlob>)> {
        let read_ahead = |txn: &mut Txn<'_>, node: &Node| {
            let wanted = select(read.range, size(node)).filter(|range| read.with_body && !range.is_empty());
            let piece = wanted.as_ref().map_or(0..0, first_piece);
            let pieces =
                if piece.is_empty() { Vec::new() } else { txn.read(node, piece.start, piece.end - piece.start)? };
            let first = joined(pieces);
            let needs_more = read.with_body && (first.len() as u64) < size(node);
            Ok((first, needs_more.then(|| self.keep_open(node)).transpose()?))
        };
        let (object, (mut first, _open)) = self.find(&read.address, read_ahead)?.ok_or(Error::NotFound)?;
        let mut headers = validators(&object)?;
        match conditions::judge(read.headers, OF_OBJECT, &object) {
            Verdict::Failed => return Err(Error::Exists.into()),
            Verdict::NotModified => return Err(refusal(S3ErrorCode::NotModified, headers)),
            Verdict::Proceed => {}
        }
        let (size, asked) =
            (size(&object.node), read.range.filter(|_| conditions::range_applies(read.headers, &object)));
        if asked != read.range {
            first.clear();
        }
        let Some(range) = select(asked, size) else {
            let whole = (header::CONTENT_RANGE, value(format!("bytes */{size}"))?);
            return Err(refusal(S3ErrorCode::InvalidRange, HeaderMap::from_iter([whole])));
        };
        if asked.is_some() {
            headers.insert(header::CONTENT_RANGE, value(format!("bytes {}-{}/{size}", range.start, range.end - 1))?);
        }
        headers.insert(header::CONTENT_LENGTH, (range.end - range.start).into());
        describe(&mut headers, &read)?;
        Ok((headers, read.with_body.then(|| self.body(read.address, &object.node, first, range))))
    }

    fn body(&self, address: Address, node: &Node, first: Bytes, range: Range<u64>) -> StreamingBlob {
        let rest = range.start + first.len() as u64..range.end;
        if rest.is_empty() {
            return s3s::Body::from(first).into();
        }
        let pieces = std::iter::once(Ok(first)).chain(Content::new(&self.filer, node, rest));
        StreamingBlob::wrap(futures::stream::iter(
            pieces.map(move |piece| piece.map_err(|error| S3Error::from(address.blame(error)))),
        ))
    }
}

fn describe(headers: &mut HeaderMap, read: &Read<'_>) -> S3Result<()> {
    headers.insert(header::ACCEPT_RANGES, HeaderValue::from_static("bytes"));
    headers.entry(header::CONTENT_TYPE).or_insert_with(|| {
        let guess = mime_guess::from_path(&read.address.key).first_raw();
        HeaderValue::from_static(guess.unwrap_or("application/octet-stream"))
    });
    for (name, text) in query(read.uri) {
        let name = name.strip_prefix("response-").and_then(|name| HeaderName::try_from(name).ok());
        if let Some(name) = name.filter(super::headers::is_standard) {
            headers.insert(name, value(text.into_owned())?);
        }
    }
    Ok(())
}
