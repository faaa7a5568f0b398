//! What the protocol stores. A ticket is `home partition (4) | deadline in Unix ms (6) | random (8)`.
//!
//! | row | key | value |
//! |---|---|---|
//! | ordinary | its own | as given; one that begins with `MARKER` gets `MARKER, 0` in front |
//! | intent | that of the row it holds | `MARKER, 1`, ticket, old value, and the new one if it differs |
//! | record | `0xf8, 0`, ticket | empty while pending; once committed, the partition and key of each lock |
//! | lock | `0xf8, 1`, SHA-1 of the row's key | ticket, the row's key |
#![deny(clippy::indexing_slicing)]

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use sha1::{Digest, Sha1};

use crate::codec::{Put, Reader};
use crate::error::Result;
use crate::store::{Key, Partition};

/// The tracked kind of records and locks.
pub const KIND: u8 = 0xf8;
/// No owner asks for longer, so a deadline that is further off comes from a wrong clock.
pub const MAX_GRACE: Duration = Duration::from_secs(5);
pub const PENDING: Bytes = Bytes::new();

const MARKER: &[u8] = b"\xff\xf8\x9c\x5a";
const ESCAPED: u8 = 0;
const INTENT: u8 = 1;
const RECORD: u8 = 0;
const LOCK: u8 = 1;

/// Names one attempt at one commit. Its deadline decides only who waits for whom, never what is correct.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    home: Partition,
    deadline_ms: u64,
    random: u64,
}

impl Ticket {
    pub fn new(home: Partition, grace: Duration) -> Self {
        let deadline_ms = now_ms() + grace.min(MAX_GRACE).as_millis() as u64;
        Self { home, deadline_ms, random: RandomState::new().hash_one(()) }
    }

    pub fn is_overdue(&self) -> bool {
        !(1..=2 * MAX_GRACE.as_millis() as u64).contains(&self.deadline_ms.saturating_sub(now_ms()))
    }

    pub fn record(&self) -> Key {
        Key { partition: self.home, row: self.after(&[KIND, RECORD]) }
    }

    /// `None` for the key of a lock.
    pub fn of_record(key: &Key) -> Result<Option<Self>> {
        key.row.strip_prefix(&[KIND, RECORD]).map(|rest| Self::decode(&mut reader(rest))).transpose()
    }

    fn after(&self, prefix: &[u8]) -> Vec<u8> {
        let mut out = prefix.to_vec();
        out.fixed(self.home.hash.into(), 4);
        out.fixed(self.deadline_ms, 6);
        out.fixed(self.random, 8);
        out
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Self> {
        Ok(Self { home: decode_partition(reader)?, deadline_ms: reader.fixed(6)?, random: reader.fixed(8)? })
    }
}

/// A row that is held for a commit: it is `new` if the record says committed, and `old` otherwise.
#[derive(Debug, Clone)]
pub struct Intent {
    pub key: Key,
    pub ticket: Ticket,
    pub old: Option<Bytes>,
    pub new: Option<Bytes>,
}

impl Intent {
    pub fn encode(&self) -> Bytes {
        let mut out = self.ticket.after(&[MARKER, &[INTENT]].concat());
        for value in [&self.old].into_iter().chain((self.new != self.old).then_some(&self.new)) {
            out.push(value.is_some().into());
            value.iter().for_each(|value| out.bytes(value));
        }
        out.into()
    }

    /// The row that is written and removed together with the intent.
    pub fn lock(&self) -> (Key, Option<Bytes>) {
        (lock_key(&self.key), Some([&self.ticket.after(&[]), &self.key.row[..]].concat().into()))
    }

    pub fn value(&self, committed: bool) -> &Option<Bytes> {
        if committed { &self.new } else { &self.old }
    }
}

/// Whether a value must be escaped to be stored, or [`decode`]d once read.
pub fn is_marked(value: &[u8]) -> bool {
    value.starts_with(MARKER)
}

pub fn escape(value: &Option<Bytes>) -> Option<Bytes> {
    match value {
        Some(value) if is_marked(value) => Some([MARKER, &[ESCAPED], value].concat().into()),
        other => other.clone(),
    }
}

/// Undoes [`escape`] in place. An intent is returned instead, and `stored` left as it is.
pub fn decode(key: &Key, stored: &mut Option<Bytes>) -> Result<Option<Intent>> {
    let Some(whole) = stored.as_ref().filter(|value| is_marked(value)) else { return Ok(None) };
    let mut reader = reader(whole);
    reader.take(MARKER.len())?;
    let value = |reader: &mut Reader<'_>| {
        (reader.byte()? != 0).then(|| reader.bytes().map(|value| whole.slice_ref(value))).transpose()
    };
    match reader.byte()? {
        ESCAPED => {
            *stored = Some(whole.slice_ref(reader.rest()));
            Ok(None)
        }
        INTENT => {
            let (ticket, old) = (Ticket::decode(&mut reader)?, value(&mut reader)?);
            let new = if reader.is_empty() { old.clone() } else { value(&mut reader)? };
            Ok(Some(Intent { key: key.clone(), ticket, old, new }))
        }
        _ => Err(reader.damaged()),
    }
}

pub fn lock_key(key: &Key) -> Key {
    Key { partition: key.partition, row: [&[KIND, LOCK], &Sha1::digest(&key.row)[..]].concat() }
}

/// The key of the row that a lock stands for.
pub fn locked_row(lock: &Key, value: &[u8]) -> Result<Key> {
    let mut reader = reader(value);
    Ticket::decode(&mut reader)?;
    Ok(Key { partition: lock.partition, row: reader.rest().to_vec() })
}

pub fn committed_record(intents: &[Intent]) -> Bytes {
    let mut out = Vec::new();
    out.varint(intents.len() as u64);
    for intent in intents {
        out.fixed(intent.key.partition.hash.into(), 4);
        out.bytes(&lock_key(&intent.key).row);
    }
    out.into()
}

pub fn locks_of_record(value: &[u8]) -> Result<Vec<Key>> {
    reader(value).list(|reader| Ok(Key { partition: decode_partition(reader)?, row: reader.bytes()?.to_vec() }))
}

fn decode_partition(reader: &mut Reader<'_>) -> Result<Partition> {
    Ok(Partition { store: 0, hash: reader.fixed(4)? as u32 })
}

fn reader(bytes: &[u8]) -> Reader<'_> {
    Reader::new("a row of a commit across partitions", bytes)
}

fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}
