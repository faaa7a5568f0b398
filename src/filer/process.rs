//! Telling whether a process on this host is still running, so that nobody waits for a dead one's lease to run out.

use std::fs;

use super::rows::Process;

impl Process {
    /// What cannot be learned stays empty, and then only the passing of time ends the lease.
    pub fn current() -> Self {
        let namespace = |kind| fs::read_link(format!("/proc/self/ns/{kind}")).unwrap_or_default();
        let pid = std::process::id();
        // A /proc that belongs to another namespace would describe other processes.
        let proc_is_ours = fs::read_link("/proc/self").is_ok_and(|own| own.as_os_str() == pid.to_string().as_str());
        Self {
            host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            boot: fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().into(),
            namespaces: format!("{} {}", namespace("pid").display(), namespace("time").display()),
            pid,
            started_ticks: status(pid).filter(|_| proc_is_ours).map_or(0, |(_, started)| started),
        }
    }

    /// Whether `other` has certainly ended. With `one_host`, all processes of the volume run on this machine.
    pub fn sees_ended(&self, other: &Self, one_host: bool) -> bool {
        if self.boot.is_empty() || other.boot.is_empty() {
            return false;
        }
        if self.boot != other.boot {
            return one_host;
        }
        if self.namespaces != other.namespaces || self.started_ticks == 0 || other.started_ticks == 0 {
            return false;
        }
        let signalled = rustix::process::Pid::from_raw(other.pid as i32).map(rustix::process::test_kill_process);
        signalled == Some(Err(rustix::io::Errno::SRCH))
            || status(other.pid).is_some_and(|(is_zombie, started)| is_zombie || started != other.started_ticks)
    }
}

/// Whether a process is a zombie, and when it started.
fn status(pid: u32) -> Option<(bool, u64)> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let fields = Vec::from_iter(stat.rsplit_once(')')?.1.split_whitespace());
    // Its first thread shows as a zombie while the others may still be finishing a write.
    Some((*fields.first()? == "Z" && *fields.get(17)? == "1", fields.get(19)?.parse().ok()?))
}
