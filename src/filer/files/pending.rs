//! A file's writes on their way to a commit: a little in memory, bound for the inbox, or a lot, staged in a pack.
//!
//! A flush that fails keeps the writes for another try if that is safe. If not they are lost, and every handle that was
//! open at the time reports the error from then on.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::OpenFile;
use super::dirty::Dirty;
use crate::error::{Error, Result};
use crate::filer::edit::check_size;
use crate::filer::rows::{Body, CHUNK_BYTES, Extent, Timestamp};
use crate::filer::xattrs::CAPABILITY;
use crate::filer::{Changes, Claim, Filer, Node, Txn};

/// Up to this much of a file goes through the inbox. More goes straight into a pack, which is then not a tiny one.
pub const INBOX_FILE_BYTES: usize = 1 << 20;
/// Past this much in all files together, a writer flushes its own.
const MAX_DIRTY_BYTES: usize = 48 << 20;
const MAX_STAGED_BYTES: u64 = 256 << 20;
const MAX_STAGED_EXTENTS: usize = 2048;
/// A file that is being streamed into a pack is left alone this many times longer.
const STAGED_PATIENCE: u32 = 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Position {
    At(u64),
    End,
}

struct Unflushed {
    dirty: Dirty,
    /// Older than `dirty`, and in the order written.
    staged: Option<(Claim, Vec<Extent>)>,
    end: u64,
    written_bytes: u64,
    modified: Timestamp,
    since: Instant,
    /// If any write was an append, the committed size that it took for granted.
    appended_to: Option<u64>,
}

#[derive(Default)]
pub struct Pending {
    unflushed: Option<Unflushed>,
    /// Its share of the process's dirty bytes.
    counted_bytes: usize,
    losses: u64,
    last_loss: Option<Error>,
}

impl Pending {
    pub fn losses(&self) -> u64 {
        self.losses
    }

    pub fn check_losses(&self, known: u64) -> Result<()> {
        self.last_loss.clone().filter(|_| self.losses > known).map_or(Ok(()), Err)
    }

    pub fn has_waited(&self, age: Duration) -> bool {
        let patience = |writes: &Unflushed| if writes.staged.is_some() { STAGED_PATIENCE } else { 1 };
        self.unflushed.as_ref().is_some_and(|writes| writes.since.elapsed() >= age * patience(writes))
    }

    pub fn has_appends(&self) -> bool {
        self.unflushed.as_ref().is_some_and(|writes| writes.appended_to.is_some())
    }

    pub fn overlay(&self, node: &mut Node) {
        if let (Some(writes), Body::File(file)) = (&self.unflushed, &mut node.inode.body) {
            file.size = file.size.max(writes.end);
            file.filled = file.size.min(file.filled + writes.written_bytes);
            node.mark_modified(writes.modified);
        }
    }

    pub fn write(
        &mut self,
        filer: &Filer,
        file: &OpenFile,
        position: Position,
        bytes: &[u8],
        drop_privileges: bool,
    ) -> Result<bool> {
        if bytes.is_empty() {
            return Ok(false);
        }
        if self.unflushed.is_none() {
            filer.wait_for_inbox()?;
        }
        let end_so_far = self.unflushed.as_ref().map_or(0, |writes| writes.end);
        // The state is held until the bytes are buffered, so that a process that joins now waits for their flush.
        let (state, node, offset) = filer.read(|txn| {
            let node = file.node(txn)?;
            let offset = if let Position::At(offset) = position { offset } else { node.size().max(end_so_far) };
            let end = check_size(offset, bytes.len() as u64)?;
            if end > node.size().max(end_so_far) {
                txn.admit(node.ino, end - node.size())?;
            }
            Ok((txn.state.clone(), node, offset))
        })?;
        // The commit that makes the file grow would otherwise have to delete all of the tail at once.
        if node.file()?.stale_tail {
            filer.trim(file.ino)?;
        }
        let drop_privileges = drop_privileges && node.privileges() != 0;
        if drop_privileges || node.has_xattr(CAPABILITY) || (position == Position::End && state.other_writers) {
            self.flush(filer, file)?;
            filer.transact(|txn| write_through(txn, file, position, bytes, drop_privileges))?;
            return Ok(drop_privileges);
        }
        let (end, modified) = (offset + bytes.len() as u64, Timestamp::now());
        let writes = self.unflushed.get_or_insert_with(|| Unflushed {
            dirty: Dirty::default(),
            staged: None,
            end,
            written_bytes: 0,
            modified,
            since: Instant::now(),
            appended_to: None,
        });
        writes.dirty.write(offset, bytes);
        (writes.end, writes.modified) = (writes.end.max(end), modified);
        writes.written_bytes += bytes.len() as u64;
        writes.appended_to = writes.appended_to.or((position == Position::End).then(|| node.size()));
        let most = if writes.staged.is_some() { CHUNK_BYTES as usize } else { INBOX_FILE_BYTES };
        if writes.dirty.weight() > most
            && let Err(error) = writes.stage(filer, file, Some(end))
        {
            return Err(self.lose(filer, error));
        }
        let is_full = |(claim, extents): &(Claim, Vec<_>)| {
            claim.size() >= MAX_STAGED_BYTES || extents.len() >= MAX_STAGED_EXTENTS
        };
        if writes.staged.as_ref().is_some_and(is_full) | (self.recount(filer) > MAX_DIRTY_BYTES) {
            self.flush(filer, file)?;
        }
        Ok(false)
    }

    pub fn flush(&mut self, filer: &Filer, file: &OpenFile) -> Result<()> {
        let Some(writes) = &mut self.unflushed else { return Ok(()) };
        let is_staged = writes.staged.is_some();
        let result = if is_staged { writes.commit_staged(filer, file) } else { writes.commit_to_inbox(filer, file) };
        match result {
            Ok(()) => self.clear(filer),
            // Writing the same bytes to the same place twice does no harm, unless another process has appended since.
            Err(error @ (Error::Full(_) | Error::Io(_))) if !is_staged && writes.appended_to.is_none() => {
                return Err(error);
            }
            Err(error) => return Err(self.lose(filer, error)),
        }
        Ok(())
    }

    pub fn clear(&mut self, filer: &Filer) {
        self.unflushed = None;
        self.recount(filer);
    }

    fn lose(&mut self, filer: &Filer, error: Error) -> Error {
        self.clear(filer);
        self.losses += 1;
        self.last_loss.insert(error).clone()
    }

    /// Returns the dirty bytes of the whole process.
    fn recount(&mut self, filer: &Filer) -> usize {
        let now = self.unflushed.as_ref().map_or(0, |writes| writes.dirty.weight());
        let change = now.wrapping_sub(std::mem::replace(&mut self.counted_bytes, now));
        filer.files.dirty_bytes.fetch_add(change, Relaxed).wrapping_add(change)
    }
}

fn write_through(
    txn: &mut Txn<'_>,
    file: &OpenFile,
    position: Position,
    bytes: &[u8],
    drop_privileges: bool,
) -> Result<()> {
    let size = file.node(txn)?.size();
    txn.edit(file.ino, |edit| edit.write(if let Position::At(offset) = position { offset } else { size }, bytes))?;
    txn.change(file.ino, &Changes { drop_privileges, ..Changes::default() }).map(drop)
}

impl Unflushed {
    fn stage(&mut self, filer: &Filer, file: &OpenFile, cursor: Option<u64>) -> Result<()> {
        let (claim, extents) = match &mut self.staged {
            Some(staged) => staged,
            None => self.staged.insert((filer.claim_pack()?, Vec::new())),
        };
        for (offset, bytes) in self.dirty.take_settled(cursor).pieces() {
            extents.push(claim.add(file.ino, offset, bytes)?);
        }
        Ok(())
    }

    fn begin(&self, txn: &mut Txn<'_>, file: &OpenFile) -> Result<()> {
        (txn.now, txn.admitted) = (self.modified, true);
        let size = file.node(txn)?.size();
        if self.appended_to.is_some_and(|taken| taken != size) {
            return Err(Error::Io(format!("the end of inode {} moved while this process was cut off", file.ino)));
        }
        Ok(())
    }

    fn commit_to_inbox(&self, filer: &Filer, file: &OpenFile) -> Result<()> {
        filer.transact(|txn| {
            self.begin(txn, file)?;
            txn.edit(file.ino, |edit| self.dirty.pieces().try_for_each(|(offset, bytes)| edit.write(offset, bytes)))
                .map(drop)
        })
    }

    fn commit_staged(&mut self, filer: &Filer, file: &OpenFile) -> Result<()> {
        self.stage(filer, file, None)?;
        let Some((mut claim, extents)) = self.staged.take() else { return Ok(()) };
        claim.finish()?;
        let mut results = claim.commit_each(filer, &[()], |txn, ()| {
            self.begin(txn, file)?;
            txn.edit(file.ino, |edit| extents.iter().try_for_each(|extent| edit.place(*extent))).map(drop)
        });
        results.pop().unwrap_or(Ok(()))?;
        claim.seal(filer, 0);
        Ok(())
    }
}
