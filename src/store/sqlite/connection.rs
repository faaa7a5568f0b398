//! The connections to one SQLite file: one that writes, and a pool that reads.

use std::fs::{DirBuilder, File, OpenOptions};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::tables;
use super::warming::Warming;
use crate::error::{At, Error, Result};

/// How long to wait for another process's write lock: this many naps, which come to about a minute.
const BUSY_NAPS: i32 = 60_000;
const WRITER_CACHE_KIB: u32 = 8 << 10;
/// Each thread that reads at once needs a connection, so only the first few get the larger cache.
const READER_CACHE_KIB: [u32; 2] = [2 << 10, 512];
const FIRST_READERS: usize = 4;
/// The WAL file is reused up to this size, because overwriting it is much cheaper to sync than growing it.
const KEPT_WAL_BYTES: i64 = 96 << 20;
/// Pages given back in one transaction, so that writers never wait long.
const VACUUM_STEP_PAGES: u32 = 512;

pub struct Database {
    pub path: PathBuf,
    /// With no symbolic link in it, as SQLite has it.
    real_path: PathBuf,
    pub warming: Warming,
    readers: Mutex<Vec<Connection>>,
    readers_opened: AtomicUsize,
    writer: Mutex<Connection>,
    /// Or the failure of a sync, which stays for good: the kernel has dropped the pages that it could not write.
    wal: Mutex<Result<File>>,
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
        let real_path = path.canonicalize().at(path)?;
        let wal = with_suffix(&real_path, "-wal");
        let wal = Mutex::new(Ok(File::open(&wal).at(&wal)?));
        let (readers, warming) = (Mutex::default(), Warming::new(real_path.clone()));
        Ok(Self {
            path: path.into(),
            real_path,
            warming,
            readers,
            readers_opened: 0.into(),
            writer: Mutex::new(writer),
            wal,
        })
    }

    pub fn folder(&self) -> &Path {
        self.real_path.parent().unwrap_or(&self.real_path)
    }

    /// The path of a file that goes with the database.
    pub fn beside(&self, suffix: &str) -> PathBuf {
        with_suffix(&self.real_path, suffix)
    }

    fn open_reader(&self) -> rusqlite::Result<Connection> {
        let is_further = self.readers_opened.fetch_add(1, Relaxed) >= FIRST_READERS;
        connect(&self.real_path, READER_CACHE_KIB[usize::from(is_further)])
    }

    /// Runs about so many `statements` on one snapshot.
    pub fn read<T>(&self, statements: usize, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        let (spare, began) = (self.readers.lock().pop(), Instant::now());
        let result = spare.map_or_else(|| self.open_reader(), Ok).and_then(|db| {
            let result = if statements > 1 { within(&db, "BEGIN", work) } else { work(&db) };
            self.readers.lock().push(db);
            result
        });
        self.warming.note_read(began.elapsed());
        result.map_err(|error| describe(&self.path, error))
    }

    pub fn write<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        let result = within(&self.writer.lock(), "BEGIN IMMEDIATE", work).map_err(|error| describe(&self.path, error));
        if let Err(Error::Full(_)) = result {
            // The WAL would keep all the room that the attempt took.
            let _ = self.checkpoint("TRUNCATE");
        }
        result
    }

    /// Makes every write so far durable, whichever process made it.
    pub fn sync(&self) -> Result<()> {
        let mut wal = self.wal.lock();
        let synced = wal.as_ref().map_err(Error::clone)?.sync_data().at(self.beside("-wal"));
        synced.inspect_err(|error| *wal = Err(error.clone()))
    }

    /// Copies the WAL into the database, so that it starts over. False if a reader stood in the way.
    pub fn checkpoint(&self, mode: &str) -> Result<bool> {
        let mut writer = self.writer.lock();
        let mut run = || {
            writer.busy_handler(Some(|naps| naps < 500 && nap(naps)))?;
            let done = writer.query_row(&format!("PRAGMA wal_checkpoint({mode})"), [], |row| row.get::<_, bool>(0));
            writer.busy_handler(Some(nap))?;
            done.map(|was_busy| !was_busy)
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
            self.checkpoint("PASSIVE")?;
        }
    }

    /// Writes the database afresh, which packs its pages and leaves out every deleted byte.
    pub fn rebuild(&self) -> Result<()> {
        self.writer.lock().execute_batch("VACUUM").map_err(|error| describe(&self.path, error))
    }
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut path = path.to_owned();
    path.as_mut_os_string().push(suffix);
    path
}

fn connect(path: &Path, cache_kib: u32) -> rusqlite::Result<Connection> {
    let mut db =
        Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    db.busy_handler(Some(nap))?;
    db.set_prepared_statement_cache_capacity(32);
    db.execute_batch(&format!("PRAGMA synchronous = NORMAL; PRAGMA cache_size = -{cache_kib};"))?;
    Ok(db)
}

fn prepare(db: Connection) -> rusqlite::Result<Connection> {
    let is_new = !db.table_exists(None, "merged")?;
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
        within(&db, "BEGIN IMMEDIATE", |db| db.execute_batch(tables::SCHEMA))?;
    }
    // The WAL file is made by the first read.
    db.query_row("SELECT count(*) FROM sqlite_schema", [], |_| Ok(()))?;
    db.pragma_update(None, "journal_size_limit", KEPT_WAL_BYTES)?;
    db.pragma_update(None, "wal_autocheckpoint", 0)?;
    Ok(db)
}

/// SQLite's own busy handler backs off to 100 ms, and so starves beside a process that commits all the time.
pub fn nap(naps: i32) -> bool {
    std::thread::sleep(Duration::from_micros(if naps < 100 { 50 } else { 1000 }));
    naps < BUSY_NAPS
}

fn within<T>(
    db: &Connection,
    begin: &str,
    work: impl FnOnce(&Connection) -> rusqlite::Result<T>,
) -> rusqlite::Result<T> {
    db.prepare_cached(begin)?.execute([])?;
    let result = work(db).and_then(|value| db.prepare_cached("COMMIT")?.execute([]).map(|_| value));
    if !db.is_autocommit() {
        db.execute_batch("ROLLBACK")?;
    }
    result
}

fn describe(path: &Path, error: rusqlite::Error) -> Error {
    let text = format!("{}: {error}", path.display());
    match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => Error::Full(text),
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
            Error::Damaged(format!("{text}; restore it from a backup"))
        }
        _ => Error::Io(text),
    }
}
