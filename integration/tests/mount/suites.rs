//! The outside suites pjdfstest and fsx, inside a user's folder, on each store.

use super::repository;
use crate::on_stores;
use crate::volume::{Mount, StoreKind, TestVolume};

/// One fewer than on ext4: it skips the limit of links, which the C library does not know for FUSE.
const PJDFSTEST_PASSES: &str = " 382 passed";
const FSX_OPERATIONS: u32 = 1200;

fn in_a_users_folder(store: StoreKind, work: impl FnOnce(&TestVolume, &Mount)) {
    let volume = TestVolume::new(store);
    let mount = volume.mount(&[]);
    mount.shell("mkdir big/alice");
    work(&volume, &mount);
    let log = mount.unmount();
    assert!(!log.contains("ERROR"), "{log}");
}

fn pjdfstest(store: StoreKind) {
    in_a_users_folder(store, |_, mount| {
        let settings = repository("bench/pjdfstest.toml");
        let report = mount.shell(&format!("cd big/alice; pjdfstest -c {settings:?} -p $PWD 2>&1"));
        assert!(report.contains(" 0 failed") && report.contains(PJDFSTEST_PASSES), "{report}");
    });
}
on_stores!(pjdfstest: sqlite = Sqlite, redis = Redis, cluster = Cluster);

fn run_fsx(volume: &TestVolume, mount: &Mount, operations: u32) {
    let (settings, logs) = (repository("bench/fsx.toml"), volume.folder.path());
    let report = mount.shell(&format!("fsx -f {settings:?} -N {operations} -S 1 -P {logs:?} big/alice/file 2>&1"));
    assert!(report.contains("All operations completed A-OK"), "{report}");
}

fn fsx(store: StoreKind) {
    in_a_users_folder(store, |volume, mount| run_fsx(volume, mount, FSX_OPERATIONS));
}
on_stores!(fsx: sqlite = Sqlite, redis = Redis, cluster = Cluster);

#[test]
fn cassandra_serves_two_mounts() {
    in_a_users_folder(StoreKind::Cassandra, |volume, mount| {
        run_fsx(volume, mount, 60);
        mount.shell("echo text > big/alice/note; mv big/alice big/bob; ! ls big");
        assert_eq!(volume.mount(&[]).shell("ls big/bob; cat big/bob/note; test ! -e big/alice"), "file\nnote\ntext\n");
    });
}

#[test]
#[ignore = "takes minutes"]
fn pjdfstest_and_fsx_on_cassandra() {
    pjdfstest(StoreKind::Cassandra);
    fsx(StoreKind::Cassandra);
}
