//! Comparing a filer with the model.

use std::collections::BTreeMap;

use vastfs::error::{Error, Result};
use vastfs::filer::history::PastNames;
use vastfs::filer::rows::{Body, Entry, Ino, Kind, Stamp, Usage};
use vastfs::filer::{Filer, Node, Scan, Txn};

use super::sparse::Sparse;
use super::tree::{Id, Tree};

/// Larger files are compared by their data and their holes alone.
const READ_WHOLE_BYTES: u64 = 1 << 20;
/// Small, so that listings take several pages.
const PAGE_NAMES: usize = 3;

/// A filer, now or at a moment of the past, and what it must show.
pub struct View<'a> {
    pub filer: &'a Filer,
    pub at: Option<Stamp>,
    pub tree: &'a Tree,
}

fn unless_past_end(found: Result<u64>, size: u64) -> Result<u64> {
    if found == Err(Error::PastEnd) { Ok(size) } else { found }
}

impl View<'_> {
    pub fn read<T>(&self, work: impl FnMut(&mut Txn<'_>) -> Result<T>) -> Result<T> {
        match self.at {
            Some(at) => self.filer.read_at(at, work),
            None => self.filer.read(work),
        }
    }

    /// Whether the committed content is `expected`, with holes only where that is zero.
    pub fn holds(&self, id: Id, expected: &Sparse) -> bool {
        let compare = |txn: &mut Txn<'_>| {
            let node = txn.peek_node(self.tree.items[id].ino)?;
            let (mut reached, mut filled, size) = (0, 0, node.size());
            let mut same = size == expected.size
                && (size > READ_WHOLE_BYTES || txn.read(&node, 0, u64::MAX)?.concat() == expected.read(0, size));
            while same && reached < size {
                let data = unless_past_end(txn.seek(&node, reached, true), size)?;
                let hole = unless_past_end(txn.seek(&node, data, false), size)?;
                same = expected.is_zero(reached, data)
                    && txn.read(&node, data, hole - data)?.concat() == expected.read(data, hole - data);
                (reached, filled) = (hole, filled + hole - data);
            }
            Ok(same && (node.file()?.stale_tail || node.file()?.filled == filled))
        };
        self.read(compare).unwrap()
    }

    /// All but content and names. It flushes nothing.
    pub fn check_attributes(&self, id: Id) -> Node {
        let item = &self.tree.items[id];
        let node = if self.at.is_some() { self.read(|txn| txn.peek_node(item.ino)) } else { self.filer.stat(item.ino) };
        let node = node.unwrap();
        let inode = &node.inode;
        assert_eq!(
            (inode.kind(), inode.generation, inode.mode, (inode.uid, inode.gid), node.link_count() as usize),
            (item.kind, item.generation, item.mode, item.owner, self.tree.link_count(id)),
            "item {id}"
        );
        assert_eq!(inode.mtime, item.mtime.unwrap_or(inode.mtime), "the mtime of item {id}");
        assert!(item.kind == Kind::Directory || node.size() == item.content.size, "the size of item {id}");
        let xattrs = self.read(|txn| {
            let node = txn.peek_node(item.ino)?;
            let names = node.inode.xattrs.iter().map(|xattr| xattr.name.clone());
            names.map(|name| Ok((name.clone(), txn.xattr(&node, &name)?.unwrap()))).collect::<Result<BTreeMap<_, _>>>()
        });
        assert!(xattrs.unwrap() == item.xattrs, "the attributes of item {id}");
        node
    }

    pub fn check_item(&self, id: Id) {
        let item = &self.tree.items[id];
        match self.check_attributes(id).inode.body {
            Body::File(_) => assert!(self.holds(id, &item.content), "the content of item {id}"),
            Body::Symlink(target) => assert_eq!(target, item.content.read(0, item.content.size)),
            Body::Directory(_) => self.check_names(id),
            Body::Special { .. } => {}
        }
    }

    pub fn check_tree(&self) {
        self.tree.named().into_iter().for_each(|id| self.check_item(id));
    }

    fn scan(&self, dir: Ino) -> Vec<(Vec<u8>, Entry)> {
        assert_eq!(self.read(|txn| txn.list(dir, b"", 1)), Err(Error::Unlistable));
        let mut past = self.at.map(|at| PastNames::new(dir, at, (0, 1)));
        let mut present = self.at.is_none().then(|| Scan::new(self.filer, dir, (0, 1)).unwrap());
        let next = || match &mut past {
            Some(past) => past.next_page(self.filer).unwrap(),
            None => present.as_mut()?.next_page(self.filer).unwrap(),
        };
        let mut found = Vec::from_iter(std::iter::from_fn(next).flatten());
        found.sort_by(|a, b| a.0.cmp(&b.0));
        found
    }

    fn list(&self, dir: Ino) -> Vec<(Vec<u8>, Entry)> {
        let (mut found, mut start) = (Vec::new(), Vec::new());
        while let page @ [.., (last, _)] = self.read(|txn| txn.list(dir, &start, PAGE_NAMES)).unwrap().as_slice() {
            found.extend_from_slice(page);
            start = [last, &[0][..]].concat();
        }
        found
    }

    fn check_names(&self, id: Id) {
        let (items, dir) = (&self.tree.items, self.tree.items[id].ino);
        let found = if items[id].is_super_large { self.scan(dir) } else { self.list(dir) };
        let found = Vec::from_iter(found.iter().map(|(name, entry)| (name, entry.ino, entry.kind)));
        let expected = self.tree.children(id).map(|(name, child)| (name, items[child].ino, items[child].kind));
        assert_eq!(found, Vec::from_iter(expected), "the names in item {id}");
        for (name, ino, _) in found {
            assert_eq!(self.read(|txn| txn.lookup(dir, name)).unwrap().map(|node| node.ino), Some(ino));
        }
    }

    /// The directory's total must have been settled.
    pub fn check_usage(&self, id: Id) {
        let node = self.filer.read_fresh(|txn| txn.peek_node(self.tree.items[id].ino)).unwrap();
        assert_eq!(node.directory().unwrap().total, self.usage(id), "the usage of item {id}");
    }

    /// A file with several names counts in the one directory that the filer has chosen for it.
    fn usage(&self, id: Id) -> Usage {
        let (items, dir) = (&self.tree.items, &self.tree.items[id]);
        let counts = |child: &Id| !dir.is_super_large && items[*child].ino.store() == dir.ino.store();
        let mut children = Vec::from_iter(self.tree.children(id).map(|(_, child)| child).filter(counts));
        let names = Usage { bytes: 0, entries: children.len() as i64 };
        children.sort_unstable();
        children.dedup();
        children.into_iter().fold(names, |total, child| match &items[child] {
            item if item.kind == Kind::Directory => total + self.usage(child),
            item if item.kind == Kind::File && self.filer.stat(item.ino).unwrap().parent().unwrap().dir == dir.ino => {
                total + Usage { bytes: item.content.size as i64, entries: 0 }
            }
            _ => total,
        })
    }
}
