//! The rows as of one moment: those that the commit log changes, laid over the database's tables.

use bytes::Bytes;
use imbl::OrdMap;
use itertools::{EitherOrBoth, Itertools};
use rusqlite::Connection;

use super::segment::Write;
use super::tables;

/// What one segment of the log does to each stored key. A copy shares its memory, and is not changed with it.
pub type Layer = OrdMap<Bytes, Option<Bytes>>;

/// A segment that takes no more commits.
#[derive(Clone)]
pub struct Sealed {
    pub rows: Layer,
    /// The checksums before it and at its end.
    pub follows: u64,
    pub chain: u64,
}

#[derive(Clone, Default)]
pub struct View {
    pub newer: Layer,
    /// Of the values in `newer`.
    pub newer_bytes: u64,
    /// `None` once it is known to be in the tables.
    pub older: Option<Sealed>,
}

impl View {
    pub fn apply(&mut self, writes: Vec<Write>) {
        let len = |value: &Option<Bytes>| value.as_ref().map_or(0, Bytes::len) as u64;
        for (key, value) in writes {
            self.newer_bytes += len(&value);
            self.newer_bytes -= self.newer.insert(key, value).as_ref().map_or(0, len);
        }
    }

    /// `None` if the log leaves the row alone.
    pub fn logged(&self, key: &[u8]) -> Option<&Option<Bytes>> {
        self.newer.get(key).or_else(|| self.older.as_ref()?.rows.get(key))
    }

    pub fn get(&self, db: &Connection, key: &[u8]) -> rusqlite::Result<Option<Bytes>> {
        self.logged(key).map_or_else(|| tables::get(db, key), |value| Ok(value.clone()))
    }

    /// Shows `visit` the rows from `start` up to `end`, in one table, until it returns false. Tracked rows may come
    /// without their values.
    pub fn scan(
        &self,
        db: &Connection,
        (start, end): (&[u8], &[u8]),
        mut visit: impl FnMut(&[u8], &[u8]) -> bool,
    ) -> rusqlite::Result<()> {
        if start >= end {
            return Ok(());
        }
        let bounds = (std::ops::Bound::Included(start), std::ops::Bound::Excluded(end));
        let older = self.older.iter().flat_map(|older| older.rows.range::<_, [u8]>(bounds));
        let logged = self.newer.range::<_, [u8]>(bounds).merge_join_by(older, |a, b| a.0.cmp(b.0));
        let mut logged = logged.map(EitherOrBoth::into_left).peekable();
        let mut goes_on = true;
        tables::scan(db, start, end, |key, value| {
            while let Some((next, value)) = logged.next_if(|(next, _)| goes_on && &next[..] <= key) {
                goes_on = value.as_ref().is_none_or(|value| visit(next, value));
                if next == key {
                    return goes_on;
                }
            }
            goes_on = goes_on && visit(key, value);
            goes_on
        })?;
        _ = goes_on && logged.all(|(key, value)| value.as_ref().is_none_or(|value| visit(key, value)));
        Ok(())
    }
}
