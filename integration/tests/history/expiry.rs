//! The retention window: what it keeps, what expires, and the space that either takes.

use std::time::Duration;

use vastfs::filer::{New, Options, Volume, compact, history};

use super::{content, expire, keeping, moment, old_rows, put, report, snapshot};
use crate::servers::eventually;
use crate::volume::{StoreKind, TestVolume, path};

fn noise(len: usize) -> Vec<u8> {
    std::iter::repeat_with(|| fastrand::u8(..)).take(len).collect()
}

#[test]
fn nothing_is_kept_without_a_window_or_a_snapshot() {
    let volume = TestVolume::new(StoreKind::Sqlite);
    let filer = volume.open();
    (0..5).for_each(|i| put(&filer, "/f", &[i]));
    assert_eq!(old_rows(&filer), 0);
    snapshot(&filer, "s");
    (0..5).for_each(|i| put(&filer, "/f", &[i]));
    assert_eq!(old_rows(&filer), 1, "only the version in the snapshot");
}

#[test]
fn history_lists_each_closed_version_of_a_deleted_path() {
    let volume = keeping(StoreKind::Sqlite, "7d");
    let mount = volume.mount(&[]);
    mount.shell("mkdir big/ann; cd big/ann; printf 1 >f; printf 22 >f; printf 333 >tmp; mv tmp f; cd ..; rm -r ann");
    let versions = report(&volume, "history", &["/big/ann/f"]);
    let versions = Vec::from_iter(versions.as_array().unwrap().iter().filter(|version| version["size"] != 0));
    let filer = volume.open();
    let read = |version: &&serde_json::Value| {
        assert!(version["until"].is_string());
        content(&filer, history::resolve(&filer, version["at"].as_str().unwrap()).unwrap(), "/big/ann/f").unwrap()
    };
    assert_eq!(Vec::from_iter(versions.iter().map(read)), [&b"1"[..], b"22", b"333"]);
    assert!(volume.run("history", &["/big/ann/f"]).starts_with("AT "));
    assert!(volume.refusal("history", &["/big/ann/other"]).contains("/big/ann/other"));
}

#[test]
fn the_window_is_stored_and_changed_only_by_settings_that_name_it() {
    let volume = keeping(StoreKind::Sqlite, "2d");
    let keep = || volume.open().state().volume.history.keep.as_secs();
    assert_eq!(keep(), 2 * 86_400);
    volume.edit_settings(|text| text.replace("keep = \"2d\"", ""));
    assert_eq!(keep(), 2 * 86_400);
    volume.edit_settings(|text| text + "keep = \"0\"\n");
    volume.run("snapshot list", &[]);
    let looking = Volume::open(volume.settings(), Options::default()).unwrap();
    assert!(!looking.state().volume.history.keep.is_zero());
    assert_eq!(keep(), 0);
}

#[test]
fn old_versions_expire_in_the_background_and_their_space_comes_back() {
    let volume = keeping(StoreKind::Sqlite, "1h");
    let filer = Volume::open(volume.settings(), Options::serving("test")).unwrap();
    let (viewed, named) = (noise(100_000), noise(100_000));
    put(&filer, "/f", &viewed);
    let held = history::resolve(&filer, &moment().to_string()).unwrap();
    put(&filer, "/f", &named);
    let at = snapshot(&filer, "s");
    (0..20).for_each(|_| put(&filer, "/f", &noise(100_000)));
    let lost = moment();
    put(&filer, "/f", b"last");
    filer.drain_inbox().unwrap();
    let stored = || {
        volume.run("compact", &[]);
        compact::space(&filer).unwrap().stored_bytes
    };
    assert!(stored() > 2_200_000);

    history::set_keep(&filer, Duration::from_millis(500)).unwrap();
    eventually("only what is held is left", || old_rows(&filer) == 2);
    assert!(stored() < 300_000);
    assert_eq!((content(&filer, held, "/f"), content(&filer, at, "/f")), (Ok(viewed), Ok(named)));
    assert!(history::resolve(&filer, &lost.to_string()).unwrap_err().to_string().contains("is not kept"));

    history::release(&filer, held).unwrap();
    history::delete_snapshot(&filer, "s", false).unwrap();
    eventually("nothing is left", || old_rows(&filer) == 0);
}

#[test]
fn compact_expires_across_many_pages() {
    let volume = TestVolume::new(StoreKind::Sqlite);
    let filer = volume.open();
    let big = filer.read(|txn| txn.resolve(&path("/big"))).unwrap().ino;
    let names = Vec::from_iter((0..2500).map(|i| format!("user{i}").into_bytes()));
    let make = |txn: &mut vastfs::filer::Txn<'_>, name: &[u8]| txn.create(big, name, &New::directory(0)).map(drop);
    filer.transact(|txn| names.iter().try_for_each(|name| make(txn, name))).unwrap();
    snapshot(&filer, "s");
    filer.transact(|txn| names.iter().try_for_each(|name| txn.rmdir(big, name).map(drop))).unwrap();
    assert_eq!((expire(&filer), old_rows(&filer)), (0, 5000));
    history::delete_snapshot(&filer, "s", false).unwrap();
    volume.run("compact", &[]);
    assert_eq!(old_rows(&filer), 0);
    eventually("history costs nothing again", || !filer.state().volume.history.ever_kept);
}

#[test]
fn a_hundred_versions_of_a_text_take_under_a_tenth_of_their_separate_size() {
    let volume = keeping(StoreKind::Sqlite, "1h");
    let (filer, mut random) = (volume.open(), fastrand::Rng::with_seed(1));
    let words =
        Vec::from_iter((0..3000).map(|_| String::from_iter((0..random.usize(2..10)).map(|_| random.lowercase()))));
    let mut text = Vec::from_iter((0..15_400).map(|_| random.choice(&words).unwrap().as_str()));
    let (mut separate, mut versions) = (0, Vec::new());
    for _ in 0..100 {
        let place = random.usize(..text.len() - 10);
        text.splice(place..place + 10, (0..10).map(|_| random.choice(&words).unwrap().as_str()));
        let bytes = text.join(" ").into_bytes();
        separate += zstd::bulk::compress(&bytes, 3).unwrap().len() as u64;
        put(&filer, "/big/ann/essay", &bytes);
        versions.push((moment(), bytes));
    }
    filer.drain_inbox().unwrap();
    volume.run("compact", &["--full"]);
    let stored = compact::space(&filer).unwrap().stored_bytes;
    println!("{stored} bytes stored, against {separate}");
    assert!(stored < separate / 10, "{stored} of {separate}");
    assert!(versions.into_iter().all(|(at, bytes)| content(&filer, at, "/big/ann/essay") == Ok(bytes)));
}

#[test]
fn every_version_of_a_file_is_packed_while_it_is_being_appended_to() {
    let volume = keeping(StoreKind::Sqlite, "1h");
    let (filer, text) = (volume.open(), noise(700));
    put(&filer, "/log", b"");
    let ino = filer.read(|txn| txn.resolve(&path("/log"))).unwrap().ino;
    let append = |len: usize| {
        filer.transact(|txn| txn.edit(ino, |edit| edit.write(edit.size(), &text[len - 1..len]))).unwrap();
        (moment(), len)
    };
    let mut versions = Vec::from_iter((1..400).map(append));
    std::thread::scope(|scope| {
        scope.spawn(|| filer.drain_inbox().unwrap());
        versions.extend((400..=700).map(append));
    });
    filer.drain_inbox().unwrap();
    let inbox = filer.store.tracked(0, vastfs::filer::rows::kind::INBOX, None).unwrap();
    assert_eq!(inbox.items, []);
    assert!(versions.into_iter().all(|(at, len)| content(&filer, at, "/log").unwrap() == text[..len]));
}
