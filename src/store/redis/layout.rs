//! Where a row is kept: the leading bits of its partition choose a *place*, which is one Redis key.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crc_fast::CrcAlgorithm;
use redis::Cmd;

use super::dispatch::{Request, Servers};
use super::settings::Settings;
use super::{random, scripts};
use crate::error::{Error, Result};
use crate::store::{Key, Partition};

const SLOT_BITS: u32 = 14;
/// At least 8, because stored keys leave out the first byte of the partition.
pub const PLACE_BITS: RangeInclusive<u32> = 8..=SLOT_BITS;
const DEFAULT_PLACE_BITS: u32 = 10;
/// Puts the record in slot 0, beside the first place, so that a cluster has one master fewer that it cannot do without.
const RECORD_TAG: &str = "3560";
const RECORD_START: &str = "format 1, place bits ";
const RECORD_ID: &str = ", id ";

/// The fields of the roots of a place's trees.
pub const ROWS: &str = "r";
pub const TRACKED: &str = "t";
/// The field that every place has.
pub const MARK: &str = "n";

pub struct Place {
    pub key: String,
    pub slot: u16,
}

impl Place {
    pub fn request(&self, command: &str, arguments: &[&str]) -> Request {
        Request::new(self.slot, redis::cmd(command).arg(&self.key).arg(arguments))
    }
}

pub struct Layout {
    bits: u32,
    pub places: Vec<Place>,
}

impl Layout {
    /// Reads the store's record, and makes the store first if it has none.
    pub fn open(servers: &Servers, settings: &Settings) -> Result<Self> {
        let (prefix, key) = (&settings.key_prefix, format!("{}layout{{{RECORD_TAG}}}", settings.key_prefix));
        let on_key = |command: &Cmd| Request::new(slot_of(RECORD_TAG), command);
        let refused = |why: String| Error::Refused(format!("{}: {why}", settings.describe()));
        if let Some(command) = servers.ask::<Option<String>>(on_key(&scripts::DENIED.call(&[&key])))? {
            return Err(refused(format!("the user may not run {command}; allow it with ACL SETUSER")));
        }
        let record = match servers.ask::<Option<String>>(on_key(redis::cmd("GET").arg(&key)))? {
            Some(record) => record,
            None => {
                // The places come first, so that whoever reads the record finds them all.
                let (bits, id) = (settings.place_bits.unwrap_or(DEFAULT_PLACE_BITS), random() as u32);
                let (fresh, record) = (Self::new(prefix, bits, id), format!("{RECORD_START}{bits}{RECORD_ID}{id:08x}"));
                fresh.make_places(servers)?;
                match servers.ask(on_key(redis::cmd("SET").arg(&key).arg(&record).arg("NX").arg("GET")))? {
                    Some(winner) if winner != record => fresh.on_places(servers, "HDEL", &[MARK]).map(|()| winner)?,
                    _ => return Ok(fresh),
                }
            }
        };
        let unknown = || refused(format!("{key} is not from this version of vastfs; set another `keyPrefix`"));
        let (bits, id) = read_record(&record).ok_or_else(unknown)?;
        if settings.place_bits.is_some_and(|asked| asked != bits) {
            let why = format!("the store was made with `placeBits` = {bits}, which cannot change; remove that setting");
            return Err(refused(why));
        }
        let layout = Self::new(prefix, bits, id);
        if settings.remake_lost_keys {
            layout.make_places(servers)?;
        }
        Ok(layout)
    }

    /// Leaves those that exist as they are.
    fn make_places(&self, servers: &Servers) -> Result<()> {
        self.on_places(servers, "HINCRBY", &[MARK, "0"])
    }

    fn on_places(&self, servers: &Servers, command: &str, arguments: &[&str]) -> Result<()> {
        let requests = Vec::from_iter(self.places.iter().map(|place| place.request(command, arguments)));
        servers.run(&requests).into_iter().try_for_each(|reply| reply.map(drop))
    }

    /// Cuts the slots into one equal run for each place, whose hash tag is the least number that falls in its run. So a
    /// master's share of the places is its share of the slots.
    fn new(prefix: &str, bits: u32, id: u32) -> Self {
        let (mut places, mut tag) = (BTreeMap::new(), 0u32);
        while places.len() < 1 << bits {
            let slot = slot_of(&tag.to_string());
            places
                .entry(slot >> (SLOT_BITS - bits))
                .or_insert_with(|| Place { key: format!("{prefix}{id:08x}{{{tag}}}"), slot });
            tag += 1;
        }
        Self { bits, places: places.into_values().collect() }
    }

    pub fn place_of(&self, partition: Partition) -> usize {
        (partition.hash >> (32 - self.bits)) as usize
    }

    /// The inverse of [`stored_key`].
    pub fn key_from(&self, place: usize, root: &str, stored: &[u8]) -> Result<Key> {
        let keyless = || Error::Damaged(format!("the Redis key {} holds a row with no key", self.places[place].key));
        let (&(mut head), rest) = stored.split_first_chunk::<4>().ok_or_else(keyless)?;
        if root == TRACKED {
            head.rotate_left(1);
        }
        let hash = u32::from_be_bytes([(place >> (self.bits - 8)) as u8, head[0], head[1], head[2]]);
        Ok(Key { partition: Partition { store: 0, hash }, row: [&head[3..], rest].concat() })
    }
}

/// The place bits and the id.
fn read_record(record: &str) -> Option<(u32, u32)> {
    let (bits, id) = record.strip_prefix(RECORD_START)?.split_once(RECORD_ID)?;
    bits.parse().ok().filter(|bits| PLACE_BITS.contains(bits)).zip(u32::from_str_radix(id, 16).ok())
}

pub fn join(partition: Partition, row: &[u8]) -> Vec<u8> {
    [&partition.hash.to_be_bytes()[1..], row].concat()
}

/// The key of a row in its tree. That of a tracked row begins with its kind. A place has one gate.
pub fn stored_key(key: &Key) -> Vec<u8> {
    let mut stored = join(if key.is_gate() { Partition::default() } else { key.partition }, &key.row);
    if key.is_tracked() {
        stored[..4].rotate_right(1);
    }
    stored
}

/// The cluster's slot for a hash tag.
fn slot_of(tag: &str) -> u16 {
    crc_fast::checksum(CrcAlgorithm::Crc16Xmodem, tag.as_bytes()) as u16 % (1 << SLOT_BITS)
}

#[cfg(test)]
mod tests {
    use redis::cluster_routing::Slot;

    use super::*;

    #[test]
    fn places_are_evenly_spaced_among_the_slots() {
        assert_eq!(slot_of(RECORD_TAG), 0);
        for bits in PLACE_BITS {
            for (index, place) in Layout::new("p:", bits, 7).places.iter().enumerate() {
                assert_eq!(Slot::new(place.slot), Some(Slot::for_key(&place.key)));
                assert_eq!(usize::from(place.slot >> (SLOT_BITS - bits)), index);
            }
        }
    }
}
