//! What the bulk commands cost, for `docs/benchmarks.md`. `VASTFS_USERS` sets the size.

use std::process::{Command, Stdio};

use super::make_users;
use crate::volume::{StoreKind, TestVolume};

/// Prints seconds elapsed, seconds of CPU, and peak memory for each command.
fn measure(store: StoreKind) {
    let users = std::env::var("VASTFS_USERS").map_or(1_000_000, |count| count.parse().unwrap());
    let volume = TestVolume::with(store, false, &[]);
    let filer = volume.open();
    filer.make_super_large(&crate::volume::path("/big")).unwrap();
    make_users(&filer, "/big", users);
    filer.close().unwrap();
    for line in ["scan", "usage", "convert --to listable", "convert --to super-large", "rm"] {
        let words = Vec::from_iter(line.split(' '));
        let command = volume.command(words[0], &[&["/big"], &words[1..]].concat());
        let mut timed = Command::new("/usr/bin/time");
        timed.args(["-f", &format!("{store:?}, {users} users, {line}: %e s, %U s user, %S s system, %M KiB")]);
        timed.arg(command.get_program()).args(command.get_args()).stdout(Stdio::null());
        assert!(timed.status().unwrap().success());
    }
    assert_eq!(volume.run("scan", &["/big"]), "");
}

#[test]
#[ignore = "a measurement, for a release build; it needs GNU time"]
fn on_sqlite() {
    measure(StoreKind::Sqlite);
}

#[test]
#[ignore = "a measurement, for a release build; it needs GNU time"]
fn on_redis() {
    measure(StoreKind::Redis);
}
