//! Leases and epochs: how the processes that share a volume know of each other.
//!
//! Each process has a lease row, and polls the volume row and all leases. What it has learned is its [`State`], which
//! every transaction holds on to. To change what all must obey, a process raises the volume's epoch and waits until each
//! lease has acknowledged it, which a process does once none of its work runs under an older state. Joining raises the
//! epoch too, so a process that finds itself alone can count on hearing of company before the company acts.
//!
//! A lease is revoked when its process is seen to be dead, or when its row has not changed for [`EXPIRES_AFTER`] by the
//! observer's own clock. Its holder, if it was only paused, takes a new one, distrusts all that it had cached,
//! and begins no work until the others have heard that it is back.

mod roster;

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};

use super::Filer;
use super::process::uptime;
use super::rows::{LeaseId, LeaseRow, Pins, Process, Stamp, VolumeRow, kind};
use crate::error::{Error, Result};
use crate::store::{Commit, Outcome};
use roster::{Roster, ending, find_seat, unless_full};

/// Beside other writers, no cached row is older than this.
pub const MAX_CACHE_AGE: Duration = Duration::from_millis(250);
const POLL_EVERY: Duration = Duration::from_millis(200);
const BEAT_EVERY: Duration = Duration::from_secs(2);
const EXPIRES_AFTER: Duration = Duration::from_secs(15);
/// Work does not begin under a state that was last confirmed longer ago than this. Beside others, the time runs from the
/// last write of the lease row, as their count does. So what a mount told its kernel has lapsed when the lease expires.
const TRUSTED_FOR: Duration = Duration::from_secs(5);
const MAX_RETURN_WAIT: Duration = Duration::from_secs(30);
const MAX_EPOCH_WAIT: Duration = Duration::from_secs(120);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct State {
    pub volume: VolumeRow,
    pub lease: LeaseId,
    pub others: Vec<LeaseId>,
    pub alone: bool,
    /// Another process may be changing names, attributes or content.
    pub other_writers: bool,
    pub(super) cache_age: Duration,
}

#[derive(Default)]
struct Keeper {
    /// This process's row, as the store last showed it.
    stored: Option<Bytes>,
    /// The [`uptime`] at which it sent its row last.
    written_at: Option<Duration>,
    refreshed_at: Option<Duration>,
    /// The lease that it has asked for and is yet to use. Asking again after an error leaves no second row.
    joining: Option<LeaseId>,
    /// The epoch that others must acknowledge before it goes on, after the loss of a lease.
    returned_in: u64,
    /// The other rows, each with the time for which it has been seen not to change.
    watched: HashMap<LeaseId, (Bytes, Duration)>,
    retired: Vec<Weak<State>>,
    /// What was cached while no other process wrote must be dropped.
    must_invalidate: bool,
}

impl Keeper {
    /// When it sent its row last, unless that was a beat or more before `now`.
    fn recent_write(&self, now: Duration) -> Option<Duration> {
        self.written_at.filter(|&at| now < at + BEAT_EVERY)
    }

    fn own_row(&self) -> Result<Option<LeaseRow>> {
        self.stored.as_deref().map(LeaseRow::decode).transpose()
    }
}

pub(super) struct Lease {
    process: Process,
    /// With the [`uptime`] at which the store last confirmed it.
    state: RwLock<(Arc<State>, Option<Duration>)>,
    keeper: Mutex<Keeper>,
    level: AtomicU64,
    on_shared: OnceLock<Box<dyn Fn() -> bool + Send + Sync>>,
}

impl Lease {
    pub fn new(volume: VolumeRow) -> Self {
        let state = State {
            volume,
            lease: LeaseId(0),
            others: Vec::new(),
            alone: false,
            other_writers: true,
            cache_age: Duration::ZERO,
        };
        Self {
            process: Process::current(),
            state: RwLock::new((Arc::new(state), None)),
            keeper: Mutex::default(),
            level: AtomicU64::new(0),
            on_shared: OnceLock::new(),
        }
    }

    /// What its commits expect of the gates; see `fence`.
    pub fn level(&self) -> u64 {
        self.level.load(SeqCst)
    }

    /// Makes work wait until the store has confirmed a lease again.
    fn distrust(&self) {
        self.state.write().1 = None;
    }
}

impl Filer {
    /// While it is held, this process acknowledges no newer epoch.
    pub fn state(&self) -> Arc<State> {
        self.lease.state.read().0.clone()
    }

    /// The state, asked of the store again if this process was paused or cut off.
    pub fn confirmed_state(&self) -> Result<Arc<State>> {
        let trusted =
            || Some(self.lease.state.read().clone()).filter(|(_, at)| at.is_some_and(|at| uptime() < at + TRUSTED_FOR));
        if let Some((state, _)) = trusted() {
            return Ok(state);
        }
        // Threads do not queue up for the keeper's lock while the store is away.
        roster::read(&*self.store)?;
        let began = Instant::now();
        while began.elapsed() < MAX_RETURN_WAIT {
            let mut keeper = self.lease.keeper.lock();
            if trusted().is_some() || self.refresh(&mut keeper)? {
                return Ok(self.state());
            }
            drop(keeper);
            self.revoke_if_stopping()?;
            std::thread::sleep(POLL_EVERY / 4);
        }
        Err(Error::Io(
            "this process lost its lease, and the others have not answered its new one for 30 seconds".into(),
        ))
    }

    /// Has `invalidate` called whenever other writers may have appeared. They may act once it has returned true.
    pub fn on_shared(&self, invalidate: impl Fn() -> bool + Send + Sync + 'static) {
        self.lease.on_shared.get_or_init(|| Box::new(invalidate));
    }

    /// The processes that have the volume open, this one included.
    pub fn leases(&self) -> Result<Vec<(LeaseId, LeaseRow)>> {
        Ok(roster::read(&*self.store)?.1.into_iter().map(|(id, row, _)| (id, row)).collect())
    }

    /// Changes the volume row, and returns the leases once all work in every process obeys it. The caller must hold no
    /// [`State`], and so be in no transaction.
    pub fn publish(&self, mut change: impl FnMut(&mut VolumeRow) -> Result<()>) -> Result<Vec<(LeaseId, LeaseRow)>> {
        let epoch = self.transact(|txn| {
            txn.change_volume(0, |volume| {
                change(volume)?;
                volume.epoch += 1;
                Ok(volume.epoch)
            })
        })?;
        self.await_epoch(epoch)
    }

    pub(super) fn await_epoch(&self, epoch: u64) -> Result<Vec<(LeaseId, LeaseRow)>> {
        let began = Instant::now();
        loop {
            self.keep_lease()?;
            self.revoke_if_stopping()?;
            let leases = self.leases()?;
            let Some((_, late)) = leases.iter().find(|(_, lease)| lease.acknowledged < epoch) else {
                return Ok(leases);
            };
            if began.elapsed() > MAX_EPOCH_WAIT {
                let Process { pid, host, .. } = &late.process;
                return Err(Error::Io(format!(
                    "process {pid} on {host} ({}) has not answered for two minutes",
                    late.role.escape_debug()
                )));
            }
            std::thread::sleep(POLL_EVERY.min(began.elapsed() / 8 + Duration::from_millis(2)));
        }
    }

    /// Silent leases are revoked on another thread, since either job can wait long: revoking for a server that does not
    /// answer, and renewing for a silent process to hear that this one is back.
    pub(super) fn run_keeper(self: &Arc<Self>) {
        let mut has_revoker = false;
        self.poll("renewing the lease", || {
            let revoke = |filer: &Arc<Self>| filer.poll("revoking a lease", || filer.revoke_expired());
            let spawned = if has_revoker { Ok(()) } else { self.spawn("revoker", revoke) };
            has_revoker = spawned.is_ok();
            self.keep_lease().and(spawned)
        });
    }

    /// Repeats a job until the volume closes, and logs the first of each run of failures.
    fn poll(&self, what: &str, mut job: impl FnMut() -> Result<()>) {
        let mut was_failing = false;
        while self.pause(POLL_EVERY) {
            let result = job();
            if let (Err(error), false) = (&result, was_failing) {
                log::warn!("{what}: {error}");
            }
            was_failing = result.is_err();
        }
    }

    /// For a thread that waits for other processes. The revoker's thread ends first when the volume closes.
    fn revoke_if_stopping(&self) -> Result<()> {
        if self.is_stopping() { self.revoke_expired() } else { Ok(()) }
    }

    pub(super) fn keep_lease(&self) -> Result<()> {
        let mut keeper = self.lease.keeper.lock();
        let refreshed = self.refresh(&mut keeper);
        if refreshed.is_err() {
            // Others may come, and revoke this lease, unseen.
            let cut_off =
                State { alone: false, other_writers: true, cache_age: Duration::ZERO, ..State::clone(&self.state()) };
            self.adopt_state(&mut keeper, cut_off);
        }
        for _ in 0..20 {
            keeper.retired.retain(|state| state.strong_count() > 0);
            if !keeper.retired.is_empty() {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        let mut obeyed = keeper.retired.is_empty().then(|| self.state().volume.epoch);
        if keeper.must_invalidate && obeyed.is_some() {
            let state = self.state();
            let is_flushed = parking_lot::MutexGuard::unlocked(&mut keeper, || {
                self.lease.on_shared.get().is_none_or(|invalidate| invalidate()) & self.flush_appends()
            });
            keeper.must_invalidate = !is_flushed || !Arc::ptr_eq(&state, &self.state());
            obeyed = obeyed.filter(|_| !keeper.must_invalidate);
        }
        refreshed.and_then(|_| obeyed.map_or(Ok(()), |epoch| self.acknowledge(&mut keeper, epoch)))
    }

    fn new_row(&self, id: LeaseId, acknowledged: u64) -> Bytes {
        let (process, role) = (self.lease.process.clone(), self.options.role.clone());
        LeaseRow { id, process, role, writes: self.options.writes, acknowledged, clock: Stamp::now() }.encode().into()
    }

    fn acknowledge(&self, keeper: &mut Keeper, epoch: u64) -> Result<()> {
        // A refresh that failed halfway may have found a lease that the state does not have yet.
        if keeper.own_row()?.is_some_and(|own| own.id == self.state().lease && own.acknowledged != epoch) {
            self.rewrite_row(keeper, Some(epoch))?;
        }
        Ok(())
    }

    /// Changes the lease row, which stops any revoking that is under way. False if the row is not as it was last seen.
    fn rewrite_row(&self, keeper: &mut Keeper, news: Option<u64>) -> Result<bool> {
        let (Some(own), sent_at) = (keeper.own_row()?, uptime()) else { return Ok(false) };
        let (key, row) = (own.id.seat_key(), self.new_row(own.id, news.unwrap_or(own.acknowledged)));
        let checks = vec![(key.clone(), keeper.stored.clone())];
        let mut commit = Commit { checks, writes: vec![(key, Some(row.clone()))], urgent: true };
        if news.is_some() {
            let pins = Pins::encode(self.files.all().iter().map(|file| file.ino));
            commit.writes.push((own.id.key(kind::PINS), Some(pins.into())));
        }
        let is_applied = self.store.commit_one(&commit)? == Outcome::Applied;
        if is_applied {
            (keeper.stored, keeper.written_at) = (Some(row), Some(sent_at));
        }
        Ok(is_applied)
    }

    /// Takes a level that was just seen on a gate, unless the lease has been lost.
    pub(super) fn take_level(&self, level: u64) -> Result<()> {
        let mut keeper = self.lease.keeper.lock();
        let is_in_use = keeper.own_row()?.is_some_and(|own| own.id == self.state().lease);
        if level > self.lease.level() && is_in_use && self.rewrite_row(&mut keeper, None)? {
            self.lease.level.store(level, SeqCst);
        }
        Ok(())
    }

    /// Reads the roster, joins first if this process is not on it, and gives others a sign of life if one is due. Returns
    /// the [`uptime`] before the read, this process's row, the volume, and the other leases.
    fn take_seat(&self, keeper: &mut Keeper, old: &State) -> Result<(Duration, LeaseRow, VolumeRow, Roster)> {
        loop {
            let (began, lease) = (uptime(), keeper.joining.unwrap_or(old.lease));
            let (stored, mut roster) = roster::read(&*self.store)?;
            let volume =
                stored.as_deref().map(VolumeRow::decode).transpose()?.filter(|volume| volume.id == old.volume.id);
            let volume = volume.ok_or_else(|| {
                // Whatever is read from here on would seem to be absent.
                self.lease.distrust();
                Error::Refused("the store no longer holds this volume; restore it, then start again".into())
            })?;
            if let Some(seat) = roster.iter().position(|(id, ..)| *id == lease) {
                let (_, own, stored) = roster.remove(seat);
                keeper.stored = Some(stored);
                // It comes before any trust, for after a long silence another process may be about to revoke the lease.
                let is_due = !roster.is_empty() && keeper.recent_write(began).is_none();
                if is_due && unless_full(self.rewrite_row(keeper, None).map(|is_applied| !is_applied))? {
                    continue;
                }
                return Ok((began, own, volume, roster));
            }
            self.lease.distrust();
            if lease == old.lease && keeper.refreshed_at.is_some() {
                log::warn!(
                    "this process was paused or cut off past its lease; its locks are gone, and it takes a new lease"
                );
            }
            let lease = find_seat(&roster, keeper.joining)?;
            self.join(*keeper.joining.insert(lease), stored, volume)?;
            keeper.written_at = Some(began);
        }
    }

    /// Returns whether work may begin.
    fn refresh(&self, keeper: &mut Keeper) -> Result<bool> {
        let old = self.state();
        let (began, own, volume, mut roster) = self.take_seat(keeper, &old)?;
        let watched_for = keeper.refreshed_at.map_or(Duration::ZERO, |at| began.saturating_sub(at).min(2 * POLL_EVERY));
        self.watch(keeper, &mut roster, watched_for)?;
        let has_returned = keeper.joining.take().is_some() && keeper.refreshed_at.is_some();
        // A failover can take the last epochs back, and nobody would acknowledge those.
        keeper.returned_in = if has_returned { volume.epoch } else { keeper.returned_in.min(volume.epoch) };
        keeper.refreshed_at = Some(began);
        // One that has acknowledged nothing is joining too, and may be waiting for this one. So it is not waited for,
        // and must itself allow for company.
        let is_heard = !roster.iter().any(|(_, row, _)| (1..keeper.returned_in).contains(&row.acknowledged));
        let is_passed_over = own.acknowledged == 0 && keeper.returned_in > 0;
        if !is_heard {
            self.lease.distrust();
        }
        let other_writers = is_passed_over || roster.iter().any(|(_, row, _)| row.writes);
        let cache_age = if other_writers { self.options.cache_age } else { Duration::MAX };
        let others = Vec::from_iter(roster.iter().map(|(id, ..)| *id));
        let (lease, alone) = (own.id, others.is_empty() && !is_passed_over);
        if lease != old.lease || old.others.iter().any(|id| !others.contains(id)) {
            self.chores.note_departure();
        }
        self.adopt_state(keeper, State { volume, lease, alone, others, other_writers, cache_age });
        // Beside others there is a recent write, unless the store is too full for any, and so for revoking.
        let written_at = keeper.recent_write(began).filter(|_| !roster.is_empty());
        self.lease.state.write().1 = is_heard.then_some(written_at.map_or(began, |at| at.min(began)));
        Ok(is_heard)
    }

    /// The check of the volume row also shows that the seat is still free, since every joining changes that row.
    fn join(&self, lease: LeaseId, stored: Option<Bytes>, volume: VolumeRow) -> Result<()> {
        let raised = VolumeRow { epoch: volume.epoch + 1, ..volume };
        let mut writes =
            vec![(VolumeRow::key(0), Some(raised.encode().into())), (lease.seat_key(), Some(self.new_row(lease, 0)))];
        writes.extend(self.has_fences().then(|| (lease.key(kind::FENCE), Some(Bytes::new()))));
        // After a conflict, the caller finds no row for this lease and joins again.
        self.store.commit_one(&Commit { checks: vec![(VolumeRow::key(0), stored)], writes, urgent: true }).map(drop)
    }

    fn adopt_state(&self, keeper: &mut Keeper, new: State) {
        let old = self.state();
        if *old != new {
            keeper.must_invalidate |= !old.other_writers && (new.other_writers || new.lease != old.lease);
            keeper.retired.push(Arc::downgrade(&old));
            // A lone process raises the data epoch whenever it deletes packs, and has itself seen every commit.
            let raised = VolumeRow { data_epoch: new.volume.data_epoch, ..old.volume.clone() };
            if !(new.alone && new == State { volume: raised, ..State::clone(&old) }) {
                self.cache.clear();
            }
            self.lease.state.write().0 = Arc::new(new);
        }
    }

    pub(super) fn end_lease(&self) -> Result<()> {
        let lease = self.lease.keeper.lock().joining.unwrap_or(self.state().lease);
        while let Some(stored) = self.store.get_one(&lease.seat_key())?
            && lease.is_seated(Some(&stored))?
            && self.store.commit_one(&ending(lease, stored))? == Outcome::Conflict
        {}
        Ok(())
    }
}

impl super::Txn<'_> {
    pub(super) fn is_live(&mut self, lease: LeaseId) -> Result<bool> {
        lease.is_seated(self.peek(&lease.seat_key())?.as_deref())
    }

    /// Changes a store's volume row, with no new epoch.
    pub(super) fn change_volume<T>(
        &mut self,
        store: u8,
        change: impl FnOnce(&mut VolumeRow) -> Result<T>,
    ) -> Result<T> {
        self.urgent = true;
        let stored = self
            .get(&VolumeRow::key(store))?
            .ok_or_else(|| Error::Refused(format!("store {store} has been emptied")))?;
        let mut volume = VolumeRow::decode(&stored)?;
        let value = change(&mut volume)?;
        self.set(VolumeRow::key(store), Some(volume.encode()));
        Ok(value)
    }
}
