//! The filer's background threads, and the small jobs that share one of them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::Filer;
use super::claim::Claims;
use super::reaper::REAP_AFTER;
use super::rows::{self, PackRow, kind};
use super::txn::Effects;
use crate::error::{Error, Result};
use crate::packs::PackId;

const TICK: Duration = Duration::from_millis(500);
/// Writes to a file that stays open are committed after this long.
const FLUSH_AFTER: Duration = Duration::from_millis(500);
const SWEEP_EVERY: Duration = Duration::from_secs(4);

#[derive(Default)]
pub(super) struct Chores {
    pub claims: Arc<Mutex<Claims>>,
    freed: Mutex<HashMap<PackId, u64>>,
    orphans_due: AtomicBool,
    usage_due: AtomicBool,
    adoption_due: AtomicBool,
    /// Rows have been deleted since the store last gave space back.
    tidying_due: AtomicBool,
    /// Rows were written since the last sweep.
    busy: AtomicBool,
    stopping: Mutex<bool>,
    stopped: Condvar,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Chores {
    pub fn note(&self, effects: &Effects<'_>) {
        for &(pack, bytes) in &effects.freed {
            *self.freed.lock().entry(pack).or_default() += bytes;
        }
        for (due, flag) in
            [(effects.orphaned, &self.orphans_due), (effects.unsettled, &self.usage_due), (true, &self.busy)]
        {
            if due && !flag.load(SeqCst) {
                flag.store(true, SeqCst);
            }
        }
    }

    /// A process has gone, and may have left work unfinished.
    pub fn note_departure(&self) {
        self.adoption_due.store(true, SeqCst);
    }
}

/// Does a job if it is due. One that fails, or that returns true, stays due.
fn when_due(flag: &AtomicBool, job: impl FnOnce() -> Result<bool>) -> Result<()> {
    if !flag.swap(false, SeqCst) {
        return Ok(());
    }
    let again = job();
    flag.fetch_or(again != Ok(false), SeqCst);
    again.map(drop)
}

impl Filer {
    /// Starts a thread that closing the volume waits for. It must end soon after [`pause`](Self::pause) returns false.
    pub fn spawn(self: &Arc<Self>, name: &str, run: impl FnOnce(&Arc<Self>) + Send + 'static) -> Result<()> {
        let filer = self.clone();
        let thread = std::thread::Builder::new().name(name.into()).spawn(move || run(&filer));
        self.chores.threads.lock().push(thread.map_err(Error::no_thread)?);
        Ok(())
    }

    /// Sleeps, but not past the closing of the volume. False once it is closing.
    pub fn pause(&self, time: Duration) -> bool {
        let mut stopping = self.chores.stopping.lock();
        self.chores.stopped.wait_while_for(&mut stopping, |stopping| !*stopping, time);
        !*stopping
    }

    pub fn is_stopping(&self) -> bool {
        *self.chores.stopping.lock()
    }

    /// Holds a writer back while this process's inbox is full. Call it before a transaction that writes content.
    pub fn wait_for_inbox(&self) -> Result<()> {
        self.inbox.wait_for_room()
    }

    pub(super) fn start_chores(self: &Arc<Self>) -> Result<()> {
        self.spawn("packer", |filer| filer.run_packer())?;
        self.spawn("locks", |filer| filer.run_waiters())?;
        self.spawn("flusher", |filer| {
            while filer.pause(TICK) {
                filer.flush_waiting(FLUSH_AFTER);
            }
        })?;
        self.spawn("chores", |filer| {
            let (mut swept_at, mut last_failure) = (None::<Instant>, None);
            while filer.pause(TICK) {
                let sweeps = swept_at.is_none_or(|at| at.elapsed() >= SWEEP_EVERY);
                swept_at = if sweeps { Some(Instant::now()) } else { swept_at };
                let failure = filer
                    .settle_if_due()
                    .and(filer.record_freed())
                    .and(if sweeps { filer.sweep() } else { Ok(()) })
                    .err();
                if let Some(error) = failure.as_ref().filter(|_| failure != last_failure) {
                    log::warn!("background work, to be tried again: {error}");
                }
                last_failure = failure.or(last_failure.filter(|_| !sweeps));
            }
        })
    }

    pub(super) fn stop_threads(&self) {
        *self.chores.stopping.lock() = true;
        self.chores.stopped.notify_all();
        self.inbox.wake();
        self.waiters.wake();
        while let Some(thread) = { self.chores.threads.lock().pop() } {
            let _ = thread.join();
        }
    }

    fn settle_if_due(&self) -> Result<()> {
        when_due(&self.chores.usage_due, || self.settle_usage().map(|()| false))
    }

    /// Each job is tried even if an earlier one failed: on a full disk, it is the later ones that make room.
    fn sweep(&self) -> Result<()> {
        let chores = &self.chores;
        self.packs.root.release();
        let was_busy = chores.busy.swap(false, SeqCst);
        chores.tidying_due.fetch_or(was_busy, SeqCst);
        let maintains = self.options.maintains;
        let results = [
            when_due(
                &chores.adoption_due,
                || if maintains { self.adopt_unfinished().map(|()| false) } else { Ok(false) },
            ),
            when_due(&chores.orphans_due, || self.reap_orphans(REAP_AFTER)),
            self.adopt_own_claims(),
            if maintains && !was_busy {
                when_due(&chores.tidying_due, || self.store.tidy(false).map(|()| false))
            } else {
                Ok(())
            },
        ];
        results.into_iter().collect()
    }

    /// Finishes what other processes have left: their packs, inbox rows, locks and usage, and soon after, their orphans.
    pub fn adopt_unfinished(&self) -> Result<()> {
        self.chores.orphans_due.store(true, SeqCst);
        self.chores.tidying_due.store(true, SeqCst);
        [self.adopt_claims(), self.drop_dead_locks(), self.settle_usage(), self.adopt_inbox()].into_iter().collect()
    }

    fn adopt_own_claims(&self) -> Result<()> {
        if !std::mem::take(&mut self.chores.claims.lock().abandoned) {
            return Ok(());
        }
        self.adopt_claims().inspect_err(|_| self.chores.claims.lock().abandoned = true)
    }

    /// Adds what this process's files have let go of to the packs' advisory counts.
    pub fn record_freed(&self) -> Result<()> {
        let freed = Vec::from_iter(std::mem::take(&mut *self.chores.freed.lock()));
        let record = |txn: &mut super::Txn<'_>, &(pack, bytes): &(PackId, u64)| {
            txn.urgent = true;
            let key = rows::pack_key(kind::PACK, pack);
            let Some(mut row) = txn.get(&key)?.as_deref().map(PackRow::decode).transpose()? else {
                return Ok(txn.peek(&rows::pack_key(kind::CLAIM, pack))?.is_none());
            };
            row.dead_bytes = row.dead_bytes.saturating_add(bytes).min(row.content_bytes);
            txn.set(key, Some(row.encode()));
            Ok(true)
        };
        let results = self.transact_each(&freed, || Ok(()), record);
        for ((pack, bytes), _) in freed.iter().zip(&results).filter(|(_, recorded)| **recorded != Ok(true)) {
            *self.chores.freed.lock().entry(*pack).or_default() += bytes;
        }
        results.into_iter().try_for_each(|result| result.map(drop))
    }

    /// What a process does before it ends, so that it leaves nothing for others to adopt.
    pub(super) fn finish_chores(&self) -> Result<()> {
        self.flush_waiting(Duration::ZERO);
        let age = if self.state().alone { Duration::ZERO } else { REAP_AFTER };
        let results = [
            when_due(&self.chores.orphans_due, || self.reap_orphans(age)),
            self.drain_inbox(),
            self.adopt_own_claims(),
            self.settle_if_due(),
            self.record_freed(),
        ];
        results.into_iter().collect()
    }
}
