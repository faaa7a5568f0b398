//! One frame: `codec (1 byte) | payload | CRC-32C (4 bytes)`. A zstd payload begins with its decoded length, a varint,
//! and if it uses the pack's dictionary, with the stored length of the dictionary's frame before that. The checksum also
//! covers the pack's id and the frame's offset, so that sound bytes from the wrong place fail it.
#![deny(clippy::indexing_slicing)]

use std::cell::RefCell;
use std::sync::Arc;

use bytes::Bytes;
use crc_fast::{CrcAlgorithm, Digest};
use zstd::zstd_safe::{CCtx, CDict, DCtx, DDict, compress_bound};

use super::{Frame, PackId, damaged};
use crate::codec::{Put, Reader};
use crate::error::Result;

pub const MAX_CONTENT_BYTES: usize = 4 << 20;
pub const MAX_STORED_BYTES: usize = MAX_CONTENT_BYTES + 16;
const RAW: u8 = 0;
const ZSTD: u8 = 1;
const ZSTD_WITH_DICTIONARY: u8 = 2;

thread_local! {
    static COMPRESSOR: RefCell<CCtx<'static>> = RefCell::default();
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::default();
}

pub struct Dictionary {
    /// It has its level of compression built in.
    pub prepared: CDict<'static>,
    pub stored_len: u32,
}

/// How one frame is compressed.
#[derive(Clone, Copy)]
pub struct Zstd<'a> {
    pub level: i32,
    pub dictionary: Option<&'a Dictionary>,
}

fn checksum(pack: PackId, offset: u32, body: &[u8]) -> [u8; 4] {
    let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
    digest.update(&pack.0.to_be_bytes());
    digest.update(&offset.to_be_bytes());
    digest.update(body);
    (digest.finalize() as u32).to_be_bytes()
}

/// `None` if it would save next to nothing.
pub fn compress(content: &[u8], Zstd { level, dictionary }: Zstd<'_>) -> Option<Vec<u8>> {
    let mut payload = Vec::with_capacity(compress_bound(content.len()));
    let compressed = COMPRESSOR.with_borrow_mut(|zstd| match dictionary {
        Some(dictionary) => zstd.compress_using_cdict(&mut payload, content, &dictionary.prepared),
        None => zstd.compress(&mut payload, content, level),
    });
    compressed.ok()?;
    // Less than a hundredth is not worth decoding for.
    Some(payload).filter(|payload| payload.len() + 8 + content.len() / 100 < content.len())
}

/// The stored form of `content`.
pub fn encode(content: &[u8], zstd: Option<Zstd<'_>>, pack: PackId, offset: u32) -> Vec<u8> {
    let payload = zstd.and_then(|zstd| compress(content, zstd));
    let mut stored = Vec::with_capacity(payload.as_ref().map_or(content.len(), Vec::len) + 16);
    match (&payload, zstd.and_then(|zstd| zstd.dictionary)) {
        (None, _) => stored.push(RAW),
        (Some(_), None) => stored.push(ZSTD),
        (Some(_), Some(dictionary)) => {
            stored.push(ZSTD_WITH_DICTIONARY);
            stored.varint(dictionary.stored_len.into());
        }
    }
    if payload.is_some() {
        stored.varint(content.len() as u64);
    }
    stored.extend_from_slice(payload.as_deref().unwrap_or(content));
    stored.extend(checksum(pack, offset, &stored));
    stored
}

/// `dictionary` is called, with the stored length of the dictionary's frame, if the frame needs it.
pub fn decode(stored: Bytes, frame: Frame, dictionary: &dyn Fn(u32) -> Result<Arc<DDict<'static>>>) -> Result<Bytes> {
    let fail = |why| damaged(frame.pack, format!("the frame at byte {} {why}", frame.offset));
    let (body, _) = stored
        .split_last_chunk()
        .filter(|(body, sum)| **sum == checksum(frame.pack, frame.offset, body))
        .ok_or_else(|| fail("fails its checksum"))?;
    let mut reader = Reader::new("a frame", body);
    let dictionary = match reader.byte()? {
        RAW => return Ok(stored.slice_ref(reader.rest())),
        ZSTD => None,
        ZSTD_WITH_DICTIONARY => Some(dictionary(reader.varint()?)?),
        _ => return Err(fail("has an unknown codec")),
    };
    let len = reader.varint::<usize>()?;
    let mut content = Vec::with_capacity(len.min(MAX_CONTENT_BYTES));
    let decoded = DECOMPRESSOR.with_borrow_mut(|zstd| match &dictionary {
        Some(dictionary) => zstd.decompress_using_ddict(&mut content, reader.rest(), dictionary),
        None => zstd.decompress(&mut content, reader.rest()),
    });
    if decoded == Ok(len) { Ok(content.into()) } else { Err(fail("does not decompress")) }
}
