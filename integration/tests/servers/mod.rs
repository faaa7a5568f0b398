//! Real servers for tests, on loopback. Each ends when its value is dropped, or when the tests do.

pub mod cassandra;
pub mod minio;
pub mod redis;

use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};
use std::sync::{LazyLock, mpsc};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

/// A free port whose Redis Cluster bus port, 10,000 above it, is free too. Both lie below the ephemeral ports.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| AtomicU16::new(fastrand::u16(..9000)));
    let is_free = |port| TcpListener::bind(("127.0.0.1", port)).is_ok();
    let mut ports = (0..9000).map(|_| 11_000 + NEXT.fetch_add(1, SeqCst) % 9000);
    ports.find(|&port| is_free(port) && is_free(port + 10_000)).expect("a free port")
}

/// Waits up to a minute for `condition`.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < Duration::from_secs(60), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A child that is killed when this is dropped.
pub struct Process(pub Child);

impl Process {
    /// The kernel kills the child when the thread that forked it ends, so one thread that never ends forks them all.
    pub fn spawn(mut command: Command) -> Self {
        type Order = (Command, mpsc::Sender<std::io::Result<Child>>);
        static PARENT: LazyLock<mpsc::Sender<Order>> = LazyLock::new(|| {
            let (sender, orders) = mpsc::channel::<Order>();
            std::thread::spawn(|| orders.into_iter().try_for_each(|(mut command, reply)| reply.send(command.spawn())));
            sender
        });
        let program = command.get_program().to_owned();
        // SAFETY: the closure makes one system call, and neither locks nor allocates.
        unsafe { command.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?)) };
        let (reply, child) = mpsc::channel();
        PARENT.send((command, reply)).unwrap();
        Self(child.recv().unwrap().unwrap_or_else(|error| panic!("{program:?}: {error}; use integration/run")))
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.0), signal).unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
