//! The roster: the lease rows of all processes, each in its seat, and the revoking of those that have died or gone silent.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;

use super::{EXPIRES_AFTER, Keeper};
use crate::error::{Error, Result};
use crate::filer::Filer;
use crate::filer::rows::{LeaseId, LeaseRow, SYSTEM, kind};
use crate::store::{Commit, Outcome, Range, Store};

/// Each lease with its row as it is stored, in the order of their seats.
pub type Roster = Vec<(LeaseId, LeaseRow, Bytes)>;

/// Also gives the volume row, which is no newer than any of the leases.
pub fn read(store: &dyn Store) -> Result<(Option<Bytes>, Roster)> {
    let found = store.range(&Range {
        partition: SYSTEM,
        start: vec![kind::VOLUME],
        end: vec![kind::PINS],
        limit: usize::from(LeaseId::SEATS) + 1,
    })?;
    let (volume, leases): (Vec<_>, Vec<_>) = found.into_iter().partition(|(key, _)| key.kind() == kind::VOLUME);
    let leases = leases.into_iter().map(|(_, value)| LeaseRow::decode(&value).map(|row| (row.id, row, value)));
    Ok((volume.into_iter().next().map(|(_, value)| value), leases.collect::<Result<_>>()?))
}

/// Ends a lease whose row is still `stored`.
pub fn ending(lease: LeaseId, stored: Bytes) -> Commit {
    let writes = [lease.seat_key(), lease.key(kind::PINS), lease.key(kind::FENCE)].map(|key| (key, None)).into();
    Commit { checks: vec![(lease.seat_key(), Some(stored))], writes, urgent: true }
}

/// A new lease in the first free seat, or the one that was `asked` for if its seat is still free.
pub fn find_seat(roster: &Roster, asked: Option<LeaseId>) -> Result<LeaseId> {
    let is_free = |seat: u16| roster.binary_search_by_key(&seat, |(id, ..)| id.seat()).is_err();
    let found = asked.filter(|lease| is_free(lease.seat()));
    let found = found.or_else(|| (0..LeaseId::SEATS).find(|&seat| is_free(seat)).map(LeaseId::random));
    found.ok_or_else(|| Error::Refused(format!("{} processes have the volume open, which is the limit", roster.len())))
}

impl Keeper {
    /// The rows that have not changed for too long.
    fn silent_rows(&self) -> Vec<Bytes> {
        let silent = self.watched.values().filter(|(_, silent_for)| *silent_for > EXPIRES_AFTER);
        silent.map(|(row, _)| row.clone()).collect()
    }
}

impl Filer {
    /// Revokes the leases of processes that have ended, and counts for how long the others have been silent.
    pub(super) fn watch(&self, keeper: &mut Keeper, roster: &mut Roster, watched_for: Duration) -> Result<()> {
        let one_host = self.settings.stores.iter().any(|store| store.backend.local_path().is_some());
        let mut watched = HashMap::new();
        for (id, row, value) in roster.iter() {
            if !(self.lease.process.sees_ended(&row.process, one_host) && unless_full(self.revoke_row(value))?) {
                let unchanged = keeper.watched.get(id).filter(|(seen, _)| seen == value);
                let silent_for = unchanged.map_or(Duration::ZERO, |(_, silent_for)| *silent_for + watched_for);
                watched.insert(*id, (value.clone(), silent_for));
            }
        }
        roster.retain(|(id, ..)| watched.contains_key(id));
        keeper.watched = watched;
        Ok(())
    }

    pub(super) fn revoke_expired(&self) -> Result<()> {
        let silent = self.lease.keeper.lock().silent_rows();
        self.revoke_silent(&silent)
    }

    /// Revokes the leases with these rows, if they are still the same. Their processes may be only paused, so the gates
    /// are raised first, which waits for every server that has one.
    pub fn revoke_silent(&self, rows: &[Bytes]) -> Result<()> {
        if !rows.is_empty() {
            self.raise_gates()?;
        }
        rows.iter().try_for_each(|row| self.revoke_row(row).map(drop))
    }

    fn revoke_row(&self, stored: &Bytes) -> Result<bool> {
        let LeaseRow { id, process, .. } = LeaseRow::decode(stored)?;
        let is_revoked = self.store.commit_one(&ending(id, stored.clone()))? == Outcome::Applied;
        if is_revoked {
            log::info!("revoked the lease of process {} on {}", process.pid, process.host.escape_debug());
            self.chores.note_departure();
        }
        Ok(is_revoked)
    }
}

/// A store whose disk is full takes no write at all. The roster then stays as it is, and reading goes on.
pub fn unless_full(written: Result<bool>) -> Result<bool> {
    if matches!(written, Err(Error::Full(_))) { Ok(false) } else { written }
}
