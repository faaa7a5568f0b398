//! The commit log, which all processes on the database share. A commit is one write to it, where a transaction of SQLite
//! would rewrite half a dozen pages.
//!
//! Two files take turns. One takes commits, while the other's are merged into the tables. A file is put to its next use
//! only when that merge is durable. Each process holds the rows of both in memory, and reads what others have appended
//! before it uses them. Writing to either file takes an `flock`.

use std::fs::File;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard, RwLock};
use rusqlite::Connection;

use super::connection::{Database, nap};
use super::segment::{Header, Position, Segment, Write};
use super::tables;
use super::view::{Sealed, View};
use crate::error::{At, Error, Result};

/// A changed row weighs this, beside its value. It stands for memory, and for a page to merge.
const ROW_WEIGHT: u64 = 512;

/// How far a process has read.
#[derive(Clone, Copy, Default)]
struct Head {
    /// The file that takes commits.
    side: usize,
    header: Header,
    /// The checksum before the segment.
    follows: u64,
    end: Position,
    /// The other file's header. Once it changes, commits go there.
    other: Header,
}

#[derive(Clone, Default)]
struct State {
    head: Head,
    view: View,
}

pub struct Log {
    database: Arc<Database>,
    segments: [Segment; 2],
    state: RwLock<State>,
    /// Held to wait for the `flock`, and with it. It holds what is known of the length of the file that takes commits.
    writing: Mutex<(Header, u64)>,
    /// Held to change `state`, but not to wait for the `flock`, since readers need it.
    changing: Mutex<()>,
    /// How far the last sync reached. An error stays for good: the kernel has dropped the pages that it could not
    /// write, so a later sync would succeed and mean nothing.
    synced: Mutex<Result<Head>>,
}

/// The right to write to the log.
struct Turn<'a> {
    _changing: MutexGuard<'a, ()>,
    writing: MutexGuard<'a, (Header, u64)>,
    locked: &'a File,
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        // An open file can always be unlocked.
        let _ = self.locked.unlock();
    }
}

impl Log {
    pub fn open(database: Arc<Database>) -> Result<Self> {
        let like = database.path.metadata().at(&database.path)?;
        let [first, second] = ["-log0", "-log1"].map(|suffix| Segment::open(database.beside(suffix), &like));
        let segments = [first?, second?];
        File::open(database.folder()).and_then(|folder| folder.sync_all()).at(database.folder())?;
        let synced = Mutex::new(Ok(Head::default()));
        let (state, writing, changing) = Default::default();
        let log = Self { database, segments, state, writing, changing, synced };
        let turn = log.lock()?;
        *log.state.write() = log.load(&turn)?;
        drop(turn);
        Ok(log)
    }

    fn lock(&self) -> Result<Turn<'_>> {
        let (writing, Segment { path, file }) = (self.writing.lock(), &self.segments[0]);
        for naps in 0.. {
            match file.try_lock() {
                Ok(()) => return Ok(Turn { _changing: self.changing.lock(), writing, locked: file }),
                Err(std::fs::TryLockError::Error(error)) => return Err(Error::io(path, error)),
                Err(std::fs::TryLockError::WouldBlock) if nap(naps) => {}
                Err(_) => break,
            }
        }
        Err(Error::Io(format!("{}: another process has kept it locked for a minute", path.display())))
    }

    /// Takes the right to write, and reads up to the end of the log.
    fn take_turn(&self) -> Result<Turn<'_>> {
        let turn = self.lock()?;
        if !self.catch_up(Some(&turn))? {
            let state = self.load(&turn)?;
            *self.state.write() = state;
        }
        Ok(turn)
    }

    /// Reads all that the tables lack.
    fn load(&self, _: &Turn<'_>) -> Result<State> {
        let follows = self.database.read(1, tables::merged_chain)?;
        loop {
            let headers = [self.segments[0].header()?, self.segments[1].header()?];
            let Some(side) = headers.iter().position(|header| header.follows(follows)) else {
                // The database is new or restored, or has outlived the end of the log in a power cut.
                self.database.sync()?;
                self.segments[0].begin(follows)?;
                continue;
            };
            let (header, other) = (headers[side], headers[1 - side]);
            let head = Head { side, header, follows, end: header.start(), other };
            let mut state = State { head, view: View::default() };
            self.read_records(&mut state)?;
            if other.follows(state.head.end.chain) {
                state.switch(other);
                self.read_records(&mut state)?;
            }
            return Ok(state);
        }
    }

    fn read_records(&self, State { head, view }: &mut State) -> Result<()> {
        while let Some((writes, end)) = self.segments[head.side].read(head.end)? {
            view.apply(writes);
            head.end = end;
        }
        Ok(())
    }

    fn has_switched(&self, head: &Head) -> Result<bool> {
        Ok(self.segments[1 - head.side].header()? != head.other)
    }

    /// The header is read last, since it tells that the file was not reused before the peek.
    fn is_behind(&self) -> Result<bool> {
        let head = self.state.read().head;
        Ok(self.segments[head.side].peek(head.end)?.is_some() || self.has_switched(&head)?)
    }

    /// Reads what other processes have written, with `changing` held. False if some of it is overwritten by now, or
    /// cannot be trusted without a turn.
    fn catch_up(&self, turn: Option<&Turn<'_>>) -> Result<bool> {
        if !self.is_behind()? {
            return Ok(true);
        }
        let mut state = self.state.read().clone();
        loop {
            self.read_records(&mut state)?;
            let next = &self.segments[1 - state.head.side];
            let header = next.header()?;
            if header == state.head.other {
                break;
            }
            // A read may see half of a write. The first record vouches for a header, since it names its checksum.
            let is_whole = turn.is_some() || next.peek(header.start())?.is_some();
            if !is_whole || !header.follows(state.head.end.chain) {
                return Ok(false);
            }
            state.switch(header);
        }
        let _dropped_unlocked = std::mem::replace(&mut *self.state.write(), state);
        Ok(true)
    }

    /// It holds every commit that was acknowledged before the call.
    fn current(&self) -> Result<State> {
        if self.is_behind()? {
            let changing = self.changing.lock();
            if !self.catch_up(None)? {
                drop(changing);
                self.take_turn()?;
            }
        }
        Ok(self.state.read().clone())
    }

    /// Runs about so many `statements` on the rows as of one moment.
    pub fn read<T>(&self, statements: usize, work: impl Fn(&Connection, &View) -> rusqlite::Result<T>) -> Result<T> {
        let State { head, view } = self.current()?;
        let value = self.database.read(statements, |db| work(db, &view))?;
        // Otherwise the tables may have gone past the view.
        if !self.has_switched(&head)? {
            return Ok(value);
        }
        // Long work could meet a switch every time. So one more statement fixes the snapshot, and the check comes first.
        loop {
            let State { head, view } = self.current()?;
            let checked = |db: &Connection| match tables::merged_chain(db).map(|_| self.has_switched(&head))? {
                Ok(false) => work(db, &view).map(|value| Some(Ok(value))),
                switched => Ok(switched.err().map(Err)),
            };
            if let Some(result) = self.database.read(statements.max(1) + 1, checked)? {
                return result;
            }
        }
    }

    /// Logs the writes that `prepare` makes of the latest rows, all or none.
    pub fn append<T>(&self, prepare: impl FnOnce(&View) -> Result<(T, Vec<Write>)>) -> Result<T> {
        let mut turn = self.take_turn()?;
        let state = self.state.read();
        let (head, (value, writes)) = (state.head, prepare(&state.view)?);
        drop(state);
        if !writes.is_empty() {
            let (measured, known_len) = &mut *turn.writing;
            if std::mem::replace(measured, head.header) != head.header {
                *known_len = 0;
            }
            let end = self.segments[head.side].append(head.end, &writes, known_len)?;
            let mut state = self.state.write();
            state.view.apply(writes);
            state.head.end = end;
        }
        Ok(value)
    }

    /// Of the segment that takes commits: the weight of its live rows, and its length.
    pub fn weight_and_bytes(&self) -> (u64, u64) {
        let state = self.state.read();
        (state.view.newer_bytes + ROW_WEIGHT * state.view.newer.len() as u64, state.head.end.offset)
    }

    /// Takes room on the disk for the next commits, whichever file they go to.
    pub fn claim_room(&self) {
        let head = self.state.read().head;
        self.segments[head.side].claim_room(head.end.offset);
        self.segments[1 - head.side].claim_room(0);
    }

    /// Makes every commit so far durable. Callers that wait together share the next sync.
    pub fn sync(&self) -> Result<()> {
        let needed = self.current()?.head;
        let mut synced = self.synced.lock();
        let last = synced.clone()?;
        if last.header == needed.header && last.end.offset >= needed.end.offset {
            return Ok(());
        }
        let (head, is_merged) = self.current().map(|state| (state.head, state.view.older.is_none()))?;
        let earlier = match () {
            _ if last.header == head.header => Ok(()),
            _ if is_merged => self.database.sync(),
            _ => self.segments[1 - head.side].sync(),
        };
        *synced = earlier.and_then(|()| self.segments[head.side].sync()).map(|()| head);
        synced.clone().map(drop)
    }

    /// Makes sure that what [`shrink`](Self::shrink) has cut off does not come back after a power loss.
    pub fn sync_lengths(&self) -> Result<()> {
        let mut synced = self.synced.lock();
        self.segments.iter().try_for_each(Segment::sync).inspect_err(|error| *synced = Err(error.clone()))
    }

    /// Brings every commit so far into the tables. One thread of a process does so at a time.
    pub fn merge(&self) -> Result<()> {
        let (head, is_empty) = self.merge_sealed()?;
        if is_empty {
            return Ok(());
        }
        self.database.sync()?;
        let turn = self.take_turn()?;
        let latest = self.state.read().head;
        if latest.header == head.header {
            self.segments[1 - latest.side].begin(latest.end.chain)?;
        }
        drop(turn);
        self.merge_sealed().map(drop)
    }

    /// Returns the segment that all before is now merged, and whether it was empty.
    fn merge_sealed(&self) -> Result<(Head, bool)> {
        let State { head, view: View { newer, older, .. } } = self.current()?;
        let is_empty = { newer }.is_empty();
        if let Some(sealed) = older {
            self.database.write(|db| tables::merge(db, &sealed))?;
            let _changing = self.changing.lock();
            self.state.write().view.older.take_if(|older| older.chain == sealed.chain);
        }
        Ok((head, is_empty))
    }

    /// Gives back the space of merged commits, and so erases them.
    pub fn shrink(&self) -> Result<()> {
        let (head, _) = self.merge_sealed()?;
        self.database.sync()?;
        let mut turn = self.take_turn()?;
        let latest = self.state.read().head;
        turn.writing.1 = 0;
        self.segments[latest.side].cut(latest.end.offset)?;
        if latest.header == head.header {
            return self.segments[1 - latest.side].cut(0);
        }
        drop(turn);
        self.shrink()
    }
}

impl State {
    /// Goes on to the segment with this header. Whoever began it had merged the older one.
    fn switch(&mut self, header: Header) {
        let Head { side, header: other, follows, end: Position { chain, .. }, .. } = self.head;
        let rows = std::mem::take(&mut self.view).newer;
        self.view.older = Some(Sealed { rows, follows, chain });
        self.head = Head { side: 1 - side, header, follows: chain, end: header.start(), other };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replaced_value_weighs_nothing_but_stays_in_the_file() {
        let folder = tempfile::tempdir().unwrap();
        let log = Log::open(Arc::new(Database::open(&folder.path().join("meta.db")).unwrap())).unwrap();
        let weight_after = |len: Option<usize>| {
            log.append(|_| Ok(((), vec![("key".into(), len.map(|len| vec![0; len].into()))]))).unwrap();
            <[u64; 2]>::from(log.weight_and_bytes()).map(|bytes| bytes >> 10)
        };
        assert_eq!([Some(64 << 10), Some(64 << 10), None].map(weight_after), [[64, 64], [64, 128], [0, 128]]);
    }
}
