//! Stores keep rows, and know nothing about files.
//!
//! A row is a [`Key`] and a value of bytes. Rows of one [`Partition`] are ordered by the bytes of their keys, and one
//! [`Commit`] changes any number of them atomically. One conformance suite, under `integration/`, tests them all.

pub mod cassandra;
mod open;
pub mod redis;
mod router;
pub mod spanning;
pub mod sqlite;
mod tls;

use bytes::Bytes;

use crate::error::Result;
pub use open::{Backend, open};
pub use router::Router;

/// The unit of placement and of atomicity. A store may keep neighbouring partitions in one place, by the leading bits
/// of `hash`; it records how many bits it uses.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Partition {
    /// Which of the volume's stores. Only the [`Router`] looks at it: a store ignores it, and answers with 0.
    pub store: u8,
    pub hash: u32,
}

/// Kinds from this one up are *tracked*: work in progress, which [`Store::tracked`] finds without a walk of the store.
/// They are read by key alone, never by range or walk. No kind is 0xff.
pub const FIRST_TRACKED_KIND: u8 = 0xf0;

/// The kind of a *gate*: a row that a run of partitions shares, so that any commit can check one at no cost in round
/// trips. [`Store::gates`] says how many there are. A commit may write one only by itself, and they are read by key alone.
pub const GATE_KIND: u8 = 0xfe;

/// Callers keep every value at or under this size.
pub const MAX_VALUE_BYTES: usize = 1 << 20;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub partition: Partition,
    /// Never empty, and at most 1 KiB. The first byte is the row's kind.
    pub row: Vec<u8>,
}

impl Key {
    pub fn gate(partition: Partition) -> Self {
        Self { partition, row: vec![GATE_KIND] }
    }

    pub fn is_gate(&self) -> bool {
        self.row == [GATE_KIND]
    }

    pub fn kind(&self) -> u8 {
        self.row.first().copied().unwrap_or_default()
    }

    pub fn is_tracked(&self) -> bool {
        self.kind() >= FIRST_TRACKED_KIND
    }
}

pub type Row = (Key, Bytes);

/// The first `limit` rows of a partition from `start` up to, but without, `end`. Fewer rows mean that there are no more.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Range {
    pub partition: Partition,
    pub start: Vec<u8>,
    pub end: Vec<u8>,
    pub limit: usize,
}

impl Range {
    /// The rows whose keys begin with those of `prefix`.
    pub fn under(prefix: Key, limit: usize) -> Self {
        Self { partition: prefix.partition, end: prefix_end(&prefix.row), start: prefix.row, limit }
    }

    /// Moves the start to just after `row`.
    pub fn resume_after(&mut self, row: &[u8]) {
        self.start = [row, &[0]].concat();
    }
}

/// The least key that is greater than every key with this prefix. The prefix must hold a byte below 0xff.
pub fn prefix_end(prefix: &[u8]) -> Vec<u8> {
    let mut end = prefix.to_vec();
    while end.pop_if(|last| *last == 0xff).is_some() {}
    if let Some(last) = end.last_mut() {
        *last += 1;
    }
    end
}

/// One step of a walk over all partitions of a store, in an order of the store's choosing. Within a partition, rows come
/// in the order of their keys. A row that exists throughout the walk is returned exactly once.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Walk {
    pub store: u8,
    /// Only rows whose keys begin with this. Empty means every row that is not tracked.
    pub prefix: Vec<u8>,
    /// `(i, n)`: the ith of n shares, from 0. The shares split the partitions among them.
    pub share: (u32, u32),
    /// From the previous [`Page`]; it stays valid across restarts.
    pub cursor: Option<Vec<u8>>,
    /// About how many rows to return. A page may hold fewer, or none, and still not be the last.
    pub limit: usize,
}

impl Walk {
    pub fn new(store: u8, prefix: Vec<u8>) -> Self {
        Self { store, prefix, share: (0, 1), cursor: None, limit: 4096 }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Where to go on; `None` after the last page.
    pub cursor: Option<Vec<u8>>,
}

/// "If these rows are still as I read them, apply these writes." `None` is an absent row, or a delete.
/// A key appears at most once in each list.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Commit {
    pub checks: Vec<(Key, Option<Bytes>)>,
    pub writes: Vec<(Key, Option<Bytes>)>,
    /// The commit deletes data, or keeps the volume running, so a full store takes it all the same.
    pub urgent: bool,
}

impl Commit {
    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.checks.iter().chain(&self.writes).map(|(key, _)| key)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// Applied exactly once. It survives the death of this process.
    Applied,
    /// A check failed, and nothing was written. Never the answer to a commit that was applied and then sent again.
    Conflict,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Traits {
    /// A commit over many partitions costs no more than a commit in one.
    pub spans_partitions: bool,
    /// An acknowledged commit can be lost even after `sync`, as when a replica takes over.
    pub can_fail_over: bool,
}

/// Reads see every commit that was acknowledged before they began. A failure is an error, never an absent row or a short
/// range, and it comes after a bounded wait. A call with many keys, ranges or commits is one round trip where it can be.
pub trait Store: Send + Sync {
    fn get(&self, keys: &[Key]) -> Result<Vec<Option<Bytes>>>;

    fn ranges(&self, ranges: &[Range]) -> Result<Vec<Vec<Row>>>;

    /// As many of a range's first rows as are cheap to read, to prefetch. The row at `start`, if there is one, is among them.
    fn first_rows(&self, range: &Range) -> Result<Vec<Row>> {
        Ok(self.ranges(std::slice::from_ref(range))?.pop().unwrap_or_default())
    }

    fn walk(&self, walk: &Walk) -> Result<Page<Row>>;

    /// A page of the keys of one tracked kind. A key may come twice, and its row may be gone by now.
    fn tracked(&self, store: u8, kind: u8, cursor: Option<&[u8]>) -> Result<Page<Key>>;

    /// Applies each commit atomically and on its own, and answers for each.
    fn commit(&self, commits: &[Commit]) -> Vec<Result<Outcome>>;

    /// Makes what was acknowledged so far survive a power loss. Concurrent callers share the work.
    fn sync(&self) -> Result<()>;

    /// Gives the space of deleted rows back. With `erase`, also rewrites the store's own files so that they hold no
    /// trace of those rows, as far as a client can.
    fn tidy(&self, erase: bool) -> Result<()>;

    /// The space that the store takes, on disk or in memory, if it can tell.
    fn stored_bytes(&self) -> Result<Option<u64>>;

    fn traits(&self) -> Traits;

    /// Tells it that reads of any row are to come, for a long time. It does not wait.
    fn warm(&self) {}

    /// Into how many equal runs the partitions fall, each with a gate. A store's only gate is in partition 0. If it has
    /// more, each is in every partition of its run, and a commit must check it in each partition that it touches. The
    /// store may then pass over all of those checks but one.
    fn gates(&self, _store: u8) -> u32 {
        self.traits().spans_partitions.into()
    }
}

/// The single forms of the batched calls.
impl dyn Store + '_ {
    pub fn get_one(&self, key: &Key) -> Result<Option<Bytes>> {
        Ok(self.get(std::slice::from_ref(key))?.pop().flatten())
    }

    pub fn range(&self, range: &Range) -> Result<Vec<Row>> {
        Ok(self.ranges(std::slice::from_ref(range))?.pop().unwrap_or_default())
    }

    pub fn commit_one(&self, commit: &Commit) -> Result<Outcome> {
        self.commit(std::slice::from_ref(commit)).pop().expect("a store answers for each commit")
    }
}
