//! The rows of a volume: their keys, and the values that they decode to.
//!
//! | kind | partition | rest of the key | value |
//! |---|---|---|---|
//! | `HASHED_NAME` | SHA-1 of the full path | directory's number, name | [`Entry`] |
//! | `NAME` | the directory's | directory's local number, name | [`Entry`] |
//! | `INODE` | in the inode number | local number | [`Inode`], or nothing for a number that is barred |
//! | `SPAN` | the inode's | local number, span | the [`Extent`]s of one span of a file |
//! | `XATTR` | the inode's | local number, name | a long attribute value |
//! | `OLD` | that of the row | key of the row, 0, [`Stamp`] of its end | the row as it was |
//! | `VOLUME`, `LEASE`, `PINS` | system | see `system` | |
//! | `FENCE` | system | lease | nothing: it lasts as long as the lease |
//! | `LEDGER`, `SWEEP`, `PURGE` | system | see `ledger`, `sweep` and `journal` | |
//! | `PACK` | packs | pack id | [`PackRow`] |
//! | `CLAIM` | packs | pack id | the token of the job that is writing the pack |
//! | `TURN`, `HEIR` | packs | | the token of the compactor at work, and of a command that waits |
//! | `INBOX` | the inode's | local number, span, blob number | fresh content |
//! | `ORPHAN` | the inode's | local number | nothing: the file has no name, or a tail to trim |
//! | `LOCKS` | the inode's | local number | the locks on the file |
//! | `UNSETTLED` | the directory's | local number | nothing; or 8 random bytes, to add up the whole subtree |
//! | [`GATE_KIND`](crate::store::GATE_KIND) | see [`Store::gates`](crate::store::Store::gates) | | a level; see `fence` |
//!
//! The first five kinds are *versioned*: their value begins with the stamp of the commit that wrote it.
#![deny(clippy::indexing_slicing)]

pub(crate) mod acl;
mod extent;
mod inode;
pub(crate) mod journal;
pub(crate) mod ledger;
pub(crate) mod locks;
mod pack;
pub(crate) mod sweep;
mod system;
mod time;
pub(crate) mod token;

use std::fmt;

use sha1::{Digest, Sha1};

use crate::codec::{Put, Reader};
use crate::error::Result;
use crate::packs::PackId;
use crate::settings::VolumePath;
use crate::store::{Key, Partition};
pub use extent::{CHUNK_BYTES, Extent, MAX_FILE_BYTES, SPAN_BYTES, Source};
pub use inode::{Body, Directory, File, Inode, Kind, Link, Placement, Quota, Usage, Xattr};
pub use pack::*;
pub use system::{FORMAT_VERSION, History, LeaseId, LeaseRow, Pins, Process, VolumeRow};
pub use time::{Stamp, Timestamp};

pub mod kind {
    pub const HASHED_NAME: u8 = 1;
    pub const NAME: u8 = 2;
    pub const INODE: u8 = 3;
    pub const SPAN: u8 = 4;
    pub const XATTR: u8 = 5;
    pub const OLD: u8 = 6;
    pub const VOLUME: u8 = 0x10;
    pub const LEASE: u8 = 0x11;
    pub const PINS: u8 = 0x12;
    pub const LEDGER: u8 = 0x13;
    pub const SWEEP: u8 = 0x14;
    pub const PURGE: u8 = 0x15;
    pub const PACK: u8 = 0x20;
    pub const TURN: u8 = 0x21;
    pub const HEIR: u8 = 0x22;
    pub const INBOX: u8 = 0xf0;
    pub const ORPHAN: u8 = 0xf1;
    pub const LOCKS: u8 = 0xf2;
    pub const UNSETTLED: u8 = 0xf3;
    pub const CLAIM: u8 = 0xf4;
    pub const FENCE: u8 = 0xf5;

    pub fn is_versioned(kind: u8) -> bool {
        (HASHED_NAME..=XATTR).contains(&kind)
    }
}

/// The partition of the volume's own rows. Like any other, it may hold files too.
pub const SYSTEM: Partition = Partition { store: 0, hash: 0x5555_5555 };
pub const PACKS: Partition = Partition { store: 0, hash: 0xaaaa_aaaa };

/// An inode number: 5 bits of store, 32 of partition, and 26 that are local to the partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ino(pub u64);

impl Ino {
    pub const ROOT: Self = Self(1);
    const LOCAL_BITS: u32 = 26;
    pub const MAX_STORES: usize = 32;

    pub fn new(partition: Partition, local: u32) -> Self {
        let partition = u64::from(partition.store) << 32 | u64::from(partition.hash);
        Self(partition << Self::LOCAL_BITS | u64::from(local % (1 << Self::LOCAL_BITS)))
    }

    /// The directory at a store's location.
    pub fn root_of(store: u8) -> Self {
        Self::new(Partition { store, hash: 0 }, 1)
    }

    pub fn partition(self) -> Partition {
        Partition { store: self.store(), hash: (self.0 >> Self::LOCAL_BITS) as u32 }
    }

    pub fn store(self) -> u8 {
        (self.0 >> (Self::LOCAL_BITS + 32)) as u8
    }

    fn local(self) -> u64 {
        self.0 % (1 << Self::LOCAL_BITS)
    }

    /// The inode that a row belongs to, for the kinds whose keys begin with a local number.
    pub fn of(key: &Key) -> Result<Self> {
        Ok(Self::new(key.partition, Reader::new("a key", &key.row).fixed(5)? as u32))
    }

    /// This inode's row of one kind, or the prefix of all of them.
    pub fn key(self, kind: u8) -> Key {
        let mut row = Vec::with_capacity(16);
        row.push(kind);
        row.fixed(self.local(), 4);
        Key { partition: self.partition(), row }
    }

    /// A `NAME` or `XATTR` key.
    pub fn named_key(self, kind: u8, name: &[u8]) -> Key {
        let mut key = self.key(kind);
        key.row.extend_from_slice(name);
        key
    }

    /// A `SPAN` key, or the prefix of `INBOX` keys.
    pub fn span_key(self, kind: u8, span: u64) -> Key {
        let mut key = self.key(kind);
        key.row.fixed(span, 4);
        key
    }

    pub fn inbox_key(self, span: u64, blob: u32) -> Key {
        let mut key = self.span_key(kind::INBOX, span);
        key.row.fixed(blob.into(), 4);
        key
    }

    /// What the keys of a super-large directory's children begin with, in every partition.
    pub fn hashed_prefix(self) -> Vec<u8> {
        let mut row = vec![kind::HASHED_NAME];
        row.varint(self.0);
        row
    }

    /// The key of `name` in this super-large directory, which is at `path`.
    pub fn hashed_key(self, path: &VolumePath, name: &[u8]) -> Key {
        let digest: [u8; 20] = Sha1::digest(path.join(name).as_bytes()).into();
        let [a, b, c, d, ..] = digest;
        let mut row = self.hashed_prefix();
        row.extend_from_slice(name);
        Key { partition: Partition { store: self.store(), hash: u32::from_be_bytes([a, b, c, d]) }, row }
    }

    /// Four bytes within the partition of the row that holds it; else eight, with the top bit set.
    fn encode(self, out: &mut Vec<u8>, within: Partition) {
        if self.partition() == within { out.fixed(self.local(), 4) } else { out.fixed(self.0 | 1 << 63, 8) }
    }

    fn decode(reader: &mut Reader<'_>, within: Partition) -> Result<Self> {
        match reader.fixed(4)? {
            local if local < 1 << 31 => Ok(Self::new(within, local as u32)),
            high => Ok(Self((high - (1 << 31)) << 32 | reader.fixed(4)?)),
        }
    }
}

impl fmt::Display for Ino {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The name in a `NAME`, `HASHED_NAME` or `XATTR` key, and the inode that it belongs to.
pub fn split_name(key: &Key) -> Result<(Ino, &[u8])> {
    let mut reader = Reader::new("a key", &key.row);
    let ino = match reader.byte()? {
        kind::HASHED_NAME => Ino(reader.varint()?),
        _ => Ino::new(key.partition, reader.fixed(4)? as u32),
    };
    Ok((ino, reader.rest()))
}

/// The span in a `SPAN` or `INBOX` key, and the blob number of the latter.
pub fn split_span(key: &Key) -> Result<(u64, u32)> {
    let mut reader = Reader::new("a key", &key.row);
    reader.take(5)?;
    Ok((reader.fixed(4)?, if reader.is_empty() { 0 } else { reader.fixed(4)? as u32 }))
}

/// What the keys of the old versions of a row begin with. Names hold no 0, so old rows sort as their rows do.
pub fn old_prefix(key: &Key) -> Key {
    Key { partition: key.partition, row: [&[kind::OLD], key.row.as_slice(), &[0]].concat() }
}

/// The key of the version of a row that was replaced at `until`.
pub fn old_key(key: &Key, until: Stamp) -> Key {
    let mut old = old_prefix(key);
    old.row.fixed(until.0, 8);
    old
}

/// The inverse of [`old_key`].
pub fn split_old(old: &Key) -> Result<(Key, Stamp)> {
    let mut reader = Reader::new("a key", &old.row);
    reader.byte()?;
    let row = reader.take(old.row.len().saturating_sub(10))?.to_vec();
    reader.byte()?;
    Ok((Key { partition: old.partition, row }, Stamp(reader.fixed(8)?)))
}

/// Parts the stored value of a versioned or old row into its stamp and its body.
pub fn split_stamp(value: &[u8]) -> Result<(Stamp, &[u8])> {
    let mut reader = Reader::new("a row's stamp", value);
    Ok((Stamp(reader.varint()?), reader.rest()))
}

pub fn with_stamp(since: Stamp, body: &[u8]) -> Vec<u8> {
    let mut value = Vec::with_capacity(body.len() + 8);
    value.varint(since.0);
    value.extend_from_slice(body);
    value
}

/// A `PACK` or `CLAIM` key.
pub fn pack_key(kind: u8, pack: PackId) -> Key {
    let mut row = vec![kind];
    row.fixed(pack.0, PackId::BYTES);
    Key { partition: PACKS, row }
}

pub fn pack_of(key: &Key) -> Result<PackId> {
    let mut reader = Reader::new("a key", &key.row);
    reader.byte()?;
    reader.fixed(PackId::BYTES).map(PackId)
}

/// What a name stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Entry {
    pub ino: Ino,
    pub kind: Kind,
}

/// A name, and what it stands for.
pub type Named = (Vec<u8>, Entry);

impl Entry {
    pub fn encode(&self, within: Partition) -> Vec<u8> {
        let mut out = vec![self.kind as u8];
        self.ino.encode(&mut out, within);
        out
    }

    pub fn decode(body: &[u8], within: Partition) -> Result<Self> {
        let mut reader = Reader::new("a name row", body);
        let kind = Kind::from_number(reader.byte()?).ok_or_else(|| reader.damaged())?;
        Ok(Self { kind, ino: Ino::decode(&mut reader, within)? })
    }
}

#[cfg(test)]
mod tests;
