//! Writing items into new packs, and pointing their owners at each pack once it is durable.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};

use super::held::Held;
use super::liveness::preload;
use super::source::{Item, Origin};
use super::window::{Group, Window};
use super::{BATCH_OWNERS, Compactor};
use crate::error::{Error, Result};
use crate::filer::rows::{Extent, Order, Source};
use crate::filer::{Claim, Filer};
use crate::packs::{Compression, Entry, Frame, Owner, PackWriter};

pub const WINDOW_WEIGHT: usize = 8 << 20;
/// Many runs that are only sorted are merged at once, so each must take little memory.
pub const QUICK_WINDOW_WEIGHT: usize = 1 << 20;
/// A pack ends at the first window that takes it past one of these.
pub const PACK_BYTES: u64 = 256 << 20;
const PACK_CONTENT_BYTES: u64 = 1 << 30;
const PACK_MOVES: usize = 1 << 17;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// As they come. The items have no sketches.
    Copied,
    /// Equal content once, quickly compressed.
    Sorted,
    /// Equal content once, and similar content together.
    Arranged,
}

struct Move {
    from: Origin,
    len: u32,
    frame: Frame,
    at: u32,
}

pub struct Sink<'c, 'a> {
    compactor: &'c Compactor<'a>,
    style: Style,
    /// What each new pack's row gets, with its own first key.
    order: Option<Order>,
    window: Window,
    held: Held,
    first_key: Option<u128>,
    claim: Option<Claim>,
    moves: Vec<Move>,
}

impl<'c, 'a> Sink<'c, 'a> {
    pub fn new(compactor: &'c Compactor<'a>, style: Style, order: Option<Order>) -> Self {
        let (window, held, moves) = Default::default();
        Self { compactor, style, order, window, held, first_key: None, claim: None, moves }
    }

    /// True if it sealed a pack, after which the owners of all earlier items have been repointed.
    pub fn push(&mut self, item: Item) -> Result<bool> {
        let most = if self.style == Style::Arranged { WINDOW_WEIGHT } else { QUICK_WINDOW_WEIGHT };
        // Equal content has equal keys, so a window goes on a while rather than part them.
        let most = if self.style == Style::Arranged && item.key() == self.window.last_key { most * 2 } else { most };
        let mut sealed = false;
        if self.window.weight >= most {
            self.close_window()?;
            let is_full =
                |writer: &PackWriter| writer.size() >= PACK_BYTES || writer.content_bytes() >= PACK_CONTENT_BYTES;
            sealed = self.moves.len() >= PACK_MOVES || self.claim.iter().flat_map(|claim| &claim.writer).any(is_full);
            if sealed {
                self.seal()?;
            }
        }
        self.compactor.progress.inc(item.content.len() as u64);
        self.window.add(item, self.style != Style::Copied);
        Ok(sealed)
    }

    /// Returns once the owners of all items have been repointed.
    pub fn finish(mut self) -> Result<()> {
        self.close_window()?;
        if !self.held.is_empty() {
            self.begin_pack()?;
        }
        self.seal()
    }

    fn close_window(&mut self) -> Result<()> {
        let window = std::mem::take(&mut self.window);
        if window.weight == 0 {
            return Ok(());
        }
        self.first_key = self.first_key.or(window.first_key);
        let Compactor { filer, pace, tuning, .. } = self.compactor;
        if self.style != Style::Arranged || filer.settings.compression == Compression::None {
            return self.write_window(window.apart());
        }
        let by_likeness = tuning.keying.minhash;
        let groups = pace.gently(|| Ok(window.arranged(by_likeness)))?;
        if self.claim.is_some() {
            return self.write_window(groups);
        }
        pace.gently(|| self.held.add(groups))?;
        if self.held.is_full() { self.begin_pack() } else { Ok(()) }
    }

    /// Writes the dictionary, and the windows that were held for it.
    fn begin_pack(&mut self) -> Result<()> {
        let mut held = std::mem::take(&mut self.held);
        let (writer, samples) = (writer(&mut self.claim, self.compactor.filer)?, std::mem::take(&mut held.samples));
        self.compactor.pace.gently(move || writer.train(&samples))?;
        held.release().try_for_each(|groups| self.write_window(groups?))
    }

    fn write_window(&mut self, groups: Vec<Group>) -> Result<()> {
        let (writer, mut groups) = (writer(&mut self.claim, self.compactor.filer)?, groups.into_iter().peekable());
        // In short stretches, so that resting and stopping need not wait for a whole window.
        while groups.peek().is_some() {
            let until = writer.content_bytes() + QUICK_WINDOW_WEIGHT as u64;
            self.compactor.pace.gently(|| {
                while let Some(group) = groups.next_if(|_| writer.content_bytes() < until) {
                    write(writer, &group, &mut self.moves)?;
                }
                Ok(())
            })?;
        }
        writer.end_block();
        Ok(())
    }

    fn seal(&mut self) -> Result<()> {
        let Some(mut claim) = self.claim.take() else { return Ok(()) };
        let Compactor { filer, pace, .. } = self.compactor;
        claim.finish()?;
        let first_key = self.first_key.take().unwrap_or_default();
        claim.row.order = self.order.map(|order| Order { first_key, ..order });
        self.compactor.note(|report| report.written_bytes += claim.row.size);
        let mut moves = std::mem::take(&mut self.moves);
        moves.sort_unstable_by_key(|moved| moved.from);
        let owners = Vec::from_iter(moves.chunk_by(|a, b| a.from.owner == b.from.owner));
        let (mut live_bytes, mut dead_bytes, mut result) = (0, 0, Ok(()));
        for batch in owners.chunks(BATCH_OWNERS) {
            result = repoint_all(filer, &mut claim, batch).and_then(|counts| {
                for (live, dead) in counts {
                    (live_bytes, dead_bytes) = (live_bytes + live, dead_bytes + dead);
                }
                pace.breathe()
            });
            if result.is_err() {
                dead_bytes = claim.row.unique_bytes;
                break;
            }
        }
        claim.row.content_bytes = live_bytes + dead_bytes;
        claim.seal(filer, dead_bytes);
        result
    }
}

/// Claims a pack if there is none.
fn writer<'w>(claim: &'w mut Option<Claim>, filer: &Filer) -> Result<&'w mut PackWriter> {
    let claim = match claim {
        Some(claim) => claim,
        None => claim.insert(filer.claim_pack()?),
    };
    claim.writer.as_mut().ok_or(Error::Invalid("the pack is finished"))
}

fn write(writer: &mut PackWriter, group: &Group, moves: &mut Vec<Move>) -> Result<()> {
    let entries = group.parts.iter().map(|part| {
        let owners = Vec::from_iter(BTreeSet::from_iter(part.origins.iter().map(|origin| origin.owner)));
        Entry { len: part.len, owners, anchor: part.anchor }
    });
    let (frame, mut at) = (writer.add_together(&group.content, entries, group.effort)?, 0);
    for part in &group.parts {
        moves.extend(part.origins.iter().map(|&from| Move { from, len: part.len, frame, at }));
        at += part.len;
    }
    Ok(())
}

/// Applies the moves of each owner: in one commit, or in several if it has many versions. Returns their [`Tally::counts`].
fn repoint_all(filer: &Filer, claim: &mut Claim, batch: &[&[Move]]) -> Result<Vec<(u64, u64)>> {
    let owners = Vec::from_iter(batch.iter().map(|moves| moves[0].from.owner));
    let (mut short, mut counts) = (Vec::new(), Vec::new());
    for (&moves, is_long) in batch.iter().zip(filer.have_long_history(&owners)?) {
        if is_long {
            let tally = Tally::new(moves);
            claim.repoint_in_pages(filer, tally.owner, |extent| tally.repoint(extent))?;
            counts.push(Ok(tally.counts()));
        } else {
            short.push(moves);
        }
    }
    filer.read_fresh(|txn| preload(txn, owners.iter().copied()))?;
    counts.extend(claim.commit_each(filer, &short, |txn, moves| {
        txn.urgent = true;
        let tally = Tally::new(moves);
        txn.visit_extents(tally.owner, &mut |extent| tally.repoint(extent)).map(|()| tally.counts())
    }));
    counts.into_iter().collect()
}

/// The moves of one owner, in order, and the extents that have followed them.
struct Tally<'a> {
    owner: Owner,
    moves: &'a [Move],
    /// The offset and length of each, and the number of its move.
    repointed: RefCell<HashSet<(u64, u32, usize)>>,
}

impl<'a> Tally<'a> {
    fn new(moves: &'a [Move]) -> Self {
        Self { owner: moves[0].from.owner, moves, repointed: RefCell::default() }
    }

    fn repoint(&self, extent: &mut Extent) {
        let Source::Pack(frame) = extent.source else { return };
        let from = Origin { owner: self.owner, frame, at: extent.at };
        let Some(i) = self.moves.partition_point(|moved| moved.from <= from).checked_sub(1) else { return };
        let moved = &self.moves[i];
        let end = |at, len| u64::from(at) + u64::from(len);
        if moved.from.frame == frame && end(extent.at, extent.len) <= end(moved.from.at, moved.len) {
            (extent.source, extent.at) = (Source::Pack(moved.frame), moved.at + (extent.at - moved.from.at));
            self.repointed.borrow_mut().insert((extent.offset, extent.len, i));
        }
    }

    /// The bytes that were repointed, and those that the owner let go of while they were being copied.
    fn counts(self) -> (u64, u64) {
        let mut used = vec![0; self.moves.len()];
        self.repointed.into_inner().into_iter().for_each(|(_, len, i)| used[i] += u64::from(len));
        let unused = self.moves.iter().zip(&used).map(|(moved, used)| u64::from(moved.len).saturating_sub(*used));
        (used.iter().sum(), unused.sum())
    }
}
