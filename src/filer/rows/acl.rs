//! A POSIX ACL, in the kernel's extended-attribute form.

use crate::error::{Error, Result};

pub const ACCESS_ACL: &[u8] = b"system.posix_acl_access";
pub const DEFAULT_ACL: &[u8] = b"system.posix_acl_default";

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
        let find =
            |tag| entries.iter().position(|entry| entry.first() == Some(&tag)).map(|i| VERSION.len() + 8 * i + 2);
        match (find(OWNER), find(MASK).or(find(GROUP)), find(OTHER)) {
            (Some(owner), Some(group), Some(other)) => {
                Ok(Self { bytes: bytes.to_vec(), classes: [owner, group, other] })
            }
            _ => Err(invalid),
        }
    }

    /// The permission bits that it amounts to.
    pub fn mode(&self) -> u16 {
        self.classes.iter().fold(0, |mode, &at| mode << 3 | self.bytes.get(at).map_or(0, |bits| u16::from(bits & 7)))
    }

    pub fn set_mode(&mut self, mode: u16) {
        for (at, shift) in self.classes.into_iter().zip([6, 3, 0]) {
            self.bytes.get_mut(at).into_iter().for_each(|bits| *bits = (mode >> shift & 7) as u8);
        }
    }

    /// `None` if the mode says it all.
    pub fn extended(&self) -> Option<&[u8]> {
        Some(self.bytes.as_slice()).filter(|bytes| bytes.len() > VERSION.len() + 3 * 8)
    }
}
