//! Changes of mode, owner, size and times.

use super::names::SETGID;
use super::rows::{Ino, Timestamp};
use super::xattrs::CAPABILITY;
use super::{Filer, Node, Txn};
use crate::error::Result;

const SETUID: u16 = 0o4000;
const GROUP_EXECUTE: u16 = 0o010;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Changes {
    pub mode: Option<u16>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub size: Option<u64>,
    pub atime: Option<Timestamp>,
    pub mtime: Option<Timestamp>,
    /// Clear setuid, and setgid where it makes a program run as its group.
    pub drop_privileges: bool,
}

impl Node {
    /// The bits of its mode that give a program privileges.
    pub fn privileges(&self) -> u16 {
        self.inode.mode & if self.inode.mode & GROUP_EXECUTE == 0 { SETUID } else { SETUID | SETGID }
    }

    /// Makes the changes that need no row but the inode's, and so leaves size and extended attributes alone.
    pub fn apply(&mut self, changes: &Changes, now: Timestamp) {
        if changes.drop_privileges && !self.is_directory() {
            self.inode.mode &= !self.privileges();
        }
        let inode = &mut self.inode;
        inode.mode = changes.mode.map_or(inode.mode, |mode| mode & 0o7777);
        (inode.uid, inode.gid) = (changes.uid.unwrap_or(inode.uid), changes.gid.unwrap_or(inode.gid));
        (inode.atime, inode.mtime) = (changes.atime.unwrap_or(inode.atime), changes.mtime.unwrap_or(inode.mtime));
        self.mark_changed(now);
    }
}

impl Txn<'_> {
    /// For a file that may be open in this process, use [`Filer::change`].
    pub fn change(&mut self, ino: Ino, changes: &Changes) -> Result<Node> {
        if let Some(size) = changes.size {
            self.edit(ino, |edit| edit.resize(size))?;
        }
        let before = self.node(ino)?;
        let mut node = before.clone();
        node.apply(changes, self.now);
        if changes.mode.is_some() {
            self.match_acl_to_mode(&mut node)?;
        }
        if (changes.uid.is_some() || changes.gid.is_some()) && !node.is_directory() {
            self.store_xattr(&mut node, CAPABILITY, None)?;
        }
        self.replace(Some(&before), Some(&node))?;
        Ok(node)
    }
}

impl Filer {
    /// Applies changes after whatever has been written to the file so far.
    pub fn change(&self, ino: Ino, changes: &Changes) -> Result<Node> {
        let node = self.after_writes(ino, changes.size == Some(0), |txn| txn.change(ino, changes))?;
        if node.file().is_ok_and(|file| file.stale_tail) {
            self.trim(ino)?;
        }
        Ok(node)
    }
}
