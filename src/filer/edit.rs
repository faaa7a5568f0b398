//! Changing a file's extents within a transaction.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::rows::{self, Body, CHUNK_BYTES, Extent, File, Ino, MAX_FILE_BYTES, SPAN_BYTES, Source, kind};
use super::xattrs::{CAPABILITY, CONTENT_TAG};
use super::{Node, Txn};
use crate::error::{Error, Result};
use crate::store::Range;

const INLINE_EXTENTS: usize = 4;
/// A chunk in more pieces than this is written afresh, a few to a commit; past the second limit, without fail.
const FRAGMENTED_EXTENTS: usize = 64;
const MAX_CHUNK_EXTENTS: usize = 1024;
const REWRITES_PER_COMMIT: usize = 4;
/// The span rows that one commit of a truncation deletes.
const TRIM_STEP_SPANS: usize = 256;
/// A hole is made in one commit, so that it is atomic, and every store takes a commit of this many span rows.
const MAX_PUNCHED_SPANS: usize = 16_384;

pub struct Edit<'t, 'a> {
    txn: &'t mut Txn<'a>,
    ino: Ino,
    file: File,
    /// The spans that it has touched, as they now stand.
    spans: BTreeMap<u64, Vec<Extent>>,
}

/// Cuts bytes that go at `offset` into pieces that cross no chunk boundary.
pub fn chunks(mut offset: u64, mut bytes: &[u8]) -> impl Iterator<Item = (u64, &[u8])> {
    std::iter::from_fn(move || {
        let room = (CHUNK_BYTES - offset % CHUNK_BYTES) as usize;
        let piece = bytes.split_off(..room.min(bytes.len())).filter(|piece| !piece.is_empty())?;
        offset += piece.len() as u64;
        Some((offset - piece.len() as u64, piece))
    })
}

pub fn check_size(offset: u64, len: u64) -> Result<u64> {
    offset.checked_add(len).filter(|&end| end <= MAX_FILE_BYTES).ok_or(Error::TooLarge)
}

impl<'a> Txn<'a> {
    /// Changes a file's content, and with it its mtime.
    pub fn edit(&mut self, ino: Ino, work: impl FnOnce(&mut Edit<'_, 'a>) -> Result<()>) -> Result<Node> {
        let before = self.node(ino)?;
        let mut node = self.edited(&before, work)?;
        node.mark_modified(self.now);
        for name in [CAPABILITY, CONTENT_TAG] {
            self.store_xattr(&mut node, name, None)?;
        }
        self.replace(Some(&before), Some(&node))?;
        Ok(node)
    }

    /// Deletes some more of the span rows that a truncation left. True if there are still more.
    pub(super) fn trim(&mut self, ino: Ino) -> Result<bool> {
        self.urgent = true;
        let before = self.node(ino)?;
        let node = self.edited(&before, |edit| edit.trim(TRIM_STEP_SPANS))?;
        self.save_quietly(&node);
        Ok(node.file()?.stale_tail)
    }

    fn edited(&mut self, node: &Node, work: impl FnOnce(&mut Edit<'_, 'a>) -> Result<()>) -> Result<Node> {
        let mut file = node.file()?.clone();
        let spans = BTreeMap::from_iter((!file.spilled).then(|| (0, std::mem::take(&mut file.extents))));
        let mut edit = Edit { txn: self, ino: node.ino, file, spans };
        work(&mut edit)?;
        let mut edited = node.clone();
        edited.inode.body = Body::File(edit.finish()?);
        Ok(edited)
    }
}

impl Edit<'_, '_> {
    pub fn size(&self) -> u64 {
        self.file.size
    }

    /// Writes bytes through the inbox. They travel in the commit, so keep them to about [`super::INBOX_FILE_BYTES`].
    pub fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        check_size(offset, bytes.len() as u64)?;
        // What a truncation has left past the end must not be taken for neighbours.
        if offset > self.file.size {
            self.trim(usize::MAX)?;
        }
        for (offset, piece) in chunks(offset, bytes) {
            // Taking in neighbours of no more than twice its length keeps an appended log in few extents, at a cost
            // of writing each byte a few times.
            let (mut start, end) = (offset, offset + piece.len() as u64);
            for before in self.span(offset / SPAN_BYTES)?.iter().rev().skip_while(|extent| extent.offset >= offset) {
                if start % CHUNK_BYTES == 0 || before.end() != start || u64::from(before.len) > 2 * (end - start) {
                    break;
                }
                start = before.offset;
            }
            let mut blob = self.read(start, offset)?;
            blob.extend_from_slice(piece);
            self.add_to_inbox(start, blob)?;
        }
        Ok(())
    }

    /// Points part of the file at bytes that are already stored. The extent must lie within one chunk, and its pack
    /// must list this file and span as an owner.
    pub fn place(&mut self, extent: Extent) -> Result<()> {
        if extent.end() > self.file.size {
            self.resize(extent.end())?;
        }
        self.cut(extent.span(), extent.offset, extent.end())?;
        self.file.filled += u64::from(extent.len);
        let extents = self.span(extent.span())?;
        extents.insert(extents.partition_point(|other| other.offset < extent.offset), extent);
        Ok(())
    }

    /// Makes a hole, and leaves the size as it is.
    pub fn punch(&mut self, start: u64, end: u64) -> Result<()> {
        let end = end.min(self.file.size);
        if start >= end {
            return Ok(());
        }
        let spans = self.spans_in(start / SPAN_BYTES, end.div_ceil(SPAN_BYTES), MAX_PUNCHED_SPANS + 1)?;
        if spans.len() > MAX_PUNCHED_SPANS {
            return Err(Error::TooLarge);
        }
        spans.into_iter().try_for_each(|span| self.cut(span, start, end))
    }

    pub fn resize(&mut self, size: u64) -> Result<()> {
        check_size(size, 0)?;
        if size >= self.file.size {
            self.trim(usize::MAX)?;
            self.file.size = size;
            return Ok(());
        }
        self.txn.begin_freeing();
        self.cut(size / SPAN_BYTES, size, u64::MAX)?;
        (self.file.size, self.file.stale_tail) = (size, true);
        self.trim(TRIM_STEP_SPANS)?;
        if self.file.stale_tail {
            self.txn.mark_orphan(self.ino);
        }
        Ok(())
    }

    fn trim(&mut self, most: usize) -> Result<()> {
        if self.file.stale_tail {
            let spans = self.spans_in(self.file.size.div_ceil(SPAN_BYTES), MAX_FILE_BYTES / SPAN_BYTES, most)?;
            self.file.stale_tail = spans.len() >= most;
            spans.into_iter().try_for_each(|span| self.cut(span, 0, u64::MAX))?;
        }
        Ok(())
    }

    /// The spans in `first..end` that may hold extents: all that it has touched, and up to `most` from the store.
    fn spans_in(&mut self, first: u64, end: u64, most: usize) -> Result<Vec<u64>> {
        let mut spans = Vec::from_iter(self.spans.range(first..end).map(|(span, _)| *span));
        let written = self.txn.written().filter(|key| key.kind() == kind::SPAN && Ino::of(key) == Ok(self.ino));
        let mut keys = Vec::from_iter(written.cloned());
        let bound = |span| self.ino.span_key(kind::SPAN, span).row;
        let mut range =
            Range { partition: self.ino.partition(), start: bound(first), end: bound(end), limit: TRIM_STEP_SPANS };
        let mut stored = 0;
        while self.file.spilled && stored < most {
            let page = self.txn.range(&range)?;
            page.last().inspect(|(last, _)| range.resume_after(&last.row));
            stored = if page.len() < range.limit { most } else { stored + page.len() };
            keys.extend(page.into_iter().map(|(key, _)| key));
        }
        for key in keys {
            spans.extend(Some(rows::split_span(&key)?.0).filter(|span| (first..end).contains(span)));
        }
        spans.sort_unstable();
        spans.dedup();
        Ok(spans)
    }

    fn span(&mut self, span: u64) -> Result<&mut Vec<Extent>> {
        Ok(match self.spans.entry(span) {
            Entry::Occupied(held) => held.into_mut(),
            Entry::Vacant(new) => {
                let body = if self.file.spilled { self.txn.get(&self.ino.span_key(kind::SPAN, span))? } else { None };
                new.insert(body.map_or(Ok(Vec::new()), |body| Extent::decode_span(&body, span))?)
            }
        })
    }

    /// Drops what one span holds of `start..end`.
    fn cut(&mut self, span: u64, start: u64, end: u64) -> Result<()> {
        let extents = self.span(span)?;
        let overlapping = extents.partition_point(|extent| extent.end() <= start)
            ..extents.partition_point(|extent| extent.offset < end);
        let cut = extents[overlapping.clone()].to_vec();
        extents.splice(
            overlapping,
            cut.iter().flat_map(|extent| [extent.clip(0, start), extent.clip(end, u64::MAX)]).flatten(),
        );
        for lost in cut.iter().filter_map(|extent| extent.clip(start, end)) {
            self.file.filled = self.file.filled.saturating_sub(lost.len.into());
            self.txn.note_freed(&lost);
        }
        Ok(())
    }

    /// Reads within one chunk.
    fn read(&mut self, start: u64, end: u64) -> Result<Vec<u8>> {
        if start == end {
            return Ok(Vec::new());
        }
        let extents = self.span(start / SPAN_BYTES)?.clone();
        Ok(self.txn.assemble(self.ino, &extents, start, end)?.concat())
    }

    fn add_to_inbox(&mut self, offset: u64, blob: Vec<u8>) -> Result<()> {
        let (number, len) = (fastrand::u32(..), blob.len());
        let key = self.ino.inbox_key(offset / SPAN_BYTES, number);
        if !self.txn.assume_absent(key.clone()) {
            return self.add_to_inbox(offset, blob);
        }
        self.txn.effects.inbox.push((key.clone(), len));
        self.txn.set(key, Some(blob));
        self.place(Extent { offset, len: len as u32, source: Source::Inbox(number), at: 0 })
    }

    fn finish(mut self) -> Result<File> {
        let chunks = self
            .spans
            .values()
            .flat_map(|extents| extents.chunk_by(|a, b| a.offset / CHUNK_BYTES == b.offset / CHUNK_BYTES));
        let optional = if self.txn.urgent { 0 } else { REWRITES_PER_COMMIT };
        let fragmented = chunks.filter(|chunk| chunk.len() > FRAGMENTED_EXTENTS).enumerate();
        let due = fragmented.filter(|(i, chunk)| *i < optional || chunk.len() > MAX_CHUNK_EXTENTS);
        for (start, end) in Vec::from_iter(due.map(|(_, chunk)| (chunk[0].offset, chunk[chunk.len() - 1].end()))) {
            let blob = self.read(start, end)?;
            self.add_to_inbox(start, blob)?;
        }
        let Self { txn, ino, mut file, mut spans } = self;
        let fits_inline =
            |(span, extents): (&u64, &Vec<Extent>)| extents.len() <= if *span == 0 { INLINE_EXTENTS } else { 0 };
        if !file.spilled && spans.iter().all(fits_inline) {
            file.extents = spans.remove(&0).unwrap_or_default();
            return Ok(file);
        }
        for (span, extents) in spans {
            let (key, mut body) = (ino.span_key(kind::SPAN, span), Vec::new());
            Extent::encode_list(&extents, span, &mut body);
            let body = Some(body).filter(|_| !extents.is_empty());
            if !file.spilled {
                txn.assume_absent(key.clone());
            }
            if txn.get(&key)?.as_deref() != body.as_deref() {
                txn.set(key, body);
            }
        }
        file.spilled = file.filled > 0 || file.stale_tail;
        Ok(file)
    }
}

impl Txn<'_> {
    pub(super) fn note_freed(&mut self, extent: &Extent) {
        if let Source::Pack(frame) = extent.source {
            self.effects.freed.push((frame.pack, extent.len.into()));
        }
    }
}
