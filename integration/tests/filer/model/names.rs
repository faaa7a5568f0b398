//! Operations on names and attributes.

use vastfs::error::Error;
use vastfs::filer::rows::{Body, Kind, Timestamp};
use vastfs::filer::{Changes, New, Rename, XattrMode};

use super::tree::{Id, Place};
use super::{Run, agree};

/// Few, so that they collide.
const NAMES: [&[u8]; 7] = [b"a", b"b", b"c", b"ab", b"{x}\xff\x01", b"\xff", &[b'n'; 255]];
const SETGID: u16 = 0o2000;

impl Run {
    /// Something that has a name or is open.
    pub fn pick(&mut self, kind: Option<Kind>) -> Option<Id> {
        let mut ids = self.tree.named();
        ids.extend(self.handles.iter().map(|(id, _)| *id));
        ids.retain(|&id| kind.is_none_or(|kind| self.tree.items[id].kind == kind));
        self.random.choice(ids)
    }

    pub fn any_place(&mut self) -> Place {
        (self.pick(Some(Kind::Directory)).unwrap(), self.random.choice(NAMES).unwrap().to_vec())
    }

    /// One that is in use, so many times in ten.
    fn place(&mut self, tenths: u32) -> Place {
        let taken = self.random.choice(self.tree.names.keys()).cloned();
        taken.filter(|_| self.random.u32(..10) < tenths).unwrap_or_else(|| self.any_place())
    }

    /// Makes an inode in `dir`, with a name or without.
    fn make(&mut self, (dir, name): Place, is_named: bool, kind: Kind, body: Body) -> Option<Id> {
        let (mode, umask, uid, gid) = (self.random.u16(..0o1000), 0o022, self.random.u32(..3), self.random.u32(..3));
        let (new, ino) = (New { umask, uid, gid, ..New::new(body, mode) }, self.ino(dir));
        let made = self
            .filer()
            .transact(|txn| if is_named { txn.create(ino, &name, &new) } else { txn.create_unnamed(ino, &new) });
        let node = agree(made, if is_named { self.tree.check_free(&(dir, name.clone())) } else { Ok(()) })?;
        let parent = &self.tree.items[dir];
        let gid = if parent.mode & SETGID == 0 { gid } else { parent.owner.1 };
        let mode = match kind {
            Kind::Symlink => mode,
            Kind::Directory => mode & !umask | parent.mode & SETGID,
            _ => mode & !umask,
        };
        let id = self.add_item(&node, kind, mode, (uid, gid));
        if is_named {
            self.touch(dir);
            self.tree.names.insert((dir, name), id);
        }
        Some(id)
    }

    /// The times of a super-large directory ignore its children.
    pub fn touch(&mut self, dir: Id) {
        let dir = &mut self.tree.items[dir];
        dir.mtime = dir.mtime.filter(|_| dir.is_super_large);
    }

    fn make_file(&mut self, is_named: bool) {
        let place = self.any_place();
        if let Some(id) = self.make(place, is_named, Kind::File, New::file(0).body) {
            let handle = self.filer().hold(self.ino(id), self.tree.items[id].generation);
            self.keep(id, handle);
        }
    }

    pub fn create(&mut self) {
        self.make_file(true);
    }

    pub fn tmpfile(&mut self) {
        self.make_file(false);
    }

    pub fn mkdir(&mut self) {
        let place = self.any_place();
        self.make(place, true, Kind::Directory, New::directory(0).body);
    }

    pub fn make_other(&mut self) {
        let (place, len) = (self.any_place(), self.random.usize(1..4096));
        let target = self.bytes(len);
        if self.random.bool() {
            self.make(place, true, Kind::Fifo, Body::Special { kind: Kind::Fifo, device: 0 });
        } else if let Some(id) = self.make(place, true, Kind::Symlink, Body::Symlink(target.clone())) {
            self.tree.items[id].content.write(0, &target);
        }
    }

    pub fn link(&mut self) {
        let kind = self.random.bool().then_some(Kind::File);
        let (Some(id), place) = (self.pick(kind), self.any_place()) else { return };
        let linked = self.filer().transact(|txn| txn.link(self.ino(id), self.ino(place.0), &place.1));
        if agree(linked, self.tree.link(id, &place)).is_some() {
            self.touch(place.0);
            self.view().check_attributes(id);
        }
    }

    pub fn remove(&mut self) {
        let place = self.place(9);
        let is_directory = self.tree.names.get(&place).is_some_and(|&id| self.tree.is_directory(id));
        let as_directory = is_directory != (self.random.u32(..10) == 0);
        self.remove_at(&place, as_directory);
    }

    pub fn remove_at(&mut self, place: &Place, as_directory: bool) {
        let (dir, name) = (self.ino(place.0), &place.1);
        let removed =
            self.filer().transact(|txn| if as_directory { txn.rmdir(dir, name) } else { txn.unlink(dir, name) });
        if agree(removed, self.tree.remove(place, as_directory)).is_some() {
            self.touch(place.0);
            self.view().check_attributes(place.0);
        }
    }

    pub fn rename(&mut self) {
        let how = self.random.choice([Rename::Replace, Rename::Replace, Rename::NoReplace, Rename::Exchange]).unwrap();
        let (from, to) = (self.place(9), self.place(if how == Rename::Exchange { 9 } else { 3 }));
        let renamed =
            self.filer().transact(|txn| txn.rename((self.ino(from.0), &from.1), (self.ino(to.0), &to.1), how));
        if agree(renamed, self.tree.rename(&from, &to, how)).is_some() {
            for dir in [from.0, to.0] {
                self.touch(dir);
                self.view().check_attributes(dir);
            }
        }
    }

    pub fn look_up(&mut self) {
        let place = self.place(5);
        let found = self.filer().read(|txn| txn.lookup(self.ino(place.0), &place.1)).unwrap();
        assert_eq!(found.map(|node| node.ino), self.tree.names.get(&place).map(|&id| self.ino(id)));
    }

    pub fn change(&mut self) {
        let (id, random) = (self.pick(None).unwrap(), &mut self.random);
        let changes = Changes {
            mode: random.bool().then(|| random.u16(..0o10000)),
            uid: random.bool().then(|| random.u32(..)),
            gid: random.bool().then(|| random.u32(..)),
            mtime: random.bool().then(|| Timestamp::from_parts(random.i64(..), random.i64(0..1_000_000_000))),
            ..Changes::default()
        };
        let before = self.filer().stat(self.ino(id)).unwrap().inode.ctime;
        assert!(self.filer().change(self.ino(id), &changes).unwrap().inode.ctime > before);
        self.unflushed.remove(&id);
        let item = &mut self.tree.items[id];
        (item.mode, item.mtime) = (changes.mode.unwrap_or(item.mode), changes.mtime.or(item.mtime));
        item.owner = (changes.uid.unwrap_or(item.owner.0), changes.gid.unwrap_or(item.owner.1));
        self.view().check_attributes(id);
    }

    /// Changes several, so that an inode gets more than fit in its row.
    pub fn xattr(&mut self) {
        let id = self.pick(None).unwrap();
        for _ in 0..self.random.choice([1, 2, 25]).unwrap() {
            let name = format!("user.{}", self.random.u32(..14)).into_bytes();
            let len = self.random.choice([None, Some(0), Some(20), Some(128), Some(129), Some(9000)]).unwrap();
            let value = len.map(|len| self.bytes(len));
            let mode = self.random.choice([XattrMode::Any, XattrMode::Create, XattrMode::Replace]).unwrap();
            let set = self.filer().transact(|txn| txn.set_xattr(self.ino(id), &name, value.as_deref(), mode));
            let xattrs = &mut self.tree.items[id].xattrs;
            let expected = match (mode, xattrs.contains_key(&name)) {
                (XattrMode::Create, true) => Err(Error::Exists),
                (XattrMode::Replace, false) => Err(Error::NoAttribute),
                _ => Ok(()),
            };
            if agree(set, expected).is_some() {
                xattrs.remove(&name);
                xattrs.extend(value.map(|value| (name, value)));
            }
        }
        self.view().check_attributes(id);
    }
}
