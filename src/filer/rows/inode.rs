//! The inode row. Its encoding is tight, since Redis keeps every byte of it in memory.

use std::ops::{Add, Neg, Sub};

use super::{Extent, Ino, MAX_FILE_BYTES, Timestamp};
use crate::codec::{Put, Reader};
use crate::error::Result;
use crate::settings::VolumePath;
use crate::store::Partition;

/// Times are stored as the difference from this one, in 2027.
const TIME_BASE: Timestamp = Timestamp(1_800_000_000_500_000_000);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    File,
    Directory,
    Symlink,
    Fifo,
    Socket,
    CharDevice,
    BlockDevice,
}

impl Kind {
    pub(super) fn from_number(number: u8) -> Option<Self> {
        let all =
            [Self::File, Self::Directory, Self::Symlink, Self::Fifo, Self::Socket, Self::CharDevice, Self::BlockDevice];
        all.get(usize::from(number)).copied()
    }
}

/// Apparent sizes of files, and names.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    pub bytes: i64,
    pub entries: i64,
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { bytes: self.bytes.wrapping_add(other.bytes), entries: self.entries.wrapping_add(other.entries) }
    }
}

impl Neg for Usage {
    type Output = Self;

    fn neg(self) -> Self {
        Self { bytes: self.bytes.wrapping_neg(), entries: self.entries.wrapping_neg() }
    }
}

impl Sub for Usage {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self + -other
    }
}

/// `None` is "not set", which for a user's folder means the default of its super-large directory.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Quota {
    pub bytes: Option<u64>,
    pub entries: Option<u64>,
}

/// The names that an inode has in one directory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Link {
    pub dir: Ino,
    /// They are `HASHED_NAME` rows, which the directory keeps no count of.
    pub hashed: bool,
    pub count: u32,
}

/// Where a directory's names are. While it is being converted, they may be in either place.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Placement {
    #[default]
    Listed,
    Hashed(VolumePath),
    ToHashed(VolumePath),
    ToListed(VolumePath),
}

impl Placement {
    /// The directory's path, if any of its names may be hashed.
    pub fn path(&self) -> Option<&VolumePath> {
        match self {
            Self::Listed => None,
            Self::Hashed(path) | Self::ToHashed(path) | Self::ToListed(path) => Some(path),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Directory {
    /// Its `NAME` rows, and how many of those name directories.
    pub children: u64,
    pub subdirectories: u64,
    /// The sum of the charges of its listed children; see `usage`.
    pub total: Usage,
    /// The part of `total` that its parent has not been charged yet.
    pub unreported: Usage,
    pub placement: Placement,
    /// It is, or holds, a super-large directory or a store's location, so it may not be renamed or removed.
    pub pinned: bool,
    /// Its own; for a super-large directory, the default of each child.
    pub quota: Quota,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct File {
    pub size: u64,
    /// The sum of the lengths of its extents.
    pub filled: u64,
    /// All of its extents, unless they have `spilled` into `SPAN` rows.
    pub extents: Vec<Extent>,
    pub spilled: bool,
    /// A truncation has left `SPAN` rows past the end, which mean nothing and must go before the file grows.
    pub stale_tail: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Body {
    File(File),
    Directory(Directory),
    Symlink(Vec<u8>),
    Special { kind: Kind, device: u32 },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Xattr {
    pub name: Vec<u8>,
    /// `None` when it is in an `XATTR` row.
    pub value: Option<Vec<u8>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Inode {
    /// Random, to tell this inode from any other that has had its number.
    pub generation: u32,
    /// Raised only to make a commit that was prepared earlier fail its check.
    pub revision: u32,
    /// The permission bits, with setuid, setgid and sticky.
    pub mode: u16,
    pub uid: u32,
    pub gid: u32,
    pub atime: Timestamp,
    pub mtime: Timestamp,
    pub ctime: Timestamp,
    /// Empty for an orphan. The root links to itself.
    pub links: Vec<Link>,
    pub xattrs: Vec<Xattr>,
    pub body: Body,
}

/// The bits of the first byte, above three of kind.
const HAS_REVISION: u8 = 0x08;
const HAS_XATTRS: u8 = 0x10;
const CTIME_IS_MTIME: u8 = 0x20;
/// For a file, that it has spilled; for a directory, that its rarely used fields follow.
const IS_ELABORATE: u8 = 0x40;
const HAS_STALE_TAIL: u8 = 0x80;

impl Inode {
    pub fn kind(&self) -> Kind {
        match &self.body {
            Body::File(_) => Kind::File,
            Body::Directory(_) => Kind::Directory,
            Body::Symlink(_) => Kind::Symlink,
            Body::Special { kind, .. } => *kind,
        }
    }

    pub fn encode(&self, within: Partition) -> Vec<u8> {
        let (elaborate, stale_tail) = match &self.body {
            Body::File(file) => (file.spilled, file.stale_tail),
            Body::Directory(dir) => (dir.is_elaborate(), false),
            _ => (false, false),
        };
        let flags = [
            (HAS_REVISION, self.revision != 0),
            (HAS_XATTRS, !self.xattrs.is_empty()),
            (CTIME_IS_MTIME, self.ctime == self.mtime),
            (IS_ELABORATE, elaborate),
            (HAS_STALE_TAIL, stale_tail),
        ];
        let flags = flags.iter().filter(|(_, set)| *set).fold(self.kind() as u8, |flags, (bit, _)| flags | bit);
        let mut out = Vec::with_capacity(96);
        out.push(flags);
        out.fixed(self.generation.into(), 4);
        [self.mode.into(), self.uid, self.gid].into_iter().for_each(|number| out.varint(number.into()));
        self.mtime.encode(&mut out, TIME_BASE);
        self.atime.encode(&mut out, self.mtime);
        if flags & CTIME_IS_MTIME == 0 {
            self.ctime.encode(&mut out, self.mtime);
        }
        if flags & HAS_REVISION != 0 {
            out.varint(self.revision.into());
        }
        out.varint(self.links.len() as u64);
        for link in &self.links {
            link.dir.encode(&mut out, within);
            out.varint(u64::from(link.count) << 1 | u64::from(link.hashed));
        }
        if flags & HAS_XATTRS != 0 {
            out.varint(self.xattrs.len() as u64);
            self.xattrs.iter().for_each(|xattr| xattr.encode(&mut out));
        }
        match &self.body {
            Body::File(file) => file.encode(&mut out),
            Body::Directory(dir) => dir.encode(&mut out),
            Body::Symlink(target) => out.bytes(target),
            Body::Special { device, .. } => out.varint((*device).into()),
        }
        out
    }

    pub fn decode(body: &[u8], within: Partition) -> Result<Self> {
        let reader = &mut Reader::new("an inode row", body);
        let flags = reader.byte()?;
        let has = |bit| flags & bit != 0;
        let generation = reader.fixed(4)? as u32;
        let (mode, uid, gid) = (reader.varint()?, reader.varint()?, reader.varint()?);
        let mtime = Timestamp::decode(reader, TIME_BASE)?;
        let atime = Timestamp::decode(reader, mtime)?;
        let ctime = if has(CTIME_IS_MTIME) { mtime } else { Timestamp::decode(reader, mtime)? };
        let revision = if has(HAS_REVISION) { reader.varint()? } else { 0 };
        let links = reader.list(|reader| {
            let (dir, packed) = (Ino::decode(reader, within)?, reader.varint::<u32>()?);
            Ok(Link { dir, hashed: packed & 1 == 1, count: packed >> 1 })
        })?;
        let xattrs = if has(HAS_XATTRS) { reader.list(Xattr::decode)? } else { Vec::new() };
        let body = match Kind::from_number(flags & 7).ok_or_else(|| reader.damaged())? {
            Kind::File => Body::File(File::decode(reader, has(IS_ELABORATE), has(HAS_STALE_TAIL))?),
            Kind::Directory => Body::Directory(Directory::decode(reader, has(IS_ELABORATE))?),
            Kind::Symlink => Body::Symlink(reader.bytes()?.to_vec()),
            kind => Body::Special { kind, device: reader.varint()? },
        };
        Ok(Self { generation, revision, mode, uid, gid, atime, mtime, ctime, links, xattrs, body })
    }
}

impl Xattr {
    fn encode(&self, out: &mut Vec<u8>) {
        out.bytes(&self.name);
        out.push(self.value.is_some().into());
        self.value.iter().for_each(|value| out.bytes(value));
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Self> {
        let name = reader.bytes()?.to_vec();
        Ok(Self { name, value: if reader.byte()? == 0 { None } else { Some(reader.bytes()?.to_vec()) } })
    }
}

impl File {
    fn encode(&self, out: &mut Vec<u8>) {
        out.varint(self.size);
        if self.spilled { out.varint(self.filled) } else { Extent::encode_list(&self.extents, 0, out) }
    }

    fn decode(reader: &mut Reader<'_>, spilled: bool, stale_tail: bool) -> Result<Self> {
        let size = reader.varint()?;
        let extents = if spilled { Vec::new() } else { Extent::decode_list(reader, 0)? };
        let filled = if spilled { reader.varint()? } else { extents.iter().map(|extent| u64::from(extent.len)).sum() };
        if size > MAX_FILE_BYTES || filled > MAX_FILE_BYTES {
            return Err(reader.damaged());
        }
        Ok(Self { size, filled, extents, spilled, stale_tail })
    }
}

impl Directory {
    fn is_elaborate(&self) -> bool {
        self.pinned
            || self.unreported != Usage::default()
            || self.quota != Quota::default()
            || self.placement.path().is_some()
    }

    fn encode(&self, out: &mut Vec<u8>) {
        out.varint(self.children);
        out.varint(self.subdirectories);
        out.signed(self.total.bytes);
        out.signed(self.total.entries);
        if self.is_elaborate() {
            out.signed(self.unreported.bytes);
            out.signed(self.unreported.entries);
            out.push(self.pinned.into());
            for limit in [self.quota.bytes, self.quota.entries] {
                out.varint(limit.map_or(0, |limit| limit.min(u64::MAX - 1) + 1));
            }
            out.push(match self.placement {
                Placement::Listed => 0,
                Placement::Hashed(_) => 1,
                Placement::ToHashed(_) => 2,
                Placement::ToListed(_) => 3,
            });
            self.placement.path().iter().for_each(|path| out.bytes(path.as_bytes()));
        }
    }

    fn decode(reader: &mut Reader<'_>, elaborate: bool) -> Result<Self> {
        let usage = |reader: &mut Reader<'_>| Ok(Usage { bytes: reader.signed()?, entries: reader.signed()? });
        let limit = |reader: &mut Reader<'_>| reader.varint::<u64>().map(|limit| limit.checked_sub(1));
        let path = |reader: &mut Reader<'_>| VolumePath::parse(reader.bytes()?).map_err(|_| reader.damaged());
        let plain = Self {
            children: reader.varint()?,
            subdirectories: reader.varint()?,
            total: usage(reader)?,
            ..Self::default()
        };
        if !elaborate {
            return Ok(plain);
        }
        Ok(Self {
            unreported: usage(reader)?,
            pinned: reader.byte()? != 0,
            quota: Quota { bytes: limit(reader)?, entries: limit(reader)? },
            placement: match reader.byte()? {
                0 => Placement::Listed,
                1 => Placement::Hashed(path(reader)?),
                2 => Placement::ToHashed(path(reader)?),
                3 => Placement::ToListed(path(reader)?),
                _ => return Err(reader.damaged()),
            },
            ..plain
        })
    }
}
