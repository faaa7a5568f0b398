//! What compaction saves, and what reading costs afterwards.

use std::collections::BTreeSet;
use std::io::Write;
use std::process::{Command, Stdio};

use vastfs::filer::compact::space;
use vastfs::filer::rows::{Source, Stamp};

use super::files::*;
use super::tap::{Call, Tap};
use crate::volume::{StoreKind, TestVolume};

#[test]
fn similar_files_that_arrive_apart_meet_and_the_sums_add_up() {
    let test = TestVolume::new(StoreKind::Sqlite);
    let (volume, mut files) = (test.open(), Files::default());
    for version in 0..3 {
        (0..20).for_each(|i| files.put(&volume, &format!("f{i}.{version}"), edited(&noise(i, 20_000), version)));
        let before = node(&volume, "f0.0").inode;
        try_compact(&volume, false).unwrap();
        let after = node(&volume, "f0.0").inode;
        assert_eq!((before.mtime, before.ctime), (after.mtime, after.ctime));
    }
    files.put(&volume, "copy", files.0["f3.1"].clone());
    assert!(space(&volume).unwrap().stored_bytes < 500_000);
    compact_fully(&volume);
    let (space, logical) = (space(&volume).unwrap(), files.0.values().map(|content| content.len() as u64).sum());
    assert_eq!((space.packs, space.logical_bytes, space.garbage_bytes), (1, logical, 0));
    assert_eq!((space.stored_bytes, space.saved_by_deduplication), (stored_bytes(&volume), 20_009));
    assert_eq!(space.stored_bytes + space.saved_by_deduplication + space.saved_by_compression, logical);
    assert!(space.stored_bytes < 420_000, "{space:?}");
    files.verify(&volume);
}

#[test]
fn equal_large_files_are_kept_once_and_in_order() {
    let test = TestVolume::new(StoreKind::Sqlite);
    let (volume, mut files) = (test.open(), Files::default());
    for name in ["one", "two"] {
        files.put(&volume, name, noise(1, 5 << 20));
        try_compact(&volume, false).unwrap();
    }
    let chunks = frames(&volume, "one");
    assert_eq!(chunks, frames(&volume, "two"));
    assert!(stored_bytes(&volume) < (5 << 20) + 2000);
    assert!(chunks.windows(2).filter(|pair| pair[0].end() != u64::from(pair[1].offset)).count() <= 1);
    // What one of them overwrites, the other still needs.
    files.write(&volume, "one", 300_000, b"a change");
    compact_fully(&volume);
    files.verify(&volume);
    assert!(stored_bytes(&volume) < (5 << 20) + 2000);
}

#[test]
fn overwritten_parts_of_blobs_are_dropped() {
    let test = TestVolume::new(StoreKind::Sqlite);
    let (volume, mut files) = (test.open(), Files::default());
    files.put(&volume, "file", noise(1, 1_200_000));
    (0..12).for_each(|i| files.write(&volume, "file", i * 100_000 + 1000, &noise(i as u64 + 2, 50_000)));
    try_compact(&volume, false).unwrap();
    assert!(stored_bytes(&volume) < 1_210_000);
    files.verify(&volume);
}

#[test]
fn a_tiny_file_shares_its_frame_with_few_others() {
    let test = TestVolume::new(StoreKind::Sqlite);
    let (volume, mut files) = (test.open(), Files::default());
    (0..96).for_each(|i| files.put(&volume, &format!("f{i}"), text(i, 200)));
    compact_fully(&volume);
    let frames = files.0.keys().map(|name| match node(&volume, name).file().unwrap().extents[0].source {
        Source::Pack(frame) => frame,
        Source::Inbox(_) => panic!("{name} is not packed"),
    });
    assert_eq!(BTreeSet::from_iter(frames).len(), 3);
    files.verify(&volume);
}

#[test]
fn old_versions_stay_readable_and_share_frames() {
    let test = TestVolume::new(StoreKind::Sqlite);
    test.edit_settings(|settings| settings + "[history]\nkeep = \"1d\"\n");
    let (volume, mut files, original) = (test.open(), Files::default(), text(1, 100_000));
    files.put(&volume, "file", Vec::new());
    let versions = Vec::from_iter((10..50).map(|version| {
        files.write(&volume, "file", 0, &edited(&original, version));
        (version, Stamp::now())
    }));
    let ino = node(&volume, "file").ino;
    compact_fully(&volume);
    assert!(stored_bytes(&volume) < 160_000);
    for (version, at) in versions {
        let old = volume.read_at(at, |txn| txn.peek_node(ino).and_then(|node| txn.read(&node, 0, u64::MAX))).unwrap();
        assert!(old.concat() == edited(&original, version));
    }
}

#[test]
fn a_long_history_is_repointed_in_commits_of_bounded_size() {
    let test = TestVolume::new(StoreKind::Sqlite);
    test.edit_settings(|settings| settings + "[history]\nkeep = \"1d\"\n");
    let ((volume, tap), mut files) = (Tap::open(&test, false), Files::default());
    files.put(&volume, "file", text(1, 5000));
    volume.drain_inbox().unwrap();
    let (ino, old) = (node(&volume, "file").ino, pack_files(&volume));
    let moments = Vec::from_iter((0..300).map(|mode| {
        volume.change(ino, &vastfs::filer::Changes { mode: Some(mode), ..Default::default() }).unwrap();
        Stamp::now()
    }));
    tap.set(|call| {
        assert!(!matches!(call, Call::Commit(all) if all.iter().any(|commit| commit.writes.len() > 256)));
        Ok(())
    });
    compact_fully(&volume);
    assert!(!pack_files(&volume).contains(&old[0]));
    for at in moments {
        let old = volume.read_at(at, |txn| txn.peek_node(ino).and_then(|node| txn.read(&node, 0, u64::MAX))).unwrap();
        assert!(old.concat() == files.0["file"]);
    }
}

#[test]
fn a_trickle_of_tiny_packs_is_merged_and_seldom_rewritten() {
    let test = TestVolume::new(StoreKind::Sqlite);
    let (volume, mut files, mut written) = (test.open(), Files::default(), 0);
    for i in 0..64 {
        files.put(&volume, &format!("f{i}"), noise(i, 4000));
        written += try_compact(&volume, false).unwrap().written_bytes;
        assert!(pack_files(&volume).len() <= 8);
    }
    assert!(written < 6 * 64 * 4000, "{written}");
    files.verify(&volume);
}

fn reads_by_this_thread() -> u64 {
    let mut text = [0; 256];
    let len = std::io::Read::read(&mut std::fs::File::open("/proc/thread-self/io").unwrap(), &mut text).unwrap();
    let text = String::from_utf8_lossy(&text[..len]);
    text.lines().find_map(|line| line.strip_prefix("syscr: ")).unwrap().parse().unwrap()
}

#[test]
fn a_cold_small_file_takes_one_read() {
    let test = TestVolume::new(StoreKind::Sqlite);
    let (volume, mut files) = (test.open(), Files::default());
    (0..100).for_each(|i| files.put(&volume, &format!("f{i}"), text(i, 8000)));
    compact_fully(&volume);
    let mut seen = BTreeSet::new();
    for name in files.0.keys().filter(|name| seen.insert(frames(&volume, name))) {
        let (node, before) = (node(&volume, name), reads_by_this_thread());
        assert_eq!(volume.read(|txn| txn.read(&node, 0, 8000)).unwrap().concat(), files.0[name]);
        // The other one is the reading of the count.
        assert_eq!(reads_by_this_thread() - before, 2);
    }
    assert!(seen.len() > 3);
}

on_volumes!(a_read_decodes_a_bounded_amount);
fn a_read_decodes_a_bounded_amount(test: TestVolume) {
    let (volume, mut files, original) = (test.open(), Files::default(), text(0, 100_000));
    (0..24).for_each(|i| files.put(&volume, &format!("copy{i}"), edited(&original, i)));
    (1..60).for_each(|i| files.put(&volume, &format!("text{i}"), text(i, 6000)));
    (100..105).for_each(|i| files.put(&volume, &format!("noise{i}"), noise(i, 6000)));
    compact_fully(&volume);
    for name in files.0.keys() {
        let decoded = volume.packs.read(frames(&volume, name)[0]).unwrap().len();
        assert!(decoded <= if name.starts_with("noise") { 6000 } else { 2 << 20 }, "{name}: {decoded}");
    }
    let texts = BTreeSet::from_iter((1..60).flat_map(|i| frames(&volume, &format!("text{i}"))));
    assert!(texts.len() >= 2);
    files.verify(&volume);
}

on_volumes!(compressed_files_come_back_as_they_were);
fn compressed_files_come_back_as_they_were(test: TestVolume) {
    let (volume, mut files) = (test.open(), Files::default());
    let mut gzip = Command::new("gzip").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    gzip.stdin.take().unwrap().write_all(&text(1, 20_000)).unwrap();
    files.put(&volume, "a.gz", gzip.wait_with_output().unwrap().stdout);
    files.put(&volume, "a.zst", zstd::bulk::compress(&text(1, 20_000), 3).unwrap());
    files.put(&volume, "tiny.zst", zstd::bulk::compress(b"tiny", 3).unwrap());
    volume.drain_inbox().unwrap();
    files.put(&volume, "a.pack", pack_bytes(&volume, pack_files(&volume)[0]));
    compact_fully(&volume);
    files.verify(&volume);
}

#[test]
fn compression_can_be_changed_on_a_volume_in_use() {
    let test = TestVolume::new(StoreKind::Sqlite);
    let (volume, mut files) = (test.open(), Files::default());
    (0..20).for_each(|i| files.put(&volume, &format!("f{i}"), text(i % 10, 10_000)));
    for (from, to, bytes) in
        [("[data]", "[data]\ncompression = \"none\"", 100_000..101_000), ("none", "zstd", 45_000..60_000)]
    {
        test.edit_settings(|settings| settings.replace(from, to));
        test.run("compact", &["--full"]);
        assert!(bytes.contains(&stored_bytes(&volume)), "{to}: {}", stored_bytes(&volume));
        files.verify(&volume);
    }
}
