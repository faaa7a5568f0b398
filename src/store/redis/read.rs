//! Reads. What one call asks of one place is read by one script call, and so at one moment.

use bytes::Bytes;
use redis::{Cmd, Value};

use super::dispatch::Request;
use super::layout::{ROWS, TRACKED, join, stored_key};
use super::link::parse;
use super::{Redis, group_by, scripts};
use crate::error::{Error, Result};
use crate::store::{Key, Page, Partition, Range, Row, Walk};

const TRACKED_PAGE_KEYS: usize = 4096;
const MAX_PLACES_AT_ONCE: usize = 256;

/// The same run of rows in one place after another. The fields are arguments of `scan.lua`.
struct Sweep<'a> {
    root: &'static str,
    first: &'a [u8],
    before: &'a [u8],
    prefix: &'a [u8],
    limit: usize,
}

/// A place, and the stored key from which to go on in it. An empty key stands for the start.
#[derive(Clone, Copy)]
struct Cursor<'a>(usize, &'a [u8]);

impl<'a> Cursor<'a> {
    fn decode(bytes: Option<&'a [u8]>, first_place: usize) -> Result<Self> {
        let Some(bytes) = bytes else { return Ok(Self(first_place, &[])) };
        let (place, key) = bytes.split_first_chunk().ok_or(Error::Invalid("the cursor is not from this store"))?;
        Ok(Self(u16::from_be_bytes(*place).into(), key))
    }

    fn encode(self) -> Vec<u8> {
        [&(self.0 as u16).to_be_bytes(), self.1].concat()
    }
}

impl Redis {
    pub(super) fn read_keys(&self, keys: &[Key]) -> Result<Vec<Option<Bytes>>> {
        let call = |place: &str, members: &[usize]| {
            let mut call = scripts::GET.call(&[place]);
            for key in members.iter().map(|&index| &keys[index]) {
                call.arg(if key.is_tracked() { TRACKED } else { ROWS }).arg(stored_key(key));
            }
            call
        };
        let value = |_, reply| Ok(parse::<Option<Vec<u8>>>(reply)?.map(Bytes::from));
        self.read_each(keys.iter().map(|key| key.partition), call, value)
    }

    pub(super) fn read_ranges(&self, ranges: &[Range]) -> Result<Vec<Vec<Row>>> {
        let call = |place: &str, members: &[usize]| {
            let mut call = scan(place, ROWS);
            for Range { partition, start, end, limit } in members.iter().map(|&index| &ranges[index]) {
                call.arg(join(*partition, start)).arg(join(*partition, end)).arg(limit).arg("");
            }
            call
        };
        let rows = |place, reply| Ok(self.decode_run(place, ROWS, reply)?.items);
        self.read_each(ranges.iter().map(|range| range.partition), call, rows)
    }

    pub(super) fn read_walk(&self, walk: &Walk) -> Result<Page<Row>> {
        let edge = |share: u32| share as usize * self.layout.places.len() / walk.share.1 as usize;
        let cursor = Cursor::decode(walk.cursor.as_deref(), edge(walk.share.0))?;
        let places = Vec::from_iter(cursor.0..edge(walk.share.0 + 1).min(self.layout.places.len()));
        let sweep = Sweep { root: ROWS, first: &[], before: &[], prefix: &walk.prefix, limit: walk.limit.max(1) };
        self.sweep(&sweep, &places, cursor)
    }

    /// Few places have a tree of tracked rows, and asking whether one does is much cheaper than a script.
    pub(super) fn read_tracked(&self, kind: u8, cursor: Option<&[u8]>) -> Result<Page<Key>> {
        let cursor = Cursor::decode(cursor, 0)?;
        let probes = self.layout.places.iter().skip(cursor.0);
        let probes = probes.map(|place| Request::new(place.slot, redis::cmd("HEXISTS").arg(&place.key).arg(TRACKED)));
        let mut places = Vec::new();
        for (place, reply) in (cursor.0..).zip(self.servers.run(&Vec::from_iter(probes))) {
            places.extend(parse::<bool>(reply?)?.then_some(place));
        }
        let sweep = Sweep { root: TRACKED, first: &[kind], before: &[kind + 1], prefix: &[], limit: TRACKED_PAGE_KEYS };
        let page = self.sweep(&sweep, &places, cursor)?;
        Ok(Page { items: page.items.into_iter().map(|(key, _)| key).collect(), cursor: page.cursor })
    }

    /// Makes one call to each place for the items that it holds, whose reply is an array with an element for each.
    fn read_each<T: Clone + Default>(
        &self,
        partitions: impl ExactSizeIterator<Item = Partition>,
        call: impl Fn(&str, &[usize]) -> Cmd,
        decode: impl Fn(usize, Value) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut found = vec![T::default(); partitions.len()];
        let groups = group_by(partitions.map(|partition| self.layout.place_of(partition)).zip(0..));
        let requests = groups.iter().map(|(&place, members)| {
            let place = &self.layout.places[place];
            Request::new(place.slot, &call(&place.key, members))
        });
        for ((&place, members), reply) in groups.iter().zip(self.servers.run(&Vec::from_iter(requests))) {
            for (&index, element) in members.iter().zip(elements(reply?, members.len())?) {
                found[index] = decode(place, element)?;
            }
        }
        Ok(found)
    }

    /// Asks as many places at once as should fill the page, going by those that it has read.
    fn sweep(&self, sweep: &Sweep<'_>, places: &[usize], cursor: Cursor<'_>) -> Result<Page<Row>> {
        let (mut items, mut done) = (Vec::new(), 0);
        while done < places.len() {
            let room = sweep.limit - items.len();
            let width = (room.saturating_mul(done) / items.len().max(1)).min(16 * done).clamp(1, MAX_PLACES_AT_ONCE);
            let batch = &places[done..places.len().min(done + width)];
            let requests = batch.iter().map(|&place| {
                let first = if place == cursor.0 { cursor.1.max(sweep.first) } else { sweep.first };
                let place = &self.layout.places[place];
                let mut call = scan(&place.key, sweep.root);
                Request::new(place.slot, call.arg(first).arg(sweep.before).arg(room).arg(sweep.prefix))
            });
            for (&place, reply) in batch.iter().zip(self.servers.run(&Vec::from_iter(requests))) {
                let run = self.decode_run(place, sweep.root, elements(reply?, 1)?.swap_remove(0))?;
                items.extend(run.items);
                done += 1;
                if let Some(key) = run.cursor {
                    return Ok(Page { items, cursor: Some(Cursor(place, &key).encode()) });
                }
                if items.len() >= sweep.limit {
                    return Ok(Page { items, cursor: places.get(done).map(|&next| Cursor(next, &[]).encode()) });
                }
            }
        }
        Ok(Page { items, cursor: None })
    }

    /// The cursor of the result is a stored key.
    fn decode_run(&self, place: usize, root: &str, reply: Value) -> Result<Page<Row>> {
        let (cursor, rows): (Option<Vec<u8>>, Vec<Value>) = parse(reply)?;
        let (mut items, mut rows) = (Vec::with_capacity(rows.len() / 2), rows.into_iter());
        while let (Some(key), Some(value)) = (rows.next(), rows.next()) {
            items.push((self.layout.key_from(place, root, parse(key)?)?, parse::<Vec<u8>>(value)?.into()));
        }
        Ok(Page { items, cursor })
    }
}

/// Of tracked rows, which may be large, only the keys are ever scanned.
fn scan(place: &str, root: &str) -> Cmd {
    let mut call = scripts::SCAN.call(&[place]);
    call.arg(root).arg(u8::from(root == ROWS));
    call
}

fn elements(reply: Value, count: usize) -> Result<Vec<Value>> {
    match reply {
        Value::Array(elements) if elements.len() == count => Ok(elements),
        _ => Err(Error::Io("Redis did not answer for each row that was asked for".into())),
    }
}
