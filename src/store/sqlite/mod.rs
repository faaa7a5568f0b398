//! The embedded store: one SQLite file in WAL mode, which any number of processes on one host may share.
//!
//! | table | key | holds |
//! |---|---|---|
//! | `rows` | partition hash (4 bytes), row key | every row that is not tracked, so that a user's rows share a leaf |
//! | `tracked` | kind, partition hash, row key | tracked rows, in order of arrival, since inbox rows are large |

mod connection;
mod gather;
mod reserve;
mod wal;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, params};

use super::{Commit, Key, Outcome, Page, Partition, Range, Row, Store, Traits, Walk, prefix_end};
use crate::error::{Error, Result};
use crate::settings::Table;
use connection::Database;
use reserve::Reserve;
use wal::Wal;

const TRACKED_PAGE_KEYS: usize = 4096;
/// A walk seeks past the rest of a partition once this many rows in a row were of no interest.
const WALK_PATIENCE_ROWS: usize = 32;

#[derive(Debug, Clone)]
pub struct Settings {
    pub path: PathBuf,
}

impl Settings {
    pub fn from_table(table: &mut Table, base: &Path) -> Result<Self> {
        Ok(Self { path: table.path("path", base)?.ok_or_else(|| table.missing("path"))? })
    }
}

pub struct Sqlite {
    // Declared first, so that its thread has ended when the last connection closes and removes the WAL.
    wal: Wal,
    database: Arc<Database>,
    reserve: Mutex<Reserve>,
}

impl Sqlite {
    pub fn open(settings: &Settings) -> Result<Self> {
        let database = Arc::new(Database::open(&settings.path)?);
        let reserve = Mutex::new(Reserve::beside(&settings.path));
        Ok(Self { wal: Wal::watch(database.clone())?, database, reserve })
    }

    /// Runs all the commits in one SQLite transaction.
    fn transact(&self, commits: &[Commit]) -> Result<Vec<Result<Outcome>>> {
        let room = self.reserve.lock().check();
        let outcomes = self.database.write(|db| {
            let each = commits.iter().map(|commit| match &room {
                Err(full) if !commit.urgent => Ok(Err(full.clone())),
                _ => apply(db, commit).map(Ok),
            });
            each.collect()
        });
        self.wal.note_commit();
        outcomes
    }
}

impl Store for Sqlite {
    fn get(&self, keys: &[Key]) -> Result<Vec<Option<Bytes>>> {
        self.database.read(keys.len(), |db| {
            keys.iter().map(|key| with_value(db, key, |value| value.map(Bytes::copy_from_slice))).collect()
        })
    }

    fn ranges(&self, ranges: &[Range]) -> Result<Vec<Vec<Row>>> {
        self.database.read(ranges.len(), |db| ranges.iter().map(|range| read_range(db, range)).collect())
    }

    fn walk(&self, walk: &Walk) -> Result<Page<Row>> {
        self.database.read(walk.limit, |db| walk_page(db, walk))
    }

    fn tracked(&self, _store: u8, kind: u8, cursor: Option<&[u8]>) -> Result<Page<Key>> {
        self.database.read(1, |db| {
            let mut select = db.prepare_cached("SELECT key FROM tracked WHERE key > ? AND key < ? ORDER BY key")?;
            let keys = select.query_map(params![cursor.unwrap_or(&[kind]), [kind + 1]], |row| row.get(0))?;
            let keys: Vec<Vec<u8>> = keys.take(TRACKED_PAGE_KEYS).collect::<rusqlite::Result<_>>()?;
            let cursor = keys.last().filter(|_| keys.len() == TRACKED_PAGE_KEYS).cloned();
            let items = keys.iter().filter_map(|stored| {
                let (partition, rest) = split(stored.get(1..)?)?;
                Some(Key { partition, row: [&[kind], rest].concat() })
            });
            Ok(Page { items: items.collect(), cursor })
        })
    }

    fn commit(&self, commits: &[Commit]) -> Vec<Result<Outcome>> {
        let mut outcomes = self.transact(commits);
        if matches!(outcomes, Err(Error::Full(_))) {
            self.reserve.lock().spend();
            // Whether or not it empties the WAL, the retry reports how things stand.
            let _ = self.database.checkpoint_fully("RESTART");
            outcomes = self.transact(commits);
        }
        outcomes.unwrap_or_else(|error| vec![Err(error); commits.len()])
    }

    fn sync(&self) -> Result<()> {
        self.wal.sync()
    }

    fn tidy(&self, erase: bool) -> Result<()> {
        if erase {
            self.database.rebuild()?;
        }
        self.database.release_free_pages()?;
        match self.database.checkpoint_fully("TRUNCATE")? {
            false if erase => {
                Err(Error::Io(format!("{}: a reader keeps the WAL in use", self.database.path.display())))
            }
            _ => Ok(()),
        }
    }

    fn stored_bytes(&self) -> Result<Option<u64>> {
        let query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
        self.database.read(1, |db| db.query_row(query, [], |row| row.get::<_, i64>(0))).map(|bytes| Some(bytes as u64))
    }

    fn traits(&self) -> Traits {
        Traits { spans_partitions: true, can_fail_over: false }
    }
}

fn join(hash: u32, row: &[u8]) -> Vec<u8> {
    [&hash.to_be_bytes(), row].concat()
}

fn split(stored: &[u8]) -> Option<(Partition, &[u8])> {
    let (hash, row) = stored.split_first_chunk()?;
    Some((Partition { store: 0, hash: u32::from_be_bytes(*hash) }, row))
}

fn stored_key(key: &Key) -> Vec<u8> {
    let mut stored = join(key.partition.hash, &key.row);
    if key.is_tracked() {
        stored[..5].rotate_right(1);
    }
    stored
}

fn with_value<T>(db: &Connection, key: &Key, look: impl Fn(Option<&[u8]>) -> T) -> rusqlite::Result<T> {
    let query = if key.is_tracked() {
        "SELECT value FROM tracked WHERE key = ?"
    } else {
        "SELECT value FROM rows WHERE key = ?"
    };
    let mut select = db.prepare_cached(query)?;
    let found = select.query_row([stored_key(key)], |row| Ok(look(Some(row.get_ref(0)?.as_blob()?)))).optional()?;
    Ok(found.unwrap_or_else(|| look(None)))
}

fn apply(db: &Connection, commit: &Commit) -> rusqlite::Result<Outcome> {
    for (key, expected) in &commit.checks {
        if !with_value(db, key, |value| value == expected.as_deref())? {
            return Ok(Outcome::Conflict);
        }
    }
    for (key, value) in &commit.writes {
        let mut statement = db.prepare_cached(match (key.is_tracked(), value) {
            (false, Some(_)) => "INSERT OR REPLACE INTO rows VALUES (?, ?)",
            (true, Some(_)) => "INSERT OR REPLACE INTO tracked VALUES (?, ?)",
            (false, None) => "DELETE FROM rows WHERE key = ?",
            (true, None) => "DELETE FROM tracked WHERE key = ?",
        })?;
        match value {
            Some(value) => statement.execute(params![stored_key(key), value.as_ref()])?,
            None => statement.execute([stored_key(key)])?,
        };
    }
    Ok(Outcome::Applied)
}

const SELECT_RANGE: &str = "SELECT key, value FROM rows WHERE key >= ? AND key < ? ORDER BY key";

fn decode_row(row: &rusqlite::Row<'_>) -> rusqlite::Result<Row> {
    let (partition, key) = split(row.get_ref(0)?.as_blob()?).ok_or(rusqlite::Error::InvalidQuery)?;
    Ok((Key { partition, row: key.to_vec() }, Bytes::copy_from_slice(row.get_ref(1)?.as_blob()?)))
}

fn read_range(db: &Connection, range: &Range) -> rusqlite::Result<Vec<Row>> {
    let bounds = [&range.start, &range.end].map(|row| join(range.partition.hash, row));
    db.prepare_cached(SELECT_RANGE)?.query_map(bounds, decode_row)?.take(range.limit).collect()
}

/// Reads on through small partitions and seeks through large ones. The cursor is the next stored key to look at.
fn walk_page(db: &Connection, walk: &Walk) -> rusqlite::Result<Page<Row>> {
    let edge = |share: u32| (u64::from(share) << 32) / u64::from(walk.share.1);
    let start_of = |hash: u64| u32::try_from(hash).map_or(vec![0xff; 5], |hash| join(hash, &walk.prefix));
    let end = u32::try_from(edge(walk.share.0 + 1)).map_or(vec![0xff; 5], |hash| join(hash, &[]));
    let past_prefix = prefix_end(&walk.prefix);
    let mut from = walk.cursor.clone().unwrap_or_else(|| start_of(edge(walk.share.0)));
    let mut select = db.prepare_cached(SELECT_RANGE)?;
    let (mut items, mut budget) = (Vec::new(), walk.limit * WALK_PATIENCE_ROWS);
    'seek: loop {
        let mut rows = select.query([&from, &end])?;
        let mut skipped = 0;
        while let Some(row) = rows.next()? {
            let stored = row.get_ref(0)?.as_blob()?;
            let (partition, key) = split(stored).ok_or(rusqlite::Error::InvalidQuery)?;
            if items.len() >= walk.limit || budget == 0 {
                return Ok(Page { items, cursor: Some(stored.to_vec()) });
            }
            budget -= 1;
            if key.starts_with(&walk.prefix) {
                items.push(decode_row(row)?);
                skipped = 0;
            } else if skipped == WALK_PATIENCE_ROWS {
                from = start_of(u64::from(partition.hash) + u64::from(key >= past_prefix.as_slice()));
                continue 'seek;
            } else {
                skipped += 1;
            }
        }
        return Ok(Page { items, cursor: None });
    }
}
