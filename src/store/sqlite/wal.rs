//! The write-ahead log: syncing it on request, and keeping it short from a thread of its own.

use std::cell::Cell;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::JoinHandle;

use parking_lot::Mutex;

use super::connection::Database;
use crate::error::{At, Result};

/// The WAL file is reused up to this size, because overwriting it is much cheaper to sync than growing it.
pub const KEPT_BYTES: i64 = 96 << 20;
/// A checkpoint begins beside the writers at this length.
const CHECKPOINT_PAGES: i32 = 8 << 10;
/// Writers wait for a checkpoint at this length.
const MAX_PAGES: i32 = 32 << 10;

thread_local! {
    /// The WAL's length after this thread's last commit. SQLite's hook is a plain function, so it has no other way out.
    static LENGTH_PAGES: Cell<i32> = const { Cell::new(0) };
}

pub fn record_length(_: &mut rusqlite::hooks::Wal, pages: i32) -> rusqlite::Result<()> {
    LENGTH_PAGES.set(pages);
    Ok(())
}

pub struct Wal {
    database: Arc<Database>,
    path: PathBuf,
    file: File,
    checkpointer: Option<(SyncSender<()>, JoinHandle<()>)>,
    checkpointing: Arc<AtomicBool>,
    syncs_begun: AtomicU64,
    /// The number of the last sync that ended. An error stays for good: the kernel has dropped the pages that it could
    /// not write, so a later sync would succeed and mean nothing.
    last_sync: Mutex<Result<u64>>,
}

impl Wal {
    pub fn watch(database: Arc<Database>) -> Result<Self> {
        let mut path = database.path.canonicalize().at(&database.path)?;
        path.as_mut_os_string().push("-wal");
        let file = File::open(&path).at(&path)?;
        if let Some(folder) = path.parent() {
            File::open(folder).and_then(|folder| folder.sync_all()).at(folder)?;
        }
        let (wake, woken) = sync_channel(1);
        let checkpointing = Arc::new(AtomicBool::new(false));
        let (shared, busy) = (database.clone(), checkpointing.clone());
        let thread = std::thread::Builder::new().name("checkpoint".into()).spawn(move || {
            for () in woken {
                // Each pass leaves only what was written during it, so the last, which stops writers, is short.
                let passes = (0..2).try_for_each(|_| shared.checkpoint_beside_writers().map(drop));
                if let Err(error) = passes.and_then(|()| shared.checkpoint_fully("RESTART")) {
                    log::warn!("checkpoint: {error}");
                }
                busy.store(false, SeqCst);
            }
        });
        let checkpointer = Some((wake, thread.at(&path)?));
        Ok(Self {
            database,
            path,
            file,
            checkpointer,
            checkpointing,
            syncs_begun: 0.into(),
            last_sync: Mutex::new(Ok(0)),
        })
    }

    /// Called by a thread that has just committed.
    pub fn note_commit(&self) {
        let pages = LENGTH_PAGES.take();
        if pages >= MAX_PAGES {
            // The checkpointer meets, and logs, the same errors.
            let _ = self.database.checkpoint_fully("RESTART");
        }
        if pages >= CHECKPOINT_PAGES
            && !self.checkpointing.swap(true, SeqCst)
            && let Some((wake, _)) = &self.checkpointer
        {
            let _ = wake.try_send(());
        }
    }

    /// Returns after a sync that began after the call. Callers that wait together share the next one.
    pub fn sync(&self) -> Result<()> {
        let needed = self.syncs_begun.load(SeqCst) + 1;
        let mut last = self.last_sync.lock();
        if last.clone()? < needed {
            let number = self.syncs_begun.fetch_add(1, SeqCst) + 1;
            *last = self.file.sync_data().at(&self.path).map(|()| number);
        }
        last.clone().map(drop)
    }
}

impl Drop for Wal {
    fn drop(&mut self) {
        if let Some((wake, thread)) = self.checkpointer.take() {
            drop(wake);
            let _ = thread.join();
        }
    }
}
