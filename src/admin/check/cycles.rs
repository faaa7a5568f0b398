//! Directories that are their own ancestors. With every other inode named, only they can be out of the root's reach.

use std::collections::HashSet;

use super::links::drop_names;
use super::lost::{names_among, shelter};
use super::verdict::checked_node;
use super::{Check, Finding, Problem};
use crate::error::Result;
use crate::filer::Txn;
use crate::filer::rows::Ino;

fn is_own_ancestor(txn: &mut Txn<'_>, start: Ino) -> Result<bool> {
    let (mut ino, mut passed) = (start, HashSet::new());
    while ino != Ino::ROOT && passed.insert(ino) {
        let Some(link) = txn.find_node(ino)?.and_then(|node| node.inode.links.first().copied()) else {
            return Ok(false);
        };
        ino = link.dir;
    }
    Ok(ino == start)
}

impl Check<'_> {
    /// Climbs from each directory that has subdirectories, and marks the way, so that none is passed twice.
    pub(super) fn cycles(&self) -> Result<()> {
        let scratch = &self.scratch;
        scratch.each("SELECT DISTINCT parent FROM directories WHERE parent NOT NULL", (), |(start,): (Ino,)| {
            let mut ino = start;
            while scratch.run("INSERT OR IGNORE INTO climbed VALUES (?, ?)", (ino, start))? == 1 {
                match scratch.first("SELECT parent FROM directories WHERE ino = ?", (ino,))? {
                    Some((Some(parent),)) => ino = parent,
                    _ => return Ok(()),
                }
            }
            let climber = scratch.first("SELECT start FROM climbed WHERE ino = ?", (ino,))?;
            if climber == Some((start,)) { self.cycle(ino) } else { Ok(()) }
        })
    }

    fn cycle(&self, ino: Ino) -> Result<()> {
        let keys = self.scratch.names_of(ino)?;
        self.judge(|txn| {
            let (Some(node), true) = (checked_node(txn, ino)?, is_own_ancestor(txn, ino)?) else { return Ok(None) };
            let names = names_among(txn, &keys, ino)?;
            let finding = Finding::new(Problem::Cycle, "the directory is inside itself, out of the root's reach");
            Ok(finding.at(ino).mend("move it to lost+found", |txn| drop_names(txn, names).and(shelter(txn, node))))
        })
    }
}
