//! The layout: which directories are super-large, and which are the locations of stores. It lives in the volume.
//! Settings may add to it where that hides nothing; any other difference is refused.
//!
//! A directory's own row says where its names are. The volume row lists every path that is super-large or on its way to
//! or from being so; a path is listed before it is pinned, and unpinned after it is dropped.

mod conversion;

use super::rows::{Directory, Entry, Ino, Kind, Link, Placement, VolumeRow};
use super::{Filer, New, Node, identity};
use crate::error::{Error, Result};
use crate::settings::VolumePath;

impl Filer {
    /// Makes whichever directories of a path are missing, each in a commit of its own. Returns them all, from the root.
    pub fn make_directories(&self, path: &VolumePath, new: &New) -> Result<Vec<Node>> {
        let mut chain = vec![self.read(|txn| txn.peek_node(Ino::ROOT))?];
        for name in path.names() {
            let dir = chain[chain.len() - 1].ino;
            let found = self.read(|txn| txn.lookup(dir, name))?;
            let node = found.map_or_else(|| self.transact(|txn| txn.create_missing(dir, name, new)), Ok)?;
            node.directory()?;
            chain.push(node);
        }
        Ok(chain)
    }

    /// Makes a directory if it is missing, and keeps it and all above it from being renamed or removed.
    pub fn pin(&self, path: &VolumePath) -> Result<Ino> {
        let chain = self.make_directories(path, &New::directory(0o755))?;
        // From the top, so that each step checks a name whose directory can no longer move.
        // The root of a store is pinned from its making, and its name is in another store.
        for (pair, name) in
            chain.windows(2).zip(path.names()).filter(|(pair, _)| pair[0].ino.store() == pair[1].ino.store())
        {
            self.transact(|txn| {
                let mut node = txn.node(pair[1].ino)?;
                if txn.slot(pair[0].ino, name)?.entry.is_none_or(|entry| entry.ino != node.ino) {
                    return Err(Error::Refused(format!("{path} was renamed just now; try again")));
                }
                node.directory_mut()?.pinned = true;
                // Even if it was pinned already the row changes, so that an `unpin` under way looks again.
                node.mark_changed(txn.now);
                txn.save_quietly(&node);
                Ok(())
            })?;
        }
        Ok(chain[chain.len() - 1].ino)
    }

    /// Lists a path as super-large in the volume row, and pins it.
    fn reserve(&self, path: &VolumePath) -> Result<Ino> {
        self.publish(|volume| {
            volume.super_large.extend((!volume.super_large.contains(path)).then(|| path.clone()));
            Ok(())
        })?;
        self.pin(path)
    }

    /// Unpins a directory and those above it, up to the first that holds a path of the layout.
    fn unpin(&self, path: &VolumePath) -> Result<()> {
        let unpinned = self.transact(|txn| {
            txn.cache_age = std::time::Duration::ZERO;
            let mut node = match txn.resolve(path) {
                Err(Error::NotFound) => return Ok(true),
                found => found?,
            };
            let volume = txn.peek(&VolumeRow::key(0))?.as_deref().map_or(Err(Error::Stale), VolumeRow::decode)?;
            if volume.locations.iter().chain(&volume.super_large).any(|held| held.starts_with(path)) {
                return Ok(false);
            }
            if std::mem::take(&mut node.directory_mut()?.pinned) {
                txn.save_quietly(&node);
            }
            Ok(true)
        })?;
        path.split().filter(|_| unpinned).map_or(Ok(()), |(parent, _)| self.unpin(&parent))
    }

    /// The line that changes the layout of `path`.
    fn convert_line(&self, path: &VolumePath, to: &str) -> String {
        format!("vastfs convert {} {path} --to {to}", self.settings.volume.display())
    }

    /// `None` if nothing is there.
    fn directory_at(&self, path: &VolumePath) -> Result<Option<Node>> {
        match self.read_fresh(|txn| txn.resolve(path).and_then(|node| node.directory().map(drop).map(|()| node))) {
            Err(Error::NotFound) => Ok(None),
            Err(Error::NotDirectory) => {
                Err(Error::Refused(format!("{path} is in the settings, but it or a part of it is no directory")))
            }
            other => other.map(Some),
        }
    }

    /// Compares the settings with the layout, and, if `adopts`, takes on what is new in them. `locations` are those of
    /// the router's stores.
    pub(super) fn adopt_layout(&self, locations: &[VolumePath], adopts: bool) -> Result<()> {
        let stored = self.state().volume.clone();
        let listed = self.settings.stores.iter().flat_map(|store| store.super_large.iter().flatten());
        let mut wanted = Vec::from_iter(listed.chain(&self.options.super_large).cloned());
        wanted.sort();
        wanted.dedup();
        for path in stored.super_large.iter().filter(|path| !wanted.contains(path)) {
            let store = self.settings.stores.iter().rfind(|store| path.starts_with(&store.location));
            let placement =
                self.directory_at(path)?.map(|node| node.directory().map(|dir| dir.placement.clone())).transpose()?;
            if store.is_some_and(|store| store.super_large.is_some()) && matches!(placement, Some(Placement::Hashed(_)))
            {
                let (file, line) = (self.settings.volume.display(), self.convert_line(path, "listable"));
                return Err(Error::Refused(format!(
                    "{path} is super-large in this volume but not in {file}; add it back, or run: {line}"
                )));
            }
        }
        let mut new = Vec::new();
        for path in wanted {
            let found = self.directory_at(&path)?;
            let dir = found.as_ref().map(Node::directory).transpose()?;
            dir.map_or(Ok(()), |dir| self.check_adoptable(&path, dir))?;
            new.extend(dir.is_none_or(|dir| dir.placement == Placement::Listed).then_some(path));
        }
        if !adopts {
            return Ok(());
        }
        // A parent comes before its children, and a location before the same path as a super-large directory.
        let stores = (0..).zip(locations).skip(1).map(|(number, path)| (path, false, number));
        let mut steps = Vec::from_iter(stores.chain(new.iter().map(|path| (path, true, 0))));
        steps.sort();
        for (path, is_super_large, number) in steps {
            if is_super_large { self.make_super_large(path) } else { self.attach_store(number, path) }?;
        }
        Ok(())
    }

    fn check_adoptable(&self, path: &VolumePath, dir: &Directory) -> Result<()> {
        if dir.placement == Placement::Listed && dir.children > 0 {
            let line = self.convert_line(path, "super-large");
            return Err(Error::Refused(format!(
                "{path} is not empty, so it cannot just become super-large; leave it out, or run: {line}"
            )));
        }
        Ok(())
    }

    /// For a directory that is absent, empty, or super-large already.
    pub fn make_super_large(&self, path: &VolumePath) -> Result<()> {
        self.directory_at(path)?.map_or(Ok(()), |node| self.check_adoptable(path, node.directory()?))?;
        let ino = self.reserve(path)?;
        let hash = |dir: &mut Directory| {
            self.check_adoptable(path, dir)?;
            dir.place(Placement::Hashed(path.clone()));
            Ok(())
        };
        self.transact(|txn| match txn.node(ino)?.directory()?.placement {
            Placement::Listed => txn.change_layout(ino, hash).map(drop),
            _ => Ok(()),
        })?;
        self.publish(|_| Ok(())).map(drop)
    }

    /// Each step can be repeated, so an attachment that was cut short is finished at the next start.
    fn attach_store(&self, number: u8, location: &VolumePath) -> Result<()> {
        let root = Ino::root_of(number);
        let (found, Some((parent, name))) = (self.directory_at(location)?, location.split()) else { return Ok(()) };
        if found.as_ref().is_some_and(|node| node.ino == root) {
            return Ok(());
        }
        let occupied = || {
            Error::Refused(format!(
                "{location} is not empty, so it cannot be the location of a new store; move its content away first"
            ))
        };
        if found.map(|node| node.directory().map(|dir| dir.children > 0 || dir.pinned)).transpose()? == Some(true) {
            return Err(occupied());
        }
        let dir = self.pin(&parent)?;
        self.enlist_store(number, location, self.read_fresh(|txn| txn.slot(dir, name))?.link())?;
        // Until the location was listed, a conversion could unpin its parent.
        self.pin(&parent)?;
        self.transact(|txn| {
            match txn.slot(dir, name)?.entry {
                Some(entry) if entry.ino == root => return Ok(()),
                Some(_) => {
                    _ = txn.rmdir(dir, name).map_err(|error| if error.is_fault() { error } else { occupied() })?
                }
                None => {}
            }
            let slot = txn.slot(dir, name)?;
            txn.set_entry(&slot, Some(Entry { ino: root, kind: Kind::Directory }))
        })
    }

    /// Formats a new store, and lists it in the volume row. `link` is where its root is to be named.
    fn enlist_store(&self, number: u8, location: &VolumePath, link: Link) -> Result<()> {
        let main = identity::read_volume(&*self.store, 0)?.ok_or(Error::Stale)?;
        let own = VolumeRow {
            id: main.id,
            data_epoch: main.data_epoch,
            locations: vec![location.clone()],
            ..VolumeRow::default()
        };
        identity::format(&*self.store, number, &own, link)?;
        if identity::read_volume(&*self.store, number)?
            .is_none_or(|found| (found.id, &found.locations) != (own.id, &own.locations))
        {
            return Err(Error::Refused(format!(
                "the store for {location} is already in use; give it a file, prefix or keyspace of its own"
            )));
        }
        if !main.locations.contains(location) {
            // An earlier attempt may have formatted it in an earlier data epoch, which would look like a rollback.
            let catch_up = |volume: &mut VolumeRow| {
                volume.data_epoch = volume.data_epoch.max(main.data_epoch);
                Ok(())
            };
            self.transact(|txn| txn.change_volume(number, catch_up))?;
        }
        self.store.sync()?;
        let list = |volume: &mut VolumeRow| {
            if volume.locations.len() == usize::from(number) && volume.data_epoch == main.data_epoch {
                volume.locations.push(location.clone());
            }
            if volume.locations.get(usize::from(number)) == Some(location) {
                return Ok(());
            }
            Err(Error::Refused(format!("the volume changed while the store for {location} was added; try again")))
        };
        self.publish(list).map(drop)
    }
}
