//! Commits across partitions, over a store whose commits are atomic in one partition only.
//!
//! One partition of such a commit is its *home*. The owner writes a pending *record* there; replaces each row elsewhere
//! by an *intent*; marks the record committed, in one commit with the home's own checks and writes; and turns the
//! intents back into rows. These invariants make that safe, whoever dies or pauses, and whenever:
//!
//! - The record exists before any intent does, and a committed one stays until the last is gone. So an intent with no
//!   record is aborted, and anyone may abort a commit by deleting its pending record.
//! - An intent is written and removed together with a tracked *lock* row, and only its removal changes the row: a
//!   commit that checks the row fails on the intent, and one that writes it unchecked is made to check the lock.
//!
//! An intent holds two values, so the store below must take values of twice `MAX_VALUE_BYTES`, and 64 bytes more.

mod commit;
mod format;
mod owner;
mod settle;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;

use super::{Commit, Key, Outcome, Page, Range, Row, Store, Traits, Walk};
use crate::error::{Error, Result};
pub use format::KIND;

const GRACE: Duration = Duration::from_millis(500);
/// How long a call goes on trying while other commits keep getting in its way.
const PATIENCE: Duration = Duration::from_secs(30);

pub fn over(store: Arc<dyn Store>) -> Arc<dyn Store> {
    Arc::new(Spanning::new(store, GRACE))
}

pub struct Spanning {
    inner: Arc<dyn Store>,
    grace: Duration,
    /// Records that no intent needs any more. Each is kept for the grace, for the sake of readers that have just seen
    /// one of its intents, and is then deleted along with the first step of a later commit.
    spent: Mutex<VecDeque<(Instant, Key)>>,
}

impl Spanning {
    /// Others leave a commit of this process alone for `grace`, and may abort it after that.
    pub fn new(inner: Arc<dyn Store>, grace: Duration) -> Self {
        Self { inner, grace, spent: Mutex::default() }
    }

    /// Deletions of the records that were spent at least `age` ago. If one fails, `tidy` finds the record.
    fn take_spent(&self, age: Duration) -> Vec<Commit> {
        let mut spent = self.spent.lock();
        let due = spent.partition_point(|(since, _)| since.elapsed() >= age);
        spent.drain(..due).map(|(_, key)| Commit { checks: vec![], writes: vec![(key, None)], urgent: true }).collect()
    }

    /// Turns stored values into what callers see. `false` means that they are out of date and must be read again.
    fn reveal(&self, keys: &[Key], values: &mut [Option<Bytes>]) -> Result<bool> {
        let (mut places, mut intents) = (Vec::new(), Vec::new());
        for (key, value) in keys.iter().zip(values) {
            if let Some(intent) = format::decode(key, value)? {
                places.push(value);
                intents.push(intent);
            }
        }
        let Some(seen) = self.see_through(&intents)? else { return Ok(false) };
        places.into_iter().zip(seen).for_each(|(place, value)| *place = value);
        Ok(true)
    }

    /// As [`reveal`](Self::reveal). Rows that turn out to be absent are dropped.
    fn reveal_rows(&self, rows: &mut Vec<Row>) -> Result<bool> {
        if !rows.iter().any(|(_, value)| format::is_marked(value)) {
            return Ok(true);
        }
        let (keys, mut values): (Vec<_>, Vec<_>) = rows.drain(..).map(|(key, value)| (key, Some(value))).unzip();
        let current = self.reveal(&keys, &mut values)?;
        rows.extend(keys.into_iter().zip(values).filter_map(|(key, value)| Some((key, value?))));
        Ok(current)
    }

    /// Completes `rows`, as the store gave them for `range`. Each try reads the whole range, to get one view of it.
    fn reveal_range(&self, range: &Range, rows: &mut Vec<Row>) -> Result<()> {
        let mut limit = range.limit;
        persist(|| {
            let stored = rows.len();
            if self.reveal_rows(rows)? && (stored < limit || rows.len() >= range.limit) {
                rows.truncate(range.limit);
                return Ok(Some(()));
            }
            limit = limit.saturating_add(2 * (stored - rows.len()));
            *rows = self.inner.range(&Range { limit, ..range.clone() })?;
            Ok(None)
        })
    }
}

impl Store for Spanning {
    fn get(&self, keys: &[Key]) -> Result<Vec<Option<Bytes>>> {
        persist(|| {
            let mut values = self.inner.get(keys)?;
            Ok(self.reveal(keys, &mut values)?.then_some(values))
        })
    }

    fn ranges(&self, ranges: &[Range]) -> Result<Vec<Vec<Row>>> {
        let mut found = self.inner.ranges(ranges)?;
        ranges.iter().zip(&mut found).try_for_each(|(range, rows)| self.reveal_range(range, rows))?;
        Ok(found)
    }

    fn first_rows(&self, range: &Range) -> Result<Vec<Row>> {
        let mut rows = self.inner.first_rows(range)?;
        self.reveal_range(range, &mut rows).map(|()| rows)
    }

    fn walk(&self, walk: &Walk) -> Result<Page<Row>> {
        persist(|| {
            let mut page = self.inner.walk(walk)?;
            Ok(self.reveal_rows(&mut page.items)?.then_some(page))
        })
    }

    fn tracked(&self, store: u8, kind: u8, cursor: Option<&[u8]>) -> Result<Page<Key>> {
        self.inner.tracked(store, kind, cursor)
    }

    fn commit(&self, commits: &[Commit]) -> Vec<Result<Outcome>> {
        self.commit_all(commits)
    }

    fn sync(&self) -> Result<()> {
        self.inner.sync()
    }

    fn tidy(&self, erase: bool) -> Result<()> {
        self.sweep()?;
        self.inner.tidy(erase)
    }

    fn stored_bytes(&self) -> Result<Option<u64>> {
        self.inner.stored_bytes()
    }

    fn traits(&self) -> Traits {
        Traits { spans_partitions: false, ..self.inner.traits() }
    }

    fn gates(&self, store: u8) -> u32 {
        self.inner.gates(store)
    }
}

impl Drop for Spanning {
    fn drop(&mut self) {
        self.send(&self.take_spent(Duration::ZERO));
    }
}

/// Repeats `attempt` until it has an answer.
fn persist<T>(mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let began = Instant::now();
    while began.elapsed() < PATIENCE {
        if let Some(answer) = attempt()? {
            return Ok(answer);
        }
        back_off(began.elapsed());
    }
    Err(too_busy())
}

/// Random, so that rivals fall out of step, and longer the longer they have been at it.
fn back_off(so_far: Duration) {
    let most = so_far.clamp(Duration::from_micros(200), Duration::from_millis(50));
    std::thread::sleep(most.mul_f32(fastrand::f32()));
}

fn too_busy() -> Error {
    Error::Io(format!("commits across partitions kept the same rows busy for {PATIENCE:?}; try again"))
}
