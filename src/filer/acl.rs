//! POSIX ACLs. The kernel enforces them; the filer keeps them in step with the mode, and hands them down to new inodes.

use super::rows::acl::{ACCESS_ACL, Acl, DEFAULT_ACL};
use super::{Node, Txn};
use crate::error::Result;

impl Txn<'_> {
    /// Applies the parent's default ACL to a new inode. False if there is none.
    pub(super) fn inherit_acl(&mut self, parent: &Node, node: &mut Node) -> Result<bool> {
        let Some(default) = self.xattr(parent, DEFAULT_ACL)? else { return Ok(false) };
        let mut acl = Acl::parse(&default)?;
        node.inode.mode &= acl.mode() | !0o777;
        acl.set_mode(node.inode.mode);
        self.store_xattr(node, ACCESS_ACL, acl.extended())?;
        if node.is_directory() {
            self.store_xattr(node, DEFAULT_ACL, Some(&default))?;
        }
        Ok(true)
    }

    pub(super) fn match_acl_to_mode(&mut self, node: &mut Node) -> Result<()> {
        let Some(access) = self.xattr(node, ACCESS_ACL)? else { return Ok(()) };
        let mut acl = Acl::parse(&access)?;
        acl.set_mode(node.inode.mode);
        self.store_xattr(node, ACCESS_ACL, acl.extended())
    }
}
