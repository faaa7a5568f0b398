//! The inodes that the kernel holds, and what it believes of each.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::{DefaultHasher, Hash, Hasher};

use parking_lot::{Mutex, MutexGuard};

use crate::error::{Error, Result};
use crate::filer::Node;
use crate::filer::rows::Ino;

/// Many small tables, so that none doubles by much.
const SHARDS: usize = 64;

pub struct Held {
    lookups: u32,
    generation: u32,
    /// The size that the kernel has.
    pub size: u64,
    /// The [`Version`] that its cached pages are of.
    pub pages: Version,
}

/// Stands for one state of a file's content.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Version(u64);

impl Version {
    pub const UNKNOWN: Self = Self(0);

    pub fn of(node: &Node) -> Self {
        let mut hasher = DefaultHasher::new();
        (node.inode.ctime, node.inode.mtime, node.size()).hash(&mut hasher);
        Self(hasher.finish() | 3)
    }

    /// The kernel has been told to drop the pages of other versions, but may not have done so yet.
    pub fn pending(self) -> Self {
        Self(self.0 & !1)
    }
}

#[derive(Default)]
struct Shard {
    held: HashMap<Ino, Held>,
    /// Inodes that were removed through this mount, which a program may still `fstat`.
    removed: HashMap<Ino, Box<Node>>,
}

pub struct HeldInodes([Mutex<Shard>; SHARDS]);

impl Default for HeldInodes {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Mutex::default()))
    }
}

impl HeldInodes {
    fn shard(&self, ino: Ino) -> MutexGuard<'_, Shard> {
        self.0[ino.0 as usize % SHARDS].lock()
    }

    pub fn with<T>(&self, ino: Ino, work: impl FnOnce(&mut Held) -> T) -> Option<T> {
        self.shard(ino).held.get_mut(&ino).map(work)
    }

    pub fn add_lookup(&self, node: &Node) {
        let mut shard = self.shard(node.ino);
        let held =
            shard.held.entry(node.ino).or_insert(Held { lookups: 0, generation: 0, size: 0, pages: Version::UNKNOWN });
        (held.lookups, held.generation, held.size) = (held.lookups.wrapping_add(1), node.inode.generation, node.size());
    }

    pub fn forget(&self, ino: Ino, lookups: u64) {
        let shard = &mut *self.shard(ino);
        let Entry::Occupied(mut held) = shard.held.entry(ino) else { return };
        held.get_mut().lookups = held.get().lookups.wrapping_sub(lookups as u32);
        if held.get().lookups == 0 {
            held.remove();
            shard.removed.remove(&ino);
            shrink(&mut shard.held);
            shrink(&mut shard.removed);
        }
    }

    pub fn generation(&self, ino: Ino) -> Result<u32> {
        self.with(ino, |held| held.generation).ok_or(Error::Stale)
    }

    pub fn verify(&self, node: Node) -> Result<Node> {
        if self.generation(node.ino)? == node.inode.generation { Ok(node) } else { Err(Error::Stale) }
    }

    pub fn note_removed(&self, node: Node) {
        let mut shard = self.shard(node.ino);
        if node.inode.links.is_empty() && shard.held.contains_key(&node.ino) {
            shard.removed.insert(node.ino, Box::new(node));
        }
    }

    pub fn removed(&self, ino: Ino) -> Option<Node> {
        self.shard(ino).removed.get(&ino).map(|node| Node::clone(node))
    }

    pub fn each(&self, mut visit: impl FnMut(Ino)) {
        for shard in &self.0 {
            let inos = Vec::from_iter(shard.lock().held.keys().copied());
            inos.into_iter().for_each(&mut visit);
        }
    }
}

fn shrink<T>(table: &mut HashMap<Ino, T>) {
    if table.capacity() > 64 && table.len() < table.capacity() / 3 {
        table.shrink_to_fit();
    }
}
