//! Super-large directories and the locations of stores: each is at its path, and pinned along with all above it.
//!
//! A pin that nothing needs, and a list of super-large paths that lags behind the directories, are what a change of
//! layout leaves when it is cut short. They are no damage.

use super::links::drop_names;
use super::lost::{names_among, rehome};
use super::{Check, Finding, Problem};
use crate::error::{Error, Result};
use crate::filer::rows::{Entry, Ino, Kind};
use crate::filer::{Node, Txn};
use crate::settings::VolumePath;

#[derive(PartialEq)]
enum Flaw {
    Elsewhere,
    Unpinned,
}

/// The inode at a path, and whether it and all above it are pinned. The roots of stores need not have their links.
fn follow(txn: &mut Txn<'_>, path: &VolumePath) -> Result<Option<(Node, bool)>> {
    let (mut node, mut pinned) = (txn.peek_node(Ino::ROOT)?, true);
    for name in path.names() {
        let found = if node.is_directory() { txn.slot(node.ino, name)?.entry } else { None };
        let Some(child) = found.map_or(Ok(None), |entry| txn.find_node(entry.ino))? else { return Ok(None) };
        pinned &= child.directory().is_ok_and(|dir| dir.pinned);
        node = child;
    }
    Ok(Some((node, pinned)))
}

fn examine(txn: &mut Txn<'_>, ino: Ino, path: &VolumePath) -> Result<Option<Flaw>> {
    let Some(node) = txn.find_node(ino)? else { return Ok(None) };
    let (Ok(dir), is_root) = (node.directory(), ino == Ino::root_of(ino.store())) else { return Ok(None) };
    if !is_root && dir.placement.path() != Some(path) {
        return Ok(None);
    }
    Ok(match follow(txn, path)?.filter(|(found, _)| found.ino == ino && !found.inode.links.is_empty()) {
        Some((_, pinned)) => (!pinned).then_some(Flaw::Unpinned),
        // A store that is still being attached.
        None if is_root && dir.children == 0 && dir.placement.path().is_none() && !node.inode.links.is_empty() => None,
        None => Some(Flaw::Elsewhere),
    })
}

impl Check<'_> {
    pub(super) fn layout(&self) -> Result<()> {
        let volume = self.filer.state().volume.clone();
        for (store, location) in (0..self.filer.store_count).zip(&volume.locations).skip(1) {
            self.anchored(Ino::root_of(store), location)?;
        }
        let mut claimed = Vec::new();
        self.scratch.each(
            "SELECT ino, path FROM directories WHERE path NOT NULL",
            (),
            |(ino, path): (Ino, Vec<u8>)| self.anchored(ino, claimed.push_mut(VolumePath::parse(&path)?)),
        )?;
        for path in volume.super_large.iter().filter(|path| !claimed.contains(path)) {
            let is_absent = |txn: &mut Txn<'_>| {
                Ok((txn.state.volume.super_large.contains(path) && follow(txn, path)?.is_none()).then_some(()))
            };
            if self.confirm(is_absent)?.is_some() {
                let finding = Finding::new(Problem::Layout, "the super-large directory is missing").at_path(path);
                self.conclude(finding.mended_by("make it"), || self.filer.make_super_large(path).map(|()| true))?;
            }
        }
        Ok(())
    }

    fn anchored(&self, ino: Ino, path: &VolumePath) -> Result<()> {
        let Some(flaw) = self.confirm(|txn| examine(txn, ino, path))? else { return Ok(()) };
        let (text, repair) = match flaw {
            Flaw::Elsewhere => ("the directory that the layout has at this path is not there", "put it back"),
            Flaw::Unpinned => ("it is part of the layout, but could be renamed or removed", "pin it"),
        };
        self.conclude(Finding::new(Problem::Layout, text).at_path(path).mended_by(repair), || {
            if flaw == Flaw::Elsewhere {
                self.put_back(ino, path)?;
            }
            self.filer.pin(path).map(|_| true)
        })
    }

    fn put_back(&self, ino: Ino, path: &VolumePath) -> Result<()> {
        let (parent, name) = path.split().ok_or(Error::Exists)?;
        let (dir, keys) = (self.filer.pin(&parent)?, self.scratch.names_of(ino)?);
        let link = self.filer.transact(|txn| {
            txn.admitted = true;
            let names = names_among(txn, &keys, ino)?;
            drop_names(txn, names)?;
            let slot = txn.slot(dir, name)?;
            match slot.entry {
                Some(_) => Err(Error::Exists),
                None if dir.store() == ino.store() => txn.node(ino).and_then(|node| rehome(txn, node, &slot)),
                None => txn.set_entry(&slot, Some(Entry { ino, kind: Kind::Directory })),
            }
            .map(|()| slot.link())
        })?;
        // No commit spans two stores, so the root of a store gets its link in one of its own.
        self.filer.transact(|txn| {
            let mut node = txn.node(ino)?;
            node.inode.links = vec![link];
            txn.save_quietly(&node);
            Ok(())
        })
    }
}
