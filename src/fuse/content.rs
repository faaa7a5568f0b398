//! Writing, allocating and seeking in an open file, with what each means for the size and pages that the kernel holds.

use std::ops::Range;
use std::sync::Arc;

use fuser::{FallocateFlags, OpenFlags, WriteFlags};

use super::Mount;
use super::held::Version;
use super::opening::Open;
use crate::error::{Error, Result};
use crate::filer::{Changes, Handle, Position};

impl Mount {
    pub(super) fn write(
        &self,
        open: &Open,
        offset: u64,
        bytes: &[u8],
        how: WriteFlags,
        flags: OpenFlags,
    ) -> Result<()> {
        let (ino, end) = (open.handle.ino(), offset + bytes.len() as u64);
        self.held.with(ino, |held| (held.size, held.pages) = (held.size.max(end), Version::UNKNOWN));
        let appends = flags.0 & libc::O_APPEND != 0 && !how.contains(WriteFlags::FUSE_WRITE_CACHE);
        let position = if appends { Position::End } else { Position::At(offset) };
        if open.handle.write(position, bytes, how.contains(WriteFlags::FUSE_WRITE_KILL_SUIDGID))? {
            self.invalidate(ino, false);
        }
        // The kernel follows a synchronous write with an fsync only if the write went through its cache.
        if flags.0 & libc::O_DSYNC != 0 { open.handle.sync() } else { Ok(()) }
    }

    /// Unlike a write, this request does not say whether its caller may keep setuid and setgid, so only root does.
    pub(super) fn allocate(
        &self,
        open: &Open,
        offset: u64,
        len: u64,
        mode: FallocateFlags,
        by_root: bool,
    ) -> Result<()> {
        let ino = open.handle.ino();
        if !by_root && self.filer.stat(ino)?.privileges() != 0 {
            self.filer.change(ino, &Changes { drop_privileges: true, ..Changes::default() })?;
            self.invalidate(ino, false);
        }
        let zero = mode.intersects(FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_ZERO_RANGE);
        let extend = !mode.contains(FallocateFlags::FALLOC_FL_KEEP_SIZE);
        open.handle.allocate(offset, len, zero, extend)?;
        if extend {
            self.held.with(ino, |held| held.size = held.size.max(offset + len));
        }
        Ok(())
    }

    /// Calls `done` with the next offset that holds data, or that is in a hole: at once, or from another thread.
    ///
    /// The kernel asks without sending what programs have written through mappings, which would pass for holes.
    pub(super) fn seek(
        self: &Arc<Self>,
        open: Arc<Open>,
        from: u64,
        data: bool,
        done: impl FnOnce(Result<u64>) + Send + 'static,
    ) {
        let meets_hole = || self.deciding_hole(&open.handle, from, data).is_ok_and(|hole| !hole.is_empty());
        if !(self.opens.may_be_mapped(open.handle.ino()) && meets_hole()) {
            return done(open.handle.seek(from, data));
        }
        let mount = self.clone();
        self.errands.run(move || {
            done(mount.write_back_holes(&open.handle, from, data).and_then(|()| open.handle.seek(from, data)));
        });
    }

    /// Dropping pages makes the kernel send those that are dirty. Only a hole's are dropped, so cached data stays.
    fn write_back_holes(&self, handle: &Handle, from: u64, data: bool) -> Result<()> {
        let mut dropped = 0..0;
        loop {
            let hole = self.deciding_hole(handle, from, data)?;
            if hole.is_empty() || hole == dropped {
                return Ok(());
            }
            self.invalidate_pages(handle.ino(), hole.start as i64, (hole.end - hole.start) as i64);
            dropped = hole;
        }
    }

    /// The hole that a seek would skip, or stop at.
    fn deciding_hole(&self, handle: &Handle, from: u64, data: bool) -> Result<Range<u64>> {
        let start = if data { from } else { handle.seek(from, false)? };
        match handle.seek(start, true) {
            Err(Error::PastEnd) => Ok(start..self.filer.stat(handle.ino())?.size()),
            end => Ok(start..end?),
        }
    }
}
