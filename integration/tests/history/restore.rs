//! `vastfs restore`, beside a mount.

use std::os::unix::fs::MetadataExt;

use rustix::fs::XattrFlags;

use super::{content, keeping, moment, picture, put, report, snapshot};
use crate::on_stores;
use crate::servers::eventually;
use crate::volume::{StoreKind, TestVolume, path};

const LISTING: &str =
    "find . -printf '%p %y %m %U %G %n %s %T@ %l\\n' | sort; find . -type f -size -9M | sort | xargs cksum";

on_stores!(a_deleted_user_comes_back_whole: sqlite = Sqlite, cluster = Cluster);
fn a_deleted_user_comes_back_whole(store: StoreKind) {
    let volume = TestVolume::new(store);
    let mount = volume.mount(&[]);
    mount.shell(
        "mkdir -p big/ann/d/e; cd big/ann; echo text >d/f; ln d/f link; ln -s d/f soft; mkfifo pipe; seq 500000 >long
         truncate -s 1T sparse; echo end >>sparse; chmod 4711 long; chmod 2750 d; touch -d 2001-02-03 d/f d/e",
    );
    rustix::fs::setxattr(mount.path("big/ann/link"), "user.long", &[7; 3000], XattrFlags::empty()).unwrap();
    volume.run("quota", &["/big/ann", "--entries", "3"]);
    let before = mount.shell(&format!("cd big/ann; {LISTING}"));
    volume.run("snapshot create", &["s"]);
    mount.shell("rm -r big/ann");

    assert_eq!(report(&volume, "restore", &["/big/ann", "--at", "s", "--dry-run"])["created"], 9);
    assert!(!mount.path("big/ann").exists());
    assert_eq!(report(&volume, "restore", &["/big/ann", "--at", "s"])["created"], 9);
    eventually("the mount shows it", || mount.path("big/ann").exists());
    assert_eq!(mount.shell(&format!("cd big/ann; {LISTING}")), before);
    assert_eq!(mount.shell("tail -c 4 big/ann/sparse"), "end\n");
    assert!(mount.path("big/ann/sparse").metadata().unwrap().blocks() < 100);
    assert_eq!(rustix::fs::getxattr(mount.path("big/ann/d/f"), "user.long", &mut [0; 4000][..]), Ok(3000));
    assert_eq!(std::fs::write(mount.path("big/ann/more"), "").unwrap_err().raw_os_error(), Some(libc::EDQUOT));
    assert_eq!(report(&volume, "restore", &["/big/ann", "--at", "s"])["unchanged"], 9);
}

#[test]
fn what_no_window_would_keep_is_overwritten_only_by_force() {
    let volume = TestVolume::new(StoreKind::Sqlite);
    let filer = volume.open();
    ["/d/changed", "/d/same"].iter().for_each(|file| put(&filer, file, b"old"));
    let at = snapshot(&filer, "s");
    ["/d/changed", "/d/new/file", "/copy/own"].iter().for_each(|file| put(&filer, file, b"new"));
    let before = picture(&filer, None);
    let refusal = volume.refusal("restore", &["/d", "--at", "s"]);
    assert!(refusal.contains("replace 1 and remove 2") && refusal.contains("--force"), "{refusal}");
    assert!(volume.refusal("restore", &["/d/same", "--at", "s", "--to", "/d", "--force"]).contains("a directory"));
    assert!(volume.refusal("restore", &["/d/new", "--at", "s"]).contains("/d/new at "));
    assert_eq!(picture(&filer, None), before);

    volume.run("restore", &["/d", "--at", "s", "--to", "/copy"]);
    volume.run("restore", &["/d", "--at", "s", "--force"]);
    let (then, now) = (picture(&filer, Some(at)), picture(&filer, None));
    assert!(
        ["/copy/changed", "/d/changed"].iter().all(|file| now[&path(file)].looks == then[&path("/d/changed")].looks)
    );
    assert!(now.contains_key(&path("/copy/own")) && !now.contains_key(&path("/d/new")));
}

#[test]
fn the_whole_volume_goes_back_and_what_that_replaces_stays_in_history() {
    let volume = keeping(StoreKind::Sqlite, "1h");
    let filer = volume.open();
    put(&filer, "/big/ann/f", b"old");
    let then = moment();
    ["/big/ann/f", "/big/bob/f"].iter().for_each(|file| put(&filer, file, b"new"));
    let later = moment();
    volume.run("restore", &["/", "--at", &then.to_string()]);
    let looks = |at| Vec::from_iter(picture(&filer, at).into_iter().map(|(place, item)| (place, item.looks)));
    assert_eq!(looks(None), looks(Some(then)));
    assert_eq!(content(&filer, later, "/big/bob/f").unwrap(), b"new");
}
