//! Disk space held back for deleting. Even a delete must write to the WAL, so a disk with no room at all could never be
//! emptied. The reserve is a file without a name, which goes when the process does.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{FallocateFlags, Mode, OFlags};
use rustix::io::Errno;

use crate::error::{Error, Result};

const RESERVE_BYTES: u64 = 16 << 20;
const RETRY_AFTER: Duration = Duration::from_millis(100);

pub struct Reserve {
    folder: PathBuf,
    held: Option<OwnedFd>,
    /// When the disk was last found full, until the reserve is whole again.
    full_at: Option<Instant>,
}

impl Reserve {
    pub fn beside(file: &Path) -> Self {
        let mut reserve = Self { folder: file.parent().unwrap_or(file).into(), held: None, full_at: None };
        reserve.refill();
        reserve
    }

    /// Frees the reserve. Until there is room for it again, only urgent commits may go on.
    pub fn spend(&mut self) {
        self.held = None;
        self.full_at = Some(Instant::now());
    }

    pub fn check(&mut self) -> Result<()> {
        if self.full_at.is_some_and(|at| at.elapsed() > RETRY_AFTER) {
            self.refill();
        }
        match self.full_at {
            None => Ok(()),
            Some(_) => {
                Err(Error::Full(format!("{}: the disk is full; delete files to make room", self.folder.display())))
            }
        }
    }

    fn refill(&mut self) {
        let taken = rustix::fs::statvfs(&self.folder).and_then(|disk| {
            if disk.f_bavail * disk.f_frsize < RESERVE_BYTES + (1 << 20) {
                return Err(Errno::NOSPC);
            }
            let file = rustix::fs::open(&self.folder, OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC, Mode::RUSR)?;
            rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, RESERVE_BYTES).map(|()| file)
        });
        // A filesystem that cannot set space aside is used without a reserve.
        self.full_at = matches!(taken, Err(Errno::NOSPC | Errno::DQUOT)).then(Instant::now);
        self.held = taken.ok();
    }
}
