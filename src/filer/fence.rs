//! Commits that arrive after their process has lost its lease, as when it is paused just before it sends one.
//!
//! Others may have changed the layout or the history by then, without waiting for it. So each commit checks a row that
//! revoking changes, at no cost in round trips, and a late one fails and is done again:
//!
//! - In a main store that commits across partitions, that is the lease's `FENCE` row, which goes with the lease.
//! - Elsewhere it is the nearest *gate*, which must hold the process's *level*. Gates only rise. Whoever revokes a silent
//!   lease first raises them all above the highest, and a process takes a higher level only after it has seen that level
//!   and then changed its lease row. So either that change stops the revoking, or the level is below every gate.
//! - Cassandra has neither, and there a commit is reviewed afterwards.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::rows::{LeaseId, SYSTEM, kind};
use super::{Filer, State};
use crate::error::Result;
use crate::store::{Commit, Key, Outcome, Partition};

/// A gate that was never raised has no row.
fn stored_level(level: u64) -> Option<Bytes> {
    (level > 0).then(|| Bytes::copy_from_slice(&level.to_be_bytes()))
}

/// A gate, and its value as it was read.
type Gate = (Key, Option<Bytes>);

/// `None` for a damaged gate, which so counts as behind every level, and is replaced by whoever meets it.
fn level_of((_, stored): &Gate) -> Option<u64> {
    let Some(stored) = stored else { return Some(0) };
    stored.as_ref().try_into().ok().map(u64::from_be_bytes).filter(|&level| level > 0)
}

impl Filer {
    /// Whether a commit in any partition of the main store can check a row of the system's.
    pub(super) fn has_fences(&self) -> bool {
        self.store.gates(SYSTEM.store) == 1
    }

    /// The gates that are in use in a store.
    fn gate_count(&self, store: u8) -> u32 {
        if store == SYSTEM.store && self.has_fences() { 0 } else { self.store.gates(store) }
    }

    /// Makes a commit depend on the lease that it was prepared under, if it can. Before sending it, the caller must see
    /// that the process still has that lease, for the level may be that of a later one.
    pub(super) fn fence(&self, state: &State, commit: &mut Commit) {
        let Some(store) = commit.writes.first().map(|(key, _)| key.partition.store) else { return };
        let partitions = match self.gate_count(store) {
            0 if store == SYSTEM.store && self.has_fences() => {
                return commit.checks.push((state.lease.key(kind::FENCE), Some(Bytes::new())));
            }
            0 => return,
            1 => BTreeSet::from([Partition { store, hash: 0 }]),
            _ => commit.keys().map(|key| key.partition).collect(),
        };
        let level = stored_level(self.lease.level());
        commit.checks.extend(partitions.into_iter().map(|partition| (Key::gate(partition), level.clone())));
    }

    /// For commits that conflicted, in case their gates were the cause: brings the level and those gates together.
    pub(super) fn meet_gates<'a>(&self, commits: impl IntoIterator<Item = &'a Commit>) -> Result<()> {
        let gates = BTreeSet::from_iter(commits.into_iter().flat_map(Commit::keys).filter(|key| key.is_gate()));
        let gates = self.read_gates(gates.into_iter().cloned().collect())?;
        if let Some(highest) = highest(&gates).filter(|&highest| highest > self.lease.level()) {
            self.take_level(highest)?;
        }
        // A gate is behind if a revoker stopped halfway, or a failover lost its write.
        self.raise(gates, self.lease.level())
    }

    /// Shuts out every commit that has been prepared so far, by any process.
    pub(super) fn raise_gates(&self) -> Result<()> {
        // A store that another process has added since this one started is out of reach, so this fails.
        let stores = 0..self.state().volume.locations.len() as u8;
        let gates = stores.flat_map(|store| {
            let count = u64::from(self.gate_count(store));
            (0..count).map(move |run| Key::gate(Partition { store, hash: ((run << 32) / count) as u32 }))
        });
        let gates = self.read_gates(gates.collect())?;
        let level = highest(&gates).unwrap_or_default().saturating_add(1);
        self.raise(gates, level)
    }

    fn read_gates(&self, keys: Vec<Key>) -> Result<Vec<Gate>> {
        let values = self.store.get(&keys)?;
        Ok(keys.into_iter().zip(values).collect())
    }

    /// Returns once none of the gates is below `level`.
    fn raise(&self, mut gates: Vec<Gate>, level: u64) -> Result<()> {
        loop {
            gates.retain(|gate| level_of(gate) < Some(level));
            if gates.is_empty() {
                return Ok(());
            }
            let commits = Vec::from_iter(gates.iter().map(|(key, found)| Commit {
                checks: vec![(key.clone(), found.clone())],
                writes: vec![(key.clone(), stored_level(level))],
                urgent: true,
            }));
            let mut contended = Vec::new();
            for ((key, _), outcome) in gates.into_iter().zip(self.store.commit(&commits)) {
                contended.extend((outcome? == Outcome::Conflict).then_some(key));
            }
            gates = self.read_gates(contended)?;
        }
    }

    /// For a commit that was prepared under `lease`, and applied. If that may have been too late, it moves any name that
    /// a conversion has missed. The caller must hold no turn.
    pub(super) fn review(&self, lease: LeaseId, commit: &Commit) -> Result<()> {
        let changed = commit.writes.iter().find(|(key, _)| kind::is_versioned(key.kind()));
        if changed.is_none_or(|(key, _)| self.store.gates(key.partition.store) > 0) {
            return Ok(());
        }
        let state = self.confirmed_state()?;
        if state.lease == lease {
            return Ok(());
        }
        // Nothing tells on which side of a new moment it landed, and either way the moment holds all of it.
        if state.volume.history.is_on() {
            log::warn!(
                "this process was paused past its lease while it sent a change; a snapshot or view from that time may \
                 have gained the change since it was made"
            );
        }
        let mut hashed = commit.writes.iter().filter(|(key, value)| key.kind() == kind::HASHED_NAME && value.is_some());
        hashed.try_for_each(|(key, _)| self.rescue_name(key))
    }
}

fn highest(gates: &[Gate]) -> Option<u64> {
    gates.iter().filter_map(level_of).max()
}
