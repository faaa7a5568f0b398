//! A TCP connection whose reader stays awake for a reply that is about to come.
//!
//! A server nearby answers in less time than it takes to put a core to sleep and wake it again. So a thread that has sent
//! a request polls for a moment before it sleeps, and gives way to any other work on its core meanwhile. It does so only
//! while no other thread is waiting for a reply, and ever less often if the replies come too late.

use std::cell::Cell;
use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::url::Address;

const LONGEST_POLL: Duration = Duration::from_micros(150);
/// After polling in vain, a thread sleeps through one wait for each such part of the time that it lost.
const LOSS_PER_WAIT: Duration = Duration::from_micros(16);
/// Each further failure in a row doubles that, so many times at most.
const MAX_DOUBLINGS: u32 = 7;
const MAX_SKIPPED_WAITS: u32 = 4096;
/// A thread that finds another waiting sleeps through this many waits. Busy threads keep the cores awake anyway.
const WAITS_AFTER_COMPANY: u32 = 16;

static WAITING_THREADS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static HABIT: Cell<Habit> = Cell::default();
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

pub struct Socket {
    tcp: TcpStream,
    has_sent: bool,
}

impl Socket {
    /// Tries each address of the host in turn.
    pub fn connect(address: &Address, wait: Duration) -> io::Result<Self> {
        let mut tcp = Err(io::Error::other("the host has no address"));
        for address in (address.host.as_str(), address.port).to_socket_addrs()? {
            tcp = tcp.or_else(|_| TcpStream::connect_timeout(&address, wait));
        }
        let socket = Self { tcp: tcp?, has_sent: false };
        socket.tcp.set_nodelay(true)?;
        socket.forbid_lingering()?;
        socket.wait_at_most(wait).map(|()| socket)
    }

    /// So the kernel does not go on delivering a commit after its connection was given up.
    fn forbid_lingering(&self) -> io::Result<()> {
        let linger = libc::linger { l_onoff: 1, l_linger: 0 };
        let (value, len) = (std::ptr::from_ref(&linger).cast(), size_of_val(&linger) as libc::socklen_t);
        // SAFETY: the descriptor is open, and the value outlives the call, which only reads it.
        match unsafe { libc::setsockopt(self.tcp.as_raw_fd(), libc::SOL_SOCKET, libc::SO_LINGER, value, len) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    pub fn wait_at_most(&self, wait: Duration) -> io::Result<()> {
        self.tcp.set_read_timeout(Some(wait))?;
        self.tcp.set_write_timeout(Some(wait))
    }

    fn poll_briefly(&self) {
        let habit = HABIT.get();
        let has_company = || WAITING_THREADS.load(Relaxed) > 1;
        let in_company = Habit { waits_to_skip: WAITS_AFTER_COMPANY.max(habit.waits_to_skip), ..habit };
        if let Some(waits_to_skip) = habit.waits_to_skip.checked_sub(1) {
            return HABIT.set(if has_company() { in_company } else { Habit { waits_to_skip, ..habit } });
        }
        let began = Instant::now();
        let is_empty = || poll(&mut [PollFd::new(&self.tcp, PollFlags::IN)], Some(&Timespec::default())) == Ok(0);
        while began.elapsed() < LONGEST_POLL {
            if has_company() {
                return HABIT.set(in_company);
            }
            if !is_empty() {
                break;
            }
            std::thread::yield_now();
        }
        HABIT.set(habit.after_poll(began.elapsed()));
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        WAITING_THREADS.fetch_add(1, Relaxed);
        if std::mem::take(&mut self.has_sent) {
            self.poll_briefly();
        }
        let read = self.tcp.read(buffer);
        WAITING_THREADS.fetch_sub(1, Relaxed);
        read
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.has_sent = true;
        self.tcp.write(bytes)
    }

    /// TLS hands over its records like this.
    fn write_vectored(&mut self, parts: &[io::IoSlice<'_>]) -> io::Result<usize> {
        self.has_sent = true;
        self.tcp.write_vectored(parts)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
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
