//! Rewriting packs without their garbage, even on a disk that has no room for a copy.

use super::Compactor;
use super::catalog::{self, Pack};
use super::sink::{Sink, Style};
use super::source::{Item, Source};
use crate::error::Result;
use crate::filer::rows::Stamp;

/// On a full disk, a step copies a part of the pack as long as this share of the free space, but no less than so much.
const STEP_SHARE: u64 = 4;
const MIN_STEP_BYTES: u64 = 256 << 10;

impl Compactor<'_> {
    /// Copies what is live in a sorted pack, which keeps its place in its run, or in any number of unsorted ones.
    pub(super) fn rewrite(&self, packs: &[Pack]) -> Result<()> {
        let live_bytes: u64 = packs.iter().map(|(_, row)| row.stored_bytes() - row.garbage_bytes()).sum();
        if self.room()?.is_some_and(|room| live_bytes > room.free_bytes / 2) {
            return packs.iter().try_for_each(|pack| self.evacuate(pack));
        }
        let order = packs.first().and_then(|(_, row)| row.order);
        let style =
            order.map_or(Style::Copied, |order| if order.passes == 0 { Style::Sorted } else { Style::Arranged });
        let (mut sink, mut sources) = (Sink::new(self, style, order), Vec::new());
        for (id, _) in packs {
            let mut source = Source::open(self, *id, order.map(|_| self.tuning.keying), false)?;
            while let Some(mut items) = source.next_block(self)? {
                if order.is_some() {
                    items.sort_by_key(Item::key);
                }
                items.into_iter().try_for_each(|item| sink.push(item).map(drop))?;
            }
            sources.push(source);
        }
        sink.finish()?;
        sources.iter().try_for_each(|source| self.leave(source))
    }

    /// Moves a pack a part at a time, and gives back the space of each part, so that the next can be larger.
    fn evacuate(&self, (id, row): &Pack) -> Result<()> {
        let (filer, id) = (self.filer, *id);
        let mut offsets = Vec::new();
        // Past the end of the pack, discarding only tells whether it can be done.
        if let (Ok(blobs), Ok(true)) = (filer.packs.index(id), filer.packs.root.discard(id, row.size, 1)) {
            offsets.extend(blobs.iter().map(|blob| blob.frame.offset));
        }
        let mut from = offsets.first().map_or(0, |first| row.cleared_to.max(*first));
        loop {
            let step = self.room()?.map_or(u64::MAX, |room| room.free_bytes / STEP_SHARE).max(MIN_STEP_BYTES);
            let until = offsets.iter().copied().find(|&offset| u64::from(offset.saturating_sub(from)) >= step);
            let mut source = Source::open(self, id, Some(self.tuning.keying), false)?;
            source.within = from..until.unwrap_or(u32::MAX);
            let mut sink = Sink::new(self, Style::Arranged, None);
            while let Some(items) = source.next_block(self)? {
                items.into_iter().try_for_each(|item| sink.push(item).map(drop))?;
            }
            sink.finish()?;
            let Some(until) = until.filter(|_| source.damage.is_none()) else {
                self.leave(&source)?;
                return self.delete_retired(true);
            };
            self.wait(self.grace())?;
            filer.check_identity()?;
            if !self.is_dead(id, from..until)? {
                continue;
            }
            self.once_durable(|| {
                catalog::update(filer, id, |row| (row.cleared_to, row.audited_at) = (until, Stamp(0)))?;
                filer.packs.root.discard(id, offsets[0].into(), (until - offsets[0]).into()).map(drop)
            })?;
            from = until;
        }
    }
}
