//! Corners of content and of orphans that random operations seldom reach.

use std::time::Duration;

use vastfs::error::Error;
use vastfs::filer::rows::{CHUNK_BYTES, SPAN_BYTES, Timestamp, kind};
use vastfs::filer::{Changes, Filer, Handle, MAX_FILE_BYTES, New, Position, XattrMode};

use super::client::{Client, noise, whole};
use super::tap::{Fate, Wire, under};
use crate::volume::{StoreKind, TestVolume};

/// More spans than one commit deletes, each with `old` at its start.
fn scatter(handle: &Handle) {
    (0..300).for_each(|span| _ = handle.write(Position::At(span * SPAN_BYTES), b"old", false).unwrap());
    handle.flush().unwrap();
}

fn resize(filer: &Filer, handle: &Handle, size: u64) {
    filer.transact(|txn| txn.change(handle.ino(), &Changes { size: Some(size), ..Changes::default() })).unwrap();
}

#[test]
fn a_truncation_that_was_cut_short_brings_no_bytes_back() {
    let volume = TestVolume::new(StoreKind::Sqlite);
    let filer = volume.open();
    let handle = filer.create("/file").unwrap();
    scatter(&handle);
    resize(&filer, &handle, 0);
    assert!(filer.node("/file").unwrap().file().unwrap().stale_tail);
    filer.transact(|txn| txn.edit(handle.ino(), |edit| edit.write(299 * SPAN_BYTES + 3, b"new"))).unwrap();
    assert_eq!(handle.read(299 * SPAN_BYTES, 100).unwrap().concat(), b"\0\0\0new");
    assert_eq!(handle.seek(0, true), Ok(299 * SPAN_BYTES + 3));
}

#[test]
fn a_file_reaches_the_largest_size_and_no_further() {
    let volume = TestVolume::new(StoreKind::Sqlite);
    let filer = volume.open();
    let handle = filer.create("/file").unwrap();
    handle.write(Position::At(MAX_FILE_BYTES - 3), b"end", false).unwrap();
    for position in [Position::End, Position::At(MAX_FILE_BYTES), Position::At(u64::MAX)] {
        assert_eq!(handle.write(position, b"!", false), Err(Error::TooLarge));
    }
    assert_eq!(handle.allocate(1, MAX_FILE_BYTES, false, true), Err(Error::TooLarge));
    assert_eq!(handle.read(MAX_FILE_BYTES - 4, u64::MAX).unwrap().concat(), b"\0end");
    assert_eq!(handle.allocate(0, MAX_FILE_BYTES, true, false).unwrap().file().unwrap().filled, 0);
}

#[test]
fn a_hole_is_made_whole_or_refused() {
    let volume = TestVolume::new(StoreKind::Sqlite);
    let filer = volume.open();
    let handle = filer.create("/file").unwrap();
    (0..16_385).for_each(|span| _ = handle.write(Position::At(span * SPAN_BYTES), b"old", false).unwrap());
    assert_eq!(handle.allocate(1, MAX_FILE_BYTES - 1, true, false), Err(Error::TooLarge));
    assert_eq!(handle.seek(3, true), Ok(SPAN_BYTES));
    assert_eq!(handle.allocate(1, 16_384 * SPAN_BYTES - 1, true, false).unwrap().file().unwrap().filled, 4);
    assert_eq!(handle.seek(1, true), Ok(16_384 * SPAN_BYTES));
}

#[test]
fn punching_many_holes_keeps_the_extents_of_a_chunk_bounded() {
    let volume = TestVolume::new(StoreKind::Sqlite);
    let filer = volume.open();
    let mut content = noise(1, CHUNK_BYTES as usize);
    filer.put("/file", &content).unwrap();
    let ino = filer.node("/file").unwrap().ino;
    let holes = (0..1500).map(|hole| hole * 100);
    holes.clone().for_each(|at| content[at as usize] = 0);
    let punch = |txn: &mut vastfs::filer::Txn<'_>| {
        txn.urgent = true;
        let node = txn.edit(ino, |edit| holes.clone().try_for_each(|at| edit.punch(at, at + 1)))?;
        txn.extents(&node, 0)
    };
    assert!(filer.transact(punch).unwrap().len() <= 1024);
    assert!(filer.cat("/file").unwrap() == content);
}

#[test]
fn a_file_that_is_half_reaped_can_be_neither_opened_nor_linked() {
    let volume = TestVolume::new(StoreKind::Sqlite);
    let filer = Wire::default().open(&volume);
    let long_ago = |txn: &mut vastfs::filer::Txn<'_>| {
        txn.now = Timestamp(0);
        let ino = txn.create_unnamed(vastfs::filer::rows::Ino::ROOT, &New::file(0o600))?.ino;
        txn.edit(ino, |edit| edit.write(SPAN_BYTES, b"text"))
    };
    let node = filer.transact(long_ago).unwrap();
    let erases = |commit: &vastfs::store::Commit| commit.writes.iter().any(|(key, _)| key.kind() == kind::ORPHAN);
    let rule = move |_, commits: &[_]| if commits.iter().any(erases) { Fate::NeverArrives } else { Fate::Passes };
    let _ = under(rule, || filer.reap_orphans(Duration::ZERO));
    assert_eq!(filer.open(node.ino, node.inode.generation).err(), Some(Error::Stale));
    let root = filer.node("/").unwrap().ino;
    assert_eq!(filer.transact(|txn| txn.link(node.ino, root, b"back")), Err(Error::Stale));
}

#[test]
fn a_file_that_was_replaced_can_still_be_read_through_its_handle() {
    let volume = TestVolume::new(StoreKind::Sqlite);
    let filer = volume.open();
    filer.put("/big/file", b"old").unwrap();
    filer.put("/big/draft", b"new").unwrap();
    let handle = filer.open_file("/big/file").unwrap();
    filer.mv("/big/draft", "/big/file", vastfs::filer::Rename::Replace).unwrap();
    assert_eq!(filer.reap_orphans(Duration::ZERO), Ok(true));
    assert_eq!((whole(&handle).unwrap(), filer.cat("/big/file").unwrap()), (b"old".into(), b"new".into()));
}

#[test]
fn bad_names_are_refused() {
    let volume = TestVolume::new(StoreKind::Sqlite);
    let filer = volume.open();
    for dir in ["/", "/big"].map(|path| filer.node(path).unwrap().ino) {
        let errno = |name: &[u8]| filer.transact(|txn| txn.create(dir, name, &New::file(0))).unwrap_err().errno();
        assert_eq!([&b""[..], b".", b"..", b"a/b", b"a\0"].map(errno), [libc::EINVAL; 5]);
        assert_eq!(errno(&[b'n'; 256]), libc::ENAMETOOLONG);
    }
}

#[test]
fn the_attributes_of_a_file_stay_few_enough_for_one_commit_to_delete() {
    let volume = TestVolume::new(StoreKind::Sqlite);
    let filer = volume.open();
    let ino = filer.create("/file").unwrap().ino();
    let set = |n: u8, len| {
        filer.transact(|txn| txn.set_xattr(ino, &[b'a' + n], Some(&vec![n; len]), XattrMode::Any)).map(drop)
    };
    (0..16).for_each(|n| set(n, 64 << 10).unwrap());
    assert!(matches!(set(16, 129), Err(Error::Full(_))));
    assert_eq!([set(16, 128), set(0, 1000), set(17, 129)], [Ok(()), Ok(()), Ok(())]);
}

#[test]
fn inodes_read_in_bulk_are_those_read_one_by_one() {
    let volume = TestVolume::new(StoreKind::Sqlite);
    let filer = volume.open();
    let mut inos = Vec::from_iter((0..60).map(|i| filer.create(&format!("/file-{i}")).unwrap().ino()));
    inos.extend([inos[3], filer.node("/big").unwrap().ino, vastfs::filer::rows::Ino(inos[59].0 + 1)]);
    inos.drain(40..55);
    let read = |bulk| {
        filer.read(|txn| {
            txn.bulk = bulk;
            txn.find_nodes(&inos)
        })
    };
    assert_eq!(read(true).unwrap().iter().flatten().count(), inos.len() - 1);
    assert_eq!(read(true), read(false));
}
