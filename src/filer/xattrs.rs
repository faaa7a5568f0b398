//! Extended attributes. All names are in the inode, and so are short values; a long value has a row of its own.

use super::rows::acl::{ACCESS_ACL, Acl, DEFAULT_ACL};
use super::rows::{Ino, Xattr, kind};
use super::{Node, Txn};
use crate::error::{Error, Result};
use crate::settings::MAX_NAME_BYTES;

/// An attribute that describes the content, such as its digest. Any change of content removes it.
pub const CONTENT_TAG: &[u8] = b"system.vastfs.content";
pub(super) const CAPABILITY: &[u8] = b"security.capability";

/// Linux's own limits, on one value and on the list of names.
const MAX_BYTES: usize = 64 << 10;
/// On the long values of one inode together, since one commit deletes them all.
const MAX_TOTAL_BYTES: usize = 1 << 20;
const INLINE_VALUE_BYTES: usize = 128;
const INLINE_VALUES: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum XattrMode {
    Any,
    Create,
    Replace,
}

impl Node {
    pub fn has_xattr(&self, name: &[u8]) -> bool {
        self.inode.xattrs.iter().any(|xattr| xattr.name == name)
    }
}

impl Txn<'_> {
    pub fn xattr(&mut self, node: &Node, name: &[u8]) -> Result<Option<Vec<u8>>> {
        match node.inode.xattrs.iter().find(|xattr| xattr.name == name) {
            None => Ok(None),
            Some(Xattr { value: Some(value), .. }) => Ok(Some(value.clone())),
            Some(_) => Ok(Some(self.peek(&node.ino.named_key(kind::XATTR, name))?.ok_or(Error::Stale)?.to_vec())),
        }
    }

    /// Sets an attribute, or removes it. An access ACL also sets the mode.
    pub fn set_xattr(&mut self, ino: Ino, name: &[u8], value: Option<&[u8]>, mode: XattrMode) -> Result<Node> {
        if name.is_empty()
            || name.len() > MAX_NAME_BYTES
            || name.contains(&0)
            || value.is_some_and(|value| value.len() > MAX_BYTES)
        {
            return Err(Error::Invalid("an attribute's name is not 1 to 255 bytes, or its value is over 64 KiB"));
        }
        let before = self.node(ino)?;
        let mut node = before.clone();
        let is_acl = [ACCESS_ACL, DEFAULT_ACL].contains(&name);
        match (mode, node.has_xattr(name)) {
            (XattrMode::Create, true) => return Err(Error::Exists),
            (XattrMode::Replace, false) if !is_acl => return Err(Error::NoAttribute),
            _ => {}
        }
        match value.filter(|_| is_acl).map(Acl::parse).transpose()? {
            Some(acl) if name == ACCESS_ACL => {
                node.inode.mode = node.inode.mode & !0o777 | acl.mode();
                self.store_xattr(&mut node, name, acl.extended())?;
            }
            _ => self.store_xattr(&mut node, name, value)?,
        }
        if node.inode.xattrs.iter().map(|xattr| xattr.name.len() + 1).sum::<usize>() > MAX_BYTES {
            return Err(Error::Full(format!("the names of the attributes of inode {ino} come to over 64 KiB")));
        }
        if value.is_some_and(|value| value.len() > INLINE_VALUE_BYTES) {
            self.check_long_values(&node)?;
        }
        node.mark_changed(self.now);
        self.replace(Some(&before), Some(&node))?;
        Ok(node)
    }

    fn check_long_values(&mut self, node: &Node) -> Result<()> {
        let in_rows = node.inode.xattrs.iter().filter(|xattr| xattr.value.is_none());
        let keys = Vec::from_iter(in_rows.map(|xattr| node.ino.named_key(kind::XATTR, &xattr.name)));
        if keys.len() * MAX_BYTES <= MAX_TOTAL_BYTES {
            return Ok(());
        }
        self.preload(&keys)?;
        let mut total = 0;
        for key in &keys {
            total += self.peek(key)?.map(|value| value.len()).filter(|&len| len > INLINE_VALUE_BYTES).unwrap_or(0);
        }
        if total > MAX_TOTAL_BYTES {
            return Err(Error::Full(format!("the values of the attributes of inode {} come to over 1 MiB", node.ino)));
        }
        Ok(())
    }

    /// Changes `node`, which the caller then writes.
    pub(super) fn store_xattr(&mut self, node: &mut Node, name: &[u8], value: Option<&[u8]>) -> Result<()> {
        let xattrs = &mut node.inode.xattrs;
        let had_row = xattrs.extract_if(.., |xattr| xattr.name == name).any(|xattr| xattr.value.is_none());
        let inline = value.filter(|value| value.len() <= INLINE_VALUE_BYTES && xattrs.len() < INLINE_VALUES);
        xattrs.extend(value.map(|_| Xattr { name: name.to_vec(), value: inline.map(<[u8]>::to_vec) }));
        let in_row = value.filter(|_| inline.is_none());
        if had_row || in_row.is_some() {
            let key = node.ino.named_key(kind::XATTR, name);
            self.get(&key)?;
            self.set(key, in_row.map(<[u8]>::to_vec));
        }
        Ok(())
    }
}
