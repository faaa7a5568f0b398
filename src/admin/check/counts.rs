//! A directory's counts and usage total against its children.
//!
//! A directory may be too large for one transaction, so it is counted twice, and the count holds if no row differs.
//! The totals of subdirectories can change and change back without a trace, so a commit checks those in between.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use bytes::Bytes;

use super::survey::{Decoded, Topic};
use super::verdict::ATTEMPTS;
use super::{Check, Finding, Problem, unless_damaged};
use crate::error::Result;
use crate::filer::rows::{Directory, Ino, Kind, Usage, kind};
use crate::store::{Commit, Key, Outcome};

const MAX_CHECKED_SUBDIRECTORIES: usize = 1024;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
struct Counts {
    children: u64,
    subdirectories: u64,
    total: Usage,
}

impl Counts {
    fn of(dir: &Directory) -> Self {
        Self { children: dir.children, subdirectories: dir.subdirectories, total: dir.total }
    }
}

impl std::fmt::Display for Counts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { children, subdirectories, total: Usage { bytes, entries } } = self;
        write!(f, "{children} names, {subdirectories} subdirectories, and {bytes} bytes in {entries} entries")
    }
}

#[derive(Default, PartialEq)]
struct Tally {
    stored: Counts,
    counted: Counts,
    /// Of every row that was read.
    digest: u64,
    /// The rows of the directory and of its first subdirectories.
    directories: Vec<(Key, Option<Bytes>)>,
}

impl Check<'_> {
    pub(super) fn counts(&self) -> Result<()> {
        self.each_suspect(Topic::Counts, |ino| unless_damaged(self.recount(ino)).map(drop))
    }

    fn recount(&self, ino: Ino) -> Result<()> {
        for _ in 0..ATTEMPTS {
            let Some(tally) = self.tally(ino)?.filter(|tally| tally.stored != tally.counted) else { return Ok(()) };
            let held = Commit { checks: tally.directories.clone(), writes: Vec::new(), urgent: true };
            if self.filer.store.commit_one(&held)? == Outcome::Applied && self.tally(ino)?.as_ref() == Some(&tally) {
                return self.miscounted(ino, tally.stored, tally.counted);
            }
        }
        self.pass_over();
        Ok(())
    }

    fn miscounted(&self, ino: Ino, stored: Counts, counted: Counts) -> Result<()> {
        let finding = Finding::new(Problem::WrongCounts, format!("it counts {stored}, but holds {counted}")).at(ino);
        self.conclude(finding.mended_by("correct the counts"), || {
            self.filer.transact(|txn| {
                (txn.urgent, txn.admitted) = (true, true);
                if Counts::of(txn.node(ino)?.directory()?) != stored {
                    return Ok(false);
                }
                txn.update(ino, |node| {
                    let dir = node.directory_mut()?;
                    Counts { children: dir.children, subdirectories: dir.subdirectories, total: dir.total } = counted;
                    Ok(())
                })?;
                Ok(true)
            })
        })
    }

    /// `None` if it is no directory.
    fn tally(&self, ino: Ino) -> Result<Option<Tally>> {
        let key = ino.key(kind::INODE);
        let Some(value) = self.filer.store.get_one(&key)? else { return Ok(None) };
        let Decoded::Inode(node) = self.decode(&key, &value)? else { return Ok(None) };
        let Ok(dir) = node.directory() else { return Ok(None) };
        let mut tally = Tally { stored: Counts::of(dir), directories: vec![(key, Some(value))], ..Tally::default() };
        let (mut digest, mut linked_twice) = (DefaultHasher::new(), HashSet::new());
        self.rows_under(ino.key(kind::NAME), |page| {
            let mut keys = Vec::new();
            for (key, value) in page {
                let Decoded::Name(_, entry) = self.decode(key, value)? else { continue };
                tally.counted.children += 1;
                tally.counted.subdirectories += u64::from(entry.kind == Kind::Directory);
                keys.extend((entry.ino.store() == ino.store()).then(|| entry.ino.key(kind::INODE)));
            }
            let values = self.filer.store.get(&keys)?;
            (page, &values).hash(&mut digest);
            for (key, value) in keys.into_iter().zip(values).filter_map(|(key, value)| Some((key, value?))) {
                let Decoded::Inode(child) = self.decode(&key, &value)? else { continue };
                let Some((_, charge)) = child.charges().find(|(dir, _)| *dir == ino) else { continue };
                let has_many_names = child.inode.links.iter().any(|link| link.dir == ino && link.count > 1);
                if has_many_names && !linked_twice.insert(child.ino) {
                    continue;
                }
                tally.counted.total = tally.counted.total + charge;
                let is_new = |(held, _): &(Key, _)| *held != key;
                if child.is_directory()
                    && tally.directories.len() <= MAX_CHECKED_SUBDIRECTORIES
                    && tally.directories.iter().all(is_new)
                {
                    tally.directories.push((key, Some(value)));
                }
            }
            Ok(())
        })?;
        Ok(Some(Tally { digest: digest.finish(), ..tally }))
    }
}
