//! Files directly under `/big`, with a record of what each must hold, and content to fill them with.

use std::collections::BTreeMap;
use std::time::Duration;

use indicatif::ProgressBar;
use vastfs::error::Result;
use vastfs::filer::compact::{self, Report, Tuning};
use vastfs::filer::rows::{Extent, PackRow, SPAN_BYTES, Source};
use vastfs::filer::{Filer, Handle, New, Node, Position, Volume};
use vastfs::packs::{Frame, PackId};

use crate::volume::path;

pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// It compresses to about half, and has nothing in common with that of another seed.
pub fn text(seed: u64, len: usize) -> Vec<u8> {
    noise(seed, len).iter().map(|byte| b'a' + byte % 16).collect()
}

pub fn edited(original: &[u8], version: usize) -> Vec<u8> {
    let at = version * 7919 % original.len();
    [&original[..at], format!("version {version}").as_bytes(), &original[at..]].concat()
}

pub fn try_compact(filer: &Filer, full: bool) -> Result<Report> {
    compact::compact(filer, full, Tuning { grace: Duration::ZERO, ..Tuning::default() }, &ProgressBar::hidden())
}

#[track_caller]
pub fn compact_fully(filer: &Filer) -> Report {
    try_compact(filer, true).unwrap()
}

pub fn pack_files(filer: &Filer) -> Vec<PackId> {
    let mut packs = Vec::new();
    let mut note = |id| {
        packs.push(id);
        Ok(())
    };
    filer.packs.root.list(&mut note).unwrap();
    packs.sort();
    packs
}

pub fn pack_rows(filer: &Filer) -> Vec<(PackId, PackRow)> {
    let mut rows = Vec::new();
    let note = |id, row| {
        rows.push((id, row));
        Ok(())
    };
    compact::each_pack(filer, note).unwrap();
    rows
}

pub fn stored_bytes(filer: &Filer) -> u64 {
    pack_files(filer).into_iter().filter_map(|id| filer.packs.root.size(id).unwrap()).sum()
}

pub fn pack_bytes(filer: &Filer, id: PackId) -> Vec<u8> {
    filer.packs.root.read(id, 0, filer.packs.root.size(id).unwrap().unwrap() as usize).unwrap().into()
}

pub fn node(filer: &Filer, name: &str) -> Node {
    filer.read_fresh(|txn| txn.resolve(&path(&format!("/big/{name}")))).unwrap()
}

pub fn open(volume: &Volume, name: &str) -> Handle {
    let node = node(volume, name);
    volume.hold(node.ino, node.inode.generation)
}

pub fn frames(filer: &Filer, name: &str) -> Vec<Frame> {
    let node = node(filer, name);
    let spans = 0..node.size().div_ceil(SPAN_BYTES);
    let extents = spans.flat_map(|span| {
        filer.read_fresh(|txn| txn.peek_node(node.ino).and_then(|node| txn.extents(&node, span))).unwrap()
    });
    let frame =
        |extent: Extent| if let Source::Pack(frame) = extent.source { frame } else { panic!("{name} is in the inbox") };
    extents.map(frame).collect()
}

pub fn read(filer: &Filer, name: &str) -> Result<Vec<u8>> {
    let name = path(&format!("/big/{name}"));
    filer.read(|txn| txn.resolve(&name).and_then(|node| txn.read(&node, 0, u64::MAX))).map(|pieces| pieces.concat())
}

#[derive(Default)]
pub struct Files(pub BTreeMap<String, Vec<u8>>);

impl Files {
    /// Two packs of small files, of which some are equal and a third have been deleted.
    pub fn assorted(volume: &Volume) -> Self {
        let mut files = Self::default();
        for i in 0..12 {
            files.put(volume, &format!("f{i}"), text(i % 8, 3000));
            if i % 6 == 5 {
                volume.drain_inbox().unwrap();
            }
        }
        (0..12).step_by(3).for_each(|i| files.remove(volume, &format!("f{i}")));
        files
    }

    pub fn put(&mut self, volume: &Volume, name: &str, content: Vec<u8>) {
        let create = |txn: &mut vastfs::filer::Txn<'_>| {
            let big = txn.resolve(&path("/big"))?;
            txn.create(big.ino, name.as_bytes(), &New::file(0o644))
        };
        volume.transact(create).unwrap();
        self.0.insert(name.into(), Vec::new());
        self.write(volume, name, 0, &content);
    }

    pub fn write(&mut self, volume: &Volume, name: &str, offset: usize, bytes: &[u8]) {
        let handle = open(volume, name);
        handle.write(Position::At(offset as u64), bytes, false).unwrap();
        handle.flush().unwrap();
        let content = self.0.get_mut(name).unwrap();
        content.resize(content.len().max(offset + bytes.len()), 0);
        content[offset..][..bytes.len()].copy_from_slice(bytes);
    }

    pub fn remove(&mut self, volume: &Volume, name: &str) {
        volume.transact(|txn| txn.resolve(&path("/big")).and_then(|big| txn.unlink(big.ino, name.as_bytes()))).unwrap();
        volume.reap_orphans(Duration::ZERO).unwrap();
        self.0.remove(name);
    }

    /// Reads every file from the packs themselves, past all caches.
    #[track_caller]
    pub fn verify(&self, filer: &Filer) {
        filer.packs.root.release();
        for (name, content) in &self.0 {
            assert!(read(filer, name).unwrap() == *content, "{name} differs");
            frames(filer, name).into_iter().for_each(|frame| drop(filer.packs.read_uncached(frame).unwrap()));
        }
    }
}
