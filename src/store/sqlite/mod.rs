//! The embedded store: one SQLite file, which any number of processes on one host may share.
//!
//! Commits go to a [`log`] beside the file, and are merged into its [`tables`] in batches. So a row that is written
//! several times in a second, or soon deleted, costs SQLite one write or none. Reads go through a [`view`] of both.

mod connection;
mod log;
mod merger;
mod room;
pub mod segment;
mod tables;
mod view;
mod warming;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;

use bytes::Bytes;
use rusqlite::Connection;

use super::{Commit, Key, Outcome, Page, Range, Row, Store, Traits, Walk, prefix_end};
use crate::error::{At, Error, Result};
use crate::table::Table;
use connection::Database;
use log::Log;
use merger::Merger;
use tables::{key_of, row_key, stored_key};
use view::View;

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
    database: Arc<Database>,
    log: Arc<Log>,
    merger: Arc<Merger>,
    merging: Option<JoinHandle<()>>,
}

impl Sqlite {
    pub fn open(settings: &Settings) -> Result<Self> {
        let database = Arc::new(Database::open(&settings.path)?);
        let log = Arc::new(Log::open(database.clone())?);
        let merger = Arc::new(Merger::new(log.clone(), database.clone()));
        let shared = merger.clone();
        let merging = std::thread::Builder::new().name("merger".into()).spawn(move || shared.run());
        Ok(Self { database, log, merger, merging: Some(merging.at(&settings.path)?) })
    }

    /// Logs all the commits whose checks pass as one record. Given a `refusal`, it takes only urgent ones.
    fn append(&self, commits: &[Commit], refusal: Option<&Error>) -> Result<Vec<Result<Outcome>>> {
        let checks = commits.iter().map(|commit| commit.checks.len()).sum();
        self.log.append(|view| {
            let (mut writes, mut held) = (BTreeMap::new(), None);
            let outcomes = self.database.read(checks, |db| {
                let each = commits.iter().map(|commit| match refusal {
                    Some(full) if !commit.urgent => Ok(Err(full.clone())),
                    _ => stage(db, view, commit, &mut writes, &mut held).map(Ok),
                });
                each.collect()
            })?;
            Ok((outcomes, writes.into_iter().collect()))
        })
    }

    /// Leaves all rows in the database file, and the log's files empty.
    fn empty_log(&self) -> Result<()> {
        self.merger.merge()?;
        self.log.shrink().inspect(|()| self.merger.keep_room_for_log())
    }
}

impl Drop for Sqlite {
    fn drop(&mut self) {
        self.merger.stop();
        let _ = self.merging.take().map(JoinHandle::join);
        if let Err(error) = self.empty_log() {
            ::log::warn!("the commit log is left for the next process to merge: {error}");
        }
    }
}

impl Store for Sqlite {
    fn get(&self, keys: &[Key]) -> Result<Vec<Option<Bytes>>> {
        self.log.read(keys.len(), |db, view| keys.iter().map(|key| view.get(db, &stored_key(key))).collect())
    }

    fn ranges(&self, ranges: &[Range]) -> Result<Vec<Vec<Row>>> {
        self.log.read(ranges.len(), |db, view| ranges.iter().map(|range| read_range(db, view, range)).collect())
    }

    fn walk(&self, walk: &Walk) -> Result<Page<Row>> {
        self.log.read(walk.limit, |db, view| walk_page(db, view, walk))
    }

    fn tracked(&self, _store: u8, kind: u8, cursor: Option<&[u8]>) -> Result<Page<Key>> {
        let prefix = tables::tracked_prefix(kind);
        self.log.read(1, |db, view| {
            let mut page = Page { items: Vec::new(), cursor: None };
            view.scan(db, (cursor.unwrap_or(&prefix), &prefix_end(&prefix)), |stored, _| {
                match page.items.len() {
                    TRACKED_PAGE_KEYS => page.cursor = Some(stored.to_vec()),
                    _ => page.items.extend(key_of(stored)),
                }
                page.cursor.is_none()
            })?;
            Ok(page)
        })
    }

    fn commit(&self, commits: &[Commit]) -> Vec<Result<Outcome>> {
        let outcomes = match self.merger.keep_pace() {
            paced @ (Ok(()) | Err(Error::Full(_))) => self.merger.with_room(|| {
                let refusal = self.merger.room.lock().check().and(paced.clone()).err();
                self.append(commits, refusal.as_ref())
            }),
            Err(error) => Err(error),
        };
        self.merger.note_commit();
        outcomes.unwrap_or_else(|error| vec![Err(error); commits.len()])
    }

    fn sync(&self) -> Result<()> {
        self.log.sync()
    }

    fn tidy(&self, erase: bool) -> Result<()> {
        self.empty_log()?;
        if erase {
            self.database.rebuild()?;
        }
        self.database.release_free_pages()?;
        match self.database.checkpoint("TRUNCATE")? {
            false if erase => {
                Err(Error::Io(format!("{}: a reader keeps the WAL in use", self.database.path.display())))
            }
            true if erase => self.database.sync().and_then(|()| self.log.sync_lengths()),
            _ => Ok(()),
        }
    }

    fn warm(&self) {
        self.database.warming.begin();
    }

    fn stored_bytes(&self) -> Result<Option<u64>> {
        let query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
        self.database.read(1, |db| db.query_row(query, [], |row| row.get::<_, i64>(0))).map(|bytes| Some(bytes as u64))
    }

    fn traits(&self) -> Traits {
        Traits { spans_partitions: true, can_fail_over: false }
    }
}

/// Adds a commit's writes to those of the commits before it, if its checks pass. `held` is the last check that passed: the
/// commits of a batch mostly end with the same one, which is then looked up once.
fn stage<'a>(
    db: &Connection,
    view: &View,
    commit: &'a Commit,
    staged: &mut BTreeMap<Bytes, Option<Bytes>>,
    held: &mut Option<&'a (Key, Option<Bytes>)>,
) -> rusqlite::Result<Outcome> {
    for check @ (key, expected) in &commit.checks {
        let stored = stored_key(key);
        let holds = match staged.get(&stored[..]) {
            Some(value) => value == expected,
            None => *held == Some(check) || view.get(db, &stored)? == *expected,
        };
        if !holds {
            return Ok(Outcome::Conflict);
        }
    }
    *held = commit.checks.last();
    staged.extend(commit.writes.iter().map(|(key, value)| (stored_key(key).into(), value.clone())));
    Ok(Outcome::Applied)
}

fn read_range(db: &Connection, view: &View, range: &Range) -> rusqlite::Result<Vec<Row>> {
    let [start, end] = [&range.start, &range.end].map(|row| row_key(range.partition.hash, row));
    let mut rows = Vec::new();
    view.scan(db, (&start, &end), |stored, value| {
        rows.extend(key_of(stored).map(|key| (key, Bytes::copy_from_slice(value))));
        rows.len() < range.limit
    })?;
    rows.truncate(range.limit);
    Ok(rows)
}

/// Reads on through small partitions and seeks through large ones. The cursor is the next stored key to look at.
fn walk_page(db: &Connection, view: &View, walk: &Walk) -> rusqlite::Result<Page<Row>> {
    let edge = |share: u32| (u64::from(share) << 32) / u64::from(walk.share.1);
    let bound =
        |hash: u64, row| u32::try_from(hash).map_or_else(|_| row_key(u32::MAX, &[0xff]), |hash| row_key(hash, row));
    let (end, past_prefix) = (bound(edge(walk.share.0 + 1), &[]), prefix_end(&walk.prefix));
    let mut seek = Some(walk.cursor.clone().unwrap_or_else(|| bound(edge(walk.share.0), &walk.prefix)));
    let (mut page, mut budget) = (Page { items: Vec::new(), cursor: None }, walk.limit * WALK_PATIENCE_ROWS);
    while let Some(from) = seek.take() {
        let mut skipped = 0;
        view.scan(db, (&from, &end), |stored, value| {
            let Some((hash, row)) = tables::split(stored) else { return true };
            if page.items.len() >= walk.limit || budget == 0 {
                page.cursor = Some(stored.to_vec());
                return false;
            }
            budget -= 1;
            if row.starts_with(&walk.prefix) {
                page.items.extend(key_of(stored).map(|key| (key, Bytes::copy_from_slice(value))));
                skipped = 0;
            } else if skipped == WALK_PATIENCE_ROWS {
                seek = Some(bound(u64::from(hash) + u64::from(row >= past_prefix.as_slice()), &walk.prefix));
            } else {
                skipped += 1;
            }
            seek.is_none()
        })?;
    }
    Ok(page)
}
