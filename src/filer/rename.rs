//! Rename, in its three forms.

use super::rows::{Entry, Ino, Kind, kind};
use super::{Node, Txn};
use crate::error::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rename {
    Replace,
    NoReplace,
    Exchange,
}

impl Txn<'_> {
    /// Returns the inode that lost its name to the move, if one did.
    pub fn rename(&mut self, from: (Ino, &[u8]), to: (Ino, &[u8]), how: Rename) -> Result<Option<Node>> {
        let (from, to) = (self.slot(from.0, from.1)?, self.slot(to.0, to.1)?);
        let moved = from.entry.ok_or(Error::NotFound)?;
        match (how, to.entry) {
            (Rename::NoReplace, Some(_)) => return Err(Error::Exists),
            (Rename::Exchange, None) => return Err(Error::NotFound),
            (_, Some(other)) if other.ino == moved.ino => return Ok(None),
            _ => self.check_movable(moved, from.dir, to.dir)?,
        }
        let swapped = to.entry.filter(|_| how == Rename::Exchange);
        match to.entry {
            Some(other) if swapped.is_some() => self.check_movable(other, to.dir, from.dir)?,
            Some(other) => self.check_removable(other, moved.kind == Kind::Directory)?,
            None => {}
        }
        self.set_entry(&from, swapped)?;
        self.set_entry(&to, Some(moved))?;
        self.relink(moved.ino, Some(from.link()), Some(to.link()))?;
        let Some(other) = to.entry else { return Ok(None) };
        let other = self.relink(other.ino, Some(to.link()), swapped.map(|_| from.link()))?;
        // The name never stopped resolving, so someone who has just looked it up must still be able to open the file.
        self.dispose(&other, true)?;
        Ok(swapped.is_none().then_some(other))
    }

    fn check_movable(&mut self, entry: Entry, from: Ino, to: Ino) -> Result<()> {
        if entry.kind == Kind::Directory && self.node(entry.ino)?.directory()?.pinned {
            return Err(Error::Pinned);
        }
        if from.store() != to.store() {
            return Err(Error::CrossStore);
        }
        if entry.kind != Kind::Directory || from == to {
            return Ok(());
        }
        let (old, new) = (self.lineage(from)?, self.lineage(to)?);
        if new.contains(&entry.ino) {
            return Err(Error::Invalid("a directory cannot be moved into itself"));
        }
        // The commit depends on both lines up to where they meet, so that no other move can close a cycle with this one.
        let shared = old.iter().rev().zip(new.iter().rev()).take_while(|(a, b)| a == b).count();
        for ino in old[..old.len() - shared].iter().chain(&new[..new.len() - shared]) {
            self.check(&ino.key(kind::INODE));
        }
        Ok(())
    }

    /// A directory and all above it, up to the root.
    fn lineage(&mut self, dir: Ino) -> Result<Vec<Ino>> {
        Ok(self.climb(dir, |_| true)?.iter().map(|node| node.ino).collect())
    }
}
