//! A writer that is paused past its lease at the last moment, with its commit on the way.

use std::sync::Arc;
use std::time::{Duration, Instant};

use vastfs::error::{Error, Result};
use vastfs::filer::rows::kind;
use vastfs::filer::{Filer, New, Volume, history};
use vastfs::store::{Commit, Key, Partition};

use super::client::Client;
use super::tap::{Fate, Wire, under};
use crate::on_stores;
use crate::servers::{eventually, redis};
use crate::volume::{StoreKind, TestVolume, path};

pub struct Pair {
    pub writer: Volume,
    pub other: Volume,
    pub wire: Wire,
    pub volume: TestVolume,
}

impl Pair {
    pub fn new(store: StoreKind) -> Self {
        Self::on(TestVolume::new(store))
    }

    fn on(volume: TestVolume) -> Self {
        let wire = Wire::default();
        Self { writer: wire.open(&volume), other: volume.open(), wire, volume }
    }

    /// Holds the first commit of `work` back, while the other process revokes the lease and does `meanwhile`.
    fn pause<T>(&self, work: impl FnOnce(&Arc<Filer>) -> Result<T>, meanwhile: fn(&Arc<Filer>)) -> Result<T> {
        let (writer, other, wire) = (Arc::clone(&self.writer), Arc::clone(&self.other), self.wire.clone());
        let lease = writer.state().lease;
        let rule = move |_, commits: &[Commit]| {
            if !commits.is_empty() && writer.state().lease == lease {
                wire.set_cut(true);
                other.revoke(&writer);
                meanwhile(&other);
                wire.set_cut(false);
                eventually("the writer has a new lease", || writer.state().lease != lease);
            }
            Fate::Passes
        };
        let result = under(rule, || work(&self.writer)).0;
        assert_ne!(self.writer.state().lease, lease);
        result
    }

    /// A snapshot that is taken while `change` is held back must go on showing `name`, which `change` takes away.
    fn assert_snapshot_keeps(&self, name: &str, change: impl FnOnce(&Arc<Filer>) -> Result<()>) {
        self.writer.mkdir(name).unwrap();
        self.pause(change, |other| _ = history::create_snapshot(other, None).unwrap()).unwrap();
        let at = history::snapshots(&self.other).unwrap().iter().map(|snapshot| snapshot.time).max().unwrap();
        self.other.read_at(at, |txn| txn.resolve(&path(name))).unwrap();
        self.other.forget_cached_rows();
        assert!(!self.other.exists(name));
    }
}

fn make_listable(filer: &Arc<Filer>) {
    filer.convert(&path("/big"), false, drop).unwrap();
}

on_stores!(a_late_commit_hides_no_name: sqlite = Sqlite, redis = Redis, cluster = Cluster, cassandra = Cassandra);
fn a_late_commit_hides_no_name(store: StoreKind) {
    let pair = Pair::new(store);
    let made = pair.pause(|filer| filer.mkdir("/big/alice"), make_listable).unwrap();
    pair.other.forget_cached_rows();
    assert_eq!(pair.other.ls("/big").unwrap(), ["alice"]);
    assert_eq!(pair.other.node("/big/alice").unwrap().ino, made.ino);
    let big = pair.other.node("/big").unwrap();
    assert_eq!((big.link_count(), big.directory().unwrap().total.entries), (3, 1));
    pair.volume.run("fsck", &[]);
}

on_stores!(a_late_commit_of_a_name_that_is_taken_fails: sqlite = Sqlite, cluster = Cluster, cassandra = Cassandra);
fn a_late_commit_of_a_name_that_is_taken_fails(store: StoreKind) {
    let pair = Pair::new(store);
    let take_the_name = |other: &Arc<Filer>| {
        make_listable(other);
        other.put("/big/alice", b"first").unwrap();
    };
    match pair.pause(|filer| filer.mkdir("/big/alice"), take_the_name).unwrap_err() {
        Error::Io(why) if store == StoreKind::Cassandra => assert!(why.contains("--repair"), "{why}"),
        error => assert_eq!(error, Error::Exists),
    }
    assert_eq!(pair.writer.cat("/big/alice").unwrap(), b"first");
}

on_stores!(a_late_commit_alters_no_snapshot: sqlite = Sqlite, redis = Redis, cluster = Cluster);
fn a_late_commit_alters_no_snapshot(store: StoreKind) {
    let pair = Pair::new(store);
    pair.assert_snapshot_keeps("/big/alice", |filer| filer.rmdir("/big/alice").map(drop));
    // This commit spans partitions, and meets gates that have been raised before.
    pair.assert_snapshot_keeps("/dir", |filer| filer.rmdir("/dir").map(drop));
    pair.volume.run("fsck", &[]);
}

#[test]
fn a_late_commit_to_a_location_alters_no_snapshot() {
    let (volume, server, cluster) =
        (TestVolume::new(StoreKind::Sqlite), redis::Server::start(), redis::Cluster::start());
    volume.edit_settings(|text| {
        let redis = |name, url| format!("[redis.{name}]\nurl = {url:?}\nlocation = '/{name}'\n");
        let sqlite = "[sqlite.a]\npath = 'a.db'\nlocation = '/a'\n";
        format!("{text}{sqlite}{}{}", redis("b", server.url()), redis("c", cluster.url()))
    });
    let pair = Pair::on(volume);
    for name in ["/a/dir", "/b/dir", "/c/dir"] {
        pair.assert_snapshot_keeps(name, |filer| filer.rmdir(name).map(drop));
    }
    pair.volume.run("fsck", &[]);
}

/// As a revoker leaves them when it is killed halfway, or a failover when it loses their last writes.
#[test]
fn gates_that_disagree_stop_no_live_process() {
    let Pair { writer, other, volume, .. } = &Pair::new(StoreKind::Cluster);
    let (lease, runs) = (writer.state().lease, writer.store.gates(0));
    let set = |run: u32| {
        let gate = Key::gate(Partition { store: 0, hash: run * (u32::MAX / runs + 1) });
        let level = u64::from(run % 3 + 1).to_be_bytes().to_vec();
        Commit { writes: vec![(gate, Some(level.into()))], ..Commit::default() }
    };
    assert!(other.store.commit(&Vec::from_iter((0..runs).step_by(2).map(set))).iter().all(Result::is_ok));
    let names = Vec::from_iter((0..20).map(|i| format!("user-{i}")));
    let big = writer.node("/big").unwrap().ino;
    let made = writer.transact_each(&names, || Ok(()), |txn, name| txn.create(big, name.as_bytes(), &New::file(0o600)));
    assert!(made.iter().all(Result::is_ok), "{made:?}");
    names.iter().for_each(|name| _ = other.mkdir(&format!("/{name}")).unwrap());
    assert_eq!(writer.state().lease, lease);
    volume.run("fsck", &[]);
}

#[test]
fn a_gate_holds_eight_bytes_and_a_damaged_one_is_replaced() {
    let volume = TestVolume::new(StoreKind::Sqlite);
    volume.edit_settings(|text| format!("{text}[sqlite.a]\npath = 'a.db'\nlocation = '/a'\n"));
    let Pair { writer, other, volume, .. } = &Pair::on(volume);
    let gate = Key { partition: Partition { store: 1, hash: 0 }, row: vec![0xfe] };
    for (i, damaged) in [&[0; 8][..], &[0; 9], &[1]].into_iter().enumerate() {
        let writes = vec![(gate.clone(), Some(damaged.into()))];
        other.store.commit_one(&Commit { writes, ..Commit::default() }).unwrap();
        writer.mkdir(&format!("/a/{i}")).unwrap();
    }
    other.revoke(writer);
    let level = other.store.get_one(&gate).unwrap().unwrap();
    assert!(matches!(level[..], [0, 0, 0, 0, 0, 0, 0, 1..=9]), "{level:?}");
    volume.run("fsck", &[]);
}

#[test]
fn a_process_that_wakes_in_time_keeps_its_lease_and_writes_on() {
    let pair = Pair::new(StoreKind::Cluster);
    let lease = pair.writer.state().lease;
    let row = || pair.other.store.get_one(&lease.seat_key()).unwrap().unwrap();
    let before = row();
    pair.other.publish(|_| Ok(())).unwrap();
    pair.other.revoke_silent(&[before]).unwrap();
    let before = row();
    pair.writer.mkdir("/big/alice").unwrap();
    assert_ne!(row(), before, "it passed the raised gates with no sign of life");
    assert_eq!(pair.writer.state().lease, lease);
}

#[test]
#[ignore = "waits for a lease to expire"]
fn a_lease_that_expires_by_itself_raises_the_gates() {
    let pair = Pair::new(StoreKind::Cluster);
    pair.writer.mkdir("/big/alice").unwrap();
    let (other, wire) = (Arc::clone(&pair.other), pair.wire.clone());
    let rule = move |_, commits: &[Commit]| {
        if !commits.is_empty() && history::snapshots(&other).unwrap().is_empty() {
            wire.set_cut(true);
            let began = Instant::now();
            history::create_snapshot(&other, None).unwrap();
            assert!(began.elapsed() > Duration::from_secs(10));
            wire.set_cut(false);
        }
        Fate::Passes
    };
    under(rule, || pair.writer.rmdir("/big/alice")).0.unwrap();
    let at = history::snapshots(&pair.other).unwrap()[0].time;
    pair.other.read_at(at, |txn| txn.resolve(&path("/big/alice"))).unwrap();
}

#[test]
fn a_fence_goes_with_its_lease() {
    let Pair { writer, other, volume: _volume, .. } = Pair::new(StoreKind::Sqlite);
    assert_eq!(other.tracked(kind::FENCE).len(), 2);
    writer.close().unwrap();
    assert_eq!(other.tracked(kind::FENCE), [other.state().lease.key(kind::FENCE)]);
}
