//! One frame: `codec (1 byte) | payload | CRC-32C (4 bytes)`. A zstd payload begins with its decoded length, a varint.
//! The checksum also covers the pack's id and the frame's offset, so that sound bytes from the wrong place fail it.
#![deny(clippy::indexing_slicing)]

use std::cell::RefCell;

use bytes::Bytes;
use crc_fast::{CrcAlgorithm, Digest};
use zstd::bulk::{Compressor, Decompressor};

use super::{Compression, Frame, PackId, damaged};
use crate::codec::{Put, Reader};
use crate::error::Result;

pub const MAX_CONTENT_BYTES: usize = 4 << 20;
pub const MAX_STORED_BYTES: usize = MAX_CONTENT_BYTES + 16;
const RAW: u8 = 0;
const ZSTD: u8 = 1;
/// Fresh content is compressed in a hurry; compaction does better later.
const QUICK_LEVEL: i32 = 1;

thread_local! {
    static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::new(Compressor::new(QUICK_LEVEL).expect("a valid level"));
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

fn checksum(pack: PackId, offset: u32, body: &[u8]) -> [u8; 4] {
    let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
    digest.update(&pack.0.to_be_bytes());
    digest.update(&offset.to_be_bytes());
    digest.update(body);
    (digest.finalize() as u32).to_be_bytes()
}

/// The stored form of `content`, which stays raw unless zstd saves a thirty-second of it.
pub fn encode(content: &[u8], compression: Compression, pack: PackId, offset: u32) -> Vec<u8> {
    let compressed = match compression {
        Compression::Zstd => COMPRESSOR.with_borrow_mut(|zstd| zstd.compress(content)).ok(),
        Compression::None => None,
    };
    let mut stored = Vec::with_capacity(content.len() + 16);
    match compressed.filter(|payload| payload.len() + 4 < content.len() - content.len() / 32) {
        Some(payload) => {
            stored.push(ZSTD);
            stored.varint(content.len() as u64);
            stored.extend_from_slice(&payload);
        }
        None => {
            stored.push(RAW);
            stored.extend_from_slice(content);
        }
    }
    stored.extend(checksum(pack, offset, &stored));
    stored
}

pub fn decode(stored: Bytes, frame: Frame) -> Result<Bytes> {
    let fail = |why| damaged(frame.pack, format!("the frame at byte {} {why}", frame.offset));
    let (body, _) = stored
        .split_last_chunk()
        .filter(|(body, sum)| **sum == checksum(frame.pack, frame.offset, body))
        .ok_or_else(|| fail("fails its checksum"))?;
    let mut reader = Reader::new("a frame", body);
    match reader.byte()? {
        RAW => Ok(stored.slice_ref(reader.rest())),
        ZSTD => {
            let len = reader.varint::<usize>()?;
            let content =
                DECOMPRESSOR.with_borrow_mut(|zstd| zstd.decompress(reader.rest(), len.min(MAX_CONTENT_BYTES)));
            content
                .ok()
                .filter(|content| content.len() == len)
                .map(Bytes::from)
                .ok_or_else(|| fail("does not decompress"))
        }
        _ => Err(fail("has an unknown codec")),
    }
}
