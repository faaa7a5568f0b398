//! Listing directories, with offsets that outlive a handle.
//!
//! Names are listed in the order of their bytes, and an offset stands for the name before it: the name's first three
//! bytes and a hash of all of it. The name is found again in the handle's last batch, among recent offsets, or by a scan
//! of the names that begin alike.
//!
//! The kernel takes longer over a batch than the store does, so in a large directory the next one is read meanwhile.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crc_fast::{CrcAlgorithm, checksum};
use fuser::{FileHandle, INodeNo};
use parking_lot::Mutex;
use quick_cache::sync::Cache;

use super::Mount;
use crate::error::{Error, Result};
use crate::filer::rows::{Entry, Ino, Kind, Named};
use crate::filer::{Node, Ticket};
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
    previous: Retiring,
    next: Option<Arc<Ahead>>,
    /// A page that was read ahead has gone stale, as the next ones would.
    is_changing: bool,
}

/// An earlier batch, until its offsets are among the recent ones. Whoever needs them first moves them there.
type Retiring = Arc<Mutex<Option<Batch>>>;

/// Up to `most` names from `start` on.
#[derive(PartialEq, Eq)]
struct Query {
    dir: INodeNo,
    start: Vec<u8>,
    most: usize,
    with_nodes: bool,
}

struct Page {
    ticket: Ticket,
    dir: Node,
    names: Vec<Named>,
    nodes: Vec<Option<Node>>,
}

/// The page that a handle is likely to be asked for next. A request that comes during the read waits for it.
struct Ahead {
    query: Query,
    page: OnceLock<Mutex<Option<Page>>>,
}

/// What is left to do once a batch is sent.
pub struct Sequel {
    dir: Ino,
    previous: Retiring,
    next: Option<Arc<Ahead>>,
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
        self.retire(dir, &Mutex::new(batch));
    }

    /// What [`Mount::resume_at`] gives, if that is known without the store.
    fn recall(&self, dir: Ino, handle: FileHandle, offset: u64) -> Option<Option<Vec<u8>>> {
        let mut previous = None;
        if let Some(batch) = self.batches.lock().get(&handle.0) {
            if batch.end == Some(offset) {
                return Some(None);
            }
            if let Some((_, name)) = batch.names.iter().rfind(|(after, _)| *after == offset) {
                return Some(Some(after(name)));
            }
            previous = Some(batch.previous.clone());
        }
        if offset >> HASH_BITS == 0 {
            return Some(Some(Vec::new()));
        }
        previous.inspect(|previous| self.retire(dir, previous));
        self.recent.get(&(dir, offset)).map(|name| Some(after(&name)))
    }

    /// Makes it the handle's last batch, and returns the one that was.
    fn advance(&self, handle: FileHandle, batch: Batch) -> Retiring {
        let (previous, mut batches) = (batch.previous.clone(), self.batches.lock());
        *previous.lock() = batches.insert(handle.0, batch);
        previous
    }

    fn retire(&self, dir: Ino, retiring: &Mutex<Option<Batch>>) {
        // Held to the end, so that no other caller returns before the offsets can be found.
        let mut retiring = retiring.lock();
        if let Some(Batch { names, previous, .. }) = retiring.take() {
            self.retire(dir, &previous);
            names.into_iter().for_each(|(offset, name)| self.recent.insert((dir, offset), name));
        }
    }
}

/// Its rows are read from the store, and not from the cache, where they could be too old to be kept waiting.
fn is_large(dir: &Node) -> bool {
    dir.directory().is_ok_and(|directory| directory.children > CACHED_CHILDREN)
}

/// Offsets 1 and 2 follow `.` and `..`; since no name begins with a 0, all others are far greater.
fn offset_after(name: &[u8]) -> u64 {
    let prefix = (0..3).fold(0, |prefix, i| prefix << 8 | u64::from(name.get(i).copied().unwrap_or(0)));
    (prefix << HASH_BITS) | (checksum(CrcAlgorithm::Crc64Nvme, name) % (1 << HASH_BITS))
}

/// The least name that is greater.
fn after(name: &[u8]) -> Vec<u8> {
    [name, &[0]].concat()
}

pub struct Listed<'a> {
    pub name: &'a [u8],
    pub entry: Entry,
    pub offset: u64,
    /// If it was asked for, and the inode is still there.
    pub node: Option<Node>,
}

impl Mount {
    /// Gives `add` up to about `most` names from `offset` on, until it says that it is full. What it returns is for
    /// [`follow_up`](Self::follow_up), once the reply is sent.
    pub(super) fn list(
        &self,
        (number, handle, offset): (INodeNo, FileHandle, u64),
        most: usize,
        with_nodes: bool,
        mut add: impl FnMut(Listed<'_>) -> bool,
    ) -> Result<Option<Sequel>> {
        let Some(start) = self.resume_at(self.ino(number), handle, offset)? else { return Ok(None) };
        let (query, restat) = (Query { dir: number, start, most, with_nodes }, self.filer.restatter());
        let (Page { dir, names, nodes, .. }, is_changing) = self.page_for(handle, &query)?;
        let parent = dir.parent().filter(|_| dir.ino != self.root).map_or(dir.ino, |link| link.dir);
        for (name, ino, after) in [(&b"."[..], dir.ino, 1), (b"..", parent, 2)] {
            if offset < after
                && add(Listed { name, entry: Entry { ino, kind: Kind::Directory }, offset: after, node: None })
            {
                return Ok(None);
            }
        }
        let (mut batch, mut reached_end) = (Batch { is_changing, ..Batch::default() }, names.len() < most);
        let mut nodes = nodes.into_iter();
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
        let last = batch.names.last().filter(|_| is_large(&dir) && !reached_end && !is_changing);
        let next = last.map(|(_, name)| Ahead { query: Query { start: after(name), ..query }, page: OnceLock::new() });
        let next = next.map(Arc::new);
        let previous = self.listings.advance(handle, Batch { next: next.clone(), ..batch });
        Ok(Some(Sequel { dir: dir.ino, previous, next }))
    }

    pub(super) fn follow_up(&self, sequel: Option<Sequel>) {
        let Some(Sequel { dir, previous, next }) = sequel else { return };
        next.inspect(|ahead| _ = self.read_once(ahead));
        self.listings.retire(dir, &previous);
    }

    fn read_once<'a>(&self, ahead: &'a Ahead) -> &'a Mutex<Option<Page>> {
        // The request that needs the page reads it again, and reports the error.
        ahead.page.get_or_init(|| Mutex::new(self.read_page(&ahead.query).ok().filter(|page| is_large(&page.dir))))
    }

    /// Also tells whether the directory keeps changing under this handle.
    fn page_for(&self, handle: FileHandle, query: &Query) -> Result<(Page, bool)> {
        let last = self.listings.batches.lock().get_mut(&handle.0).map(|batch| (batch.next.take(), batch.is_changing));
        let (ahead, is_changing) = last.unwrap_or_default();
        let ahead = ahead.filter(|ahead| ahead.query == *query);
        let Some(page) = ahead.and_then(|ahead| self.read_once(&ahead).lock().take()) else {
            return Ok((self.read_page(query)?, is_changing));
        };
        let inos = page.names.iter().map(|(_, entry)| entry.ino).chain([page.dir.ino]);
        match self.filer.is_as_good_as_cached(page.ticket, inos.map(Ino::partition))? {
            true => Ok((page, false)),
            false => Ok((self.read_page(query)?, true)),
        }
    }

    fn read_page(&self, query: &Query) -> Result<Page> {
        let ticket = self.filer.ticket();
        self.filer.read(|txn| {
            let dir = self.node(txn, query.dir)?;
            if let Some(path) = dir.directory()?.placement.path() {
                self.explain_refusal(path);
                return Err(Error::Unlistable);
            }
            txn.bulk = is_large(&dir);
            let names = txn.list(dir.ino, &query.start, query.most)?;
            let inos = Vec::from_iter(names.iter().filter(|_| query.with_nodes).map(|(_, entry)| entry.ino));
            Ok(Page { ticket, dir, names, nodes: txn.find_nodes(&inos)? })
        })
    }

    /// The least name that may come next; `None` at the end.
    fn resume_at(&self, dir: Ino, handle: FileHandle, offset: u64) -> Result<Option<Vec<u8>>> {
        if let Some(start) = self.listings.recall(dir, handle, offset) {
            return Ok(start);
        }
        let prefix =
            Vec::from_iter((offset >> HASH_BITS).to_be_bytes()[5..].iter().copied().take_while(|&byte| byte != 0));
        let mut start = Some(prefix.clone());
        while let Some(from) = start {
            let page = self.filer.read(|txn| txn.list(dir, &from, SCAN_PAGE_NAMES))?;
            if let Some((name, _)) = page.iter().find(|(name, _)| offset_after(name) == offset) {
                return Ok(Some(after(name)));
            }
            start = page
                .last()
                .filter(|(name, _)| prefix.len() == 3 && name.starts_with(&prefix))
                .map(|(name, _)| after(name));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_offsets_of_earlier_batches_are_known_before_their_follow_up() {
        let (listings, names) = (Listings::default(), [b"a", b"b", b"c"]);
        let handle = listings.open();
        for name in names {
            listings.advance(handle, Batch { names: vec![(offset_after(name), name.into())], ..Batch::default() });
        }
        for name in names {
            assert_eq!(listings.recall(Ino::ROOT, handle, offset_after(name)), Some(Some(after(name))));
        }
    }
}
