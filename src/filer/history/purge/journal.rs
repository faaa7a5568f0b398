//! The journal of a purge: its steps, in rows, so that deleting some of a path's rows does not hide the rest.
//!
//! The first row is written last and deleted first. So a journal that has it is whole, and any process may carry it
//! out; one that lacks it is done, or was never begun.

use indicatif::ProgressBar;

use super::step::Step;
use crate::codec::{Put, Reader};
use crate::error::Result;
use crate::filer::Filer;
use crate::filer::history::timeline::each_row;
use crate::filer::rows::{LeaseId, SYSTEM, kind};
use crate::store::{Key, Range};

const ROW_BYTES: usize = 32 << 10;

fn put(filer: &Filer, key: &Key, value: Option<&[u8]>) -> Result<()> {
    filer.transact(|txn| {
        txn.urgent = true;
        txn.set(key.clone(), value.map(<[u8]>::to_vec));
        Ok(())
    })
}

fn row_key(lease: LeaseId, number: usize) -> Key {
    let mut key = lease.key(kind::PURGE);
    key.row.fixed(number as u64, 4);
    key
}

pub fn write(filer: &Filer, steps: &[Step]) -> Result<()> {
    let mut values: Vec<Vec<u8>> = Vec::new();
    for step in steps {
        match values.last_mut().filter(|value| value.len() < ROW_BYTES) {
            Some(value) => step.encode(value),
            None => step.encode(values.push_mut(Vec::new())),
        }
    }
    let lease = filer.confirmed_state()?.lease;
    for (number, value) in values.iter().enumerate().rev() {
        put(filer, &row_key(lease, number), Some(value))?;
    }
    filer.store.sync()
}

/// Carries out every whole journal, and clears away what is left of others.
pub fn finish_all(filer: &Filer, progress: &ProgressBar) -> Result<()> {
    let mut journals = Range::under(Key { partition: SYSTEM, row: vec![kind::PURGE] }, 1);
    while let Some((first, _)) = filer.store.range(&journals)?.pop() {
        let lease = LeaseId::of(&first)?;
        journals.resume_after(&row_key(lease, usize::MAX).row);
        let is_whole = first == row_key(lease, 0);
        if is_whole {
            carry_out(filer, lease, progress)?;
        }
        if is_whole || !filer.state().others.contains(&lease) {
            each_row(filer, lease.key(kind::PURGE), |key, _| put(filer, key, None))?;
        }
    }
    Ok(())
}

fn carry_out(filer: &Filer, lease: LeaseId, progress: &ProgressBar) -> Result<()> {
    progress.set_message("deleting versions");
    let retained = super::retained(filer)?;
    each_row(filer, lease.key(kind::PURGE), |_, value| {
        let mut reader = Reader::new("the journal of a purge", value);
        while !reader.is_empty() {
            Step::decode(&mut reader)?.apply(filer, &retained)?;
            progress.tick();
        }
        Ok(())
    })?;
    filer.store.sync()?;
    // A new epoch makes every process forget the rows that it has cached.
    filer.publish(|_| Ok(())).map(drop)
}
