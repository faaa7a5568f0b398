//! The keys of rows, and paths.
#![no_main]

use vastfs_fuzz::filer::rows::*;
use vastfs_fuzz::settings::VolumePath;
use vastfs_fuzz::store::Key;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let key = Key { partition: SYSTEM, row: input.into() };
    let _ = (Ino::of(&key), LeaseId::of(&key), pack_of(&key), split_name(&key), split_span(&key));
    if let Ok((inner, until)) = split_old(&key) {
        assert_eq!(split_old(&old_key(&inner, until)), Ok((inner, until)));
    }
    if let Ok(path) = VolumePath::parse(input) {
        assert!(!path.to_string().contains(|c: char| c.is_ascii_control()));
        assert_eq!(VolumePath::parse(path.as_bytes()), Ok(path));
    }
});
