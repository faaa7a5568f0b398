//! A mount that is stopped in the middle of a pack, for longer than its lease.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use fastrand::Rng;
use rustix::process::Signal;

use super::writer::content;
use crate::servers::{Process, eventually};
use crate::volume::{StoreKind, TestVolume};

/// The stopped mount's files are open only in another program, since each child of this one would wait to close them.
fn harms_nothing(store: StoreKind) {
    let (volume, mut rng) = (TestVolume::new(store), Rng::with_seed(1));
    let [old, doomed, streamed] = [2 << 20, 2 << 20, 6 << 20].map(|len| content(&mut rng, len));
    let packs = || Vec::from_iter(volume.file("data/packs").read_dir().unwrap().map(|pack| pack.unwrap().path()));
    let paused = volume.mount(&[]);
    fs::write(paused.path("old"), &old).unwrap();
    fs::write(paused.path("doomed"), &doomed).unwrap();
    paused.shell("echo closed > small; cat old > /dev/null");
    let before = packs();
    let mut copy = Command::new("dd");
    copy.args(["bs=64k", "status=none", &format!("of={}", paused.path("streamed").display())]).stdin(Stdio::piped());
    copy.stderr(Stdio::null());
    let mut copy = Process::spawn(copy);
    let mut input = copy.0.stdin.take().unwrap();
    input.write_all(&streamed[..3 << 20]).unwrap();

    paused.process.signal(Signal::STOP);
    let other = volume.mount(&[]);
    other.shell("rm doomed; echo again >> small");
    eventually("the packs that the paused mount knows are gone", || {
        volume.run("compact", &["--full"]);
        before.iter().all(|pack| !pack.exists())
    });
    paused.process.signal(Signal::CONT);

    let was_sent = input.write_all(&streamed[3 << 20..]).is_ok();
    drop(input);
    let was_acknowledged = copy.0.wait().unwrap().success() && was_sent;
    eventually("it has caught up", || paused.shell("cat small; test ! -e doomed || echo doomed") == "closed\nagain\n");
    assert!(fs::read(paused.path("old")).unwrap() == old);
    paused.shell("echo later >> small");
    assert!(paused.log().contains("its locks are gone"), "{}", paused.log());
    drop((paused, other));

    volume.run("compact", &["--full"]);
    volume.run("fsck", &["--data"]);
    let fresh = volume.mount(&[]);
    assert_eq!(fresh.shell("cat small"), "closed\nagain\nlater\n");
    let found = fs::read(fresh.path("streamed")).unwrap();
    assert!(if was_acknowledged { found == streamed } else { streamed.starts_with(&found) }, "{}", found.len());
}

#[test]
fn a_mount_paused_past_its_lease_harms_nothing_on_redis() {
    harms_nothing(StoreKind::Redis);
}

#[test]
#[ignore = "waits out the grace period for failovers twice; run integration/faults"]
fn a_mount_paused_past_its_lease_harms_nothing_on_a_cluster() {
    harms_nothing(StoreKind::Cluster);
}
