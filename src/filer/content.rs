//! Reading a file's content.

use bytes::Bytes;

use super::rows::{self, CHUNK_BYTES, Extent, Ino, SPAN_BYTES, Source, kind};
use super::{Filer, Node, Txn};
use crate::error::{Error, Result};
use crate::store::Range;

static ZEROS: [u8; CHUNK_BYTES as usize] = [0; CHUNK_BYTES as usize];
const PAGE_ROWS: usize = 256;

fn push_zeros(pieces: &mut Vec<Bytes>, mut len: u64) {
    while len > 0 {
        pieces.push(Bytes::from_static(&ZEROS[..len.min(CHUNK_BYTES) as usize]));
        len -= len.min(CHUNK_BYTES);
    }
}

impl Txn<'_> {
    /// The bytes from `offset` on, in pieces; short only at the end of the file. `node` must come from this transaction.
    pub fn read(&mut self, node: &Node, offset: u64, len: u64) -> Result<Vec<Bytes>> {
        let end = offset.saturating_add(len).min(node.file()?.size);
        let mut extents = Vec::new();
        for span in (offset / SPAN_BYTES..end.div_ceil(SPAN_BYTES)).filter(|_| offset < end) {
            extents.extend(self.extents(node, span)?);
        }
        self.assemble(node.ino, &extents, offset, end)
    }

    /// The extents of one span of a file.
    pub fn extents(&mut self, node: &Node, span: u64) -> Result<Vec<Extent>> {
        let file = node.file()?;
        if !file.spilled {
            return Ok(if span == 0 { file.extents.clone() } else { Vec::new() });
        }
        let key = node.ino.span_key(kind::SPAN, span);
        self.preload_span(&key, node.ino, node.inode.ctime)?;
        self.peek(&key)?.map_or(Ok(Vec::new()), |body| Extent::decode_span(&body, span))
    }

    /// The bytes of `start..end` by these extents, with zeros between them.
    pub(super) fn assemble(&mut self, ino: Ino, extents: &[Extent], start: u64, end: u64) -> Result<Vec<Bytes>> {
        let extents = Vec::from_iter(extents.iter().filter_map(|extent| extent.clip(start, end)));
        let inbox_key = |extent: &Extent| match extent.source {
            Source::Inbox(blob) => Some(ino.inbox_key(extent.span(), blob)),
            Source::Pack(_) => None,
        };
        self.preload(&Vec::from_iter(extents.iter().filter_map(inbox_key)))?;
        let (mut pieces, mut reached) = (Vec::with_capacity(extents.len()), start);
        for extent in &extents {
            push_zeros(&mut pieces, extent.offset - reached);
            pieces.push(self.extent_bytes(ino, extent)?);
            reached = extent.end();
        }
        push_zeros(&mut pieces, end.saturating_sub(reached));
        Ok(pieces)
    }

    fn extent_bytes(&mut self, ino: Ino, extent: &Extent) -> Result<Bytes> {
        let content = match extent.source {
            Source::Inbox(blob) => self
                .peek(&ino.inbox_key(extent.span(), blob))?
                .ok_or_else(|| Error::Damaged("its inbox row is missing".into())),
            // A whole raw chunk costs nothing to read again, and a stream of them would only flush the cache.
            Source::Pack(frame) if u64::from(extent.len) == CHUNK_BYTES && frame.stored_len > extent.len => {
                self.filer.packs.read_uncached(frame)
            }
            Source::Pack(frame) => self.filer.packs.read(frame),
        };
        let (start, end) = (extent.at as usize, extent.at as usize + extent.len as usize);
        match content {
            Ok(content) if end <= content.len() => Ok(content.slice(start..end)),
            Ok(_) => Err(Error::Damaged("an extent reaches past the end of its blob".into())),
            // The packer or the compactor may have moved the bytes since the inode was read.
            Err(Error::PackGone(_) | Error::Damaged(_)) if !self.is_current()? => Err(Error::Stale),
            Err(error) => Err(error),
        }
    }

    /// The next offset from `from` on that holds data, or that does not. The end of the file counts as a hole.
    pub fn seek(&mut self, node: &Node, from: u64, data: bool) -> Result<u64> {
        let file = node.file()?;
        if from >= file.size {
            return Err(Error::PastEnd);
        }
        let mut spans = Range {
            start: node.ino.span_key(kind::SPAN, from / SPAN_BYTES).row,
            ..Range::under(node.ino.key(kind::SPAN), 1)
        };
        let (mut extents, mut reached) = (file.extents.clone(), from);
        loop {
            for extent in extents.iter().filter_map(|extent| extent.clip(from, file.size)) {
                if data || extent.offset > reached {
                    return Ok(if data { extent.offset } else { reached });
                }
                reached = extent.end();
            }
            let found = if file.spilled { self.filer.fetch_range(&spans, self.at)? } else { Vec::new() };
            let Some((last, _)) = found.last() else { return if data { Err(Error::PastEnd) } else { Ok(reached) } };
            spans.resume_after(&last.row);
            spans.limit = PAGE_ROWS.min(spans.limit * 4);
            extents.clear();
            for (key, value) in &found {
                extents.extend(Extent::decode_span(rows::split_stamp(value)?.1, rows::split_span(key)?.0)?);
            }
        }
    }
}

impl Filer {
    /// Reads more of the version of a file that `node` is. Once the content has changed, it fails as `Stale`.
    pub fn read_version(&self, node: &Node, offset: u64, len: u64) -> Result<Vec<Bytes>> {
        let version = |node: &Node| (node.inode.generation, node.inode.mtime, node.size());
        self.read(|txn| match txn.peek_node(node.ino)? {
            current if version(&current) == version(node) => txn.read(&current, offset, len),
            _ => Err(Error::Stale),
        })
    }
}
