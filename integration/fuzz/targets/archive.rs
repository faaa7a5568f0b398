//! Tar streams. A block that looks like a header is given the right checksum, so that its fields are reached.
#![no_main]

use vastfs_fuzz::admin::transfer::archive::ArchiveReader;
use vastfs_fuzz::admin::transfer::member::{Content, Source};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut input = input.to_vec();
    for block in input.chunks_exact_mut(512).filter(|block| block[154..156] == *b"\0 ") {
        block[148..156].fill(b' ');
        let sum: u32 = block.iter().map(|&byte| u32::from(byte)).sum();
        block[148..156].copy_from_slice(format!("{sum:06o}\0 ").as_bytes());
    }
    let mut reader = ArchiveReader::new(input.as_slice(), "the input".into());
    while let Ok(Some(member)) = reader.next_member() {
        assert!(member.name.as_bytes().split(|&byte| byte == b'/').all(|name| name != b".."));
        if let Content::File { size, regions } = &member.content {
            assert!(regions.is_sorted_by(|a, b| a.end <= b.start));
            assert!(regions.iter().all(|region| region.start < region.end && region.end <= *size));
            if regions.first().is_some_and(|first| reader.read(first.start, &mut [0]).is_err()) {
                return;
            }
        }
    }
});
