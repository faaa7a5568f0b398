use std::fs;
use std::io::{ErrorKind::QuotaExceeded, Write};

use serde_json::json;
use vastfs::error::Error;

use super::{make_directory, make_file, make_users, report};
use crate::on_stores;
use crate::volume::{StoreKind, TestVolume};

on_stores!(a_live_mount_obeys_the_default_and_the_exceptions: sqlite = Sqlite, cluster = Cluster);
fn a_live_mount_obeys_the_default_and_the_exceptions(store: StoreKind) {
    let volume = TestVolume::new(store);
    make_users(&volume.open(), "/big", 2);
    let mount = volume.mount(&[]);
    let at = |name: &str| mount.path("big").join(name);
    assert_eq!(report(&volume, "quota", &["/big", "--bytes", "64K", "--entries", "3"])["forEachChild"], true);

    let mut file = fs::File::create(at("user0/large")).unwrap();
    file.write_all(&vec![1; 32 << 10]).unwrap();
    assert_eq!(file.write_all(&vec![1; 32 << 10]).unwrap_err().kind(), QuotaExceeded);
    file.sync_all().unwrap();
    drop(file);
    fs::create_dir(at("user0/third")).unwrap();
    assert_eq!(fs::create_dir(at("user0/fourth")).unwrap_err().kind(), QuotaExceeded);
    assert_eq!(fs::rename(at("user1/note"), at("user0/moved")).unwrap_err().kind(), QuotaExceeded);
    fs::rename(at("user0/note"), at("user0/third/note")).unwrap();
    assert_eq!(mount.shell("df -k --output=size,itotal,iused big/user0 | tail -1 | xargs"), "64 3 3\n");
    let shown = report(&volume, "quota", &["/big/user0"]);
    assert_eq!(shown["entries"], json!({ "limit": 3, "inherited": true, "used": 3 }));

    let lifted = ["/big/user0", "--bytes", "1M", "--entries", "unlimited"];
    assert_eq!(report(&volume, "quota", &[&lifted[..], &["--dry-run"]].concat())["bytes"]["limit"], 1 << 20);
    assert_eq!(report(&volume, "quota", &["/big/user0"]), shown);
    volume.run("quota", &lifted);
    fs::write(at("user0/fourth"), vec![1; 100 << 10]).unwrap();
    assert_eq!(fs::write(at("user1/large"), vec![1; 100 << 10]).unwrap_err().kind(), QuotaExceeded);

    volume.run("quota", &["/big/user0", "--clear"]);
    assert_eq!(fs::create_dir(at("user0/fifth")).unwrap_err().kind(), QuotaExceeded);
    fs::remove_file(at("user0/large")).unwrap();
    volume.run("quota", &["/big", "--entries", "none"]);
    fs::create_dir(at("user0/fifth")).unwrap();
    mount.unmount();
}

#[test]
fn a_quota_on_any_directory_counts_what_was_there() {
    let volume = TestVolume::new(StoreKind::Sqlite);
    let filer = volume.open();
    let deep = make_directory(&filer, "/team/a/b/c");
    filer.transact(|txn| make_file(txn, deep, b"old", &[1; 60])).unwrap();
    assert_eq!(report(&volume, "quota", &["/team", "--bytes", "100"])["bytes"]["used"], 60);
    assert_eq!(filer.transact(|txn| make_file(txn, deep, b"new", &[1; 41])), Err(Error::OverQuota));
    filer.transact(|txn| make_file(txn, deep, b"new", &[1; 40])).unwrap();
    assert!(volume.refusal("quota", &["/team/a/b/c/new", "--bytes", "1"]).contains("new: not a directory"));
}
