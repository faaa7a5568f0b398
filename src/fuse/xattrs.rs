//! Extended attributes, as programs see them. The kernel checks permissions in a few namespaces only, so no others are
//! offered, which also hides the filer's own attributes.

use fuser::{Mode, XattrFlags};

use super::Mount;
use super::call::Call;
use crate::error::{Error, Result};
use crate::filer::rows::acl::{ACCESS_ACL, DEFAULT_ACL};
use crate::filer::{Changes, XattrMode};

const TRUSTED: &[u8] = b"trusted.";

fn check_name(name: &[u8]) -> Result<()> {
    match [b"user.", TRUSTED, b"security."].iter().find_map(|space| name.strip_prefix(*space)) {
        Some([]) => Err(Error::Invalid("an attribute's name is only a namespace")),
        None if ![ACCESS_ACL, DEFAULT_ACL].contains(&name) => Err(Error::Unsupported),
        _ => Ok(()),
    }
}

pub fn get(call: &Call<'_>, name: &[u8]) -> Result<Vec<u8>> {
    check_name(name)?;
    call.read(|txn, node| txn.xattr(node, name)?.ok_or(Error::NoAttribute))
}

/// The names, each with a NUL after it.
pub fn list(call: &Call<'_>, for_root: bool) -> Result<Vec<u8>> {
    let is_shown = |name: &&Vec<u8>| check_name(name).is_ok() && (for_root || !name.starts_with(TRUSTED));
    call.read(|_, node| {
        let names = node.inode.xattrs.iter().map(|xattr| &xattr.name).filter(is_shown);
        Ok(names.flat_map(|name| name.iter().copied().chain([0])).collect())
    })
}

impl Mount {
    /// Sets an attribute, or removes it. `is_outsider` is the kernel's word that whoever sets an ACL is not in the
    /// file's group, and so may not change the mode and keep setgid.
    pub(super) fn change_xattr(
        &self,
        call: &Call<'_>,
        name: &[u8],
        value: Option<&[u8]>,
        flags: XattrFlags,
        is_outsider: bool,
    ) -> Result<()> {
        check_name(name)?;
        self.filer.after_writes(call.subject, false, |txn| {
            let exists = self.held.verify(txn.node(call.subject)?)?.has_xattr(name);
            // Both flags may be given, and then one of them fails.
            let mode = match (flags.contains(XattrFlags::XATTR_CREATE), flags.contains(XattrFlags::XATTR_REPLACE)) {
                (false, false) => XattrMode::Any,
                (true, replaces) if exists || !replaces => XattrMode::Create,
                _ => XattrMode::Replace,
            };
            let node = txn.set_xattr(call.subject, name, value, mode)?;
            if is_outsider && name == ACCESS_ACL {
                let mode = Some(node.inode.mode & !Mode::S_ISGID.bits());
                txn.change(node.ino, &Changes { mode, ..Changes::default() })?;
            }
            Ok(())
        })
    }
}
