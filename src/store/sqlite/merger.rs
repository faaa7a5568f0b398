//! When the commit log is merged into the tables: after a second, or sooner once it is heavy, by a thread of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::connection::Database;
use super::log::Log;
use super::room::Room;
use crate::error::{Error, Result};

const MERGE_AFTER: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_millis(500);
/// A merge begins at this weight. Writers wait for it at twice that, in weight or in the bytes of the file.
const MAX_WEIGHT: u64 = 32 << 20;
/// On a disk with little room it begins sooner, so that what was acknowledged always fits in the tables.
const MIN_WEIGHT: u64 = 256 << 10;
const FREE_BYTES_PER_WEIGHT: u64 = 32;

#[derive(Default)]
struct Schedule {
    /// When this process first committed after the last merge began.
    waiting_since: Option<Instant>,
    is_stopping: bool,
}

pub struct Merger {
    log: Arc<Log>,
    database: Arc<Database>,
    pub room: Mutex<Room>,
    due_at_weight: AtomicU64,
    schedule: Mutex<Schedule>,
    rescheduled: Condvar,
    /// Held during a merge. It holds the failure of the last, with its time.
    merging: Mutex<Option<(Error, Instant)>>,
}

impl Merger {
    pub fn new(log: Arc<Log>, database: Arc<Database>) -> Self {
        let room = Mutex::new(Room::of(database.folder()));
        let (due_at_weight, schedule, rescheduled, merging) = Default::default();
        let merger = Self { log, database, room, due_at_weight, schedule, rescheduled, merging };
        merger.fit_to_disk();
        merger
    }

    fn fit_to_disk(&self) {
        let fitting = self.room.lock().free_bytes() / FREE_BYTES_PER_WEIGHT;
        self.due_at_weight.store(fitting.clamp(MIN_WEIGHT, MAX_WEIGHT), Relaxed);
    }

    /// Values that have been replaced cost no memory and no merging, so the file may get close to its limit first.
    fn is_due(&self) -> bool {
        let ((weight, bytes), due) = (self.log.weight_and_bytes(), self.due_at_weight.load(Relaxed));
        weight >= due || bytes >= 2 * due - due / 4
    }

    fn is_overdue(&self) -> bool {
        let (weight, bytes) = self.log.weight_and_bytes();
        weight.max(bytes) >= 2 * self.due_at_weight.load(Relaxed)
    }

    /// Holds a writer back while the log is too far ahead of the tables.
    pub fn keep_pace(&self) -> Result<()> {
        if !self.is_overdue() {
            return Ok(());
        }
        let mut merging = self.merging.lock();
        match &*merging {
            _ if !self.is_overdue() => Ok(()),
            Some((error, at)) if at.elapsed() < RETRY_AFTER => Err(error.clone()),
            _ => self.merge_and_checkpoint(&mut merging),
        }
    }

    pub fn note_commit(&self) {
        let mut schedule = self.schedule.lock();
        if schedule.waiting_since.is_none() || self.is_due() {
            schedule.waiting_since.get_or_insert_with(Instant::now);
            self.rescheduled.notify_one();
        }
    }

    /// For a caller that sees to the checkpoint.
    pub fn merge(&self) -> Result<()> {
        let _merging = self.merging.lock();
        self.with_room_after_log(|| self.log.merge())
    }

    fn merge_and_checkpoint(&self, failure: &mut Option<(Error, Instant)>) -> Result<()> {
        self.fit_to_disk();
        let merged = self.with_room_after_log(|| self.log.merge());
        let done = merged.and(self.with_room_after_log(|| self.database.checkpoint("RESTART")).map(drop));
        *failure = done.clone().err().map(|error| (error, Instant::now()));
        done
    }

    /// If `work` finds the disk full, gives up the reserve and runs it once more.
    pub fn with_room<T>(&self, work: impl Fn() -> Result<T>) -> Result<T> {
        match work() {
            Err(Error::Full(_)) => {
                self.room.lock().spend_reserve();
                work()
            }
            done => done,
        }
    }

    /// The same for SQLite's work, which takes all the room that there is, even if that is too little.
    fn with_room_after_log<T>(&self, work: impl Fn() -> Result<T>) -> Result<T> {
        self.with_room(|| {
            self.keep_room_for_log();
            work()
        })
    }

    /// Once the reserve is gone, only room in the log's own files lets deletes go on.
    pub fn keep_room_for_log(&self) {
        if self.room.lock().check().is_err() {
            self.log.claim_room();
        }
    }

    pub fn run(&self) {
        let (mut schedule, mut is_failing) = (self.schedule.lock(), false);
        while !schedule.is_stopping {
            match schedule.waiting_since {
                None => self.rescheduled.wait(&mut schedule),
                Some(since) if since.elapsed() < MERGE_AFTER && !self.is_due() => {
                    self.rescheduled.wait_until(&mut schedule, since + MERGE_AFTER);
                }
                Some(since) => {
                    schedule.waiting_since = None;
                    let merged =
                        MutexGuard::unlocked(&mut schedule, || self.merge_and_checkpoint(&mut self.merging.lock()));
                    if let Err(error) = &merged {
                        if !is_failing {
                            log::warn!("merging the commit log, to be tried again: {error}");
                        }
                        schedule.waiting_since = Some(since);
                        self.rescheduled.wait_while_for(&mut schedule, |schedule| !schedule.is_stopping, RETRY_AFTER);
                    }
                    is_failing = merged.is_err();
                }
            }
        }
    }

    pub fn stop(&self) {
        self.schedule.lock().is_stopping = true;
        self.rescheduled.notify_one();
    }
}
