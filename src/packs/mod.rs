//! Packs: immutable objects that hold file content, the same on a local disk and in object storage.
//!
//! ```text
//! header | dictionary frame, if any | data frames | index frames | footer
//! ```
//!
//! A frame holds one or more blobs, and is the unit of compression and of checksums. This layer knows nothing of rows:
//! to it, the owners of a blob are numbers.

mod frame;
mod index;
mod root;
mod writer;

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use crate::codec::{Put, Reader};
use crate::error::{Error, Result};
pub use index::{Blob, Owner};
pub use root::{DataRoot, DataUrl, Space, Upload};
pub use writer::PackWriter;

const FRAME_CACHE_BYTES: u64 = 32 << 20;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    #[default]
    Zstd,
    None,
}

/// Tells the stores, data root and packs of one volume from those of another.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct VolumeId(pub u128);

impl fmt::Display for VolumeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

/// Random rather than counted, since a failover can rewind a counter.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PackId(pub u64);

impl PackId {
    pub const BYTES: usize = 5;

    pub fn random() -> Self {
        Self(fastrand::u64(..1 << (8 * Self::BYTES)))
    }

    pub fn file_name(self) -> String {
        format!("{self}.pack")
    }

    pub fn from_file_name(name: &str) -> Option<Self> {
        u64::from_str_radix(name.strip_suffix(".pack")?, 16).ok().map(Self)
    }
}

impl fmt::Display for PackId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:010x}", self.0)
    }
}

/// Where a frame lies: all that one read needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Frame {
    pub pack: PackId,
    pub offset: u32,
    pub stored_len: u32,
}

impl Frame {
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.fixed(self.pack.0, PackId::BYTES);
        out.varint(self.offset.into());
        out.varint(self.stored_len.into());
    }

    pub fn decode(reader: &mut Reader<'_>) -> Result<Self> {
        Ok(Self { pack: PackId(reader.fixed(PackId::BYTES)?), offset: reader.varint()?, stored_len: reader.varint()? })
    }
}

#[derive(Clone)]
struct ByLength;

impl Weighter<Frame, Bytes> for ByLength {
    fn weight(&self, _: &Frame, content: &Bytes) -> u64 {
        content.len() as u64 + 128
    }
}

/// The packs of one volume.
pub struct Packs {
    pub root: Arc<dyn DataRoot>,
    volume: VolumeId,
    compression: Compression,
    frames: Cache<Frame, Bytes, ByLength>,
}

impl Packs {
    pub fn new(root: Arc<dyn DataRoot>, volume: VolumeId, compression: Compression) -> Self {
        Self { root, volume, compression, frames: Cache::with_weighter(1024, FRAME_CACHE_BYTES, ByLength) }
    }

    pub fn create(&self, id: PackId) -> Result<PackWriter> {
        PackWriter::new(self.root.create(id)?, self.volume, id, self.compression)
    }

    /// The content of a frame, checked and decoded: from the cache, or by one read.
    pub fn read(&self, frame: Frame) -> Result<Bytes> {
        self.frames.get_or_insert_with(&frame, || self.read_uncached(frame))
    }

    pub fn read_uncached(&self, frame: Frame) -> Result<Bytes> {
        if frame.stored_len as usize > frame::MAX_STORED_BYTES {
            return Err(damaged(frame.pack, "a row points at a frame longer than any"));
        }
        frame::decode(self.root.read(frame.pack, frame.offset.into(), frame.stored_len as usize)?, frame)
    }

    /// The blobs of a pack, in the order in which they lie.
    pub fn index(&self, id: PackId) -> Result<Vec<Blob>> {
        index::read(self, id)
    }
}

fn damaged(pack: PackId, why: impl fmt::Display) -> Error {
    Error::Damaged(format!("pack {pack} is damaged: {why}"))
}

#[cfg(test)]
mod tests;
