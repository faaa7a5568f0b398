//! Rows that are damaged on purpose, one way after another on the same volume.

use vastfs::admin::check::{self, Problem};
use vastfs::filer::rows::{Body, Entry, Ino, Kind, Link, kind, split_stamp};
use vastfs::filer::{Filer, Node, Volume};
use vastfs::store::Key;

use super::{
    LARGE, content, damage, finds_and_mends, node, noise, overwrite, overwrite_versioned, populate, put, repair,
};
use crate::on_stores;
use crate::volume::{StoreKind, TestVolume, path};

fn populated(store: StoreKind) -> (TestVolume, Volume) {
    let test = TestVolume::new(store);
    let volume = test.open();
    populate(&volume);
    assert_eq!(check::findings(&volume, true).unwrap(), []);
    (test, volume)
}

fn name_key(filer: &Filer, at: &str) -> Key {
    let at = path(at);
    let (parent, name) = at.split().unwrap();
    filer.read_fresh(|txn| txn.resolve(&parent).and_then(|dir| txn.slot(dir.ino, name))).unwrap().key
}

fn set_name(filer: &Filer, key: Key, ino: Ino, kind: Kind) {
    overwrite_versioned(filer, key.clone(), &Entry { ino, kind }.encode(key.partition));
}

fn spoil(filer: &Filer, at: &str, change: impl FnOnce(&mut Node)) {
    let mut node = node(filer, at);
    change(&mut node);
    overwrite_versioned(filer, node.ino.key(kind::INODE), &node.inode.encode(node.ino.partition()));
}

fn lose_inode(filer: &Filer, at: &str) -> Ino {
    let ino = node(filer, at).ino;
    overwrite(filer, ino.key(kind::INODE), None);
    ino
}

on_stores!(names_and_links_are_mended: sqlite = Sqlite, cluster = Cluster);
fn names_and_links_are_mended(store: StoreKind) {
    let (_test, volume) = populated(store);
    set_name(&volume, name_key(&volume, "/plain/c"), node(&volume, "/plain/c").ino, Kind::Fifo);
    finds_and_mends(&volume, Problem::WrongKind, "");

    spoil(&volume, "/plain/c", |node| node.inode.links.truncate(1));
    finds_and_mends(&volume, Problem::WrongLinks, "");
    assert_eq!(node(&volume, "/plain/deep/c2").link_count(), 2);

    set_name(&volume, name_key(&volume, "/twin"), node(&volume, "/plain/deep").ino, Kind::Directory);
    finds_and_mends(&volume, Problem::WrongLinks, "");

    let (ann, mut key) = (node(&volume, "/big/ann").ino, name_key(&volume, "/big/ann"));
    overwrite(&volume, key.clone(), None);
    key.partition.hash ^= 0xf000_0000;
    set_name(&volume, key, ann, Kind::Directory);
    finds_and_mends(&volume, Problem::MisplacedName, "/big/ann");
    assert_eq!(content(&volume, "/big/ann/books/a"), noise(100));

    overwrite(&volume, name_key(&volume, "/big/ann"), None);
    finds_and_mends(&volume, Problem::Nameless, &format!("#{ann}"));
    assert_eq!(content(&volume, &format!("/lost+found/#{ann}/books/a")), noise(100));
    assert_eq!(node(&volume, "/lost+found").inode.mode, 0o700);

    // A hashed name in a listable directory, as a writer that slept through a conversion could leave.
    let (large, dir) = (node(&volume, "/plain/large").ino, node(&volume, "/plain").ino);
    spoil(&volume, "/plain/large", |node| node.inode.links[0].hashed = true);
    overwrite(&volume, name_key(&volume, "/plain/large"), None);
    set_name(&volume, dir.hashed_key(&path("/plain"), b"large"), large, Kind::File);
    finds_and_mends(&volume, Problem::MisplacedName, "/plain/large");
    assert_eq!(content(&volume, "/plain/large"), noise(LARGE));

    lose_inode(&volume, "/plain/deep/er/b");
    finds_and_mends(&volume, Problem::DanglingName, "/plain/deep/er/b");
    volume.transact(|txn| txn.resolve(&path("/plain/deep")).and_then(|dir| txn.rmdir(dir.ino, b"er"))).unwrap();
}

#[test]
fn counts_and_totals_are_corrected() {
    let (_test, volume) = populated(StoreKind::Sqlite);
    let before = node(&volume, "/big/ann").directory().unwrap().clone();
    spoil(&volume, "/big/ann/books", |node| node.directory_mut().unwrap().total.bytes += 9);
    finds_and_mends(&volume, Problem::WrongCounts, "/big/ann/books");
    spoil(&volume, "/big/ann", |node| node.directory_mut().unwrap().children = 5);
    finds_and_mends(&volume, Problem::WrongCounts, "/big/ann");
    spoil(&volume, "/big/ann", |node| node.directory_mut().unwrap().subdirectories = 0);
    finds_and_mends(&volume, Problem::WrongCounts, "/big/ann");
    assert_eq!(node(&volume, "/big/ann").directory().unwrap(), &before);
}

#[test]
fn lost_inodes_are_made_again_around_what_is_left() {
    let (_test, volume) = populated(StoreKind::Sqlite);
    for at in ["/plain/deep", "/big", "/", "/plain/large"] {
        lose_inode(&volume, at);
        finds_and_mends(&volume, Problem::MissingInode, at);
        assert_eq!(content(&volume, "/plain/deep/er/b"), noise(200));
        assert_eq!(content(&volume, "/big/ann/books/a"), noise(100));
    }
    assert!(content(&volume, "/plain/large") == noise(LARGE));

    let key = name_key(&volume, "/plain/large");
    let ino = lose_inode(&volume, "/plain/large");
    overwrite(&volume, key, None);
    finds_and_mends(&volume, Problem::MissingInode, &format!("#{ino}"));
    assert!(content(&volume, &format!("/lost+found/#{ino}")) == noise(LARGE));
}

#[test]
fn a_cycle_is_cut_open_in_lost_and_found() {
    let (_test, volume) = populated(StoreKind::Sqlite);
    let (deep, er) = (node(&volume, "/plain/deep").ino, node(&volume, "/plain/deep/er").ino);
    let (old, new) = (name_key(&volume, "/plain/deep"), name_key(&volume, "/plain/deep/er/deep"));
    spoil(&volume, "/plain/deep", |node| node.inode.links = vec![Link { dir: er, hashed: false, count: 1 }]);
    overwrite(&volume, old, None);
    set_name(&volume, new, deep, Kind::Directory);
    finds_and_mends(&volume, Problem::Cycle, "");
    let ways = [format!("/lost+found/#{deep}/er/b"), format!("/lost+found/#{er}/b")];
    assert!(ways.iter().any(|at| volume.read_fresh(|txn| txn.resolve(&path(at))).is_ok()));
}

#[test]
fn spans_attributes_and_orphans_are_mended() {
    let (_test, volume) = populated(StoreKind::Sqlite);
    let spoil_file = |change: fn(&mut vastfs::filer::rows::File)| {
        spoil(&volume, "/plain/large", |node| {
            if let Body::File(file) = &mut node.inode.body {
                change(file)
            }
        });
    };
    spoil_file(|file| file.size = 10);
    finds_and_mends(&volume, Problem::WrongSpans, "/plain/large");
    spoil_file(|file| file.spilled = false);
    finds_and_mends(&volume, Problem::WrongSpans, "/plain/large");
    spoil_file(|file| file.stale_tail = true);
    finds_and_mends(&volume, Problem::WrongOrphan, "/plain/large");
    assert!(content(&volume, "/plain/large") == noise(LARGE));

    overwrite(&volume, node(&volume, "/plain").ino.key(kind::ORPHAN), Some(Vec::new()));
    finds_and_mends(&volume, Problem::WrongOrphan, "/plain");

    spoil(&volume, "/plain/c", |node| node.inode.xattrs.clear());
    finds_and_mends(&volume, Problem::WrongAttributes, "");
    let file = node(&volume, "/plain/c");
    assert_eq!(volume.read_fresh(|txn| txn.xattr(&file, b"user.long")).unwrap(), Some(vec![7; 500]));
    overwrite(&volume, file.ino.named_key(kind::XATTR, b"user.long"), None);
    finds_and_mends(&volume, Problem::WrongAttributes, "");

    overwrite(&volume, node(&volume, "/plain/large").ino.span_key(kind::SPAN, 0), None);
    repair(&volume);
    let left = damage(&volume, false);
    assert_eq!((left.len(), left[0].problem, left[0].path.as_deref()), (1, Problem::LostContent, Some("/plain/large")));
}

#[test]
fn the_layout_is_put_back() {
    let test = TestVolume::with(StoreKind::Sqlite, false, &["/home/users"]);
    test.edit_settings(|text| format!("{text}\n[sqlite.own]\npath = \"own.db\"\nlocation = \"/srv/own\"\n"));
    let volume = test.open();
    put(&volume, "/home/users/ann/a", b"one");
    put(&volume, "/srv/own/b", b"two");
    assert_eq!(check::findings(&volume, true).unwrap(), []);
    spoil(&volume, "/home", |node| node.directory_mut().unwrap().pinned = false);
    finds_and_mends(&volume, Problem::Layout, "/home/users");
    for (lost, at) in [("/home/users", "/home/users"), ("/home", "/home/users"), ("/srv/own", "/srv/own")] {
        overwrite(&volume, name_key(&volume, lost), None);
        finds_and_mends(&volume, Problem::Layout, at);
        assert_eq!([content(&volume, "/home/users/ann/a"), content(&volume, "/srv/own/b")], [b"one", b"two"]);
    }
}

#[test]
fn a_row_that_does_not_decode_is_kept_as_a_file() {
    let (_test, volume) = populated(StoreKind::Sqlite);
    let key = node(&volume, "/plain/deep").ino.key(kind::INODE);
    overwrite(&volume, key, Some(b"\0junk".into()));
    finds_and_mends(&volume, Problem::UndecodableRow, "/plain/deep");
    let lost = node(&volume, "/lost+found").ino;
    let (name, _) = volume.read_fresh(|txn| txn.list(lost, b"", 9)).unwrap().remove(0);
    assert_eq!(content(&volume, &format!("/lost+found/{}", String::from_utf8(name).unwrap())), b"\0junk");
    assert_eq!(content(&volume, "/plain/deep/er/b"), noise(200));
}

#[test]
fn a_repair_copes_with_any_rows_lost_or_cut_short() {
    for seed in 0..12 {
        let test = TestVolume::new(StoreKind::Sqlite);
        let (volume, mut random) = (test.open(), fastrand::Rng::with_seed(seed));
        for i in 0..12 {
            put(&volume, &format!("/{}/d{}/e{}/f{i}", ["big", "plain"][i % 2], i % 3, i % 4), &noise(i + 1));
        }
        volume.drain_inbox().unwrap();
        let rows = volume.store.walk(&vastfs::store::Walk::new(0, Vec::new())).unwrap().items;
        for (key, value) in rows.into_iter().filter(|(key, _)| kind::is_versioned(key.kind())) {
            match random.u8(..16) {
                0 | 1 => overwrite(&volume, key, None),
                2 => overwrite_versioned(&volume, key, &split_stamp(&value).unwrap().1[..3]),
                _ => {}
            }
        }
        let (files, found) = (damage(&volume, false).len(), repair(&volume));
        assert!(files > 0);
        assert_eq!(damage(&volume, true), [], "seed {seed}, after {found:#?}");
    }
}
