use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use vastfs::error::Error;
use vastfs::filer::rows::Placement;
use vastfs::filer::{Filer, New, Rename, Volume};

use super::{add_store, find, make_directory, make_file, make_users, report, sorted_lines, survey, usage_of};
use crate::on_stores;
use crate::servers::eventually;
use crate::volume::{StoreKind, TestVolume, path};

/// What users can see of all that is below a path.
fn appearance(filer: &Filer, top: &str) -> Vec<impl PartialEq + std::fmt::Debug + use<>> {
    let each = survey(filer, &path(top)).into_iter();
    each.map(|(at, node)| (at, node.ino, node.size(), node.link_count(), node.inode.mtime, node.inode.ctime)).collect()
}

on_stores!(there_and_back_changes_nothing_that_users_see: sqlite = Sqlite, cluster = Cluster);
fn there_and_back_changes_nothing_that_users_see(store: StoreKind) {
    let volume = TestVolume::with(store, false, &[]);
    let filer = volume.open();
    make_users(&filer, "/a/users", 20);
    let (users, deep) = (make_directory(&filer, "/a/users"), make_directory(&filer, "/a/users/user1/x/y/z"));
    filer.transact(|txn| make_file(txn, deep, b"deep", b"1234567")).unwrap();
    let file = filer.transact(|txn| make_file(txn, users, b"one", b"123")).unwrap().ino;
    for (dir, name) in [(users, b"two"), (deep, b"six")] {
        filer.transact(|txn| txn.link(file, dir, name)).unwrap();
    }
    let before = appearance(&filer, "/a/users");
    let root = find(&filer, "/").unwrap().ino;
    let rename = || filer.transact(|txn| txn.rename((root, b"a"), (root, b"b"), Rename::Replace));

    assert_eq!(report(&volume, "convert", &["/a/users", "--to", "super-large", "--dry-run"])["moved"], 22);
    assert_eq!(report(&volume, "convert", &["/a/users", "--to", "super-large"])["moved"], 22);
    assert_eq!(appearance(&filer, "/a/users"), before);
    assert_eq!(find(&filer, "/a/users/user1").unwrap().directory().unwrap().total.bytes, 12);
    assert_eq!(usage_of(&volume, "/a"), (110, 48));
    assert_eq!(filer.read(|txn| txn.list(users, b"", 10)), Err(Error::Unlistable));
    assert_eq!(rename(), Err(Error::Pinned));

    assert_eq!(report(&volume, "convert", &["/a/users", "--to", "listable", "--dry-run"])["moved"], 22);
    assert_eq!(report(&volume, "convert", &["/a/users", "--to", "listable"])["moved"], 22);
    assert_eq!(appearance(&filer, "/a/users"), before);
    assert_eq!(usage_of(&volume, "/a"), (110, 48));
    assert_eq!(find(&filer, "/a/users").unwrap().link_count(), 22);
    assert_eq!(filer.read(|txn| txn.list(users, b"", 99)).unwrap().len(), 22);
    assert_eq!(rename(), Ok(None));
    assert_eq!(filer.state().volume.super_large, []);
}

#[test]
fn settings_that_disagree_are_named() {
    let volume = TestVolume::new(StoreKind::Sqlite);
    make_users(&volume.open(), "/big", 2);
    let refusal =
        || Volume::open(volume.settings(), vastfs::filer::Options::serving("test")).err().unwrap().to_string();
    volume.run("quota", &["/big", "--entries", "1"]);
    let said = volume.run("convert", &["/big", "--to", "listable"]);
    assert!(said.contains("remove \"/big\" from superLargeDirectories") && said.contains("quota is cleared"), "{said}");
    assert!(refusal().contains("/big --to super-large"));
    volume.edit_settings(|text| text.replace("[\"/big\"]", "[]"));
    make_directory(&volume.open(), "/big/past-the-old-default");
    assert!(volume.run("convert", &["/big", "--to", "super-large"]).contains("add \"/big\" to superLargeDirectories"));
    assert!(refusal().contains("/big --to listable"));
    assert!(volume.refusal("convert", &["/big/user0/note", "--to", "super-large"]).contains("note: not a directory"));
}

#[test]
fn a_directory_that_holds_a_store_converts_and_stays_pinned() {
    let volume = TestVolume::new(StoreKind::Sqlite);
    add_store(&volume);
    let filer = volume.open();
    make_users(&filer, "/pool/fast/big", 3);
    let before = survey(&filer, &path("/pool")).into_keys().collect::<Vec<_>>();
    for (dir, super_large) in [("/pool", true), ("/pool/fast/big", false), ("/pool/fast", true), ("/pool", false)] {
        filer.convert(&path(dir), super_large, drop).unwrap();
        assert_eq!(survey(&filer, &path("/pool")).into_keys().collect::<Vec<_>>(), before);
        assert_eq!(vastfs::admin::tree::usage(&filer, &path("/pool"), drop).unwrap().entries, 8);
    }
    let is_pinned = |at| find(&filer, at).unwrap().directory().unwrap().pinned;
    assert!(is_pinned("/pool") && is_pinned("/pool/fast") && !is_pinned("/pool/fast/big"));
}

/// Ends a conversion after its first batch, as a kill would.
fn convert_partly(volume: &TestVolume, super_large: bool) {
    let filer = volume.open();
    let cut = || filer.convert(&path("/users"), super_large, |_| resume_unwind(Box::new(())));
    assert!(catch_unwind(AssertUnwindSafe(cut)).is_err());
    filer.abandon().unwrap();
}

#[test]
fn cut_short_it_hides_nothing_and_goes_on_either_way() {
    let volume = TestVolume::with(StoreKind::Sqlite, false, &[]);
    let names = make_users(&volume.open(), "/users", 1100);
    for (first, then, moved) in
        [(true, "super-large", 76), (false, "super-large", 1024), (false, "listable", 76), (true, "listable", 1024)]
    {
        convert_partly(&volume, first);
        assert_eq!(sorted_lines(&volume.run("scan", &["/users"])), names);
        assert_eq!(usage_of(&volume, "/users"), (5500, 2200));
        let filer = volume.open();
        let users = find(&filer, "/users").unwrap().ino;
        for name in &names {
            assert_eq!(filer.transact(|txn| txn.create(users, name.as_bytes(), &New::file(0))), Err(Error::Exists));
        }
        filer.close().unwrap();
        assert_eq!(report(&volume, "convert", &["/users", "--to", then])["moved"], moved);
    }
}

#[test]
fn the_later_of_two_conversions_wins() {
    let volume = TestVolume::with(StoreKind::Sqlite, false, &[]);
    let filer = volume.open();
    let names = make_users(&filer, "/users", 1100);
    let earlier = filer.convert(&path("/users"), true, |_| _ = volume.run("convert", &["/users", "--to", "listable"]));
    assert!(earlier.unwrap_err().to_string().contains("taken over"));
    assert_eq!(find(&filer, "/users").unwrap().directory().unwrap().placement, Placement::Listed);
    assert_eq!(sorted_lines(&volume.run("scan", &["/users"])), names);
}

on_stores!(a_mount_works_throughout: sqlite = Sqlite, cluster = Cluster);
fn a_mount_works_throughout(store: StoreKind) {
    let volume = TestVolume::with(store, false, &[]);
    let old = make_users(&volume.open(), "/users", 200);
    let mount = volume.mount(&[]);
    let (stop, rounds) = (AtomicBool::new(false), AtomicUsize::new(0));
    let mut expected = BTreeSet::from_iter(old.iter().cloned());
    std::thread::scope(|scope| {
        let converter = scope.spawn(|| {
            eventually("the mount is in use", || rounds.load(SeqCst) > 0);
            for layout in ["super-large", "listable"] {
                volume.run("convert", &["/users", "--to", layout]);
            }
        });
        let at = |name: &str| mount.path("users").join(name);
        while !stop.swap(converter.is_finished(), SeqCst) {
            let round = rounds.fetch_add(1, SeqCst);
            let (user, new) = (&old[round * 7 % old.len()], format!("new{round}"));
            assert_eq!(std::fs::read(at(user).join("note")).unwrap(), b"hello");
            assert_eq!(std::fs::create_dir(at(user)).unwrap_err().kind(), std::io::ErrorKind::AlreadyExists);
            std::fs::write(at("draft"), &new).unwrap();
            std::fs::rename(at("draft"), at(&new)).unwrap();
            std::fs::rename(at(user), at("away")).unwrap();
            std::fs::rename(at("away"), at(user)).unwrap();
            expected.insert(new);
        }
    });
    assert_eq!(sorted_lines(&mount.shell("ls users")), Vec::from_iter(&expected));
    let new_bytes: usize = expected.iter().filter(|name| name.starts_with("new")).map(String::len).sum();
    assert_eq!(usage_of(&volume, "/users"), (1000 + new_bytes as u64, 200 + expected.len() as u64));
    mount.unmount();
}

#[test]
fn snapshots_from_either_side_stay_whole() {
    let volume = TestVolume::with(StoreKind::Sqlite, false, &[]);
    let names = make_users(&volume.open(), "/users", 20);
    volume.run("snapshot create", &["listed"]);
    volume.run("convert", &["/users", "--to", "super-large"]);
    volume.run("snapshot create", &["hashed"]);
    volume.run("convert", &["/users", "--to", "listable"]);
    volume.run("rm", &["/users"]);
    for snapshot in ["listed", "hashed"] {
        let shares = ["1/2", "2/2"].map(|share| volume.run("scan", &["/users", "--at", snapshot, "--share", share]));
        assert_eq!(sorted_lines(&shares.concat()), names);
        let mount = volume.mount(&["--at", snapshot]);
        assert_eq!(mount.shell("cat users/user7/note"), "hello");
        mount.unmount();
    }
}
