//! POSIX ACLs, in the kernel's extended-attribute form. The kernel enforces them; the filer keeps them in step with the
//! mode, and hands them down to new inodes.

use super::{Node, Txn};
use crate::error::{Error, Result};

pub const ACCESS: &[u8] = b"system.posix_acl_access";
pub const DEFAULT: &[u8] = b"system.posix_acl_default";

const VERSION: [u8; 4] = 2u32.to_le_bytes();
const OWNER: u8 = 0x01;
const GROUP: u8 = 0x04;
const MASK: u8 = 0x10;
const OTHER: u8 = 0x20;

/// A version, then entries of eight bytes: tag, permissions and id, all little-endian.
pub struct Acl {
    bytes: Vec<u8>,
    /// Where the permissions of the owner, the group class and others are.
    classes: [usize; 3],
}

impl Acl {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let invalid = Error::Invalid("not a POSIX ACL");
        let Some((entries, [])) = bytes.strip_prefix(&VERSION).map(<[u8]>::as_chunks::<8>) else { return Err(invalid) };
        let find = |tag| entries.iter().position(|entry| entry[0] == tag).map(|i| VERSION.len() + 8 * i + 2);
        match (find(OWNER), find(MASK).or(find(GROUP)), find(OTHER)) {
            (Some(owner), Some(group), Some(other)) => {
                Ok(Self { bytes: bytes.to_vec(), classes: [owner, group, other] })
            }
            _ => Err(invalid),
        }
    }

    /// The permission bits that it amounts to.
    pub fn mode(&self) -> u16 {
        self.classes.iter().fold(0, |mode, &at| mode << 3 | u16::from(self.bytes[at] & 7))
    }

    pub fn set_mode(&mut self, mode: u16) {
        for (at, shift) in self.classes.into_iter().zip([6, 3, 0]) {
            self.bytes[at] = (mode >> shift & 7) as u8;
        }
    }

    /// `None` if the mode says it all.
    pub fn extended(&self) -> Option<&[u8]> {
        Some(self.bytes.as_slice()).filter(|bytes| bytes.len() > VERSION.len() + 3 * 8)
    }
}

impl Txn<'_> {
    /// Applies the parent's default ACL to a new inode. False if there is none.
    pub(super) fn inherit_acl(&mut self, parent: &Node, node: &mut Node) -> Result<bool> {
        let Some(default) = self.xattr(parent, DEFAULT)? else { return Ok(false) };
        let mut acl = Acl::parse(&default)?;
        node.inode.mode &= acl.mode() | !0o777;
        acl.set_mode(node.inode.mode);
        self.store_xattr(node, ACCESS, acl.extended())?;
        if node.is_directory() {
            self.store_xattr(node, DEFAULT, Some(&default))?;
        }
        Ok(true)
    }

    pub(super) fn match_acl_to_mode(&mut self, node: &mut Node) -> Result<()> {
        let Some(access) = self.xattr(node, ACCESS)? else { return Ok(()) };
        let mut acl = Acl::parse(&access)?;
        acl.set_mode(node.inode.mode);
        self.store_xattr(node, ACCESS, acl.extended())
    }
}
