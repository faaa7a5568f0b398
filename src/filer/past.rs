//! Where transactions get their rows: from the store as it is, or as it was at one moment.
//!
//! A version of a row holds from the stamp in its value up to the stamp in its `OLD` key. Versions only ever move from
//! the live row to `OLD` rows, so reading them in that order misses none.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::Filer;
use super::rows::{self, Stamp, kind};
use crate::error::Result;
use crate::store::{Key, Range, Row};

const PAGE_ROWS: usize = 512;

fn began_by(value: &[u8], at: Stamp) -> Result<bool> {
    Ok(rows::split_stamp(value)?.0 <= at)
}

impl Filer {
    pub(super) fn fetch(&self, keys: &[Key], at: Option<Stamp>) -> Result<Vec<Option<Bytes>>> {
        let mut values = self.store.get(keys)?;
        let Some(at) = at.filter(|_| keys.iter().any(|key| kind::is_versioned(key.kind()))) else { return Ok(values) };
        let (mut later, mut ranges) = (Vec::new(), Vec::new());
        for (key, value) in keys.iter().zip(&mut values).filter(|(key, _)| kind::is_versioned(key.kind())) {
            if !value.as_ref().map_or(Ok(false), |value| began_by(value, at))? {
                ranges
                    .push(Range { start: rows::old_key(key, at.next()).row, ..Range::under(rows::old_prefix(key), 1) });
                later.push(value);
            }
        }
        for (value, mut found) in later.into_iter().zip(self.store.ranges(&ranges)?) {
            *value = match found.pop() {
                Some((_, old)) if began_by(&old, at)? => Some(old),
                _ => None,
            };
        }
        self.confirm_held(at).map(|()| values)
    }

    pub(super) fn fetch_range(&self, range: &Range, at: Option<Stamp>) -> Result<Vec<Row>> {
        let versioned = range.start.first().copied().is_some_and(kind::is_versioned);
        let Some(at) = at.filter(|_| versioned) else { return self.store.range(range) };
        let (mut found, mut rest) = (Vec::new(), Range { limit: range.limit.min(PAGE_ROWS), ..range.clone() });
        while found.len() < range.limit && rest.start < rest.end {
            let (page, end) = self.past_page(&rest, at)?;
            found.extend(page);
            rest.start = end;
        }
        found.truncate(range.limit);
        self.confirm_held(at).map(|()| found)
    }

    /// The rows that stood at `at` in a first part of the range, and the key at which that part ends.
    fn past_page(&self, range: &Range, at: Stamp) -> Result<(BTreeMap<Key, Bytes>, Vec<u8>)> {
        let just_after = |key: &Key| [key.row.as_slice(), &[1]].concat();
        let live = self.store.range(range)?;
        let mut end = live
            .last()
            .filter(|_| live.len() == range.limit)
            .map_or(range.end.clone(), |(key, _)| [key.row.as_slice(), &[0]].concat());
        let old_bound = |row: &[u8]| [&[kind::OLD], row].concat();
        let old_end =
            live.last().filter(|_| end != range.end).map_or(old_bound(&end), |(key, _)| old_bound(&just_after(key)));
        let mut olds = Range { start: old_bound(&range.start), end: old_end, limit: PAGE_ROWS, ..range.clone() };
        let mut page = BTreeMap::new();
        loop {
            let versions = self.store.range(&olds)?;
            for (old, value) in &versions {
                let (key, until) = rows::split_old(old)?;
                if key.row >= range.start && until > at && began_by(value, at)? {
                    page.entry(key).or_insert_with(|| value.clone());
                }
            }
            let Some((last, _)) = versions.last().filter(|_| versions.len() == PAGE_ROWS) else { break };
            if let Some((key, _)) = page.last_key_value().filter(|_| page.len() >= range.limit) {
                end = [key.row.as_slice(), &[0]].concat();
                break;
            }
            olds.resume_after(&last.row);
        }
        for (key, value) in live {
            if key.row < end && began_by(&value, at)? {
                page.insert(key, value);
            }
        }
        Ok((page, end))
    }
}
