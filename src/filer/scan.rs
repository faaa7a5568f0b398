//! Going through the names of any directory, super-large or not.

use super::Filer;
use super::rows::{self, Entry, Ino, Placement};
use crate::error::Result;
use crate::store::Walk;

const PAGE_NAMES: usize = 4096;

/// The names of a directory, a page at a time and in no promised order.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Scan {
    dir: Ino,
    /// The name at which the listed names go on; `None` after the last.
    listed: Option<Vec<u8>>,
    /// The next step through the hashed names; `None` after the last.
    hashed: Option<Walk>,
}

impl Scan {
    /// `share` is `(i, n)`: the ith of n parts that together hold every name.
    pub fn new(filer: &Filer, dir: Ino, share: (u32, u32)) -> Result<Self> {
        let placement = filer.read_fresh(|txn| Ok(txn.peek_node(dir)?.directory()?.placement.clone()))?;
        let listed = (share.0 == 0 && !matches!(placement, Placement::Hashed(_))).then(Vec::new);
        let hashed = placement.path().map(|_| Walk { share, ..Walk::new(dir.store(), dir.hashed_prefix()) });
        Ok(Self { dir, listed, hashed })
    }

    /// `None` at the end. A page may be empty.
    pub fn next_page(&mut self, filer: &Filer) -> Result<Option<Vec<(Vec<u8>, Entry)>>> {
        if let Some(start) = &self.listed {
            let names = filer.read_fresh(|txn| txn.listed_names(self.dir, start, PAGE_NAMES))?;
            self.listed = names.last().filter(|_| names.len() == PAGE_NAMES).map(|(name, _)| [name, &[0][..]].concat());
            return Ok(Some(names));
        }
        let Some(walk) = &self.hashed else { return Ok(None) };
        let page = filer.store.walk(walk)?;
        self.hashed = page.cursor.map(|cursor| Walk { cursor: Some(cursor), ..walk.clone() });
        let names = page.items.iter().map(|(key, value)| {
            Ok((rows::split_name(key)?.1.to_vec(), Entry::decode(rows::split_stamp(value)?.1, key.partition)?))
        });
        names.collect::<Result<_>>().map(Some)
    }
}
