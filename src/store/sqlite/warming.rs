//! Reads a cold database into the kernel's page cache, once, in long strides, and from a thread of its own. Otherwise each of its
//! pages would keep some request waiting for the disk, and in all take fifty times as long.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::fs::{Advice, fadvise, sendfile};

/// A read that takes this long has probably waited for the disk. Unless it was asked for earlier, warming begins when
/// such reads add up to the second.
const SLOW: Duration = Duration::from_micros(40);
const BEGINS_AFTER_MICROS: u64 = 10_000;
/// The kernel reads ahead by little for each descriptor, so several, in parts of their own, keep the disk busy.
const STREAMS: u64 = 4;
const STEP_BYTES: u64 = 1 << 20;

pub struct Warming {
    waited_micros: AtomicU64,
    is_stopping: Arc<AtomicBool>,
    /// One message wakes the thread, to begin or to stop.
    wake: Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Warming {
    /// The thread is started now, since it would inherit the core and the scheduling policy of a reader.
    pub fn new(database: PathBuf) -> Self {
        let (is_stopping, (wake, woken)) = (Arc::new(AtomicBool::new(false)), mpsc::channel());
        let shared = is_stopping.clone();
        let thread = std::thread::Builder::new().name("warming".into()).spawn(move || {
            if woken.recv().is_ok() && !shared.load(Relaxed) {
                // Reads work without it, and report any fault of the file themselves.
                let _ = read_through(&database, &shared);
            }
        });
        Self { waited_micros: AtomicU64::new(0), is_stopping, wake, thread: thread.ok() }
    }

    pub fn note_read(&self, took: Duration) {
        if took < SLOW {
            return;
        }
        let micros = took.as_micros() as u64;
        let before = self.waited_micros.fetch_add(micros, Relaxed);
        if (before..before + micros).contains(&BEGINS_AFTER_MICROS) {
            self.begin();
        }
    }

    /// Only the first call does anything.
    pub fn begin(&self) {
        let _ = self.wake.send(());
    }
}

impl Drop for Warming {
    fn drop(&mut self) {
        self.is_stopping.store(true, Relaxed);
        let _ = self.wake.send(());
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Whether so much can be cached and leave most of the host's memory to others.
fn fits_in_memory(bytes: u64) -> bool {
    let host = rustix::system::sysinfo();
    bytes <= host.totalram * u64::from(host.mem_unit) / 2
}

/// It must have its thread to itself.
fn read_through(database: &Path, is_stopping: &AtomicBool) -> std::io::Result<()> {
    // Closing the file would drop SQLite's locks on it, unless this thread has a table of descriptors of its own.
    // SAFETY: the call leaves the other threads' table as it is, and this thread uses no descriptor from before.
    if unsafe { libc::syscall(libc::SYS_close_range, 0, u32::MAX, libc::CLOSE_RANGE_UNSHARE) } != 0 {
        return Err(std::io::Error::last_os_error());
    }
    let (bytes, nowhere) = (database.metadata()?.len(), File::options().write(true).open("/dev/null")?);
    if !fits_in_memory(bytes) {
        return Ok(());
    }
    let streams = (0..STREAMS).map(|_| File::open(database)).collect::<Result<Vec<_>, _>>()?;
    streams.iter().try_for_each(|file| fadvise(file, 0, None, Advice::Sequential))?;
    let steps = bytes.div_ceil(STREAMS * STEP_BYTES);
    for step in (0..steps).take_while(|_| !is_stopping.load(Relaxed)) {
        for (part, file) in (0..).zip(&streams) {
            sendfile(&nowhere, file, Some(&mut ((part * steps + step) * STEP_BYTES)), STEP_BYTES as usize)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use rustix::fs::{FlockOperation, fcntl_lock};

    use super::*;

    #[test]
    fn the_process_keeps_its_locks_on_the_database() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(STREAMS * STEP_BYTES + 1).unwrap();
        fcntl_lock(&file, FlockOperation::LockShared).unwrap();
        let path = file.path().to_owned();
        std::thread::spawn(move || read_through(&path, &AtomicBool::new(false))).join().unwrap().unwrap();
        let inode = format!(":{} ", file.as_file().metadata().unwrap().ino());
        let info = format!("/proc/self/fdinfo/{}", std::os::fd::AsRawFd::as_raw_fd(&file));
        assert!(std::fs::read_to_string(info).unwrap().contains(&inode));
    }
}
