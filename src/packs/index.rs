//! How a pack describes itself: its header, the blocks that list its blobs, and the footer that leads to the blocks.
//!
//! A block is one frame, and lists the blobs of some consecutive data frames. It holds a column of varints, then the
//! owners' inode numbers, which compress better apart. The varints are: the first frame's offset; then for each frame
//! its stored length and number of blobs; for each blob `length * 2 + has an anchor`, the anchor's 16 bytes, and the
//! number of owners; and for each owner the span.
#![deny(clippy::indexing_slicing)]

use super::{Frame, PackId, Packs, VolumeId, damaged};
use crate::codec::{Put, Reader};
use crate::error::{Error, Result};

const MAGIC: &[u8; 8] = b"vastpack";
const FORMAT_VERSION: u8 = 1;
pub const HEADER_BYTES: u32 = 30;
/// The offset and stored length of the frame that lists the blocks.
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
    /// The key that it is sorted by, if that is not the key of its own content.
    pub anchor: Option<u128>,
}

pub fn header(volume: VolumeId, id: PackId) -> Vec<u8> {
    let mut header = [&MAGIC[..], &[FORMAT_VERSION], &volume.0.to_be_bytes()].concat();
    header.fixed(id.0, PackId::BYTES);
    header
}

pub fn footer(contents: Frame) -> Vec<u8> {
    [contents.offset.to_be_bytes(), contents.stored_len.to_be_bytes()].concat()
}

pub fn encode_block(blobs: &[Blob]) -> Vec<u8> {
    let (mut numbers, mut inos) = (Vec::new(), Vec::new());
    numbers.varint(blobs.first().map_or(0, |blob| blob.frame.offset.into()));
    for together in blobs.chunk_by(|a, b| a.frame == b.frame) {
        numbers.varint(together.first().map_or(0, |blob| blob.frame.stored_len.into()));
        numbers.varint(together.len() as u64);
        for blob in together {
            numbers.varint(u64::from(blob.len) << 1 | u64::from(blob.anchor.is_some()));
            numbers.extend(blob.anchor.into_iter().flat_map(u128::to_be_bytes));
            numbers.varint(blob.owners.len() as u64);
            for owner in &blob.owners {
                numbers.varint(owner.span);
                inos.fixed(owner.ino, 8);
            }
        }
    }
    let mut block = Vec::new();
    block.bytes(&numbers);
    block.extend(inos);
    block
}

pub fn decode_block(block: &[u8], pack: PackId) -> Result<Vec<Blob>> {
    let mut inos = Reader::new("a pack's index", block);
    let mut numbers = Reader::new("a pack's index", inos.bytes()?);
    let (mut blobs, mut offset) = (Vec::new(), numbers.varint::<u32>()?);
    while !numbers.is_empty() {
        let (frame, mut at) = (Frame { pack, offset, stored_len: numbers.varint()? }, 0u32);
        offset = offset.checked_add(frame.stored_len).ok_or_else(|| numbers.damaged())?;
        for _ in 0..numbers.varint::<u32>()? {
            let packed: u32 = numbers.varint()?;
            let anchor = match packed & 1 {
                1 => Some(u128::from(numbers.fixed(8)?) << 64 | u128::from(numbers.fixed(8)?)),
                _ => None,
            };
            let owners =
                numbers.list(|numbers| Ok(Owner { ino: inos.fixed(8)?, span: numbers.varint::<u32>()?.into() }))?;
            let (len, has_owners) = (packed >> 1, !owners.is_empty());
            blobs.push(Blob { frame, at, len, owners, anchor });
            at = at.checked_add(len).filter(|_| has_owners).ok_or_else(|| numbers.damaged())?;
        }
    }
    Ok(blobs)
}

pub fn blocks(packs: &Packs, pack: PackId) -> Result<Vec<Frame>> {
    let size = packs.root.size(pack)?.ok_or_else(|| Error::PackGone(pack.to_string()))?;
    let expected = header(packs.volume, pack);
    if packs.root.read(pack, 0, expected.len())? != expected {
        return Err(damaged(pack, "its header is not that of this pack, volume and format"));
    }
    let footer = packs.root.read(pack, size.saturating_sub(FOOTER_BYTES as u64), FOOTER_BYTES)?;
    let mut footer = Reader::new("a pack's footer", &footer);
    let contents =
        packs.read_uncached(Frame { pack, offset: footer.fixed(4)? as u32, stored_len: footer.fixed(4)? as u32 })?;
    let blocks = Reader::new("a pack's index", &contents).list(Frame::decode)?;
    let in_place =
        blocks.iter().all(|block| block.pack == pack) && blocks.is_sorted_by(|a, b| a.end() <= b.offset.into());
    if in_place { Ok(blocks) } else { Err(damaged(pack, "its index lists blocks that are not its own")) }
}
