//! Locks, and the `close` that ends them.
//!
//! The kernel tells of a file's last `close` only after that call has returned, and on another thread. So a request that
//! may not wait for a lock still waits a moment if the holder's handle may be on its way out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fuser::{Errno, FileHandle, INodeNo, LockType, ReplyEmpty, Request};
use parking_lot::Mutex;
use quick_cache::sync::Cache;

use super::Mount;
use super::call::answer;
use super::opening::Open;
use crate::error::{Error, Result};
use crate::filer::rows::Ino;
use crate::filer::{Lock, LockKind, Locker};

/// How long after a sign of a `close` its locks may take to go.
pub const AFTER_SIGN: Duration = Duration::from_millis(200);
/// How long a handle that gives no such sign is waited for.
const WITHOUT_SIGN: Duration = Duration::from_millis(10);
const LOOK_EVERY: Duration = Duration::from_micros(250);
const RECENT_FILES: usize = 4096;

#[derive(Clone, Copy)]
enum Closing {
    /// Each `close` will be told of.
    NotYet,
    /// Only the last `close` will be told of.
    Unknown,
    Since(Instant),
}

impl Closing {
    fn is_awaited(self, asked_at: Instant) -> bool {
        match self {
            Self::NotYet => false,
            Self::Unknown => asked_at.elapsed() < WITHOUT_SIGN,
            Self::Since(at) => asked_at.min(at).elapsed() < AFTER_SIGN,
        }
    }
}

/// The handles through which locks have been asked for, and the files on which they lately were.
pub struct Holders {
    handles: Mutex<BTreeMap<(Ino, u64), Closing>>,
    recent_files: Cache<Ino, ()>,
}

impl Default for Holders {
    fn default() -> Self {
        Self { handles: Mutex::default(), recent_files: Cache::new(RECENT_FILES) }
    }
}

impl Holders {
    /// True for the first request through a handle.
    fn note_request(&self, open: &Open, number: u64) -> bool {
        let (ino, mut handles) = (open.handle.ino(), self.handles.lock());
        let is_first = !handles.contains_key(&(ino, number));
        if is_first {
            handles.insert((ino, number), if open.flushes { Closing::NotYet } else { Closing::Unknown });
            self.recent_files.insert(ino, ());
        }
        is_first
    }

    pub fn was_locked(&self, ino: Ino) -> bool {
        self.recent_files.get(&ino).is_some()
    }

    pub fn note_closing(&self, ino: Ino, number: FileHandle) {
        self.handles.lock().entry((ino, number.0)).and_modify(|closing| *closing = Closing::Since(Instant::now()));
    }

    pub fn note_closed(&self, ino: Ino, number: FileHandle) {
        self.handles.lock().remove(&(ino, number.0));
    }

    /// Whether one of the file's handles that `counts` may be on its way out.
    fn may_be_closing(&self, ino: Ino, counts: impl Fn(u64) -> bool, asked_at: Instant) -> bool {
        let handles = self.handles.lock();
        let mut of_file = handles.range((ino, 0)..=(ino, u64::MAX));
        of_file.any(|(&(_, number), closing)| counts(number) && closing.is_awaited(asked_at))
    }
}

pub fn new_lock(locker: Locker, kind: LockType, (start, end): (u64, u64), pid: u32) -> Lock {
    let kind = match kind {
        LockType::Read => LockKind::Shared,
        LockType::Write => LockKind::Exclusive,
        LockType::Unlock => LockKind::Unlock,
    };
    Lock { locker, kind, start, end, pid }
}

impl Mount {
    /// Answers at once, or from another thread if the request `waits`.
    pub(super) fn lock(self: &Arc<Self>, request: &Request, ino: INodeNo, lock: Lock, waits: bool, reply: ReplyEmpty) {
        let (call, takes) = (self.call(request, "lock", ino), lock.kind != LockKind::Unlock);
        let open = self.opens.get(FileHandle(lock.locker.via)).and_then(|open| {
            if takes && self.holders.note_request(&open, lock.locker.via) {
                self.await_namesake(&open, lock.locker);
            }
            if takes && !waits { self.await_closes(&open, &lock).map(|()| open) } else { Ok(open) }
        });
        answer!(call, reply, open, open => {
            let (mount, locked) = (self.clone(), open.clone());
            open.handle.set_lock(lock, waits, request.request_id().0, move |result| {
                let replying = mount.clone();
                let done = move |result| replying.answer_lock(ino, reply, result);
                if takes && result.is_ok() { mount.refresh_after_lock(locked, done) } else { done(result) }
            });
        });
    }

    fn answer_lock(&self, ino: INodeNo, reply: ReplyEmpty, result: Result<()>) {
        let call = self.continuation("lock reply", ino);
        match result {
            Err(error @ Error::Full(_)) => {
                call.errno(error);
                reply.error(Errno::ENOLCK);
            }
            result => call.done(reply, result),
        }
    }

    /// The lock that is in the way of `wanted`.
    pub(super) fn blocker(&self, wanted: &Lock) -> Result<Option<Lock>> {
        let open = self.opens.get(FileHandle(wanted.locker.via))?;
        self.await_closes(&open, wanted)?;
        open.handle.test_lock(wanted)
    }

    /// The kernel names the owner of an open file description's locks by its address, which the next one is apt to get.
    /// That one must not inherit the locks that the first has yet to give up.
    fn await_namesake(&self, open: &Open, locker: Locker) {
        let asked_at = Instant::now();
        let is_leaving = |known: &Locker| {
            known.owner == locker.owner
                && known.via != locker.via
                && self.holders.may_be_closing(open.handle.ino(), |number| number == known.via, asked_at)
        };
        while open.handle.has_locker(is_leaving) {
            std::thread::sleep(LOOK_EVERY);
        }
    }

    fn await_closes(&self, open: &Open, wanted: &Lock) -> Result<()> {
        let asked_at = Instant::now();
        while self.holders.may_be_closing(open.handle.ino(), |number| number != wanted.locker.via, asked_at)
            && open.handle.test_lock(wanted)?.is_some()
        {
            std::thread::sleep(LOOK_EVERY);
        }
        Ok(())
    }
}
