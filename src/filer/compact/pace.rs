//! Keeping out of the users' way.
//!
//! The volume is busy while its processes on this host use processor time for anything but compaction. Then the compactor
//! rests for most of the time. Its heavy work runs on threads of low priority, but never its commits, since a starved
//! thread would hold the store's locks.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::turn::Turn;
use crate::error::{Error, Result};
use crate::filer::Filer;
use crate::filer::process::{clock, processor_time};
use crate::filer::rows::Process;

const LOOK_EVERY: Duration = Duration::from_millis(200);
/// Busy is more than this share of one processor.
const BUSY_SHARE: f64 = 0.08;
/// How many times as long as it has worked the compactor rests: when the volume is busy, and when it cannot tell.
const REST_WHEN_BUSY: u32 = 7;
const REST_WHEN_BLIND: u32 = 1;
const MIN_WORK: Duration = Duration::from_millis(2);
const MAX_REST: Duration = Duration::from_secs(5);
const NICENESS: i32 = 10;
/// For `ioprio_set`: one thread, and the lowest level of the best-effort class.
const IO_THREAD: libc::c_int = 1;
const IO_LOWEST: libc::c_int = 2 << 13 | 7;

/// A refusal leaves the priority as it was, which is no reason not to work.
fn lower_priority() {
    let _ = rustix::process::nice(NICENESS);
    // SAFETY: the call takes only numbers, of which 0 means this thread.
    unsafe { libc::syscall(libc::SYS_ioprio_set, IO_THREAD, 0, IO_LOWEST) };
}

/// It must stay on the thread that made it.
pub struct Pace<'a> {
    filer: &'a Filer,
    pub turn: Turn<'a>,
    in_background: bool,
    process: Process,
    /// Garbage or a full disk cannot wait.
    pub hurried: Cell<bool>,
    rest_ratio: Cell<u32>,
    rested_at: Cell<Instant>,
    looked_at: Cell<Instant>,
    busy_at: Cell<Instant>,
    /// Processor time: that of each process at the last look, and that of the threads of low priority so far.
    used: RefCell<HashMap<u32, Duration>>,
    lent: Cell<Duration>,
}

impl<'a> Pace<'a> {
    pub fn new(filer: &'a Filer, in_background: bool) -> Self {
        let now = Cell::new(Instant::now());
        Self {
            filer,
            turn: Turn::new(filer, in_background),
            in_background,
            process: Process::current(),
            hurried: Cell::default(),
            rest_ratio: Cell::default(),
            rested_at: now.clone(),
            looked_at: now.clone(),
            busy_at: now,
            used: RefCell::default(),
            lent: Cell::default(),
        }
    }

    /// For how long the volume's processes have been quiet.
    pub fn quiet_for(&self) -> Result<Duration> {
        if self.looked_at.get().elapsed() >= LOOK_EVERY {
            self.look()?;
        }
        Ok(self.busy_at.get().elapsed())
    }

    /// Looks at what the volume's processes are doing.
    fn look(&self) -> Result<()> {
        let (own, mut used, mut blind) = (&self.process, HashMap::new(), false);
        for (_, lease) in self.filer.leases()? {
            let Process { boot, namespaces, pid, .. } = lease.process;
            if boot != own.boot || namespaces != own.namespaces {
                blind = true;
            } else if pid != own.pid {
                used.insert(pid, processor_time(pid));
            } else if self.in_background {
                let compacting = clock(libc::CLOCK_THREAD_CPUTIME_ID) + self.lent.get();
                used.insert(pid, processor_time(pid).saturating_sub(compacting));
            }
        }
        let mut earlier = self.used.borrow_mut();
        let spent = used.iter().filter_map(|(pid, now)| now.checked_sub(*earlier.get(pid)?)).sum::<Duration>();
        let busy = spent > self.looked_at.replace(Instant::now()).elapsed().mul_f64(BUSY_SHARE);
        *earlier = used;
        if busy {
            self.busy_at.set(Instant::now());
        }
        self.rest_ratio.set(if busy { REST_WHEN_BUSY } else { u32::from(blind) * REST_WHEN_BLIND });
        Ok(())
    }

    /// Waits for the turn.
    pub fn begin(&self) -> Result<()> {
        while !self.turn.try_take()? {
            if self.in_background || !self.filer.pause(LOOK_EVERY / 4) {
                return Err(Error::Interrupted);
            }
        }
        self.rested_at.set(Instant::now());
        Ok(())
    }

    /// Rests as long as the work since the last call asks for. Fails as `Interrupted` if the compactor must stop.
    pub fn breathe(&self) -> Result<()> {
        let worked = self.rested_at.get().elapsed();
        if worked < MIN_WORK {
            return Ok(());
        }
        let resting = Instant::now();
        self.sleep(|| {
            let ratio = if self.hurried.get() { 0 } else { self.rest_ratio.get() };
            (worked * ratio).min(MAX_REST).saturating_sub(resting.elapsed())
        })
    }

    /// Sleeps until no time is `left`, unless the compactor must stop.
    pub fn sleep(&self, left: impl Fn() -> Duration) -> Result<()> {
        loop {
            if self.looked_at.get().elapsed() >= LOOK_EVERY {
                if self.turn.is_over()? {
                    return Err(Error::Interrupted);
                }
                self.look()?;
            }
            let left = left();
            if !self.filer.pause(left.min(LOOK_EVERY)) {
                return Err(Error::Interrupted);
            }
            if left <= LOOK_EVERY {
                self.rested_at.set(Instant::now());
                return Ok(());
            }
        }
    }

    /// Does work that does not touch the store, at low priority if anyone could mind, and then breathes.
    pub fn gently<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let value = if self.hurried.get() || (!self.in_background && self.filer.state().alone) {
            work()?
        } else {
            let timed = || {
                lower_priority();
                (work(), clock(libc::CLOCK_THREAD_CPUTIME_ID))
            };
            let (value, time) = std::thread::scope(|scope| {
                let thread = std::thread::Builder::new().spawn_scoped(scope, timed);
                let thread = thread.map_err(Error::no_thread)?;
                Ok(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            })?;
            self.lent.set(self.lent.get() + time);
            value?
        };
        self.breathe().map(|()| value)
    }
}
