//! Name and inode rows that were read or written lately, absent ones included.
//!
//! Nothing depends on it for safety, since commits check what they read. It must only never put an older value over a
//! newer one, which is what tickets are for.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::rows::kind;
use crate::store::{Key, Partition};

const CAPACITY_BYTES: u64 = 40 << 20;
const ROW_OVERHEAD_BYTES: u64 = 200;
const STRIPES: usize = 1024;

#[derive(Clone)]
struct Cached {
    value: Option<Bytes>,
    era: u64,
    read_at: Instant,
}

#[derive(Clone)]
struct ByLength;

impl Weighter<Key, Cached> for ByLength {
    fn weight(&self, key: &Key, cached: &Cached) -> u64 {
        (key.row.len() + cached.value.as_ref().map_or(0, Bytes::len)) as u64 + ROW_OVERHEAD_BYTES
    }
}

/// Taken before a call to the store, and good as long as no commit has touched the partition since.
#[derive(Clone, Copy)]
pub struct Ticket {
    clock: u64,
    era: u64,
    taken_at: Instant,
}

pub struct RowCache {
    rows: Cache<Key, Cached, ByLength>,
    /// Rises with each commit.
    clock: AtomicU64,
    /// The clock at the last commit to each stripe of partitions.
    touched: Vec<Mutex<u64>>,
    era: AtomicU64,
}

pub fn stripe(partition: Partition) -> usize {
    partition.hash as usize % STRIPES
}

pub fn stripes<T: Default>() -> Vec<T> {
    (0..STRIPES).map(|_| T::default()).collect()
}

fn is_cached(key: &Key) -> bool {
    key.kind() <= kind::INODE
}

impl RowCache {
    pub fn new() -> Self {
        let rows = Cache::with_weighter((CAPACITY_BYTES / 256) as usize, CAPACITY_BYTES, ByLength);
        Self { rows, clock: 0.into(), touched: stripes(), era: 0.into() }
    }

    pub fn get(&self, key: &Key, max_age: Duration) -> Option<Option<Bytes>> {
        let cached = self.rows.get(key)?;
        let young = max_age == Duration::MAX || cached.read_at.elapsed() < max_age;
        (young && cached.era == self.era.load(SeqCst)).then_some(cached.value)
    }

    pub fn ticket(&self) -> Ticket {
        Ticket { clock: self.clock.load(SeqCst), era: self.era.load(SeqCst), taken_at: Instant::now() }
    }

    pub fn note_read(&self, ticket: Ticket, key: &Key, value: &Option<Bytes>) {
        if is_cached(key) {
            let touched = self.touched[stripe(key.partition)].lock();
            self.replace(ticket, key, value, *touched <= ticket.clock);
        }
    }

    /// Takes note of a commit, whose writes are sorted by key. If it may not have been applied, its rows are dropped.
    pub fn note_commit(&self, ticket: Ticket, writes: &[(Key, Option<Bytes>)], applied: bool) {
        for writes in writes.chunk_by(|a, b| a.0.partition == b.0.partition) {
            let mut touched = self.touched[stripe(writes[0].0.partition)].lock();
            for (key, value) in writes.iter().filter(|(key, _)| is_cached(key)) {
                self.replace(ticket, key, value, applied && *touched <= ticket.clock);
            }
            *touched = self.clock.fetch_add(1, SeqCst) + 1;
        }
    }

    pub fn clear(&self) {
        self.era.fetch_add(1, SeqCst);
    }

    /// Drops the row instead if it cannot be told which of two values is the newer.
    fn replace(&self, ticket: Ticket, key: &Key, value: &Option<Bytes>, undisturbed: bool) {
        if undisturbed && self.rows.peek(key).is_none_or(|cached| cached.read_at <= ticket.taken_at) {
            self.insert(ticket, key, value);
        } else {
            self.rows.remove(key);
        }
    }

    /// For a value that its key pins down, so that no ticket can be too old for it.
    pub fn insert(&self, ticket: Ticket, key: &Key, value: &Option<Bytes>) {
        self.rows.insert(key.clone(), Cached { value: value.clone(), era: ticket.era, read_at: ticket.taken_at });
    }
}
