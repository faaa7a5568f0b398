//! `fsck`, `status`, the metrics, and the steps of docs/operations.md.

mod backup;
mod live;
mod metrics;
mod packs;
mod rows;
mod status;

use std::cell::RefCell;

use indicatif::ProgressBar;
use vastfs::admin::check::{self, Finding, Problem, Status};
use vastfs::filer::rows::{Ino, Stamp, with_stamp};
use vastfs::filer::{Filer, INBOX_FILE_BYTES, New, Node, Position, Volume, XattrMode};
use vastfs::store::{Commit, Key};

use crate::volume::path;

/// Bytes that do not compress, and differ with their length.
fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(len as u64).fill(&mut bytes);
    bytes
}

fn put(volume: &Volume, at: &str, bytes: &[u8]) -> Ino {
    let at = path(at);
    let (parent, name) = at.split().unwrap();
    let dir = volume.make_directories(&parent, &New::directory(0o755)).unwrap().pop().unwrap();
    let file = volume.transact(|txn| txn.create(dir.ino, name, &New::file(0o644))).unwrap();
    let handle = volume.hold(file.ino, file.inode.generation);
    for (offset, piece) in (0..).step_by(INBOX_FILE_BYTES).zip(bytes.chunks(INBOX_FILE_BYTES)) {
        handle.write(Position::At(offset), piece, false).unwrap();
    }
    handle.flush().unwrap();
    file.ino
}

fn node(filer: &Filer, at: &str) -> Node {
    filer.read_fresh(|txn| txn.resolve(&path(at))).unwrap()
}

fn content(filer: &Filer, at: &str) -> Vec<u8> {
    filer.read_version(&node(filer, at), 0, u64::MAX).unwrap().concat()
}

const LARGE: usize = (4 << 20) + 5000;

/// A user and an ordinary folder, with a file in span rows, a hard link and an attribute in a row of its own.
fn populate(volume: &Volume) {
    put(volume, "/big/ann/books/a", &noise(100));
    put(volume, "/plain/deep/er/b", &noise(200));
    put(volume, "/plain/large", &noise(LARGE));
    let (file, dir) = (put(volume, "/plain/c", &noise(300)), node(volume, "/plain/deep").ino);
    volume.transact(|txn| txn.link(file, dir, b"c2")).unwrap();
    volume.transact(|txn| txn.set_xattr(file, b"user.long", Some(&[7; 500]), XattrMode::Any)).unwrap();
    volume.drain_inbox().unwrap();
}

/// Writes or deletes a row behind the filer's back.
fn overwrite(filer: &Filer, key: Key, value: Option<Vec<u8>>) {
    let writes = vec![(key, value.map(Into::into))];
    filer.store.commit_one(&Commit { writes, ..Commit::default() }).unwrap();
    filer.forget_cached_rows();
}

fn overwrite_versioned(filer: &Filer, key: Key, body: &[u8]) {
    overwrite(filer, key, Some(with_stamp(Stamp(0), body)));
}

fn repair(filer: &Filer) -> Vec<Finding> {
    let found = RefCell::new(Vec::new());
    let keep = |finding: &Finding| {
        found.borrow_mut().push(finding.clone());
        Ok(())
    };
    check::run(filer, check::Options { data: true, repair: true }, &ProgressBar::hidden(), &keep).unwrap();
    found.into_inner()
}

fn damage(filer: &Filer, data: bool) -> Vec<Finding> {
    check::findings(filer, data).unwrap().into_iter().filter(|finding| finding.status == Status::Damaged).collect()
}

/// The check finds `problem` at a path that ends as given, and a repair leaves no damage.
#[track_caller]
fn finds_and_mends(filer: &Filer, problem: Problem, at: &str) {
    let found = damage(filer, false);
    let is_it = |finding: &Finding| finding.problem == problem && finding.path.as_deref().unwrap_or("").ends_with(at);
    assert!(found.iter().any(is_it), "no {problem:?} at {at} in {found:#?}");
    assert_eq!(damage(filer, false), found, "a check alone changes nothing");
    let mended = repair(filer);
    assert!(mended.iter().all(|finding| finding.status != Status::Damaged), "{mended:#?}");
    assert_eq!(damage(filer, true), [], "after {mended:#?}");
}
