//! Puts members in their places, within a transaction.
//!
//! Paths are followed name by name and only through directories, so no symbolic link leads anywhere. A directory that
//! the import has written keeps its mtime as entries are added, so its time is exact with no table of times to set later.

use crate::admin::transfer::member::{Content, Member};
use crate::error::{Error, Result};
use crate::filer::rows::acl::{ACCESS_ACL, DEFAULT_ACL};
use crate::filer::rows::{Body, Directory, Extent, File, Ino, Kind, Placement, Timestamp, kind};
use crate::filer::{Changes, New, Node, Txn, XattrMode};
use crate::settings::{VolumePath, show};

/// A member under its full path, with its content in a pack.
pub struct Planned {
    pub member: Member,
    pub number: Ino,
    /// How much of its path is that of its user.
    pub user_len: Option<usize>,
    pub extents: Vec<Extent>,
}

/// What all the transactions of an import go by.
#[derive(Clone, Copy)]
pub struct Terms {
    pub began: Timestamp,
    /// The archive sets quotas, so what it holds was allowed where it came from, even if it is over them now.
    pub ignores_quotas: bool,
}

pub struct Placer<'t, 'a, 'm> {
    txn: &'t mut Txn<'a>,
    terms: Terms,
    /// Takes new names and numbers to be free, and leaves it to the commit to find out.
    hopeful: bool,
    /// The directories on the way to the latest member, below the root.
    trail: Vec<(&'m [u8], Ino)>,
    pub replaced: u64,
}

impl<'t, 'a, 'm> Placer<'t, 'a, 'm> {
    pub fn new(txn: &'t mut Txn<'a>, terms: Terms, hopeful: bool, trail: &[(&'m [u8], Ino)]) -> Self {
        txn.now = txn.now.max(terms.began);
        txn.admitted = terms.ignores_quotas;
        Self { txn, terms, hopeful, trail: trail.to_vec(), replaced: 0 }
    }

    /// The directory that `path` goes in, and its name there. Directories that are missing are made.
    pub fn parent_of(&mut self, path: &'m VolumePath) -> Result<Option<(Ino, &'m [u8])>> {
        let mut names = path.names();
        let Some(last) = names.next_back() else { return Ok(None) };
        let (mut dir, mut depth) = (Ino::ROOT, 0);
        for name in names {
            if self.trail.get(depth).is_none_or(|(known, _)| *known != name) {
                let node = match self.txn.lookup(dir, name)? {
                    Some(node) => node,
                    None => self.keeping_time(dir, |txn| txn.create(dir, name, &New::directory(0o755)))?,
                };
                check_passable(&node, name)?;
                self.trail.truncate(depth);
                self.trail.push((name, node.ino));
            }
            (dir, depth) = (self.trail[depth].1, depth + 1);
        }
        self.trail.truncate(depth);
        Ok(Some((dir, last)))
    }

    /// Fails with `Exists` if the number that the content was packed under is taken.
    pub fn place(&mut self, planned: &'m Planned) -> Result<()> {
        let member = &planned.member;
        let Some((dir, name)) = self.parent_of(&member.name)? else { return self.update_directory(Ino::ROOT, member) };
        if let Content::HardLink(target) = &member.content {
            let mut node = self.txn.peek_node(Ino::ROOT)?;
            for name in target.names() {
                check_passable(&node, target.as_bytes())?;
                let missing = || Error::Refused(format!("it is a hard link to {target}, which is missing"));
                node = self.txn.lookup(node.ino, name)?.ok_or_else(missing)?;
            }
            return self.link(node.ino, dir, name);
        }
        let parent = self.txn.peek_node(dir)?;
        match &parent.directory()?.placement {
            Placement::Listed if self.hopeful => _ = self.txn.assume_absent(dir.named_key(kind::NAME, name)),
            Placement::Hashed(path) if self.hopeful => _ = self.txn.assume_absent(dir.hashed_key(path, name)),
            _ => {}
        }
        let ino = match self.txn.slot(dir, name)?.entry {
            Some(entry) if entry.kind == Kind::Directory && member.is_directory() => {
                self.update_directory(entry.ino, member)?;
                entry.ino
            }
            entry => {
                let new = self.describe(planned)?;
                self.replaced += u64::from(entry.is_some());
                let node = self.keeping_time(dir, |txn| {
                    entry.map_or(Ok(()), |entry| remove(txn, dir, name, entry.kind))?;
                    txn.create(dir, name, &new)
                })?;
                if node.file().is_ok_and(|file| file.extents != planned.extents) {
                    self.txn
                        .edit(node.ino, |edit| planned.extents.iter().try_for_each(|extent| edit.place(*extent)))?;
                }
                self.dress(&node, member)?;
                node.ino
            }
        };
        self.trail.extend(member.is_directory().then_some((name, ino)));
        Ok(())
    }

    /// Gives an inode one more name, in place of whatever has it.
    pub fn link(&mut self, ino: Ino, dir: Ino, name: &[u8]) -> Result<()> {
        let entry = self.txn.slot(dir, name)?.entry;
        if entry.is_some_and(|entry| entry.ino == ino) {
            return Ok(());
        }
        self.replaced += u64::from(entry.is_some());
        self.keeping_time(dir, |txn| {
            entry.map_or(Ok(()), |entry| remove(txn, dir, name, entry.kind))?;
            txn.link(ino, dir, name).map(drop)
        })
    }

    /// Gives a new inode the member's attributes, and none from its directory.
    pub fn dress(&mut self, node: &Node, member: &Member) -> Result<()> {
        for inherited in [ACCESS_ACL, DEFAULT_ACL].into_iter().filter(|name| node.has_xattr(name)) {
            self.txn.set_xattr(node.ino, inherited, None, XattrMode::Any)?;
        }
        self.set_attributes(node.ino, member)
    }

    /// A directory that is there keeps its entries, and what the member says nothing of.
    fn update_directory(&mut self, ino: Ino, member: &Member) -> Result<()> {
        self.txn.change(ino, &Changes { mode: Some(member.mode), ..Changes::default() })?;
        self.set_attributes(ino, member)
    }

    fn set_attributes(&mut self, ino: Ino, member: &Member) -> Result<()> {
        let mut acl_mode = None;
        for (name, value) in &member.xattrs {
            if name != DEFAULT_ACL || member.is_directory() {
                let node = self.txn.set_xattr(ino, name, Some(value), XattrMode::Any)?;
                acl_mode = if name == ACCESS_ACL { Some(node.inode.mode & 0o777) } else { acl_mode };
            }
        }
        let set = |node: &mut Node| {
            let inode = &mut node.inode;
            let bits = if inode.kind() == Kind::Symlink { Some(0o777) } else { acl_mode };
            inode.mode = bits.map_or(member.mode, |bits| member.mode & !0o777 | bits);
            (inode.uid, inode.gid, inode.atime, inode.mtime) = (member.uid, member.gid, member.atime, member.mtime);
            if let (Body::Directory(dir), Content::Directory { quota, .. }) = (&mut inode.body, &member.content)
                && quota.is_set()
            {
                dir.quota = *quota;
            }
            Ok(())
        };
        self.txn.update(ino, set).map(drop)
    }

    fn describe(&mut self, planned: &Planned) -> Result<New> {
        let member = &planned.member;
        let body = match &member.content {
            // One extent at the start, the usual case, goes in with the inode.
            Content::File { size, .. } => Body::File(match planned.extents[..] {
                [extent] if extent.offset == 0 => {
                    File { size: *size, filled: extent.len.into(), extents: vec![extent], ..File::default() }
                }
                _ => File { size: *size, ..File::default() },
            }),
            Content::Symlink(target) => Body::Symlink(target.clone()),
            Content::Special { kind, major, minor } => {
                let device = u32::try_from(rustix::fs::makedev(*major, *minor));
                Body::Special { kind: *kind, device: device.or(Err(Error::Invalid("a device number is too large")))? }
            }
            Content::Directory { .. } | Content::HardLink(_) => Body::Directory(Directory::default()),
        };
        let key = planned.number.key(kind::INODE);
        let is_free = (self.hopeful || self.txn.peek(&key)?.is_none()) && self.txn.assume_absent(key);
        if !is_free && !planned.extents.is_empty() {
            return Err(Error::Exists);
        }
        let number = is_free.then_some(planned.number);
        Ok(New { body, mode: member.mode, umask: 0, uid: member.uid, gid: member.gid, number })
    }

    /// Changes the entries of a directory. Its mtime moves only if the import has not written the directory before.
    fn keeping_time<T>(&mut self, dir: Ino, work: impl FnOnce(&mut Txn<'a>) -> Result<T>) -> Result<T> {
        let before = self.txn.peek_node(dir)?;
        let value = work(self.txn)?;
        if before.inode.ctime >= self.terms.began && !matches!(before.directory()?.placement, Placement::Hashed(_)) {
            let mut after = self.txn.node(dir)?;
            after.inode.mtime = before.inode.mtime;
            self.txn.save_quietly(&after);
        }
        Ok(value)
    }
}

/// `name` is what leads through it.
pub fn check_passable(node: &Node, name: &[u8]) -> Result<()> {
    let what = match node.inode.kind() {
        Kind::Directory => return Ok(()),
        Kind::Symlink => "a symbolic link, which an import does not follow",
        _ => "a file that is no directory",
    };
    Err(Error::Refused(format!("the way there leads through {what}, at {}", show(name))))
}

fn remove(txn: &mut Txn<'_>, dir: Ino, name: &[u8], kind: Kind) -> Result<()> {
    if kind == Kind::Directory { txn.rmdir(dir, name) } else { txn.unlink(dir, name) }?;
    // The commit adds as much as it frees, so a full store may refuse it.
    txn.urgent = false;
    Ok(())
}
