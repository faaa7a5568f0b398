//! A mount whose packs are in object storage.

use std::fs;

use rustix::process::Signal;

use crate::volume::{StoreKind, TestVolume};

#[test]
fn small_files_do_not_wait_for_the_object_store_and_all_files_reach_it() {
    let mut volume = TestVolume::with(StoreKind::Redis, true, &["/big"]);
    let mount = volume.mount(&[]);
    let mut random = fastrand::Rng::with_seed(1);
    let large = Vec::from_iter((0..12 << 20).map(|_| random.u8(..)));
    fs::write(mount.path("big/large"), &large).unwrap();

    let server = volume.minio.as_ref().unwrap().process.as_ref().unwrap();
    server.signal(Signal::STOP);
    mount.shell("for i in $(seq 20); do seq $i 9000 > big/small-$i; done; sync big/small-1; cat big/small-2");
    server.signal(Signal::CONT);
    let log = mount.unmount();
    assert!(!log.contains("ERROR") && !log.contains("WARN"), "{log}");

    let mount = volume.mount(&[]);
    assert!(fs::read(mount.path("big/large")).unwrap() == large);
    mount.shell("for i in $(seq 20); do seq $i 9000 | cmp - big/small-$i; done");
    mount.unmount();

    volume.edit_settings(|text| text + "timeoutSeconds = 2\n");
    let mount = volume.mount(&[]);
    volume.minio.as_mut().unwrap().process = None;
    assert_eq!(fs::read(mount.path("big/small-1")).unwrap_err().raw_os_error(), Some(libc::EIO));
    volume.minio.as_mut().unwrap().restart();
    mount.shell("seq 9000 | cmp - big/small-1");
}
