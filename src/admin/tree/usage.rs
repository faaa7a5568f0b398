//! The usage of any path: a directory's own total, and whatever below it no total counts.

use std::collections::HashSet;

use super::{directories_within, find, super_large_within};
use crate::error::Result;
use crate::filer::rows::{Body, Ino, Usage};
use crate::filer::{Filer, Node, Scan};
use crate::settings::VolumePath;

const ONE_NAME: Usage = Usage { bytes: 0, entries: 1 };

/// The sizes of the files and the number of names below a directory, or those of a file itself. `counted` hears how many
/// children of super-large directories each step has added up.
pub fn usage(filer: &Filer, path: &VolumePath, counted: impl Fn(u64)) -> Result<Usage> {
    let top = find(filer, path)?;
    if !top.is_directory() {
        return Ok(ONE_NAME + content(&top));
    }
    filer.settle_usage()?;
    let super_large = super_large_within(filer, path)?;
    let mut sum = total(filer, top.ino)?;
    let locations = filer.state().volume.locations.clone();
    for root in directories_within(filer, path, &locations)? {
        if root.ino != top.ino && root.ino == Ino::root_of(root.ino.store()) {
            sum = sum + ONE_NAME + total(filer, root.ino)?;
        }
    }
    super_large.iter().try_fold(sum, |sum, dir| Ok(sum + hashed_total(filer, dir, &counted)?))
}

fn content(node: &Node) -> Usage {
    match &node.inode.body {
        Body::File(file) => Usage { bytes: file.size as i64, entries: 0 },
        Body::Directory(dir) => dir.total,
        _ => Usage::default(),
    }
}

/// What a quota on the directory counts, once usage has been settled. Only outside users' folders does it take a walk.
pub fn total(filer: &Filer, dir: Ino) -> Result<Usage> {
    if !filer.read_fresh(|txn| txn.is_in_user_folder(dir))? {
        filer.settle_below(vec![dir])?;
    }
    filer.read_fresh(|txn| Ok(content(&txn.peek_node(dir)?)))
}

fn hashed_total(filer: &Filer, dir: &Node, counted: impl Fn(u64)) -> Result<Usage> {
    let (mut scan, mut sum) = (Scan::of(dir, (0, 1))?.only_hashed(), Usage::default());
    // Files with several names directly in this directory.
    let mut seen = HashSet::new();
    while let Some(page) = scan.next_page(filer)? {
        let inos = page.iter().map(|(_, entry)| entry.ino).filter(|ino| ino.store() == dir.ino.store());
        for child in filer.read_nodes(&Vec::from_iter(inos))? {
            let first = child.parent().filter(|link| link.dir == dir.ino && link.hashed);
            let is_charged_here = first.is_some_and(|link| link.count == 1 || seen.insert(child.ino));
            sum = sum + ONE_NAME + if is_charged_here { content(&child) } else { Usage::default() };
        }
        counted(page.len() as u64);
    }
    Ok(sum)
}
