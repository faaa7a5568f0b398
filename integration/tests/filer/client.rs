//! The filer by path, as a program sees it through a mount.

use std::sync::{Arc, mpsc};

use vastfs::error::{Error, Result};
use vastfs::filer::rows::Ino;
use vastfs::filer::{Filer, Handle, Lock, LockKind, Locker, New, Node, Position, Rename};
use vastfs::store::Key;

use crate::volume::path;

pub trait Client {
    fn filer(&self) -> &Arc<Filer>;

    fn node(&self, at: &str) -> Result<Node> {
        self.filer().read(|txn| txn.resolve(&path(at)))
    }

    /// The directory that holds a path, and the last name.
    fn place(&self, at: &str) -> Result<(Ino, Vec<u8>)> {
        let at = path(at);
        let (parent, name) = at.split().unwrap();
        Ok((self.filer().read(|txn| txn.resolve(&parent))?.ino, name.to_vec()))
    }

    fn make(&self, at: &str, new: &New) -> Result<Node> {
        let (dir, name) = self.place(at)?;
        self.filer().transact(|txn| txn.create(dir, &name, new))
    }

    fn mkdir(&self, at: &str) -> Result<Node> {
        self.make(at, &New::directory(0o755))
    }

    fn create(&self, at: &str) -> Result<Handle> {
        self.make(at, &New::file(0o644)).map(|node| self.filer().hold(node.ino, node.inode.generation))
    }

    fn open_file(&self, at: &str) -> Result<Handle> {
        let node = self.node(at)?;
        Ok(self.filer().open(node.ino, node.inode.generation)?.0)
    }

    fn put(&self, at: &str, bytes: &[u8]) -> Result<()> {
        let handle = self.create(at)?;
        handle.write(Position::At(0), bytes, false)?;
        handle.flush()
    }

    fn cat(&self, at: &str) -> Result<Vec<u8>> {
        whole(&self.open_file(at)?)
    }

    fn ls(&self, at: &str) -> Result<Vec<String>> {
        let dir = self.node(at)?.ino;
        let names = self.filer().read(|txn| txn.list(dir, b"", 1000))?;
        Ok(names.into_iter().map(|(name, _)| String::from_utf8(name).unwrap()).collect())
    }

    fn mv(&self, from: &str, to: &str, how: Rename) -> Result<()> {
        let (from, to) = (self.place(from)?, self.place(to)?);
        self.filer().transact(|txn| txn.rename((from.0, &from.1), (to.0, &to.1), how)).map(drop)
    }

    fn ln(&self, from: &str, to: &str) -> Result<()> {
        let (ino, (dir, name)) = (self.node(from)?.ino, self.place(to)?);
        self.filer().transact(|txn| txn.link(ino, dir, &name)).map(drop)
    }

    fn rm(&self, at: &str) -> Result<()> {
        let (dir, name) = self.place(at)?;
        self.filer().transact(|txn| txn.unlink(dir, &name)).map(drop)
    }

    fn rmdir(&self, at: &str) -> Result<()> {
        let (dir, name) = self.place(at)?;
        self.filer().transact(|txn| txn.rmdir(dir, &name)).map(drop)
    }

    /// By the store, not the cache.
    #[track_caller]
    fn exists(&self, at: &str) -> bool {
        match self.filer().read_fresh(|txn| txn.resolve(&path(at))) {
            Err(Error::NotFound) => false,
            found => found.map(|_| true).unwrap(),
        }
    }

    fn has_inode(&self, ino: Ino) -> bool {
        self.filer().read_fresh(|txn| txn.find_node(ino)).unwrap().is_some()
    }

    /// The rows of a tracked kind.
    fn tracked(&self, kind: u8) -> Vec<Key> {
        let (filer, mut found) = (self.filer(), Vec::new());
        let visit = |keys: Vec<Key>| {
            let values = filer.store.get(&keys)?;
            found.extend(keys.into_iter().zip(values).filter_map(|(key, value)| value.map(|_| key)));
            Ok(())
        };
        filer.each_tracked(kind, visit).unwrap();
        found
    }

    /// Does to another filer what happens to a process that is paused for too long.
    fn revoke(&self, other: &Filer) {
        let lease = other.state().lease;
        let row = || self.filer().store.get_one(&lease.seat_key()).unwrap();
        while let Some(row) = row().filter(|row| lease.is_seated(Some(row)).unwrap()) {
            self.filer().revoke_silent(&[row]).unwrap();
        }
    }
}

impl Client for Arc<Filer> {
    fn filer(&self) -> &Arc<Filer> {
        self
    }
}

pub fn whole(handle: &Handle) -> Result<Vec<u8>> {
    Ok(handle.read(0, u64::MAX)?.concat())
}

/// Bytes that do not compress.
pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// A POSIX lock on the bytes from `start` to `end`.
pub fn record(owner: u64, kind: LockKind, start: u64, end: u64) -> Lock {
    Lock { locker: Locker { owner, is_flock: false, via: 0 }, kind, start, end, pid: 1 }
}

pub fn request_lock(handle: &Handle, lock: Lock, waits: bool) -> mpsc::Receiver<Result<()>> {
    let (reply, answer) = mpsc::channel();
    handle.set_lock(lock, waits, 1, move |result| _ = reply.send(result));
    answer
}

pub fn try_lock(handle: &Handle, lock: Lock) -> Result<()> {
    request_lock(handle, lock, false).recv().unwrap()
}
