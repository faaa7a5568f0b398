//! Where a row is kept: the leading bits of its partition choose a *place*, which is one Redis key.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crc_fast::CrcAlgorithm;

use super::dispatch::{Request, Servers};
use super::scripts;
use super::settings::Settings;
use crate::error::{Error, Result};
use crate::store::{Key, Partition};

const SLOT_BITS: u32 = 14;
/// At least 8, because stored keys leave out the first byte of the partition.
pub const PLACE_BITS: RangeInclusive<u32> = 8..=SLOT_BITS;
const DEFAULT_PLACE_BITS: u32 = 10;
const RECORD_START: &str = "format 1, place bits ";

/// The fields of the roots of a place's trees.
pub const ROWS: &str = "r";
pub const TRACKED: &str = "t";

#[derive(Clone)]
pub struct Place {
    pub key: String,
    pub slot: u16,
}

pub struct Layout {
    bits: u32,
    pub places: Vec<Place>,
}

impl Layout {
    /// Reads the width that the store records, and records it first if the store is new.
    pub fn open(servers: &Servers, settings: &Settings) -> Result<Self> {
        let key = format!("{}layout", settings.key_prefix);
        let on_key = |command: &redis::Cmd| Request::new(slot_of(&key), command);
        let refused = |why: String| Error::Refused(format!("{}: {why}", settings.describe()));
        if let Some(command) = servers.ask::<Option<String>>(on_key(&scripts::DENIED.call(&[&key])))? {
            return Err(refused(format!("the user may not run {command}; allow it with ACL SETUSER")));
        }
        let fresh = format!("{RECORD_START}{}", settings.place_bits.unwrap_or(DEFAULT_PLACE_BITS));
        // A full server refuses SET even where it would change nothing.
        let mut record: Option<String> = servers.ask(on_key(redis::cmd("GET").arg(&key)))?;
        if record.is_none() {
            record = servers.ask(on_key(redis::cmd("SET").arg(&key).arg(&fresh).arg("NX").arg("GET")))?;
        }
        let stored = record.unwrap_or(fresh).strip_prefix(RECORD_START).and_then(|bits| bits.parse().ok());
        match (stored.filter(|bits| PLACE_BITS.contains(bits)), settings.place_bits) {
            (None, _) => Err(refused(format!("{key} is not from this version of vastfs; set another `keyPrefix`"))),
            (Some(bits), Some(asked)) if bits != asked => Err(refused(format!(
                "the store was made with `placeBits` = {bits}, which cannot change; remove the key"
            ))),
            (Some(bits), _) => Ok(Self::new(&settings.key_prefix, bits)),
        }
    }

    /// Cuts the slots into one equal run for each place, whose hash tag is the least number that falls in its run. So a
    /// master's share of the places is its share of the slots.
    fn new(prefix: &str, bits: u32) -> Self {
        let (mut places, mut tag) = (BTreeMap::new(), 0u32);
        while places.len() < 1 << bits {
            let slot = slot_of(&tag.to_string());
            places
                .entry(slot >> (SLOT_BITS - bits))
                .or_insert_with(|| Place { key: format!("{prefix}{{{tag}}}"), slot });
            tag += 1;
        }
        Self { bits, places: places.into_values().collect() }
    }

    pub fn place_of(&self, partition: Partition) -> usize {
        (partition.hash >> (32 - self.bits)) as usize
    }

    /// The inverse of [`stored_key`].
    pub fn key_from(&self, place: usize, root: &str, mut stored: Vec<u8>) -> Result<Key> {
        if stored.len() < 4 {
            return Err(Error::Damaged(format!("the Redis key {} holds a row with no key", self.places[place].key)));
        }
        if root == TRACKED {
            stored[..4].rotate_left(1);
        }
        let hash = u32::from_be_bytes([(place >> (self.bits - 8)) as u8, stored[0], stored[1], stored[2]]);
        stored.drain(..3);
        Ok(Key { partition: Partition { store: 0, hash }, row: stored })
    }
}

pub fn join(partition: Partition, row: &[u8]) -> Vec<u8> {
    [&partition.hash.to_be_bytes()[1..], row].concat()
}

/// The key of a row in its tree. That of a tracked row begins with its kind.
pub fn stored_key(key: &Key) -> Vec<u8> {
    let mut stored = join(key.partition, &key.row);
    if key.is_tracked() {
        stored[..4].rotate_right(1);
    }
    stored
}

/// The cluster's slot for a hash tag, or for a key that has none.
fn slot_of(tag: &str) -> u16 {
    crc_fast::checksum(CrcAlgorithm::Crc16Xmodem, tag.as_bytes()) as u16 % (1 << SLOT_BITS)
}

#[cfg(test)]
mod tests {
    use redis::cluster_routing::Slot;

    use super::*;

    #[test]
    fn places_are_evenly_spaced_among_the_slots() {
        for bits in PLACE_BITS {
            for (index, place) in Layout::new("p:", bits).places.iter().enumerate() {
                assert_eq!(Slot::new(place.slot), Some(Slot::for_key(&place.key)));
                assert_eq!(usize::from(place.slot >> (SLOT_BITS - bits)), index);
            }
        }
    }
}
