//! Listing directories, with offsets that outlive a handle.
//!
//! Names are listed in the order of their bytes, and an offset stands for the name before it: the name's first three
//! bytes and a hash of all of it. The name is found again in the handle's last batch, among recent offsets, or by a scan
//! of the names that begin alike.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crc_fast::{CrcAlgorithm, checksum};
use fuser::{FileHandle, INodeNo};
use parking_lot::Mutex;
use quick_cache::sync::Cache;

use super::Mount;
use crate::error::{Error, Result};
use crate::filer::Node;
use crate::filer::rows::{Entry, Ino, Kind};
use crate::settings::VolumePath;

const HASH_BITS: u32 = 39;
const RECENT_OFFSETS: usize = 16_384;
/// Listing a larger directory leaves its rows out of the filer's cache, since the kernel keeps what it needs of them.
const CACHED_CHILDREN: u64 = 1024;
const SCAN_PAGE_NAMES: usize = 1024;
const EXPLAIN_EVERY: Duration = Duration::from_secs(10);

/// The last batch that a handle was given.
#[derive(Default)]
struct Batch {
    names: Vec<(u64, Vec<u8>)>,
    /// The offset at which the listing was found to end.
    end: Option<u64>,
}

pub struct Listings {
    batches: Mutex<HashMap<u64, Batch>>,
    last_number: AtomicU64,
    recent: Cache<(Ino, u64), Vec<u8>>,
    explained_at: Mutex<Option<Instant>>,
}

impl Default for Listings {
    fn default() -> Self {
        let (batches, last_number, explained_at) = Default::default();
        Self { batches, last_number, recent: Cache::new(RECENT_OFFSETS), explained_at }
    }
}

impl Listings {
    pub fn open(&self) -> FileHandle {
        FileHandle(self.last_number.fetch_add(1, Relaxed))
    }

    pub fn release(&self, dir: Ino, handle: FileHandle) {
        let batch = self.batches.lock().remove(&handle.0);
        self.retire(dir, batch);
    }

    fn retire(&self, dir: Ino, batch: Option<Batch>) {
        let names = batch.into_iter().flat_map(|batch| batch.names);
        names.for_each(|(offset, name)| self.recent.insert((dir, offset), name));
    }
}

/// Offsets 1 and 2 follow `.` and `..`; since no name begins with a 0, all others are far greater.
fn offset_after(name: &[u8]) -> u64 {
    let prefix = (0..3).fold(0, |prefix, i| prefix << 8 | u64::from(name.get(i).copied().unwrap_or(0)));
    (prefix << HASH_BITS) | (checksum(CrcAlgorithm::Crc64Nvme, name) % (1 << HASH_BITS))
}

pub struct Listed<'a> {
    pub name: &'a [u8],
    pub entry: Entry,
    pub offset: u64,
    /// If it was asked for, and the inode is still there.
    pub node: Option<Node>,
}

impl Mount {
    /// Gives `add` up to about `most` names from `offset` on, until it says that it is full.
    pub(super) fn list(
        &self,
        (number, handle, offset): (INodeNo, FileHandle, u64),
        most: usize,
        with_nodes: bool,
        mut add: impl FnMut(Listed<'_>) -> bool,
    ) -> Result<()> {
        let Some(start) = self.resume_at(self.ino(number), handle, offset)? else { return Ok(()) };
        let restat = self.filer.restatter();
        let (dir, names, mut nodes) = self.filer.read(|txn| {
            let dir = self.node(txn, number)?;
            if let Some(path) = dir.directory()?.placement.path() {
                self.explain_refusal(path);
                return Err(Error::Unlistable);
            }
            txn.bulk = dir.directory()?.children > CACHED_CHILDREN;
            let names = txn.list(dir.ino, &start, most)?;
            let inos = Vec::from_iter(names.iter().filter(|_| with_nodes).map(|(_, entry)| entry.ino));
            Ok((dir, names, txn.find_nodes(&inos)?.into_iter()))
        })?;
        let parent = dir.parent().filter(|_| dir.ino != self.root).map_or(dir.ino, |link| link.dir);
        for (name, ino, after) in [(&b"."[..], dir.ino, 1), (b"..", parent, 2)] {
            if offset < after
                && add(Listed { name, entry: Entry { ino, kind: Kind::Directory }, offset: after, node: None })
            {
                return Ok(());
            }
        }
        let (mut batch, mut reached_end) = (Batch::default(), names.len() < most);
        for (name, entry) in names {
            // An inode that cannot be read again is listed without attributes, and its lookup reports why.
            let node = nodes.next().flatten().and_then(|node| restat(node).ok());
            let offset = offset_after(&name);
            if add(Listed { name: &name, entry, offset, node }) {
                reached_end = false;
                break;
            }
            batch.names.push((offset, name));
        }
        batch.end = reached_end.then(|| batch.names.last().map_or(offset.max(2), |(offset, _)| *offset));
        let previous = self.listings.batches.lock().insert(handle.0, batch);
        self.listings.retire(dir.ino, previous);
        Ok(())
    }

    /// The least name that may come next; `None` at the end.
    fn resume_at(&self, dir: Ino, handle: FileHandle, offset: u64) -> Result<Option<Vec<u8>>> {
        let after = |name: &[u8]| Some([name, &[0]].concat());
        if let Some(batch) = self.listings.batches.lock().get(&handle.0) {
            if batch.end == Some(offset) {
                return Ok(None);
            }
            if let Some((_, name)) = batch.names.iter().rfind(|(after, _)| *after == offset) {
                return Ok(after(name));
            }
        }
        if offset >> HASH_BITS == 0 {
            return Ok(Some(Vec::new()));
        }
        if let Some(name) = self.listings.recent.get(&(dir, offset)) {
            return Ok(after(&name));
        }
        let prefix =
            Vec::from_iter((offset >> HASH_BITS).to_be_bytes()[5..].iter().copied().take_while(|&byte| byte != 0));
        let mut start = Some(prefix.clone());
        while let Some(from) = start {
            let page = self.filer.read(|txn| txn.list(dir, &from, SCAN_PAGE_NAMES))?;
            if let Some((name, _)) = page.iter().find(|(name, _)| offset_after(name) == offset) {
                return Ok(after(name));
            }
            start = page
                .last()
                .filter(|(name, _)| prefix.len() == 3 && name.starts_with(&prefix))
                .and_then(|(name, _)| after(name));
        }
        // The name is gone. From here some names may come twice, but none is missed.
        Ok(Some(prefix))
    }

    fn explain_refusal(&self, path: &VolumePath) {
        let mut explained_at = self.listings.explained_at.lock();
        if explained_at.is_none_or(|at| at.elapsed() > EXPLAIN_EVERY) {
            *explained_at = Some(Instant::now());
            let volume = self.filer.settings.volume.display();
            log::warn!("{path} is super-large, so it cannot be listed; run: vastfs scan {volume} {path}");
        }
    }
}
