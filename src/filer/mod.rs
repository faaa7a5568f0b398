//! The filer: every POSIX rule, once, over rows and packs. It is tested without a mount.
//!
//! [`Volume::open`] gives a [`Filer`]. Operations on names and attributes are methods of [`Txn`], so that a caller can
//! make one commit of several; [`Filer::transact`] and [`Filer::read`] run them. Open files have a [`Handle`].

mod acl;
mod attributes;
mod cache;
mod chores;
mod claim;
pub mod compact;
mod content;
mod edit;
mod fence;
mod files;
pub mod history;
mod identity;
mod layout;
mod lease;
mod locks;
mod names;
mod node;
mod packer;
mod past;
mod paths;
mod process;
mod reaper;
mod rename;
mod repoint;
pub mod rows;
mod scan;
mod transact;
mod txn;
mod usage;
mod volume;
mod xattrs;

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parking_lot::Mutex;

use crate::error::Result;
use crate::packs::Packs;
use crate::settings::Settings;
use crate::store::{Key, Partition, Range, Store};
pub use attributes::Changes;
pub use cache::Ticket;
pub use claim::Claim;
pub use edit::{Edit, chunks};
pub use files::{Handle, INBOX_FILE_BYTES, Position};
pub use lease::{MAX_CACHE_AGE, State};
pub use locks::{Lock, LockKind, Locker};
pub use names::{LARGE_FOLDER_ENTRIES, New, PARTITION_DEPTH, Slot};
pub use node::Node;
pub use process::stat_field;
pub use rename::Rename;
pub use rows::MAX_FILE_BYTES;
use rows::Stamp;
pub use scan::Scan;
pub use txn::Txn;
pub use usage::Capacity;
pub use volume::{Options, Volume};
pub use xattrs::{CONTENT_TAG, XattrMode};

const PAGE_ROWS: usize = 512;

/// Told of each request that a mount or a gateway has served: its name, how long it took, and whether it met a fault.
pub type Observer = Arc<dyn Fn(&'static str, std::time::Duration, bool) + Send + Sync>;

pub struct Filer {
    pub settings: Settings,
    pub options: Options,
    pub store: Arc<dyn Store>,
    pub packs: Packs,
    /// How many stores `store` routes to.
    pub store_count: u8,
    past: OnceLock<Stamp>,
    /// The moments of the past that this process holds, each with the lease that it holds it under.
    held: Mutex<std::collections::HashMap<Stamp, rows::LeaseId>>,
    cache: cache::RowCache,
    /// One for each stripe of partitions; see `transact`.
    turns: Vec<Mutex<()>>,
    numbers: node::Numbers,
    lease: lease::Lease,
    files: files::OpenFiles,
    waiters: locks::Waiters,
    inbox: packer::Inbox,
    chores: chores::Chores,
}

impl Filer {
    /// The moment that this filer shows, if it is not the present.
    pub fn past(&self) -> Option<Stamp> {
        self.past.get().copied()
    }

    /// Makes this filer a read-only view of the past, for good.
    pub fn view_past(&self, at: Stamp) {
        self.past.get_or_init(|| at);
        self.cache.clear();
    }

    /// Makes all later reads go to the store once.
    pub fn forget_cached_rows(&self) {
        self.cache.clear();
    }

    /// For a caller that keeps what it is about to read.
    pub fn ticket(&self) -> Ticket {
        self.cache.ticket()
    }

    /// Whether what was read from these partitions since the ticket may still be shown.
    pub fn is_as_good_as_cached(&self, ticket: Ticket, partitions: impl Iterator<Item = Partition>) -> Result<bool> {
        Ok(self.cache.vouches_for(ticket, partitions, self.confirmed_state()?.cache_age))
    }

    /// Shows `visit` each stored row whose key begins with `prefix`.
    fn each_row(&self, prefix: Key, mut visit: impl FnMut(&Key, &Bytes) -> Result<()>) -> Result<()> {
        let mut range = Range::under(prefix, PAGE_ROWS);
        loop {
            let page = self.store.range(&range)?;
            page.iter().try_for_each(|(key, value)| visit(key, value))?;
            let Some((last, _)) = page.last().filter(|_| page.len() == PAGE_ROWS) else { return Ok(()) };
            range.resume_after(&last.row);
        }
    }

    /// Calls `visit` with each page of the keys of a tracked kind, in every store.
    pub fn each_tracked(&self, kind: u8, mut visit: impl FnMut(Vec<Key>) -> Result<()>) -> Result<()> {
        for store in 0..self.store_count {
            let mut cursor = None;
            loop {
                let page = self.store.tracked(store, kind, cursor.as_deref())?;
                visit(page.items)?;
                cursor = page.cursor;
                if cursor.is_none() {
                    break;
                }
            }
        }
        Ok(())
    }
}
