//! The ledgers that this process writes; see `index`.
//!
//! It remembers which of their rows it has not deleted again, so the ledger of a drained inbox is dropped without a
//! read. A commit holds its ledgers until it has its answer, and no ledger is sealed or dropped while it is held.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::concurrently;
use super::index::{Index, LedgerId};
use crate::error::Result;
use crate::store::{Commit, Key, Outcome};

const LEDGER_KEYS: usize = 1000;
/// How long a ledger takes new keys.
const OPEN_FOR: Duration = Duration::from_secs(60);
/// How long this process waits for a ledger to empty, and how many it waits for, before it leaves one to others.
const KEPT_FOR: Duration = Duration::from_secs(180);
const KEPT_LEDGERS: usize = 256;
/// A commit that ends later than this may have been overtaken by the clearing of its ledger, as abandoned.
const TRUSTED_FOR: Duration = Duration::from_secs(600);

struct Ledger {
    id: LedgerId,
    /// By the wall clock, which goes on while the machine is suspended.
    opened: SystemTime,
    listed: OnceCell<()>,
}

impl Ledger {
    fn age(&self) -> Duration {
        self.opened.elapsed().unwrap_or_else(|earlier| earlier.duration())
    }
}

struct Kept {
    ledger: Arc<Ledger>,
    entries: usize,
    /// The keys whose rows may exist.
    live: HashSet<Key>,
    /// A commit failed and may yet be applied, so only age may seal the ledger.
    in_doubt: bool,
}

impl Kept {
    fn is_open(&self) -> bool {
        self.entries < LEDGER_KEYS && self.ledger.age() < OPEN_FOR
    }
}

/// The ledgers that a commit relies on.
pub struct Held(Vec<Arc<Ledger>>);

pub struct Ledgers {
    pub index: Index,
    kept: Mutex<Vec<Kept>>,
}

impl Ledgers {
    pub fn new(index: Index) -> Arc<Self> {
        Arc::new(Self { index, kept: Mutex::default() })
    }

    /// Enters the tracked rows that the commit may create. The caller is in the lane of its partition.
    pub async fn enter(self: &Arc<Self>, commit: &Commit) -> Result<Held> {
        let mut keys = created(commit);
        keys.sort_by_key(|key| key.kind());
        let entries = keys.chunk_by(|a, b| a.kind() == b.kind()).flat_map(|keys| keys.chunks(LEDGER_KEYS));
        let entered = entries.map(|keys| async {
            let ledger = self.reserve(keys);
            let listed = ledger.listed.get_or_try_init(|| self.index.list(ledger.id, false));
            tokio::try_join!(listed, self.index.enter(ledger.id, keys))?;
            Ok(ledger)
        });
        concurrently(entered).await.map(Held)
    }

    fn reserve(self: &Arc<Self>, keys: &[&Key]) -> Arc<Ledger> {
        let (kind, mut all) = (keys[0].kind(), self.kept.lock());
        let open = all.iter().rposition(|kept| kept.ledger.id.kind == kind && kept.is_open());
        let place = open.unwrap_or_else(|| {
            let ledger = Ledger { id: LedgerId::random(kind), opened: SystemTime::now(), listed: OnceCell::new() };
            all.push(Kept { ledger: Arc::new(ledger), entries: 0, live: HashSet::new(), in_doubt: false });
            let ledgers = self.clone();
            tokio::spawn(async move { ledgers.retire(false).await });
            all.len() - 1
        });
        let kept = &mut all[place];
        kept.entries += keys.len();
        kept.live.extend(keys.iter().map(|&key| key.clone()));
        kept.ledger.clone()
    }

    /// Takes note of how the commit ended. The caller is still in the lane.
    pub async fn settle(self: &Arc<Self>, held: Held, commit: &Commit, outcome: &Result<Outcome>) -> Result<()> {
        let holds = |kept: &&mut Kept| held.0.iter().any(|ledger| ledger.id == kept.ledger.id);
        match outcome {
            Err(_) => self.kept.lock().iter_mut().filter(holds).for_each(|kept| kept.in_doubt = true),
            Ok(Outcome::Conflict) => {}
            Ok(Outcome::Applied) => {
                for (key, _) in commit.writes.iter().filter(|(key, value)| key.is_tracked() && value.is_none()) {
                    self.kept.lock().iter_mut().for_each(|kept| _ = kept.live.remove(key));
                }
                if held.0.iter().any(|ledger| ledger.age() > TRUSTED_FOR) {
                    self.enter(commit).await?;
                }
            }
        }
        Ok(())
    }

    /// Drops the ledgers that are done with, and seals those kept too long; or with `all`, every one that is not held.
    /// After a failure they are left to age.
    pub async fn retire(&self, all: bool) {
        let retired: Vec<Kept> = {
            let mut kept = self.kept.lock();
            let mut surplus = kept.len().saturating_sub(KEPT_LEDGERS);
            let due = kept.extract_if(.., |kept| {
                let is_done = kept.live.is_empty() && !kept.is_open();
                let is_due = all || is_done || surplus > 0 || kept.ledger.age() > KEPT_FOR;
                surplus = surplus.saturating_sub(1);
                is_due && Arc::strong_count(&kept.ledger) == 1
            });
            due.filter(|kept| !kept.in_doubt).collect()
        };
        let mut requests = Vec::new();
        for Kept { ledger, live, .. } in retired {
            requests.push(async move {
                if live.is_empty() {
                    self.index.discard(ledger.id).await
                } else {
                    self.index.list(ledger.id, true).await
                }
            });
        }
        if let Err(error) = concurrently(requests).await {
            log::debug!("{error}");
        }
    }
}

/// A row that the commit checks to exist has its entry already.
fn created(commit: &Commit) -> Vec<&Key> {
    fn tracked(rows: &[(Key, Option<bytes::Bytes>)]) -> impl Iterator<Item = &Key> {
        rows.iter().filter(|(key, value)| key.is_tracked() && value.is_some()).map(|(key, _)| key)
    }
    let existing: HashSet<&Key> = tracked(&commit.checks).collect();
    tracked(&commit.writes).filter(|key| !existing.contains(key)).collect()
}
