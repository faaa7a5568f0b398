//! Which bytes of a pack are live: those that a listed owner points at, now or in its history.
//!
//! No row is ever newly pointed at a sealed pack, so what is dead stays dead, and a stale answer errs toward keeping.

use std::collections::BTreeSet;

use super::catalog::{self, Pack};
use super::{BATCH_OWNERS, Compactor};
use crate::error::{Error, Result};
use crate::filer::rows::{self, Extent, Ino, PackState, SPAN_BYTES, Source, Stamp, kind};
use crate::filer::{INBOX_FILE_BYTES, Txn};
use crate::packs::{Blob, Frame, Owner};

/// One owner's use of a range of a frame's content.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Use {
    pub frame: Frame,
    pub at: u32,
    pub len: u32,
    pub owner: Owner,
    offset: u64,
    /// If the file is large, the frame, start and length of the first extent in the owner's span.
    pub head: Option<(Frame, u32, u32)>,
}

/// The uses of some blobs, in order. Versions of a file that use the same bytes in the same place count once.
pub struct Uses(Vec<Use>);

/// A part of a blob that is live throughout.
pub struct Piece<'a> {
    pub at: u32,
    pub len: u32,
    pub uses: &'a [Use],
}

impl Uses {
    pub fn pieces(&self, blob: &Blob) -> impl Iterator<Item = Piece<'_>> {
        let bound = |at| self.0.partition_point(|found| (found.frame, found.at) < (blob.frame, at));
        let mut rest = &self.0[bound(blob.at)..bound(blob.at + blob.len)];
        std::iter::from_fn(move || {
            let at = rest.first()?.at;
            let (mut end, mut count) = (at, 0);
            while let Some(next) = rest.get(count).filter(|next| next.at <= end) {
                (end, count) = (end.max(next.at.saturating_add(next.len)), count + 1);
            }
            Some(Piece { at, len: end - at, uses: rest.split_off(..count)? })
        })
    }
}

pub fn owners_of<'a>(blobs: impl IntoIterator<Item = &'a Blob>) -> Vec<Owner> {
    Vec::from_iter(BTreeSet::from_iter(blobs.into_iter().flat_map(|blob| &blob.owners).copied()))
}

/// Fetches the owners' inodes in one trip to the store.
pub fn preload(txn: &mut Txn<'_>, owners: impl Iterator<Item = Owner>) -> Result<()> {
    txn.preload_nodes(owners.map(|owner| Ino(owner.ino)))
}

/// Adds an owner's uses of the frames that are `wanted`.
pub fn find_uses(txn: &mut Txn<'_>, owner: Owner, wanted: impl Fn(Frame) -> bool, uses: &mut Vec<Use>) -> Result<()> {
    let mut extents = Vec::new();
    txn.visit_extents(owner, &mut |extent| extents.push(*extent))?;
    let in_pack = |extent: &Extent| match extent.source {
        Source::Pack(frame) => Some((frame, extent.at, extent.len)),
        Source::Inbox(_) => None,
    };
    let is_large = extents.iter().any(|extent| extent.end() > INBOX_FILE_BYTES as u64);
    let head = extents.iter().find(|extent| is_large && extent.offset % SPAN_BYTES == 0).and_then(in_pack);
    for extent in &extents {
        let found = in_pack(extent).filter(|(frame, ..)| wanted(*frame));
        uses.extend(found.map(|(frame, at, len)| Use { frame, at, len, owner, offset: extent.offset, head }));
    }
    Ok(())
}

impl Compactor<'_> {
    /// The uses that these owners make of some consecutive blobs.
    pub(super) fn uses(&self, blobs: &[Blob], owners: &[Owner]) -> Result<Uses> {
        let mut uses = Vec::new();
        let Some((first, last)) = blobs.first().zip(blobs.last()) else { return Ok(Uses(uses)) };
        for batch in owners.chunks(BATCH_OWNERS) {
            self.filer.read_fresh(|txn| {
                preload(txn, batch.iter().copied())?;
                let spans = batch.iter().filter(|owner| owner.span > 0);
                txn.preload(&Vec::from_iter(spans.map(|owner| Ino(owner.ino).span_key(kind::SPAN, owner.span))))?;
                let wanted = |frame| (first.frame..=last.frame).contains(&frame);
                batch.iter().try_for_each(|&owner| find_uses(txn, owner, wanted, &mut uses))
            })?;
            self.pace.breathe()?;
        }
        uses.sort_unstable();
        uses.dedup_by_key(|found| Use { head: None, ..*found });
        Ok(Uses(uses))
    }

    /// Replaces a pack's advisory counts with true ones, and retires it if nothing in it is live.
    pub(super) fn audit(&self, (id, before): &Pack) -> Result<()> {
        let (mut content_bytes, mut unique_bytes, mut waste_bytes) = (0, 0, 0);
        self.trouble.reading.set(Some(*id));
        let counted = self.filer.packs.blocks(*id).and_then(|blocks| {
            blocks.into_iter().try_for_each(|block| {
                let blobs = self.filer.packs.blobs(block)?;
                let uses = self.uses(&blobs, &owners_of(&blobs))?;
                content_bytes += uses.0.iter().map(|found| u64::from(found.len)).sum::<u64>();
                for together in blobs.chunk_by(|a, b| a.frame == b.frame) {
                    let frame = together[0].frame;
                    let all: u64 = together.iter().map(|blob| u64::from(blob.len)).sum();
                    let live: u64 =
                        together.iter().flat_map(|blob| uses.pieces(blob)).map(|piece| u64::from(piece.len)).sum();
                    unique_bytes += live;
                    if frame.offset >= before.cleared_to {
                        waste_bytes += rows::share(frame.stored_len.into(), all.saturating_sub(live), all);
                    }
                }
                Ok(())
            })
        });
        match counted {
            Err(error @ (Error::Damaged(_) | Error::PackGone(_))) => return self.set_aside(*id, &error),
            counted => counted?,
        }
        catalog::update(self.filer, *id, |row| {
            (row.content_bytes, row.unique_bytes, row.waste_bytes) = (content_bytes, unique_bytes, waste_bytes);
            row.dead_bytes = row.dead_bytes.saturating_sub(before.dead_bytes).min(content_bytes);
            row.audited_at = Stamp::now();
            if content_bytes == 0 {
                row.state = PackState::Retired(Stamp::now());
            }
        })
    }
}
