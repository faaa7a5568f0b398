//! Writing items into new packs, and pointing their owners at each pack once it is durable.

use std::collections::{BTreeSet, HashSet};

use super::liveness::preload;
use super::source::{Item, Origin};
use super::window::{Group, Window};
use super::{BATCH_OWNERS, Compactor};
use crate::error::{Error, Result};
use crate::filer::rows::{Order, Source};
use crate::filer::{Claim, Txn};
use crate::packs::{Compression, Effort, Entry, Frame, PackWriter};

pub const WINDOW_WEIGHT: usize = 8 << 20;
/// Many runs that are only sorted are merged at once, so each must take little memory.
pub const QUICK_WINDOW_WEIGHT: usize = 1 << 20;
/// A pack's dictionary is trained on its first windows, up to this weight.
const TRAINING_WEIGHT: usize = 32 << 20;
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
    /// The frames of closed windows that wait for the dictionary, with their weight and first key.
    held: Vec<Vec<Group>>,
    held_weight: usize,
    first_key: Option<u128>,
    claim: Option<Claim>,
    moves: Vec<Move>,
}

impl<'c, 'a> Sink<'c, 'a> {
    pub fn new(compactor: &'c Compactor<'a>, style: Style, order: Option<Order>) -> Self {
        let (window, held, moves) = Default::default();
        Self { compactor, style, order, window, held, held_weight: 0, first_key: None, claim: None, moves }
    }

    /// True if it sealed a pack, after which the owners of all earlier items have been repointed.
    pub fn push(&mut self, item: Item) -> Result<bool> {
        let most = if self.style == Style::Arranged { WINDOW_WEIGHT } else { QUICK_WINDOW_WEIGHT };
        // Equal content has equal keys, so a window goes on a while rather than part them.
        let most = if self.style == Style::Arranged && item.key() == self.window.last_key { most * 2 } else { most };
        let mut sealed = false;
        if self.window.weight >= most {
            self.close_window()?;
            if self.claim.is_some() || self.style != Style::Arranged || self.held_weight >= TRAINING_WEIGHT {
                self.write_held()?;
            }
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
        self.write_held()?;
        self.seal()
    }

    fn close_window(&mut self) -> Result<()> {
        let window = std::mem::take(&mut self.window);
        if window.weight == 0 {
            return Ok(());
        }
        self.first_key = self.first_key.or(window.first_key);
        self.held_weight += window.weight;
        let Compactor { filer, pace, tuning, .. } = self.compactor;
        let by_likeness = tuning.keying.minhash;
        self.held.push(match (self.style, filer.settings.compression) {
            (Style::Arranged, Compression::Zstd) => pace.gently(|| Ok(window.arranged(by_likeness)))?,
            _ => window.apart(),
        });
        Ok(())
    }

    fn write_held(&mut self) -> Result<()> {
        let (held, pace, is_new) = (std::mem::take(&mut self.held), &self.compactor.pace, self.claim.is_none());
        self.held_weight = 0;
        let claim = match &mut self.claim {
            Some(claim) => claim,
            None if held.is_empty() => return Ok(()),
            None => self.claim.insert(self.compactor.filer.claim_pack()?),
        };
        let writer = claim.writer.as_mut().ok_or(Error::Invalid("the pack is finished"))?;
        if is_new && self.style == Style::Arranged {
            let compressible = held.iter().flatten().filter(|group| group.effort == Effort::Thorough);
            let contents = Vec::from_iter(compressible.flat_map(|group| &group.items).map(|item| &item.content[..]));
            pace.gently(|| writer.train(&contents))?;
        }
        for groups in held {
            // In short stretches, so that resting and stopping need not wait for a whole window.
            let mut groups = groups.into_iter().peekable();
            while groups.peek().is_some() {
                let until = writer.content_bytes() + QUICK_WINDOW_WEIGHT as u64;
                pace.gently(|| {
                    while let Some(group) = groups.next_if(|_| writer.content_bytes() < until) {
                        write(writer, &group, &mut self.moves)?;
                    }
                    Ok(())
                })?;
            }
            writer.end_block();
        }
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
            let warmed = filer.read_fresh(|txn| preload(txn, batch.iter().map(|moves| moves[0].from.owner)));
            result = warmed.and_then(|()| {
                for counts in claim.commit_each(filer, batch, |txn, moves| repoint(txn, moves)) {
                    let (live, dead) = counts?;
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

fn write(writer: &mut PackWriter, group: &Group, moves: &mut Vec<Move>) -> Result<()> {
    let entries = group.items.iter().map(|item| {
        let owners = Vec::from_iter(BTreeSet::from_iter(item.origins.iter().map(|origin| origin.owner)));
        Entry { content: &item.content, owners, anchor: item.anchor }
    });
    let (frame, mut at) = (writer.add_together(entries.collect(), group.effort)?, 0);
    for item in &group.items {
        let len = item.content.len() as u32;
        moves.extend(item.origins.iter().map(|&from| Move { from, len, frame, at }));
        at += len;
    }
    Ok(())
}

/// Applies the moves of one owner, which are in order. Returns the bytes that it repointed, and those that it let go of
/// while they were being copied.
fn repoint(txn: &mut Txn<'_>, moves: &[Move]) -> Result<(u64, u64)> {
    txn.urgent = true;
    let (owner, mut repointed, mut used) = (moves[0].from.owner, HashSet::new(), vec![0; moves.len()]);
    txn.visit_extents(owner, &mut |extent| {
        let Source::Pack(frame) = extent.source else { return };
        let from = Origin { owner, frame, at: extent.at };
        let Some(i) = moves.partition_point(|moved| moved.from <= from).checked_sub(1) else { return };
        let moved = &moves[i];
        let end = |at, len| u64::from(at) + u64::from(len);
        if moved.from.frame == frame && end(extent.at, extent.len) <= end(moved.from.at, moved.len) {
            (extent.source, extent.at) = (Source::Pack(moved.frame), moved.at + (extent.at - moved.from.at));
            if repointed.insert((extent.offset, extent.len, i)) {
                used[i] += u64::from(extent.len);
            }
        }
    })?;
    let unused = moves.iter().zip(&used).map(|(moved, used)| u64::from(moved.len).saturating_sub(*used));
    Ok((used.iter().sum(), unused.sum()))
}
