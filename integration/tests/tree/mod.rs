//! `scan`, `convert`, `rm`, `usage` and `quota`, and the trees that their tests build and recount.

mod convert;
mod quota;
mod rates;
mod remove;
mod scan;
mod usage;

use std::collections::BTreeMap;

use vastfs::error::Result;
use vastfs::filer::rows::{Ino, Kind};
use vastfs::filer::{Filer, New, Node, Scan, Txn};
use vastfs::settings::VolumePath;

use crate::volume::{TestVolume, path};

fn make_directory(filer: &Filer, at: &str) -> Ino {
    filer.make_directories(&path(at), &New::directory(0o755)).unwrap().pop().unwrap().ino
}

fn make_file(txn: &mut Txn<'_>, dir: Ino, name: &[u8], bytes: &[u8]) -> Result<Node> {
    let file = txn.create(dir, name, &New::file(0o644))?;
    txn.edit(file.ino, |edit| edit.write(0, bytes))
}

/// Makes `user0` and so on, each with a file `note` of five bytes. Returns their names, sorted.
fn make_users(filer: &Filer, at: &str, count: usize) -> Vec<String> {
    let (dir, mut names) = (make_directory(filer, at), Vec::from_iter((0..count).map(|i| format!("user{i}"))));
    let make = |txn: &mut Txn<'_>, names: &[String]| {
        names.iter().try_for_each(|name| {
            let user = txn.create(dir, name.as_bytes(), &New::directory(0o755))?;
            make_file(txn, user.ino, b"note", b"hello").map(drop)
        })
    };
    filer.transact_batches(vec![&names], make, |()| filer.wait_for_inbox().unwrap()).unwrap();
    names.sort();
    names
}

fn find(filer: &Filer, at: &str) -> Result<Node> {
    vastfs::admin::tree::find(filer, &path(at))
}

/// Every inode below a path, found by scanning and then looked up by name.
fn survey(filer: &Filer, top: &VolumePath) -> BTreeMap<VolumePath, Node> {
    let dir = vastfs::admin::tree::find(filer, top).unwrap();
    let (mut scan, mut found) = (Scan::of(&dir, (0, 1)).unwrap(), BTreeMap::new());
    while let Some(page) = scan.next_page(filer).unwrap() {
        for (name, entry) in page {
            let node = filer.read_fresh(|txn| txn.lookup(dir.ino, &name)).unwrap().unwrap();
            assert!(found.insert(top.join(&name), node).is_none(), "{} came twice", top.join(&name));
            if entry.kind == Kind::Directory {
                found.extend(survey(filer, &top.join(&name)));
            }
        }
    }
    found
}

fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines = Vec::from_iter(text.lines());
    lines.sort_unstable();
    lines
}

fn report(volume: &TestVolume, command: &str, arguments: &[&str]) -> serde_json::Value {
    serde_json::from_str(&volume.run(command, &[arguments, &["--json"]].concat())).unwrap()
}

/// Bytes and entries, as `vastfs usage` reports them.
fn usage_of(volume: &TestVolume, at: &str) -> (u64, u64) {
    let found = report(volume, "usage", &[at]);
    (found["bytes"].as_u64().unwrap(), found["entries"].as_u64().unwrap())
}

/// Gives `/pool/fast` a store of its own, in which `/pool/fast/big` is super-large.
fn add_store(volume: &TestVolume) {
    let table = "[sqlite.fast]\npath = \"fast.db\"\nlocation = \"/pool/fast\"\nsuperLargeDirectories = [\"/big\"]\n";
    volume.edit_settings(|text| text + table);
}
