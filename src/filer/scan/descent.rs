//! Going through whole subtrees from the bottom up, many directories to a round trip.

use super::decode_name;
use crate::error::Result;
use crate::filer::Filer;
use crate::filer::rows::{Entry, Ino, kind};
use crate::store::Range;

/// About how many names one level holds, and from how many directories at the most.
const LEVEL_NAMES: usize = 8192;
const LEVEL_DIRECTORIES: usize = 1024;
/// Once the levels hold this many names between them, each further level holds one.
const HELD_NAMES: usize = 1 << 17;

/// A directory, a name in it, and what that stands for.
type Name = (Ino, Vec<u8>, Entry);

struct Level {
    names: Vec<Name>,
    /// What is still to be read of the directories among them.
    unread: Vec<(Ino, Range)>,
}

impl Level {
    fn new(names: Vec<Name>, directories: Vec<Ino>) -> Self {
        let unread = directories.into_iter().rev().map(|dir| (dir, Range::under(dir.key(kind::NAME), 0)));
        Self { names, unread: unread.collect() }
    }
}

impl Filer {
    /// Gives `visit` batches of the listed names below the `tops`, as they are now, each after all that lies below it.
    /// `enter` picks the directories to go into from each batch.
    pub fn descend(
        &self,
        tops: Vec<Ino>,
        enter: impl Fn(&[Name]) -> Result<Vec<Ino>>,
        mut visit: impl FnMut(&[Name]) -> Result<()>,
    ) -> Result<()> {
        let (mut levels, mut held) = (vec![Level::new(Vec::new(), tops)], 0);
        while let Some(level) = levels.last_mut() {
            if level.unread.is_empty() {
                if !level.names.is_empty() {
                    visit(&level.names)?;
                }
                held -= level.names.len();
                levels.pop();
            } else {
                let names = self.read_level(&mut level.unread, if held < HELD_NAMES { LEVEL_NAMES } else { 1 })?;
                let directories = enter(&names)?;
                held += names.len();
                levels.push(Level::new(names, directories));
            }
        }
        Ok(())
    }

    fn read_level(&self, unread: &mut Vec<(Ino, Range)>, most: usize) -> Result<Vec<Name>> {
        let taken = unread.split_off(unread.len().saturating_sub(LEVEL_DIRECTORIES.min(most)));
        let limit = most / taken.len();
        let (dirs, ranges): (Vec<_>, Vec<_>) =
            taken.into_iter().rev().map(|(dir, range)| (dir, Range { limit, ..range })).unzip();
        let (found, mut names) = (self.store.ranges(&ranges)?, Vec::new());
        for ((dir, mut range), rows) in dirs.into_iter().zip(ranges).zip(found) {
            for row in &rows {
                let (name, entry) = decode_name(row)?;
                names.push((dir, name, entry));
            }
            if let Some((last, _)) = rows.last().filter(|_| rows.len() == limit) {
                range.resume_after(&last.row);
                unread.push((dir, range));
            }
        }
        Ok(names)
    }
}
