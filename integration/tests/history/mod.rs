//! Snapshots, the retention window, views of the past, restore and purge; and pictures of a volume to compare.

mod expiry;
mod model;
mod mortal;
mod purge;
mod restore;
mod snapshots;

use std::collections::BTreeMap;
use std::time::Duration;

use indicatif::ProgressBar;
use vastfs::error::{Error, Result};
use vastfs::filer::history::{self, PastNames};
use vastfs::filer::rows::{Body, Ino, Kind, Stamp, Timestamp, kind};
use vastfs::filer::{Filer, New, Node, Scan, Txn};
use vastfs::settings::VolumePath;
use vastfs::store::Walk;

use crate::volume::{StoreKind, TestVolume, path};

/// All that a user can see of an inode, but for its link count.
#[derive(Debug, Clone, PartialEq, Eq)]
struct Looks {
    kind: Kind,
    /// Mode, owner and group.
    access: (u16, u32, u32),
    mtime: Timestamp,
    size: u64,
    /// Each run of data with its offset, or a link's target.
    data: Vec<(u64, Vec<u8>)>,
    xattrs: BTreeMap<Vec<u8>, Vec<u8>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Item {
    ino: Ino,
    links: u32,
    looks: Looks,
}

type Picture = BTreeMap<VolumePath, Item>;

fn describe(txn: &mut Txn<'_>, ino: Ino) -> Result<(Node, Item)> {
    let node = txn.peek_node(ino)?;
    let (mut data, mut reached, mut xattrs) = (Vec::new(), 0, BTreeMap::new());
    if let Body::Symlink(target) = &node.inode.body {
        data.push((0, target.clone()));
    }
    while node.inode.kind() == Kind::File {
        let start = match txn.seek(&node, reached, true) {
            Err(Error::PastEnd) => break,
            found => found?,
        };
        reached = txn.seek(&node, start, false)?;
        data.push((start, txn.read(&node, start, reached - start)?.concat()));
    }
    for xattr in &node.inode.xattrs {
        xattrs.insert(xattr.name.clone(), txn.xattr(&node, &xattr.name)?.unwrap());
    }
    let (inode, size) = (&node.inode, node.size());
    let access = (inode.mode, inode.uid, inode.gid);
    let looks = Looks { kind: inode.kind(), access, mtime: inode.mtime, size, data, xattrs };
    Ok((node.clone(), Item { ino, links: node.link_count(), looks }))
}

/// The whole volume, now or at a moment.
fn picture(filer: &Filer, at: Option<Stamp>) -> Picture {
    let (mut picture, mut left) = (Picture::new(), vec![(path("/"), Ino::ROOT)]);
    while let Some((place, ino)) = left.pop() {
        let read = |txn: &mut Txn<'_>| {
            let (node, item) = describe(txn, ino)?;
            let listed = if node.is_directory() { txn.listed_names(ino, b"", 10_000)? } else { Vec::new() };
            Ok((node, item, listed))
        };
        let found = at.map_or_else(|| filer.read_fresh(read), |at| filer.read_at(at, read));
        let (node, item, mut names) = found.unwrap_or_else(|error| panic!("{place} at {at:?}: {error}"));
        if node.directory().is_ok_and(|dir| dir.placement.path().is_some()) {
            let mut scan = Scan::of(&node, (0, 1)).unwrap();
            let mut past = at.map(|at| PastNames::new(ino, at, (0, 1)));
            let mut next = || past.as_mut().map_or_else(|| scan.next_page(filer), |past| past.next_page(filer));
            while let Some(page) = next().unwrap() {
                names.extend(page);
            }
        }
        left.extend(names.into_iter().map(|(name, entry)| (place.join(&name), entry.ino)));
        assert!(picture.insert(place, item).is_none(), "a name came twice");
    }
    picture
}

fn keeping(store: StoreKind, keep: &str) -> TestVolume {
    let volume = TestVolume::new(store);
    volume.edit_settings(|text| format!("{text}[history]\nkeep = {keep:?}\n"));
    volume
}

/// Gives a file new content in one commit, and makes it and its directories if they are missing.
fn put(filer: &Filer, at: &str, bytes: &[u8]) {
    let at = path(at);
    let (parent, name) = at.split().unwrap();
    let dir = filer.make_directories(&parent, &New::directory(0o755)).unwrap().pop().unwrap().ino;
    let write = |txn: &mut Txn<'_>| {
        let ino = txn.create_missing(dir, name, &New::file(0o644))?.ino;
        txn.edit(ino, |edit| edit.resize(0).and_then(|()| edit.write(0, bytes)))
    };
    filer.transact(write).unwrap();
}

fn content(filer: &Filer, at: Stamp, file: &str) -> Result<Vec<u8>> {
    filer.read_at(at, |txn| txn.resolve(&path(file)).and_then(|node| Ok(txn.read(&node, 0, u64::MAX)?.concat())))
}

fn snapshot(filer: &Filer, name: &str) -> Stamp {
    history::create_snapshot(filer, Some(name)).unwrap().time
}

/// A moment after all commits so far, and before the next.
fn moment() -> Stamp {
    std::thread::sleep(Duration::from_micros(50));
    let now = Stamp::now();
    std::thread::sleep(Duration::from_micros(50));
    now
}

fn expire(filer: &Filer) -> u64 {
    history::expire(filer, &ProgressBar::hidden()).unwrap()
}

fn rows_under(filer: &Filer, prefix: &[u8]) -> Vec<vastfs::store::Row> {
    let (mut walk, mut rows) = (Walk::new(0, prefix.to_vec()), Vec::new());
    loop {
        let page = filer.store.walk(&walk).unwrap();
        rows.extend(page.items);
        walk.cursor = page.cursor;
        if walk.cursor.is_none() {
            return rows;
        }
    }
}

fn old_rows(filer: &Filer) -> usize {
    rows_under(filer, &[kind::OLD]).len()
}

fn report(volume: &TestVolume, command: &str, arguments: &[&str]) -> serde_json::Value {
    serde_json::from_str(&volume.run(command, &[arguments, &["--json"]].concat())).unwrap()
}
