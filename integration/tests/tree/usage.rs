use std::collections::BTreeMap;
use std::sync::Arc;

use vastfs::admin::tree::usage;
use vastfs::error::Result;
use vastfs::filer::rows::{Ino, Usage};
use vastfs::filer::{Changes, Filer, New, Node, Rename, Txn};
use vastfs::settings::VolumePath;

use super::{make_directory, make_file, survey};
use crate::on_stores;
use crate::volume::{StoreKind, TestVolume, path};

type Tree = BTreeMap<VolumePath, Node>;

/// A file's size counts in the directory of its first link.
fn recount(tree: &Tree, top: &VolumePath, dir: Ino) -> Usage {
    let below = Vec::from_iter(tree.iter().filter(|(at, _)| at.starts_with(top) && *at != top).map(|(_, node)| node));
    let is_inside = |ino| ino == dir || below.iter().any(|node| node.ino == ino);
    let files = below.iter().filter(|node| node.file().is_ok() && is_inside(node.inode.links[0].dir));
    let sizes = BTreeMap::from_iter(files.map(|node| (node.ino, node.size() as i64)));
    Usage { bytes: sizes.values().sum(), entries: below.len() as i64 }
}

fn operate(txn: &mut Txn<'_>, tree: &Tree, seed: u64) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(seed);
    let dirs = Vec::from_iter(tree.values().filter(|node| node.is_directory()).map(|node| node.ino));
    let (dir, name) = (dirs[random.usize(..dirs.len())], [random.u8(b'a'..b'e')]);
    let (at, node) = random.choice(tree).unwrap();
    let (parent, old) = at.split().unwrap();
    let from = (tree.get(&parent).map_or(Ino::ROOT, |parent| parent.ino), old);
    match random.u8(..16) {
        0..4 => txn.create(dir, &name, &New::directory(0o755)).map(drop),
        4..7 => make_file(txn, dir, &name, &vec![1; random.usize(..100)]).map(drop),
        7 => txn.change(node.ino, &Changes { size: Some(random.u64(..1000)), ..Changes::default() }).map(drop),
        8 | 9 => txn.link(node.ino, dir, &name).map(drop),
        10 => txn.unlink(from.0, from.1).map(drop),
        11 => txn.rmdir(from.0, from.1).map(drop),
        12 => txn.rename(from, (dir, &name), Rename::Exchange).map(drop),
        _ => txn.rename(from, (dir, &name), Rename::Replace).map(drop),
    }
}

on_stores!(usage_matches_a_recount_after_any_mix: sqlite = Sqlite, cluster = Cluster);
fn usage_matches_a_recount_after_any_mix(store: StoreKind) {
    let volume = TestVolume::with(store, false, &[]);
    let opened = volume.open();
    let filer: &Arc<Filer> = &opened;
    for dir in ["/big/ann", "/big/bob", "/public/x/y", "/limited/x"] {
        make_directory(filer, dir);
    }
    filer.convert(&path("/big"), true, drop).unwrap();
    let limited = make_directory(filer, "/limited");
    let mut random = fastrand::Rng::with_seed(5);
    for round in 0..if store == StoreKind::Sqlite { 8 } else { 3 } {
        for _ in 0..40 {
            let (tree, seed) = (survey(filer, &path("/")), random.u64(..));
            let result = filer.transact(|txn| operate(txn, &tree, seed));
            assert!(result.as_ref().err().is_none_or(|error| !error.is_fault()), "{result:?}");
        }
        match round {
            1 => filer.change_quota(limited, |quota| quota.bytes = Some(1 << 30)).unwrap(),
            3 | 4 => filer.convert(&path("/big"), round == 4, drop).unwrap(),
            _ => {}
        }
        // Users come first, since asking about anything above them would settle them too.
        let tree = survey(filer, &path("/"));
        let mut dirs = Vec::from_iter(tree.iter().filter(|(_, node)| node.is_directory()));
        dirs.sort_by_key(|(at, _)| **at == path("/big"));
        for (at, node) in dirs {
            assert_eq!(usage(filer, at, drop).unwrap(), recount(&tree, at, node.ino), "{at} in round {round}");
        }
    }
}

#[test]
fn a_deep_tree_moved_in_and_split_at_once_is_counted() {
    let volume = TestVolume::new(StoreKind::Sqlite);
    let filer = volume.open();
    let [ann, bob, public, top] =
        ["/big/ann", "/big/bob", "/public", "/public/top"].map(|at| make_directory(&filer, at));
    let deep = make_directory(&filer, &format!("/public/top{}", "/d".repeat(20)));
    filer.transact(|txn| make_file(txn, deep, b"file", b"123")).unwrap();
    filer
        .transact(|txn| {
            txn.rename((public, b"top"), (ann, b"top"), Rename::Replace)?;
            txn.rename((top, b"d"), (bob, b"d"), Rename::Replace)
        })
        .unwrap();
    assert_eq!(usage(&filer, &path("/big/bob"), drop), Ok(Usage { bytes: 3, entries: 21 }));
    assert_eq!(usage(&filer, &path("/big/ann"), drop), Ok(Usage { bytes: 0, entries: 1 }));
    // Each of these directories has a partition of its own, so a change has twenty steps to climb.
    filer.transact(|txn| make_file(txn, deep, b"more", b"1234")).unwrap();
    assert_eq!(usage(&filer, &path("/big/bob"), drop), Ok(Usage { bytes: 7, entries: 22 }));
}
