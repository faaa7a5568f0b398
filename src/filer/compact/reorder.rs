//! Putting blobs in the order of their keys: fresh packs are sorted in memory into runs, and runs are merged as streams.
//!
//! In a run, no key of one block is above a key of the next. Within a block, blobs lie by likeness, so a merge sorts
//! each block again as it reads it. Only the saving depends on any of this order.

use std::collections::VecDeque;

use super::Compactor;
use super::catalog::{self, Pack, Shortlist, each_pack};
use super::sink::{Sink, Style};
use super::source::{Item, Source};
use crate::error::Result;
use crate::filer::rows::{Order, PackRow, PackState, Stamp};
use crate::packs::PackId;

/// As much as is sorted in memory.
pub const BATCH_WEIGHT: usize = 48 << 20;

pub fn new_run() -> u64 {
    fastrand::u64(1..)
}

fn in_run(row: &PackRow, runs: &[u64]) -> Option<Order> {
    row.order.filter(|order| row.state == PackState::InUse && runs.contains(&order.run))
}

/// Reads one run.
#[derive(Default)]
struct Cursor {
    run: u64,
    /// The first key and the id of the last pack that was listed.
    listed_to: Option<(u128, PackId)>,
    packs: VecDeque<PackId>,
    source: Option<Source>,
    items: VecDeque<Item>,
}

impl Cursor {
    /// Reads on until it has an item or the run ends. The packs that it is through with go to `spent`.
    fn fill(&mut self, compactor: &Compactor<'_>, spent: &mut Vec<Source>) -> Result<()> {
        while self.items.is_empty() {
            if let Some(source) = &mut self.source {
                match source.next_block(compactor)? {
                    Some(mut items) => {
                        items.sort_by_key(Item::key);
                        self.items = items.into();
                    }
                    None => spent.extend(self.source.take()),
                }
            } else if let Some(id) = self.next_pack(compactor)? {
                self.source = Some(Source::open(compactor, id, Some(compactor.tuning.keying), false)?);
            } else {
                break;
            }
        }
        Ok(())
    }

    fn next_pack(&mut self, compactor: &Compactor<'_>) -> Result<Option<PackId>> {
        if self.packs.is_empty() {
            let mut next = Shortlist::default();
            each_pack(compactor.filer, |id, row| {
                let order = in_run(&row, &[self.run]).filter(|order| Some((order.first_key, id)) > self.listed_to);
                order.filter(|_| !compactor.trouble.avoids(id)).inspect(|order| next.offer(order.first_key, id, &row));
                Ok(())
            })?;
            for (id, row) in next.packs() {
                self.listed_to = row.order.map(|order| (order.first_key, id));
                self.packs.push_back(id);
            }
        }
        Ok(self.packs.pop_front())
    }
}

impl Compactor<'_> {
    fn sink_for(&self, run: u64, passes: u8) -> Sink<'_, '_> {
        let style = if passes == 0 { Style::Sorted } else { Style::Arranged };
        Sink::new(self, style, Some(Order { run, passes, ..Order::default() }))
    }

    fn leave_all(&self, spent: &mut Vec<Source>) -> Result<()> {
        if spent.is_empty() {
            return Ok(());
        }
        spent.drain(..).try_for_each(|source| self.leave(&source))?;
        self.delete_retired(false)
    }

    /// Turns fresh packs into runs.
    pub(super) fn sort(&self, packs: &[Pack], passes: u8) -> Result<()> {
        let (mut batch, mut weight, mut spent) = (Vec::new(), 0, Vec::new());
        let write = |batch: &mut Vec<Item>, spent: &mut Vec<Source>| {
            batch.sort_by_key(Item::key);
            let mut sink = self.sink_for(new_run(), passes);
            // A batch cannot make way for garbage, but asking makes it hurry.
            batch.drain(..).try_for_each(|item| self.must_yield().and_then(|_| sink.push(item)).map(drop))?;
            sink.finish()?;
            self.leave_all(spent)
        };
        for (id, _) in packs {
            let mut source = Source::open(self, *id, Some(self.tuning.keying), true)?;
            while let Some(items) = source.next_block(self)? {
                if weight >= BATCH_WEIGHT {
                    write(&mut batch, &mut spent)?;
                    weight = 0;
                }
                weight += items.iter().map(Item::weight).sum::<usize>();
                batch.extend(items);
            }
            spent.push(source);
            if self.must_yield()? {
                break;
            }
        }
        write(&mut batch, &mut spent)
    }

    /// Merges runs into the run `into`. If it stops early, their rows say where they are bound, and what has been moved
    /// is dead in them, so the same call takes it up again.
    pub(super) fn merge(&self, runs: &[u64], into: u64, passes: u8) -> Result<()> {
        each_pack(self.filer, |id, row| match in_run(&row, runs) {
            Some(order) if order.bound_for != into => {
                catalog::update(self.filer, id, |row| row.order = Some(Order { bound_for: into, ..order }))
            }
            _ => Ok(()),
        })?;
        let mut cursors = Vec::from_iter(runs.iter().map(|&run| Cursor { run, ..Cursor::default() }));
        let (mut sink, mut spent) = (self.sink_for(into, passes), Vec::new());
        cursors.iter_mut().try_for_each(|cursor| cursor.fill(self, &mut spent))?;
        while let Some(cursor) = cursors
            .iter_mut()
            .filter(|cursor| !cursor.items.is_empty())
            .min_by_key(|cursor| cursor.items.front().map(Item::key))
            && !self.must_yield()?
        {
            if cursor.items.pop_front().map_or(Ok(false), |item| sink.push(item))? {
                self.leave_all(&mut spent)?;
            }
            cursor.fill(self, &mut spent)?;
        }
        sink.finish()?;
        for source in cursors.iter().flat_map(|cursor| &cursor.source) {
            catalog::update(self.filer, source.id, |row| row.audited_at = Stamp(0))?;
        }
        self.leave_all(&mut spent)
    }
}
