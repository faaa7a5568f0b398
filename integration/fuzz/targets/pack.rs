//! A pack's frames, dictionary, index and footer. The input is the frames, each after its length. They are given
//! right checksums, so that what lies behind the checksum is reached; the last is taken for the list of blocks.
#![no_main]

use std::sync::Arc;

use bytes::Bytes;
use crc_fast::{CrcAlgorithm, checksum};
use vastfs_fuzz::codec::Reader;
use vastfs_fuzz::packs::{Compression, Frame, PackId, Packs, VolumeId};

const PACK: PackId = PackId(0);

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (mut pack, mut frames) = ([&b"vastpack\x01"[..], &[0; 21]].concat(), Vec::new());
    let mut reader = Reader::new("the input", input);
    while let Ok(body) = reader.bytes() {
        let offset = pack.len() as u32;
        let sum =
            checksum(CrcAlgorithm::Crc32Iscsi, &[&PACK.0.to_be_bytes()[..], &offset.to_be_bytes(), body].concat());
        pack.extend([body, &(sum as u32).to_be_bytes()].concat());
        frames.push(Frame { pack: PACK, offset, stored_len: body.len() as u32 + 4 });
    }
    match frames.last() {
        Some(last) => pack.extend([last.offset, last.stored_len].map(u32::to_be_bytes).concat()),
        None => pack.extend(input),
    }
    let packs = Packs::new(Arc::new(Bytes::from(pack.clone())), VolumeId(0), Compression::Zstd);
    let _ = packs.index(PACK);
    packs.read_each(&frames, |frame, content| {
        let is_raw = frame.stored_len > 4 && pack[frame.offset as usize] == 0;
        assert!(!is_raw || content.is_ok_and(|content| content.len() + 5 == frame.stored_len as usize));
    });
    for blobs in frames.iter().filter_map(|&block| packs.blobs(block).ok()) {
        let mut listed = Vec::from_iter(blobs.iter().map(|blob| blob.frame));
        listed.dedup();
        packs.read_each(&listed, |_, _| {});
    }
});
