//! How a pack describes itself: its header, the list of its blobs, and the footer that leads to that list.
#![deny(clippy::indexing_slicing)]

use super::{Frame, PackId, Packs, VolumeId, damaged};
use crate::codec::{Put, Reader};
use crate::error::{Error, Result};

const MAGIC: &[u8; 8] = b"vastpack";
const FORMAT_VERSION: u8 = 1;
/// The offset and stored length of the frame that lists the index frames.
const FOOTER_BYTES: usize = 8;

/// A file that points at a blob, and the span of the file in which it does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Owner {
    pub ino: u64,
    pub span: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Blob {
    pub frame: Frame,
    /// Where the blob begins in the frame's content.
    pub at: u32,
    pub len: u32,
    pub owners: Vec<Owner>,
}

pub fn header(volume: VolumeId, id: PackId) -> Vec<u8> {
    let mut header = [&MAGIC[..], &[FORMAT_VERSION], &volume.0.to_be_bytes()].concat();
    header.fixed(id.0, PackId::BYTES);
    header
}

pub fn footer(contents: Frame) -> Vec<u8> {
    [contents.offset.to_be_bytes(), contents.stored_len.to_be_bytes()].concat()
}

impl Blob {
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        for number in [self.frame.offset, self.frame.stored_len, self.at, self.len, self.owners.len() as u32] {
            out.varint(number.into());
        }
        for owner in &self.owners {
            out.fixed(owner.ino, 8);
            out.varint(owner.span);
        }
    }

    fn decode(reader: &mut Reader<'_>, pack: PackId) -> Result<Self> {
        Ok(Self {
            frame: Frame { pack, offset: reader.varint()?, stored_len: reader.varint()? },
            at: reader.varint()?,
            len: reader.varint()?,
            owners: reader.list(|reader| Ok(Owner { ino: reader.fixed(8)?, span: reader.varint()? }))?,
        })
    }
}

pub fn read(packs: &Packs, pack: PackId) -> Result<Vec<Blob>> {
    let size = packs.root.size(pack)?.ok_or_else(|| Error::PackGone(pack.to_string()))?;
    let expected = header(packs.volume, pack);
    if packs.root.read(pack, 0, expected.len())? != expected {
        return Err(damaged(pack, "its header is not that of this pack, volume and format"));
    }
    let footer = packs.root.read(pack, size.saturating_sub(FOOTER_BYTES as u64), FOOTER_BYTES)?;
    let mut footer = Reader::new("a pack's footer", &footer);
    let contents =
        packs.read_uncached(Frame { pack, offset: footer.fixed(4)? as u32, stored_len: footer.fixed(4)? as u32 })?;
    let mut blobs = Vec::new();
    for frame in Reader::new("a pack's index", &contents).list(Frame::decode)? {
        let block = packs.read_uncached(frame)?;
        let mut reader = Reader::new("a pack's index", &block);
        while !reader.is_empty() {
            blobs.push(Blob::decode(&mut reader, pack)?);
        }
    }
    Ok(blobs)
}
