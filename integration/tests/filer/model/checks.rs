//! Comparing a filer with the model.

use std::collections::BTreeMap;

use vastfs::error::{Error, Result};
use vastfs::filer::rows::{Body, Kind, Usage};
use vastfs::filer::{Filer, Node, Scan, Txn};

use super::sparse::Sparse;
use super::tree::{Id, Tree};

/// Larger files are compared by their data and their holes alone.
const READ_WHOLE_BYTES: u64 = 5 << 20;
/// Small, so that listings take several pages.
const PAGE_NAMES: usize = 3;

/// Whether the committed content is `expected`, with holes only where that is zero.
pub fn holds(filer: &Filer, tree: &Tree, id: Id, expected: &Sparse) -> bool {
    let compare = |txn: &mut Txn<'_>| {
        let node = txn.peek_node(tree.items[id].ino)?;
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
    filer.read(compare).unwrap()
}

fn unless_past_end(found: Result<u64>, size: u64) -> Result<u64> {
    if found == Err(Error::PastEnd) { Ok(size) } else { found }
}

/// All but content and names. It flushes nothing.
pub fn check_attributes(filer: &Filer, tree: &Tree, id: Id) -> Node {
    let (item, node) = (&tree.items[id], filer.stat(tree.items[id].ino).unwrap());
    let inode = &node.inode;
    assert_eq!(
        (inode.kind(), inode.generation, inode.mode, (inode.uid, inode.gid), node.link_count() as usize),
        (item.kind, item.generation, item.mode, item.owner, tree.link_count(id)),
        "item {id}"
    );
    assert_eq!(inode.mtime, item.mtime.unwrap_or(inode.mtime), "the mtime of item {id}");
    assert!(item.kind == Kind::Directory || node.size() == item.content.size, "the size of item {id}: {node:?}");
    let xattrs = filer.read(|txn| {
        let node = txn.peek_node(item.ino)?;
        let names = node.inode.xattrs.iter().map(|xattr| xattr.name.clone());
        names.map(|name| Ok((name.clone(), txn.xattr(&node, &name)?.unwrap()))).collect::<Result<BTreeMap<_, _>>>()
    });
    assert!(xattrs.unwrap() == item.xattrs, "the attributes of item {id}");
    node
}

pub fn check_item(filer: &Filer, tree: &Tree, id: Id) {
    let item = &tree.items[id];
    match check_attributes(filer, tree, id).inode.body {
        Body::File(_) => assert!(holds(filer, tree, id, &item.content), "the content of item {id}"),
        Body::Symlink(target) => assert_eq!(target, item.content.read(0, item.content.size)),
        Body::Directory(_) => check_names(filer, tree, id),
        Body::Special { .. } => {}
    }
}

pub fn check_tree(filer: &Filer, tree: &Tree) {
    tree.named().into_iter().for_each(|id| check_item(filer, tree, id));
}

fn check_names(filer: &Filer, tree: &Tree, id: Id) {
    let (dir, mut found) = (&tree.items[id], Vec::new());
    let list = |start: &[u8]| filer.read(|txn| txn.list(dir.ino, start, PAGE_NAMES));
    if dir.is_super_large {
        assert_eq!(list(b""), Err(Error::Unlistable));
        let mut scan = Scan::new(filer, dir.ino, (0, 1)).unwrap();
        found.extend(std::iter::from_fn(|| scan.next_page(filer).unwrap()).flatten());
        found.sort_by(|a, b| a.0.cmp(&b.0));
    } else {
        let mut start = Vec::new();
        while let page @ [.., (last, _)] = list(&start).unwrap().as_slice() {
            found.extend_from_slice(page);
            start = [last, &[0][..]].concat();
        }
    }
    let found = Vec::from_iter(found.iter().map(|(name, entry)| (name, entry.ino, entry.kind)));
    let expected = tree.children(id).map(|(name, child)| (name, tree.items[child].ino, tree.items[child].kind));
    assert_eq!(found, Vec::from_iter(expected), "the names in item {id}");
    for (name, ino, _) in found {
        assert_eq!(filer.read(|txn| txn.lookup(dir.ino, name)).unwrap().map(|node| node.ino), Some(ino));
    }
}

/// The directory's total must have been settled.
pub fn check_usage(filer: &Filer, tree: &Tree, id: Id) {
    let node = filer.read_fresh(|txn| txn.peek_node(tree.items[id].ino)).unwrap();
    assert_eq!(node.directory().unwrap().total, usage(filer, tree, id), "the usage of item {id}");
}

/// A file with several names counts in the one directory that the filer has chosen for it.
fn usage(filer: &Filer, tree: &Tree, id: Id) -> Usage {
    let dir = &tree.items[id];
    let counts = |child: &Id| !dir.is_super_large && tree.items[*child].ino.store() == dir.ino.store();
    let mut children = Vec::from_iter(tree.children(id).map(|(_, child)| child).filter(counts));
    let names = Usage { bytes: 0, entries: children.len() as i64 };
    children.sort_unstable();
    children.dedup();
    children.into_iter().fold(names, |total, child| match &tree.items[child] {
        item if item.kind == Kind::Directory => total + usage(filer, tree, child),
        item if item.kind == Kind::File && filer.stat(item.ino).unwrap().parent().unwrap().dir == dir.ino => {
            total + Usage { bytes: item.content.size as i64, entries: 0 }
        }
        _ => total,
    })
}
