//! The compactor in a mount's background, as a command beside it, and on a full disk.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use vastfs::filer::compact::space;
use vastfs::filer::{Options, Volume};

use super::files::{Files, edited, noise, pack_rows, text};
use crate::servers::{Process, eventually};
use crate::volume::{StoreKind, TestVolume, succeed};

crate::on_stores!(a_mount_compacts_unaided: sqlite = Sqlite, redis = Redis);
fn a_mount_compacts_unaided(store: StoreKind) {
    let test = TestVolume::new(store);
    let (volume, mut files) = (test.open(), Files::default());
    for version in 0..3 {
        (0..10).for_each(|i| files.put(&volume, &format!("f{i}.{version}"), edited(&noise(i, 20_000), version)));
        volume.drain_inbox().unwrap();
    }
    // While this process has the volume open, whatever its other tests do counts as load.
    volume.close().unwrap();
    let mount = test.mount(&[]);
    fs::write(mount.path("big/doomed"), noise(99, 2 << 20)).unwrap();
    fs::remove_file(mount.path("big/doomed")).unwrap();
    eventually("the packs are one, and small", || {
        let packs = test.file("data/packs").read_dir().unwrap();
        matches!(Vec::from_iter(packs.flat_map(|entry| entry?.metadata()))[..], [ref pack] if pack.len() < 220_000)
    });
    files.0.iter().for_each(|(name, content)| assert!(fs::read(mount.path("big").join(name)).unwrap() == *content));
    assert!(test.run("compact", &["--full", "--json"]).contains(r#""deletedPacks":1"#));
    assert!(!mount.unmount().contains("WARN"));
    files.verify(&test.open());
}

#[test]
fn a_pack_that_gives_errors_does_not_hold_up_the_others() {
    let test = TestVolume::new(StoreKind::Sqlite);
    let (volume, mut files) = (test.open(), Files::default());
    files.put(&volume, "first", noise(0, 100_000));
    volume.drain_inbox().unwrap();
    let (bad, aside) = (test.file("data/packs").join(pack_rows(&volume)[0].0.file_name()), test.file("aside"));
    files.put(&volume, "second", noise(1, 100_000));
    volume.drain_inbox().unwrap();
    let good = pack_rows(&volume).iter().map(|(id, _)| bad.with_file_name(id.file_name())).find(|path| *path != bad);
    volume.close().unwrap();
    fs::rename(&bad, &aside).unwrap();
    std::os::unix::fs::symlink(&bad, &bad).unwrap();
    let mount = test.mount(&[]);
    eventually("the sound pack is sorted", || !good.as_ref().unwrap().exists());
    assert!(mount.unmount().contains("passes over pack"));
    fs::rename(&aside, &bad).unwrap();
    files.verify(&test.open());
}

#[test]
fn a_command_can_be_killed_at_any_moment() {
    let test = TestVolume::new(StoreKind::Sqlite);
    let volume = test.open();
    let mut files = Files::assorted(&volume);
    (0..30).for_each(|i| files.put(&volume, &format!("g{i}"), text(i, 10_000)));
    volume.drain_inbox().unwrap();
    for round in 0..8 {
        let (before, mut command) = (pack_rows(&volume), test.command("compact", &["--full"]));
        command.stdout(Stdio::null());
        let mut process = Process::spawn(command);
        while pack_rows(&volume) == before && process.0.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_millis(1));
        }
        std::thread::sleep(Duration::from_millis(2 * round * round));
        drop(process);
        files.verify(&volume);
    }
    test.run("compact", &["--full"]);
    assert_eq!(test.file("data/packs").read_dir().unwrap().count(), 1);
    files.verify(&volume);
}

struct SmallDisk(PathBuf);

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("-l").arg(&self.0).status();
    }
}

crate::on_stores!(deleting_brings_space_back_on_a_full_disk: sqlite = Sqlite, redis = Redis);
fn deleting_brings_space_back_on_a_full_disk(store: StoreKind) {
    let test = TestVolume::new(store);
    let disk = SmallDisk(test.file("data"));
    fs::create_dir(&disk.0).unwrap();
    succeed(Command::new("mount").args(["-t", "tmpfs", "-o", "size=40m", "tmpfs"]).arg(&disk.0));
    let (volume, mut files) = (test.open(), Files::default());
    // One pack, of which more stays live than the reserve could hold.
    (0..60).for_each(|i| files.put(&volume, &format!("f{i}"), noise(i, 250_000)));
    volume.drain_inbox().unwrap();
    let free = || volume.packs.root.space().unwrap().unwrap().free_bytes;
    let maintainer = Volume::open(test.settings(), Options::serving("test")).unwrap();
    eventually("the reserve is taken", || free() < 20 << 20);
    assert!(fs::write(disk.0.join("filler"), vec![1; 40 << 20]).is_err());
    assert_eq!(free(), 0);
    (0..60).step_by(3).for_each(|i| files.remove(&volume, &format!("f{i}")));
    eventually("the deleted files' space is free", || {
        space(&volume).is_ok_and(|space| space.stored_bytes < 10_100_000 && space.logical_bytes == 10_000_000)
            && free() > 4_500_000
    });
    maintainer.close().unwrap();
    files.verify(&volume);
}
