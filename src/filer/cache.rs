//! Name and inode rows that were read or written lately, absent ones included.
//!
//! Nothing depends on it for safety, since commits check what they read. It must only never put an older value over a
//! newer one, which is what tickets are for.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use bytes::Bytes;
use itertools::Itertools;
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
            if *touched > ticket.clock {
                self.forget(key);
            // A read that began later has seen all that this one had to, and dropping it would let an older one in.
            } else if !self.holds_later(ticket, key) {
                self.insert(ticket, key, value);
            }
        }
    }

    /// Takes note of a commit, whose writes are sorted by key. A row is dropped if the commit may not have been applied,
    /// or if it cannot be told which of two values is the newer.
    pub fn note_commit(&self, ticket: Ticket, writes: &[(Key, Option<Bytes>)], applied: bool) {
        for writes in writes.chunk_by(|a, b| a.0.partition == b.0.partition) {
            let mut touched = self.touched[stripe(writes[0].0.partition)].lock();
            for (key, value) in writes.iter().filter(|(key, _)| is_cached(key)) {
                if applied && *touched <= ticket.clock && !self.holds_later(ticket, key) {
                    self.insert(ticket, key, value);
                } else {
                    self.forget(key);
                }
            }
            *touched = self.clock.fetch_add(1, SeqCst) + 1;
        }
    }

    /// Whether rows that were read from these partitions after the ticket was taken would still be served from here.
    pub fn vouches_for(&self, ticket: Ticket, partitions: impl Iterator<Item = Partition>, max_age: Duration) -> bool {
        ticket.era == self.era.load(SeqCst)
            && ticket.taken_at.elapsed() < max_age
            && partitions.dedup().all(|partition| *self.touched[stripe(partition)].lock() <= ticket.clock)
    }

    pub fn clear(&self) {
        self.era.fetch_add(1, SeqCst);
    }

    pub fn forget(&self, key: &Key) {
        self.rows.remove(key);
    }

    fn holds_later(&self, ticket: Ticket, key: &Key) -> bool {
        self.rows.peek(key).is_some_and(|cached| cached.read_at > ticket.taken_at)
    }

    /// For a value that its key pins down, so that no ticket can be too old for it.
    pub fn insert(&self, ticket: Ticket, key: &Key, value: &Option<Bytes>) {
        self.rows.insert(key.clone(), Cached { value: value.clone(), era: ticket.era, read_at: ticket.taken_at });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::filer::rows::Ino;

    #[test]
    fn slow_reads_never_replace_what_a_later_read_or_commit_saw() {
        let (cache, key) = (RowCache::new(), Ino::ROOT.key(kind::INODE));
        let [old, new, newest] = ["old", "new", "newest"].map(|value| Some(Bytes::from(value)));
        let slow = cache.ticket();
        std::thread::sleep(Duration::from_millis(1));
        cache.note_read(cache.ticket(), &key, &new);
        (0..2).for_each(|_| cache.note_read(slow, &key, &old));
        assert_eq!(cache.get(&key, Duration::MAX), Some(new));
        cache.note_commit(cache.ticket(), &[(key.clone(), newest.clone())], true);
        (0..2).for_each(|_| cache.note_read(slow, &key, &old));
        assert!(cache.get(&key, Duration::MAX).is_none_or(|value| value == newest));
    }
}
