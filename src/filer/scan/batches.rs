//! Many small operations to a transaction. A batch that meets a conflict is halved, so that busy writers cannot starve it.

use std::cell::Cell;

use crate::error::Result;
use crate::filer::{Filer, Txn};

/// Operations in a transaction, on stores that commit across partitions natively and on the others.
const NATIVE_BATCH: usize = 1024;
const PARTITIONED_BATCH: usize = 128;

impl Filer {
    /// Runs `work` on slices that together make up each group: a group's slices in turn, and the groups side by side, so
    /// two groups should seldom write the same row. `done` gets the result of each slice once that is committed.
    pub fn transact_batches<I, T>(
        &self,
        groups: Vec<&[I]>,
        mut work: impl FnMut(&mut Txn<'_>, &[I]) -> Result<T>,
        mut done: impl FnMut(T),
    ) -> Result<()> {
        let most = if self.store.traits().spans_partitions { NATIVE_BATCH } else { PARTITIONED_BATCH };
        // What is left of each group, and how much of it the next attempt takes.
        let mut left =
            Vec::from_iter(groups.into_iter().filter(|group| !group.is_empty()).map(|group| (group, Cell::new(most))));
        while !left.is_empty() {
            let attempt = |txn: &mut Txn<'_>, (group, size): &(&[I], Cell<usize>)| {
                let taken = size.get().min(group.len());
                size.set(taken.div_ceil(2));
                txn.bulk = taken > PARTITIONED_BATCH;
                Ok((taken, work(txn, &group[..taken])?))
            };
            let results = self.transact_each(&left, || Ok(()), attempt);
            for ((group, size), result) in left.iter_mut().zip(results) {
                let (taken, value) = result?;
                *group = &group[taken..];
                size.set(most.min(2 * taken));
                done(value);
            }
            left.retain(|(group, _)| !group.is_empty());
        }
        Ok(())
    }
}
