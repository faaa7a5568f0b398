//! POSIX record locks and `flock`, across processes. All the locks on a file are in one row; those whose lease has ended
//! count for nothing. A request that must wait is parked, and holds no thread of its caller's.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::files::OpenFile;
use super::rows::locks::Held;
pub use super::rows::locks::{Lock, LockKind, Locker};
use super::rows::{Ino, LeaseId, kind};
use super::{Filer, Handle, Txn};
use crate::error::{Error, Result};

const MAX_LOCKS_PER_FILE: usize = 16_384;
const POLL_EVERY: Duration = Duration::from_millis(20);

impl Locker {
    /// Whether they are one owner, through whichever handles.
    fn is(self, other: Self) -> bool {
        (self.owner, self.is_flock) == (other.owner, other.is_flock)
    }
}

impl Held {
    fn is_own(&self, lease: LeaseId, locker: Locker) -> bool {
        self.lease == lease && self.lock.locker.is(locker)
    }

    fn overlaps(&self, wanted: &Lock) -> bool {
        self.lock.start <= wanted.end && wanted.start <= self.lock.end
    }

    fn blocks(&self, lease: LeaseId, wanted: &Lock) -> bool {
        let Lock { locker, kind, .. } = self.lock;
        let contends = locker.is_flock == wanted.locker.is_flock && self.overlaps(wanted);
        let excludes =
            wanted.kind != LockKind::Unlock && (kind == LockKind::Exclusive || wanted.kind == LockKind::Exclusive);
        contends && excludes && !self.is_own(lease, wanted.locker)
    }
}

fn too_many_locks(ino: Ino) -> Error {
    Error::Full(format!("inode {ino} has {MAX_LOCKS_PER_FILE} locks, which is the limit"))
}

impl Txn<'_> {
    fn live_locks(&mut self, ino: Ino) -> Result<Vec<Held>> {
        let Some(row) = self.get(&ino.key(kind::LOCKS))? else { return Ok(Vec::new()) };
        let mut live = Vec::new();
        for held in Held::decode_list(&row)? {
            let is_known = held.lease == self.state.lease || self.state.others.contains(&held.lease);
            live.extend((is_known || self.is_live(held.lease)?).then_some(held));
        }
        Ok(live)
    }

    fn store_locks(&mut self, ino: Ino, locks: &[Held]) -> Result<()> {
        self.urgent = true;
        let (key, row) = (ino.key(kind::LOCKS), (!locks.is_empty()).then(|| Held::encode_list(locks)));
        if self.get(&key)?.as_deref() != row.as_deref() {
            self.set(key, row);
        }
        Ok(())
    }

    /// Returns the lock that is in the way, if one is.
    fn set_lock(&mut self, ino: Ino, mut wanted: Lock) -> Result<Option<Held>> {
        let (lease, mut locks) = (self.state.lease, self.live_locks(ino)?);
        let blocker = locks.iter().find(|held| held.blocks(lease, &wanted)).copied();
        // As in the kernel, converting a `flock` gives the old one up first, or two that both upgrade would wait for ever.
        if blocker.is_some() && !wanted.locker.is_flock {
            return Ok(blocker);
        }
        let (start, end) = (wanted.start, wanted.end);
        for own in Vec::from_iter(locks.extract_if(.., |held| held.is_own(lease, wanted.locker))) {
            let lock = own.lock;
            if lock.kind == wanted.kind && lock.start <= end.saturating_add(1) && start <= lock.end.saturating_add(1) {
                (wanted.start, wanted.end) = (wanted.start.min(lock.start), wanted.end.max(lock.end));
                continue;
            }
            let before = (lock.start < start).then(|| Lock { end: lock.end.min(start - 1), ..lock });
            let after = (lock.end > end).then(|| Lock { start: lock.start.max(end + 1), ..lock });
            locks.extend(before.into_iter().chain(after).map(|lock| Held { lease, lock }));
        }
        if wanted.kind != LockKind::Unlock && blocker.is_none() {
            locks.push(Held { lease, lock: wanted });
        }
        // An unlock adds one too, if it cuts a lock in two.
        if locks.len() > MAX_LOCKS_PER_FILE {
            return Err(too_many_locks(ino));
        }
        self.store_locks(ino, &locks)?;
        Ok(blocker)
    }
}

type Reply = Box<dyn FnOnce(Result<()>) + Send>;

struct Waiter {
    /// The caller's name for the request.
    request: u64,
    file: Arc<OpenFile>,
    lock: Lock,
    /// It is the unlock of a `close`, which is void once its owner has locked through another handle.
    is_close: bool,
    /// The owner in this process that it waits for.
    behind: Option<u64>,
    /// `None` for an unlock that failed, and is tried until it works.
    reply: Option<Reply>,
}

impl Waiter {
    /// Whether it would wait, through others, for itself.
    fn closes_cycle(&self, parked: &[Self]) -> bool {
        let waits_for =
            |owner: &u64| parked.iter().find(|other| other.lock.locker.owner == *owner).and_then(|other| other.behind);
        let mut chain = std::iter::successors(self.behind, waits_for).take(16);
        !self.lock.locker.is_flock && chain.any(|owner| owner == self.lock.locker.owner)
    }
}

#[derive(Default)]
pub(super) struct Waiters {
    parked: Mutex<Vec<Waiter>>,
    changed: Condvar,
}

impl Waiters {
    pub fn wake(&self) {
        let _parked = self.parked.lock();
        self.changed.notify_all();
    }
}

impl Handle {
    /// The lock that would be in the way of `wanted`. Its pid is 0 if it is held through another mount. Asking
    /// about an unlock gives the lock that it would end.
    pub fn test_lock(&self, wanted: &Lock) -> Result<Option<Lock>> {
        self.filer.read(|txn| {
            let lease = txn.state.lease;
            let blocker = txn.live_locks(self.ino())?.into_iter().find(|held| match wanted.kind {
                LockKind::Unlock => held.is_own(lease, wanted.locker) && held.overlaps(wanted),
                _ => held.blocks(lease, wanted),
            });
            Ok(blocker.map(|held| Lock { pid: if held.lease == lease { held.lock.pid } else { 0 }, ..held.lock }))
        })
    }

    /// Takes, changes or gives up a lock, and calls `reply` when that is done or has failed: at once, or from another
    /// thread. Writes are flushed before a lock is given up, so that its next holder sees them.
    pub fn set_lock(&self, lock: Lock, waits: bool, request: u64, reply: impl FnOnce(Result<()>) + Send + 'static) {
        self.submit(self.waiter(lock, request), waits, reply);
    }

    fn waiter(&self, lock: Lock, request: u64) -> Waiter {
        Waiter { request, file: self.file.clone(), lock, is_close: false, behind: None, reply: None }
    }

    fn submit(&self, mut waiter: Waiter, waits: bool, reply: impl FnOnce(Result<()>) + Send + 'static) {
        let lock = waiter.lock;
        let flushed = if lock.kind != LockKind::Exclusive { self.flush() } else { Ok(()) };
        if lock.kind != LockKind::Unlock
            && let Err(error) = self.filer.finish_unlocks(self.ino())
        {
            return reply(Err(error));
        }
        match self.filer.try_lock(&mut waiter) {
            Ok(true) => return reply(if lock.kind == LockKind::Unlock { flushed } else { Ok(()) }),
            Ok(false) if waits => {}
            Ok(false) => return reply(Err(Error::Locked)),
            Err(error) => {
                if lock.kind == LockKind::Unlock && error != too_many_locks(self.ino()) {
                    self.filer.park(waiter);
                }
                return reply(Err(error));
            }
        }
        waiter.reply = Some(Box::new(reply));
        self.filer.park(waiter);
    }

    /// Whether one that `counts` may hold a lock. Each comes with the handle through which it last took one.
    pub fn has_locker(&self, counts: impl Fn(&Locker) -> bool) -> bool {
        self.file.lockers.lock().iter().any(counts)
    }

    /// Gives up all the locks of the lockers that `ends` picks.
    pub fn drop_locks(&self, ends: impl Fn(&Locker) -> bool) {
        let ended = Vec::from_iter(self.file.lockers.lock().iter().copied().filter(ends));
        for locker in ended {
            let unlock = Lock { locker, kind: LockKind::Unlock, start: 0, end: u64::MAX, pid: 0 };
            self.submit(Waiter { is_close: true, ..self.waiter(unlock, 0) }, false, drop);
        }
    }
}

impl Filer {
    fn try_lock(&self, waiter: &mut Waiter) -> Result<bool> {
        let (file, lock) = (&waiter.file, waiter.lock);
        // Held across the commit, so that a `close` that comes late cannot end a lock that was taken after it.
        let mut lockers = file.lockers.lock();
        if waiter.is_close && !lockers.contains(&lock.locker) {
            return Ok(true);
        }
        let result =
            self.transact(|txn| Ok(txn.set_lock(file.ino, lock)?.map(|held| (held.lease == txn.state.lease, held))));
        // After an error the lock may be held all the same, so a `close` must give it up.
        let may_hold = lock.kind != LockKind::Unlock && !matches!(result, Ok(Some(_)));
        if may_hold || (waiter.is_close && result.is_ok()) {
            lockers.retain(|known| !known.is(lock.locker));
            lockers.extend(may_hold.then_some(lock.locker));
        }
        drop(lockers);
        let blocker = result?;
        waiter.behind = blocker.filter(|(is_local, _)| *is_local).map(|(_, held)| held.lock.locker.owner);
        if blocker.is_none() {
            self.waiters.changed.notify_all();
        }
        Ok(blocker.is_none())
    }

    /// Does a file's failed unlocks now, since later they could end a lock that was taken after them.
    fn finish_unlocks(&self, ino: Ino) -> Result<()> {
        let mut parked = self.waiters.parked.lock();
        while let Some(at) = parked.iter().position(|waiter| waiter.file.ino == ino && waiter.reply.is_none()) {
            self.try_lock(&mut parked[at])?;
            parked.remove(at);
        }
        Ok(())
    }

    fn park(&self, mut waiter: Waiter) {
        let mut parked = self.waiters.parked.lock();
        // A link of the cycle may be a wait that an unlock has just ended.
        if waiter.closes_cycle(&parked) {
            parked.retain_mut(|other| self.still_waits(other));
            if !self.still_waits(&mut waiter) {
                return;
            }
        }
        let is_deadlock = waiter.closes_cycle(&parked);
        if let Some(reply) = waiter.reply.take_if(|_| is_deadlock) {
            return reply(Err(Error::Deadlock));
        }
        parked.push(waiter);
        self.waiters.changed.notify_all();
    }

    /// Ends a request's wait. False if it is not waiting.
    pub fn cancel_lock(&self, request: u64) -> bool {
        let is_it = |waiter: &mut Waiter| waiter.request == request && waiter.reply.is_some();
        let reply = self.waiters.parked.lock().extract_if(.., is_it).next().and_then(|waiter| waiter.reply);
        reply.map(|reply| reply(Err(Error::Interrupted))).is_some()
    }

    /// Tries a request again, and answers it unless it has to go on waiting.
    fn still_waits(&self, waiter: &mut Waiter) -> bool {
        let result = match self.try_lock(waiter) {
            Ok(true) => Ok(()),
            Err(error) if waiter.reply.is_some() => Err(error),
            _ => return true,
        };
        waiter.reply.take().into_iter().for_each(|reply| reply(result.clone()));
        false
    }

    pub(super) fn run_waiters(&self) {
        let mut parked = self.waiters.parked.lock();
        while !self.is_stopping() {
            parked.retain_mut(|waiter| self.still_waits(waiter));
            if parked.is_empty() {
                self.waiters.changed.wait(&mut parked);
            } else {
                self.waiters.changed.wait_for(&mut parked, POLL_EVERY);
            }
        }
    }

    pub(super) fn drop_dead_locks(&self) -> Result<()> {
        self.each_tracked(kind::LOCKS, |keys| {
            keys.iter().try_for_each(|key| {
                let ino = Ino::of(key)?;
                self.transact(|txn| txn.live_locks(ino).and_then(|live| txn.store_locks(ino, &live)))
            })
        })
    }
}
