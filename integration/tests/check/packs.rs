//! Packs and inbox rows that are damaged on purpose, and what the command says of them.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use serde_json::Value;
use vastfs::admin::check::{self, Problem, Status};
use vastfs::filer::rows::{self, Body, Source, kind};
use vastfs::filer::{Filer, history};
use vastfs::packs::Frame;

use super::{content, damage, finds_and_mends, node, noise, overwrite, overwrite_versioned, populate, put, repair};
use crate::volume::{StoreKind, TestVolume, path};

fn first_frame(filer: &Filer, at: &str) -> Frame {
    match filer.read_fresh(|txn| txn.resolve(&path(at)).and_then(|file| txn.extents(&file, 0))).unwrap()[0].source {
        Source::Pack(frame) => frame,
        Source::Inbox(_) => panic!("{at} is not packed"),
    }
}

fn pack_file(test: &TestVolume, frame: Frame) -> PathBuf {
    test.file("data/packs").join(frame.pack.file_name())
}

fn flip(test: &TestVolume, frame: Frame, offset: u64) {
    let (file, mut byte) = (fs::File::options().read(true).write(true).open(pack_file(test, frame)).unwrap(), [0]);
    file.read_exact_at(&mut byte, offset).unwrap();
    file.write_all_at(&[byte[0] ^ 1], offset).unwrap();
}

/// The exit code, and the paths of the damage that is left.
pub fn fsck(test: &TestVolume, arguments: &[&str]) -> (i32, Vec<String>) {
    let output = test.command("fsck", arguments).arg("--json").output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let left = report["findings"].as_array().unwrap().iter().filter(|finding| finding["status"] == "damaged");
    assert_eq!(report["summary"]["damage"], left.clone().count());
    let mut paths = Vec::from_iter(left.filter_map(|finding| finding["path"].as_str().map(String::from)));
    paths.sort();
    (output.status.code().unwrap(), paths)
}

#[test]
fn flipped_bits_name_their_files_and_no_others() {
    let test = TestVolume::new(StoreKind::Sqlite);
    let volume = test.open();
    populate(&volume);
    put(&volume, "/big/bob/line\nbreak", &noise(400));
    volume.drain_inbox().unwrap();
    for at in ["/big/bob/line\nbreak", "/plain/large"] {
        let frame = first_frame(&volume, at);
        flip(&test, frame, u64::from(frame.offset) + 50);
    }
    volume.close().unwrap();
    assert_eq!(fsck(&test, &[]), (0, vec![]));
    let named = (3, vec![r"/big/bob/line\nbreak".into(), "/plain/large".into()]);
    assert_eq!(fsck(&test, &["--data"]), named);
    assert_eq!(fsck(&test, &["--data", "--repair"]), named, "the sound parts of a damaged file are kept");

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let unread = test.command("fsck", &["--data"]).stdout(writer).output().unwrap();
    assert_eq!((unread.status.code(), &unread.stderr[..]), (Some(3), &[][..]));

    test.run("rm", &["/big/bob"]);
    test.run("rm", &["/plain/large"]);
    assert!(test.run("fsck", &["--data"]).starts_with("clean: 3 files"));
}

#[test]
fn a_missing_pack_names_files_of_the_present_and_of_history() {
    let test = TestVolume::with(StoreKind::Sqlite, true, &["/big"]);
    let volume = test.open();
    put(&volume, "/big/ann/kept", &noise(100));
    put(&volume, "/big/ann/gone", &noise(200));
    volume.drain_inbox().unwrap();
    put(&volume, "/big/ann/sound", &noise(300));
    volume.drain_inbox().unwrap();
    history::create_snapshot(&volume, Some("then")).unwrap();
    let ann = node(&volume, "/big/ann").ino;
    volume.transact(|txn| txn.unlink(ann, b"gone")).unwrap();
    assert_eq!(check::findings(&volume, true).unwrap(), []);

    volume.packs.root.delete(first_frame(&volume, "/big/ann/kept").pack).unwrap();
    let mut lines = Vec::from_iter(damage(&volume, false).iter().map(ToString::to_string));
    lines.sort();
    let starts = ["damaged: /big/ann/gone: an old version", "damaged: /big/ann/kept: its content", "damaged: pack"];
    assert!(lines.len() == 3 && lines.iter().zip(starts).all(|(line, start)| line.starts_with(start)), "{lines:#?}");
}

#[test]
fn what_can_be_read_of_a_pack_with_no_index_is_stored_afresh() {
    let test = TestVolume::new(StoreKind::Sqlite);
    let volume = test.open();
    put(&volume, "/first", &noise(100));
    put(&volume, "/second", &noise(200));
    volume.drain_inbox().unwrap();
    let mut files = ["/first", "/second"].map(|at| (first_frame(&volume, at), at, content(&volume, at)));
    files.sort();
    let [(frame, whole, bytes), (last, cut, _)] = files;
    fs::File::options().write(true).open(pack_file(&test, frame)).unwrap().set_len(u64::from(last.offset) + 9).unwrap();
    volume.close().unwrap();

    let both = (3, vec!["/first".into(), "/second".into()]);
    assert_eq!((fsck(&test, &["--repair", "--dry-run"]), fsck(&test, &[])), (both.clone(), both));
    assert_eq!(fsck(&test, &["--repair"]), (3, vec![cut.into()]));
    test.run("rm", &[cut]);
    assert_eq!(fsck(&test, &["--repair"]), (0, vec![]));
    assert!(test.run("fsck", &["--data"]).contains("unknown to the store, and is kept"));
    assert_eq!(content(&test.open(), whole), bytes);
}

#[test]
fn packs_and_their_rows_are_matched() {
    let test = TestVolume::new(StoreKind::Sqlite);
    let volume = test.open();
    populate(&volume);
    let frame = first_frame(&volume, "/plain/c");
    overwrite(&volume, rows::pack_key(kind::PACK, frame.pack), None);
    finds_and_mends(&volume, Problem::UnregisteredPack, "");

    // An extent that has passed from one inode to another would be lost at the next compaction.
    put(&volume, "/thief", &noise(300));
    let mut thief = node(&volume, "/thief");
    thief.inode.body = Body::File(node(&volume, "/plain/c").file().unwrap().clone());
    overwrite_versioned(&volume, thief.ino.key(kind::INODE), &thief.inode.encode(thief.ino.partition()));
    finds_and_mends(&volume, Problem::UnlistedContent, "/thief");
    assert_eq!(content(&volume, "/thief"), noise(300));

    let stray = test.file("data/packs/0000000abc.pack");
    fs::copy(pack_file(&test, frame), &stray).unwrap();
    let found = repair(&volume);
    assert_eq!((found.len(), found[0].problem, found[0].status), (1, Problem::UnknownPack, Status::Note));
    assert!(stray.exists());

    overwrite(&volume, rows::pack_key(kind::PACK, vastfs::packs::PackId(7)), Some(rows::PackRow::new(9, 9).encode()));
    finds_and_mends(&volume, Problem::MissingPack, "");
}

#[test]
fn a_missing_inbox_row_names_its_file() {
    let test = TestVolume::new(StoreKind::Sqlite);
    let volume = test.open();
    let ino = put(&volume, "/fresh", b"not packed yet");
    volume.abandon().unwrap();
    let volume = test.open();
    assert_eq!(check::findings(&volume, true).unwrap(), []);
    let Source::Inbox(blob) = node(&volume, "/fresh").file().unwrap().extents[0].source else { panic!("packed") };
    overwrite(&volume, ino.inbox_key(0, blob), None);
    assert_eq!(fsck(&test, &[]), (3, vec!["/fresh".into()]));
}
