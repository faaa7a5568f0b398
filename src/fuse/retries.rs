//! The threads whose `open` got `ESTALE`. The kernel then looks the path up afresh and tries once more, at once; a second
//! `ESTALE` would reach the program. The lookups tell that retry from a later `open` by the same thread.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::filer::rows::Ino;

const RETRY_WITHIN: Duration = Duration::from_secs(1);

enum Reached {
    Inode(Ino),
    /// The path ends here, unless the name has appeared when the kernel looks at it a second time.
    Absent(Ino, Vec<u8>),
}

/// By thread: when it was sent back, and where its path has led since.
#[derive(Default)]
pub struct Retries(Mutex<HashMap<u32, (Instant, Reached)>>);

impl Retries {
    pub fn expect(&self, thread: u32, ino: Ino) {
        let mut threads = self.0.lock();
        threads.retain(|_, (at, _)| at.elapsed() < RETRY_WITHIN);
        threads.insert(thread, (Instant::now(), Reached::Inode(ino)));
    }

    pub fn note_lookup(&self, thread: u32, dir: Ino, name: &[u8], found: Option<Ino>) {
        let mut threads = self.0.lock();
        match threads.get_mut(&thread) {
            Some((_, Reached::Absent(last_dir, last_name))) if (*last_dir, &last_name[..]) != (dir, name) => {
                threads.remove(&thread);
            }
            Some((_, reached)) => *reached = found.map_or_else(|| Reached::Absent(dir, name.into()), Reached::Inode),
            None => {}
        }
    }

    /// Whether this is the retry: an `open` of `target`, or with `None`, a `create`.
    pub fn take(&self, thread: u32, target: Option<Ino>) -> bool {
        let Some((at, reached)) = self.0.lock().remove(&thread) else { return false };
        at.elapsed() < RETRY_WITHIN && target == if let Reached::Inode(ino) = reached { Some(ino) } else { None }
    }
}
