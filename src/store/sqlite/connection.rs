//! The connections to one SQLite file: one that writes, and a pool for reads that would otherwise wait for it.

use std::fs::{DirBuilder, OpenOptions};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::{gather, wal};
use crate::error::{At, Error, Result};

/// How long to wait for another process's write lock: this many naps, which come to about a minute.
const BUSY_NAPS: i32 = 60_000;
const WRITER_CACHE_KIB: u32 = 8 << 10;
const READER_CACHE_KIB: u32 = 1 << 10;
/// Pages given back in one transaction, so that writers never wait long.
const VACUUM_STEP_PAGES: u32 = 512;

pub struct Database {
    pub path: PathBuf,
    readers: Mutex<Vec<Connection>>,
    writer: Mutex<Connection>,
}

impl Database {
    pub fn open(path: &Path) -> Result<Self> {
        if let Some(folder) = path.parent() {
            DirBuilder::new().recursive(true).mode(0o700).create(folder).at(folder)?;
        }
        // SQLite gives its WAL the mode of this file. An existing file is not opened here: closing it would drop the
        // locks that other connections of this process hold.
        if !path.exists() {
            OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path).at(path)?;
        }
        let writer = connect(path, WRITER_CACHE_KIB).and_then(prepare).map_err(|error| describe(path, error))?;
        Ok(Self { path: path.into(), readers: Mutex::default(), writer: Mutex::new(writer) })
    }

    /// Runs `statements` queries on one snapshot. A short read borrows the writer if it is idle, since its page cache
    /// is the only one that survives a commit.
    pub fn read<T>(&self, statements: usize, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        let run = |db: &Connection| if statements > 1 { within(db, "BEGIN", work) } else { work(db) };
        match self.writer.try_lock().filter(|_| statements < 64) {
            Some(writer) => run(&writer).map_err(|error| describe(&self.path, error)),
            None => self.with_spare(run),
        }
    }

    fn with_spare<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        let spare = self.readers.lock().pop();
        let result = spare.map_or_else(|| connect(&self.path, READER_CACHE_KIB), Ok).and_then(|db| {
            let result = work(&db);
            self.readers.lock().push(db);
            result
        });
        result.map_err(|error| describe(&self.path, error))
    }

    pub fn write<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        within(&self.writer.lock(), "BEGIN IMMEDIATE", work).map_err(|error| describe(&self.path, error))
    }

    /// Copies what it can from the WAL into the database, without holding up anyone.
    pub fn checkpoint_beside_writers(&self) -> Result<bool> {
        self.with_spare(|db| checkpoint(db, "PASSIVE"))
    }

    /// Copies all of the WAL while writers wait, so that it starts over. False if a reader stood in the way.
    pub fn checkpoint_fully(&self, mode: &str) -> Result<bool> {
        let mut writer = self.writer.lock();
        let mut run = || {
            writer.busy_handler(Some(|naps| naps < 500 && nap(naps)))?;
            let done = checkpoint(&writer, mode);
            writer.busy_handler(Some(nap))?;
            done
        };
        run().map_err(|error| describe(&self.path, error))
    }

    pub fn release_free_pages(&self) -> Result<()> {
        let step = |db: &Connection| {
            let mut vacuum = db.prepare(&format!("PRAGMA incremental_vacuum({VACUUM_STEP_PAGES})"))?;
            let released = vacuum.query_map([], |_| Ok(()))?.collect::<rusqlite::Result<Vec<()>>>()?;
            Ok(released.len() == VACUUM_STEP_PAGES as usize)
        };
        loop {
            let writer = self.writer.lock();
            let more = step(&writer).map_err(|error| describe(&self.path, error))?;
            MutexGuard::unlock_fair(writer);
            if !more {
                return Ok(());
            }
            self.checkpoint_beside_writers()?;
        }
    }

    /// Writes the database afresh, which packs its pages and leaves out every deleted byte.
    pub fn rebuild(&self) -> Result<()> {
        self.writer.lock().execute_batch("VACUUM").map_err(|error| describe(&self.path, error))
    }
}

fn connect(path: &Path, cache_kib: u32) -> rusqlite::Result<Connection> {
    let mut db = Connection::open_with_flags_and_vfs(
        path,
        OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX,
        gather::file_layer(),
    )?;
    db.busy_handler(Some(nap))?;
    db.set_prepared_statement_cache_capacity(32);
    db.execute_batch(&format!("PRAGMA synchronous = NORMAL; PRAGMA cache_size = -{cache_kib};"))?;
    Ok(db)
}

fn prepare(mut db: Connection) -> rusqlite::Result<Connection> {
    let is_new = !db.table_exists(None, "tracked")?;
    if is_new {
        db.execute_batch("PRAGMA page_size = 4096; PRAGMA auto_vacuum = INCREMENTAL;")?;
    }
    // A backup is not in WAL mode either. A change of journal mode does not wait for other processes by itself.
    let mut naps = 0;
    while let Err(error) = db.pragma_update(None, "journal_mode", "WAL") {
        naps += 1;
        if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) || !nap(naps) {
            return Err(error);
        }
    }
    if is_new {
        within(&db, "BEGIN IMMEDIATE", |db| {
            db.execute_batch(
                "CREATE TABLE IF NOT EXISTS rows (key BLOB PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID;
                 CREATE TABLE IF NOT EXISTS tracked (key BLOB NOT NULL UNIQUE, value BLOB NOT NULL);",
            )
        })?;
    }
    // The WAL file is made by the first read.
    db.query_row("SELECT count(*) FROM sqlite_schema", [], |_| Ok(()))?;
    db.pragma_update(None, "journal_size_limit", wal::KEPT_BYTES)?;
    db.wal_hook(Some(wal::record_length))?;
    Ok(db)
}

/// SQLite's own busy handler backs off to 100 ms, and so starves beside a process that commits all the time.
fn nap(naps: i32) -> bool {
    std::thread::sleep(Duration::from_micros(if naps < 100 { 50 } else { 1000 }));
    naps < BUSY_NAPS
}

fn within<T>(
    db: &Connection,
    begin: &str,
    work: impl FnOnce(&Connection) -> rusqlite::Result<T>,
) -> rusqlite::Result<T> {
    db.prepare_cached(begin)?.execute([])?;
    let result = work(db).and_then(|value| gather::during(|| db.prepare_cached("COMMIT")?.execute([])).map(|_| value));
    if !db.is_autocommit() {
        db.execute_batch("ROLLBACK")?;
    }
    result
}

fn checkpoint(db: &Connection, mode: &str) -> rusqlite::Result<bool> {
    db.query_row(&format!("PRAGMA wal_checkpoint({mode})"), [], |row| Ok(!row.get::<_, bool>(0)?))
}

fn describe(path: &Path, error: rusqlite::Error) -> Error {
    let text = format!("{}: {error}", path.display());
    match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => Error::Full(text),
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => Error::Damaged(text),
        _ => Error::Io(text),
    }
}
