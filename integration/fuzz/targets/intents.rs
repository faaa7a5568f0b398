//! The intents, records and locks of commits across partitions.
#![no_main]

use bytes::Bytes;
use vastfs_fuzz::store::spanning::format::*;
use vastfs_fuzz::store::{Key, Partition};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (key, value) = (Key { partition: Partition::default(), row: input.into() }, Some(Bytes::from(input.to_vec())));
    let _ = (locked_row(&key, input), locks_of_record(input));
    let _ = Ticket::of_record(&key).map(|ticket| ticket.map(|ticket| ticket.is_overdue()));
    if let Ok(Some(intent)) = decode(&key, &mut value.clone()) {
        let again = decode(&key, &mut Some(intent.encode())).unwrap().unwrap();
        assert_eq!((again.value(false), again.value(true)), (intent.value(false), intent.value(true)));
    }
    let mut stored = escape(&value);
    assert!(decode(&key, &mut stored).unwrap().is_none() && stored == value);
});
