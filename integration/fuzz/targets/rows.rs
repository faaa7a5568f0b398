//! The values of rows. What decodes must also encode, to bytes that decode to the same.
#![no_main]

use vastfs_fuzz::filer::rows::*;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&[choice, span], body)) = input.split_first_chunk() else { return };
    let span = [0, 1, MAX_FILE_BYTES / SPAN_BYTES - 1, u32::MAX.into()][usize::from(span % 4)];
    macro_rules! round_trip {
        ($row:ident $(, $within:ident)?) => {
            if let Ok(row) = $row::decode(body $(, $within)?) {
                assert_eq!($row::decode(&row.encode($($within)?) $(, $within)?), Ok(row));
            }
        };
    }
    match choice % 7 {
        0 => round_trip!(Inode, SYSTEM),
        1 => round_trip!(Entry, SYSTEM),
        2 => round_trip!(VolumeRow),
        3 => round_trip!(LeaseRow),
        4 => round_trip!(PackRow),
        5 => _ = split_stamp(body),
        _ => {
            let Ok(extents) = Extent::decode_span(body, span) else { return };
            assert!(extents.iter().all(|extent| extent.span() == span));
            let mut encoded = Vec::new();
            Extent::encode_list(&extents, span, &mut encoded);
            assert_eq!(Extent::decode_span(&encoded, span), Ok(extents));
        }
    }
});
