//! No false alarms: beside writers, conversions and compaction, and after a kill.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use indicatif::ProgressBar;
use rustix::process::Signal;
use vastfs::admin::check;
use vastfs::error::Result;
use vastfs::filer::compact::{self, Tuning};
use vastfs::filer::{New, Options, Rename, Volume, XattrMode, history};

use super::packs::fsck;
use super::{node, noise, put};
use crate::on_stores;
use crate::servers::{Process, eventually};
use crate::volume::{StoreKind, TestVolume, path};

const FOLDERS: [&str; 6] = ["/big", "/big/ann", "/big/ann/in", "/big/bob", "/plain", "/plain/in"];

/// One random change. Most of the errors that it can meet are routine.
fn churn(volume: &Volume, random: &mut fastrand::Rng) -> Result<()> {
    let [from, to] = [(); 2].map(|()| node(volume, FOLDERS[random.usize(..FOLDERS.len())]).ino);
    let [name, other] = [(); 2].map(|()| [random.u8(b'a'..b'e')]);
    let (choice, len) = (random.u8(..9), random.usize(1..3000));
    let offset = if random.u8(..4) == 0 { 5 << 20 } else { 0 };
    volume.transact(|txn| {
        let Some(found) = txn.lookup(from, &name)? else {
            let new = if choice < 3 { New::directory(0o755) } else { New::file(0o644) };
            return txn.create(from, &name, &new).map(drop);
        };
        match choice {
            0 | 1 => txn.rename((from, &name), (to, &other), Rename::Replace).map(drop),
            2 if found.is_directory() => txn.rmdir(from, &name).map(drop),
            2 => txn.unlink(from, &name).map(drop),
            3 => txn.link(found.ino, to, &other).map(drop),
            4 => txn.set_xattr(found.ino, b"user.a", Some(&noise(len / 10)), XattrMode::Any).map(drop),
            5 => txn.edit(found.ino, |edit| edit.resize(0)).map(drop),
            _ => txn.edit(found.ino, |edit| edit.write(offset, &noise(len))).map(drop),
        }
    })
}

on_stores!(a_changing_volume_is_clean: sqlite = Sqlite, cluster = Cluster, cassandra = Cassandra);
fn a_changing_volume_is_clean(store: StoreKind) {
    let test = TestVolume::new(store);
    let (writer, is_done) = (test.open(), AtomicBool::new(false));
    FOLDERS.iter().for_each(|folder| _ = put(&writer, &format!("{folder}/seed"), &noise(50)));
    history::create_snapshot(&writer, Some("before")).unwrap();
    let checker = Volume::open(test.settings(), Options::default()).unwrap();
    std::thread::scope(|threads| {
        threads.spawn(|| {
            let mut random = fastrand::Rng::with_seed(1);
            while !is_done.load(SeqCst) {
                churn(&writer, &mut random).inspect_err(|error| assert!(!error.is_fault(), "{error}")).ok();
            }
        });
        let keeper = threads.spawn(|| {
            let tuning = Tuning { grace: Duration::ZERO, ..Tuning::default() };
            for super_large in [true, false] {
                writer.convert(&path("/plain"), super_large, |_| {}).unwrap();
                compact::compact(&writer, true, tuning, &ProgressBar::hidden()).unwrap();
            }
        });
        let (mut checks, mut found) = (0, Ok(Vec::new()));
        while found == Ok(Vec::new()) && (checks < 3 || !keeper.is_finished()) {
            (checks, found) = (checks + 1, check::findings(&checker, true));
        }
        is_done.store(true, SeqCst);
        assert_eq!(found, Ok(Vec::new()));
    });
    assert_eq!(check::findings(&checker, true), Ok(Vec::new()));
}

on_stores!(a_killed_mount_leaves_no_damage: sqlite = Sqlite, cluster = Cluster);
fn a_killed_mount_leaves_no_damage(store: StoreKind) {
    let test = TestVolume::new(store);
    let mut mount = test.mount(&[]);
    let script = "set -e; echo held >held; exec 3<held 4>large; rm held; head -c 3M /dev/urandom >&4
        for ((i = 0; ; i++)); do mkdir big/new; echo $i >big/new/file; mv big/new big/user$i; done";
    let mut writer = Command::new("bash");
    writer.args(["-c", script]).current_dir(&mount.point).stderr(std::process::Stdio::null());
    let _writer = Process::spawn(writer);
    eventually("some users are made", || mount.path("big/user10").exists());
    mount.end(Signal::KILL);
    assert_eq!(fsck(&test, &["--data"]), (0, vec![]));
    assert!(!test.run("fsck", &["--repair"]).contains("mended"));
}
