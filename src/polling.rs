//! Staying awake for an answer that is about to come.
//!
//! A fast disk, or a server nearby, answers in little more time than it takes to put a core to sleep and wake it again. So a
//! thread that has asked polls for a moment before it sleeps, and gives way to any other work on its core meanwhile. It does
//! so only while no other thread is waiting for the same, and ever less often if the answers come too late.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

const LONGEST_POLL: Duration = Duration::from_micros(150);
/// After polling in vain, a thread sleeps through one wait for each such part of the time that it lost.
const LOSS_PER_WAIT: Duration = Duration::from_micros(16);
/// Each further failure in a row doubles that, so many times at most.
const MAX_DOUBLINGS: u32 = 7;
const MAX_SKIPPED_WAITS: u32 = 4096;
/// A thread that finds another waiting sleeps through this many waits. Busy threads keep the cores awake anyway.
const WAITS_AFTER_COMPANY: u32 = 16;

/// Each has its own habits, and its own count of waiting threads.
#[derive(Clone, Copy)]
pub enum Awaited {
    Disk,
    Redis,
}

static WAITING_THREADS: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

thread_local! {
    static HABITS: [Cell<Habit>; 2] = Default::default();
}

/// What a thread has learned from its last waits.
#[derive(Clone, Copy, Default)]
struct Habit {
    failures: u32,
    waits_to_skip: u32,
}

impl Habit {
    /// A poll also fails if it gave way to work that kept the core, since a sleeper would have been woken sooner.
    fn after_poll(self, took: Duration) -> Self {
        if took < LONGEST_POLL {
            return Self::default();
        }
        let waits = (took.as_micros() / LOSS_PER_WAIT.as_micros()) << self.failures;
        Self {
            failures: MAX_DOUBLINGS.min(self.failures + 1),
            waits_to_skip: waits.min(MAX_SKIPPED_WAITS.into()) as u32,
        }
    }
}

/// It lasts until the answer is there, through any sleep.
pub struct Wait(usize);

impl Wait {
    pub fn begin(awaited: Awaited) -> Self {
        WAITING_THREADS[awaited as usize].fetch_add(1, Relaxed);
        Self(awaited as usize)
    }

    /// Returns once the answer `is_ready`, or once it is better to sleep for it.
    pub fn poll(&self, is_ready: impl FnMut() -> bool) {
        HABITS.with(|habits| habits[self.0].set(self.poll_by(habits[self.0].get(), is_ready)));
    }

    fn poll_by(&self, habit: Habit, mut is_ready: impl FnMut() -> bool) -> Habit {
        let has_company = || WAITING_THREADS[self.0].load(Relaxed) > 1;
        let in_company = Habit { waits_to_skip: WAITS_AFTER_COMPANY.max(habit.waits_to_skip), ..habit };
        if let Some(waits_to_skip) = habit.waits_to_skip.checked_sub(1) {
            return if has_company() { in_company } else { Habit { waits_to_skip, ..habit } };
        }
        let began = Instant::now();
        while began.elapsed() < LONGEST_POLL {
            if has_company() {
                return in_company;
            }
            if is_ready() {
                break;
            }
            std::thread::yield_now();
        }
        habit.after_poll(began.elapsed())
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        WAITING_THREADS[self.0].fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn polling_for_a_distant_server_soon_costs_next_to_nothing() {
        let distant = (0..10).fold(Habit::default(), |habit, _| habit.after_poll(LONGEST_POLL));
        assert!(LONGEST_POLL / distant.waits_to_skip < Duration::from_nanos(200));
        assert_eq!(distant.after_poll(Duration::from_secs(3600)).waits_to_skip, MAX_SKIPPED_WAITS);
        assert_eq!(distant.after_poll(LONGEST_POLL / 2).waits_to_skip, 0);
    }
}
