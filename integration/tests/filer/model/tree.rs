//! The model: a tree in memory, with the rules of POSIX for its names. It keeps no counts, so it cannot miscount.

use std::collections::BTreeMap;

use vastfs::error::{Error, Result};
use vastfs::filer::Rename;
use vastfs::filer::rows::{Ino, Kind, Timestamp};
use vastfs::settings::VolumePath;

use super::sparse::Sparse;

/// Inodes by the order of their making, since their numbers differ from run to run.
pub type Id = usize;
pub const ROOT: Id = 0;
pub type Place = (Id, Vec<u8>);

#[derive(Clone)]
pub struct Item {
    pub ino: Ino,
    pub generation: u32,
    pub kind: Kind,
    pub mode: u16,
    pub owner: (u32, u32),
    /// Known only from when it is set until the next write.
    pub mtime: Option<Timestamp>,
    pub xattrs: BTreeMap<Vec<u8>, Vec<u8>>,
    /// Of a file, or the target of a symlink.
    pub content: Sparse,
    pub is_super_large: bool,
    pub is_pinned: bool,
}

#[derive(Clone, Default)]
pub struct Tree {
    pub items: Vec<Item>,
    pub names: BTreeMap<Place, Id>,
}

impl Tree {
    pub fn children(&self, dir: Id) -> impl Iterator<Item = (&Vec<u8>, Id)> {
        self.names.range((dir, Vec::new())..(dir + 1, Vec::new())).map(|((_, name), id)| (name, *id))
    }

    pub fn places_of(&self, id: Id) -> impl Iterator<Item = &Place> {
        self.names.iter().filter(move |(_, named)| **named == id).map(|(place, _)| place)
    }

    pub fn parent(&self, id: Id) -> Option<Id> {
        self.places_of(id).next().map(|(dir, _)| *dir)
    }

    pub fn path(&self, id: Id) -> VolumePath {
        self.places_of(id).next().map_or_else(VolumePath::default, |(dir, name)| self.path(*dir).join(name))
    }

    /// The root, and all that has a name.
    pub fn named(&self) -> Vec<Id> {
        Vec::from_iter(std::collections::BTreeSet::from_iter(self.names.values().copied().chain([ROOT])))
    }

    pub fn is_directory(&self, id: Id) -> bool {
        self.items[id].kind == Kind::Directory
    }

    pub fn link_count(&self, id: Id) -> usize {
        match &self.items[id] {
            item if item.is_super_large => 1,
            _ if self.is_directory(id) => 2 + self.children(id).filter(|(_, child)| self.is_directory(*child)).count(),
            _ => self.places_of(id).count(),
        }
    }

    pub fn check_free(&self, place: &Place) -> Result<()> {
        if self.names.contains_key(place) { Err(Error::Exists) } else { Ok(()) }
    }

    pub fn link(&mut self, id: Id, place: &Place) -> Result<()> {
        self.check_free(place)?;
        if self.is_directory(id) {
            return Err(Error::NotPermitted);
        }
        self.check_same_store(id, place.0)?;
        self.names.insert(place.clone(), id);
        Ok(())
    }

    pub fn remove(&mut self, place: &Place, as_directory: bool) -> Result<()> {
        self.check_removable(*self.names.get(place).ok_or(Error::NotFound)?, as_directory)?;
        self.names.remove(place);
        Ok(())
    }

    /// Removes a name, and all below it.
    pub fn prune(&mut self, place: &Place) {
        let Some(id) = self.names.remove(place) else { return };
        Vec::from_iter(self.children(id).map(|(name, _)| (id, name.clone())))
            .iter()
            .for_each(|place| self.prune(place));
    }

    pub fn rename(&mut self, from: &Place, to: &Place, how: Rename) -> Result<()> {
        let (moved, other) = (*self.names.get(from).ok_or(Error::NotFound)?, self.names.get(to).copied());
        match (how, other) {
            (Rename::NoReplace, Some(_)) => return Err(Error::Exists),
            (Rename::Exchange, None) => return Err(Error::NotFound),
            _ if other == Some(moved) => return Ok(()),
            _ => self.check_movable(moved, to.0)?,
        }
        match other {
            Some(other) if how == Rename::Exchange => {
                self.check_movable(other, from.0)?;
                self.names.insert(from.clone(), other);
            }
            _ => {
                other.map_or(Ok(()), |other| self.check_removable(other, self.is_directory(moved)))?;
                self.names.remove(from);
            }
        }
        self.names.insert(to.clone(), moved);
        Ok(())
    }

    fn check_same_store(&self, a: Id, b: Id) -> Result<()> {
        if self.items[a].ino.store() == self.items[b].ino.store() { Ok(()) } else { Err(Error::CrossStore) }
    }

    fn check_movable(&self, id: Id, into: Id) -> Result<()> {
        if self.items[id].is_pinned {
            return Err(Error::Pinned);
        }
        self.check_same_store(id, into)?;
        if std::iter::successors(Some(into), |&dir| self.parent(dir)).any(|dir| dir == id) {
            return Err(Error::Invalid("into itself"));
        }
        Ok(())
    }

    fn check_removable(&self, id: Id, as_directory: bool) -> Result<()> {
        match (self.is_directory(id), as_directory) {
            (true, false) => Err(Error::IsDirectory),
            (false, true) => Err(Error::NotDirectory),
            _ if self.items[id].is_pinned => Err(Error::Pinned),
            _ if self.children(id).next().is_some() => Err(Error::NotEmpty),
            _ => Ok(()),
        }
    }
}
