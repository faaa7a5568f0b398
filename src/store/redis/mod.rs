//! The store on Redis or Valkey: a single server, a master that sentinels watch, or a cluster.
//!
//! | key | field | holds |
//! |---|---|---|
//! | `PREFIXlayout{3560}` | | the format, how many leading bits of a partition choose its place, and a random id |
//! | `PREFIXID{TAG}`, one hash for each place | `r` | the root of the tree of rows: partition (last 3 bytes), row key |
//! | | `t` | the root of the index of tracked rows: kind, partition, rest of the row key |
//! | | `c` | the root of the tree of receipts for commits |
//! | | a number; `n` | a page of one of the trees; the last number given to a page |
//! | | a root's letter, then a key | a tracked row, the gate, or a value that is too long for a page |
//!
//! Every place has `n` from the moment that the store is made, and nothing counts as absent unless `n` is there. So a
//! server that has lost its data gives errors. A store that is made again in its stead has another id.
//!
//! Rows are packed into pages because a key, a field or a sorted-set member costs Redis more than a row holds. All of a
//! place is in one key so that it moves between masters in one step, and stays usable while its slot is half moved.

mod commit;
mod dispatch;
mod fault;
mod layout;
mod leaf;
mod link;
mod read;
mod routes;
mod scripts;
mod settings;
mod socket;
mod upkeep;
mod url;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::{Commit, Key, Outcome, Page, Range, Row, Store, Traits, Walk};
use crate::error::Result;
use commit::Sender;
use dispatch::Servers;
use layout::Layout;
pub use settings::Settings;
use url::Topology;

struct Redis {
    servers: Servers,
    layout: Layout,
    /// Those that no call is using.
    senders: Mutex<Vec<Sender>>,
    traits: Traits,
}

pub fn open(settings: &Settings) -> Result<Arc<dyn Store>> {
    let servers = Servers::open(settings)?;
    let layout = Layout::open(&servers, settings)?;
    let topology = &settings.url.topology;
    let can_fail_over = *topology != Topology::Single || upkeep::may_lose_commits(&servers.routes)?;
    let traits = Traits { spans_partitions: *topology != Topology::Cluster, can_fail_over };
    Ok(Arc::new(Redis { servers, layout, senders: Mutex::default(), traits }))
}

impl Store for Redis {
    fn get(&self, keys: &[Key]) -> Result<Vec<Option<Bytes>>> {
        self.read_keys(keys)
    }

    fn ranges(&self, ranges: &[Range]) -> Result<Vec<Vec<Row>>> {
        self.read_ranges(ranges)
    }

    fn walk(&self, walk: &Walk) -> Result<Page<Row>> {
        self.read_walk(walk)
    }

    fn tracked(&self, _store: u8, kind: u8, cursor: Option<&[u8]>) -> Result<Page<Key>> {
        self.read_tracked(kind, cursor)
    }

    fn commit(&self, commits: &[Commit]) -> Vec<Result<Outcome>> {
        self.apply(commits)
    }

    /// The server's `appendfsync` decides what survives a power loss.
    fn sync(&self) -> Result<()> {
        Ok(())
    }

    /// Redis frees the memory of a row as it is deleted, and shortens its files by itself.
    fn tidy(&self, erase: bool) -> Result<()> {
        if erase { upkeep::rewrite_files(&self.servers.routes) } else { Ok(()) }
    }

    /// Includes whatever else the masters hold.
    fn stored_bytes(&self) -> Result<Option<u64>> {
        upkeep::used_bytes(&self.servers.routes)
    }

    fn traits(&self) -> Traits {
        self.traits
    }

    fn gates(&self, _store: u8) -> u32 {
        if self.traits.spans_partitions { 1 } else { self.layout.places.len() as u32 }
    }
}

/// Unlike `fastrand`, a `RandomState` is seeded by the operating system, so hosts cannot fall into step.
fn random() -> u64 {
    RandomState::new().hash_one(())
}

/// Gathers the indexes of a call's items by where they go.
fn group_by<K: Ord>(items: impl Iterator<Item = (K, usize)>) -> BTreeMap<K, Vec<usize>> {
    let mut groups = BTreeMap::<K, Vec<usize>>::new();
    items.for_each(|(group, index)| groups.entry(group).or_default().push(index));
    groups
}
