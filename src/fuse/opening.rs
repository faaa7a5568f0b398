//! Opening files: the table of handles, and close-to-open consistency with a kernel that does not refresh sizes on open.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Instant;

use fuser::{FileHandle, FopenFlags, LockOwner, OpenAccMode, OpenFlags};
use parking_lot::{Mutex, RwLock};

use super::Mount;
use super::call::Call;
use super::held::Version;
use super::locking::AFTER_SIGN;
use super::retries::Retries;
use crate::error::{Error, Result};
use crate::filer::rows::Ino;
use crate::filer::{Changes, Handle, New, Node, State};

/// The flag that the kernel adds when it opens a program.
const FOR_EXECUTION: i32 = 0x20;
const OWNER_READ_WRITE: u16 = 0o600;

pub struct Open {
    pub handle: Handle,
    /// What the file was when it was opened.
    version: Version,
    /// The state of the volume in which the kernel's pages were last known to be right.
    checked_in: Mutex<Weak<State>>,
    access: OpenAccMode,
    /// The kernel tells of each `close` before it returns.
    pub flushes: bool,
    /// When it last did.
    flushed_at: Mutex<Option<Instant>>,
    executes: bool,
}

impl Open {
    fn writes(&self) -> bool {
        self.access != OpenAccMode::O_RDONLY
    }
}

#[derive(Default)]
struct Table {
    by_number: HashMap<u64, Arc<Open>>,
    writers: BTreeSet<(Ino, u64)>,
}

#[derive(Default)]
pub struct Opens {
    table: RwLock<Table>,
    last_number: AtomicU64,
    pub retries: Retries,
    /// The kernel keeps its cache right across writes that bypass it.
    pub may_bypass_cache: AtomicBool,
}

impl Opens {
    pub fn get(&self, number: FileHandle) -> Result<Arc<Open>> {
        self.table.read().by_number.get(&number.0).cloned().ok_or(Error::Stale)
    }

    fn add(&self, open: Open) -> FileHandle {
        let (number, mut table) = (self.last_number.fetch_add(1, Relaxed) + 1, self.table.write());
        table.writers.extend(open.writes().then_some((open.handle.ino(), number)));
        table.by_number.insert(number, Arc::new(open));
        FileHandle(number)
    }

    fn remove(&self, number: FileHandle) -> Option<Arc<Open>> {
        let mut table = self.table.write();
        table.by_number.remove(&number.0).inspect(|open| _ = table.writers.remove(&(open.handle.ino(), number.0)))
    }

    fn has_writer(&self, ino: Ino, counts: impl Fn(&Open) -> bool) -> bool {
        let table = self.table.read();
        table.writers.range((ino, 0)..=(ino, u64::MAX)).any(|(_, number)| counts(&table.by_number[number]))
    }

    /// Whether a program may be writing to the file through a mapping, which keeps its handle open.
    pub fn may_be_mapped(&self, ino: Ino) -> bool {
        self.has_writer(ino, |open| open.access == OpenAccMode::O_RDWR)
    }

    /// The kernel refuses to truncate a running program, but for `O_RDONLY | O_TRUNC` only once the mount has done so.
    pub fn would_truncate_program(&self, ino: Ino, flags: OpenFlags) -> bool {
        flags.0 & (libc::O_ACCMODE | libc::O_TRUNC) == libc::O_RDONLY | libc::O_TRUNC && self.is_running(ino)
    }

    fn is_running(&self, ino: Ino) -> bool {
        self.table.read().by_number.values().any(|open| open.executes && open.handle.ino() == ino)
    }
}

impl Mount {
    pub(super) fn open(
        &self,
        call: &Call<'_>,
        flags: OpenFlags,
        drop_privileges: bool,
        pid: u32,
    ) -> Result<(FileHandle, FopenFlags)> {
        let (ino, truncates) = (call.subject, flags.0 & libc::O_TRUNC != 0);
        let opened = self.filer.open(ino, self.held.generation(ino)?);
        let is_gone =
            opened.as_ref().map_or_else(|error| *error == Error::Stale, |(_, node)| node.inode.links.is_empty());
        let is_resized = opened
            .as_ref()
            .is_ok_and(|(_, node)| !truncates && self.held.with(ino, |held| held.size) != Some(node.size()));
        if !self.opens.retries.take(pid, Some(ino)) && (is_gone || is_resized) {
            if is_gone && self.filer.state().other_writers {
                self.filer.forget_cached_rows();
            }
            self.invalidate(ino, false);
            self.opens.retries.expect(pid, ino);
            return Err(Error::Stale);
        }
        let (handle, mut node) = opened?;
        if truncates {
            let had_privileges = node.privileges() != 0;
            node = self.filer.change(ino, &Changes { size: Some(0), drop_privileges, ..Changes::default() })?;
            self.held.with(ino, |held| held.size = 0);
            if had_privileges {
                self.invalidate(ino, false);
            }
        }
        // The kernel may have dropped, or not yet applied, the reply that gave it this version's size.
        if self.filer.state().other_writers && self.held.with(ino, |held| held.pages) != Some(Version::of(&node)) {
            self.invalidate(ino, false);
        }
        Ok(self.register(call, handle, &node, flags))
    }

    /// Makes a file in the call's directory. If another process has just made it, the kernel must look it up and check
    /// the caller's right to open it. Where it cannot be sent back again, only the file's owner is let through.
    pub(super) fn create(&self, call: &Call<'_>, name: &[u8], new: &New, flags: OpenFlags, pid: u32) -> Result<Node> {
        let (is_retry, exclusive) = (self.opens.retries.take(pid, None), flags.0 & libc::O_EXCL != 0);
        let restat = self.filer.restatter();
        let (node, is_new) = call.transact(|txn, dir| match txn.create(dir.ino, name, new) {
            Err(Error::Exists) if !exclusive => Ok((txn.lookup(dir.ino, name)?.ok_or(Error::Stale)?, false)),
            made => Ok((made?, true)),
        })?;
        if is_new {
            return Ok(node);
        }
        let is_own = node.inode.uid == new.uid && node.inode.mode & OWNER_READ_WRITE == OWNER_READ_WRITE;
        if !(is_retry && is_own && node.file().is_ok() && node.privileges() == 0) || self.opens.is_running(node.ino) {
            self.opens.retries.expect(pid, node.ino);
            return Err(Error::Stale);
        }
        if flags.0 & libc::O_TRUNC == 0 {
            return restat(node);
        }
        self.filer.change(node.ino, &Changes { size: Some(0), ..Changes::default() })
    }

    pub(super) fn register(
        &self,
        call: &Call<'_>,
        handle: Handle,
        node: &Node,
        flags: OpenFlags,
    ) -> (FileHandle, FopenFlags) {
        let (version, access) = (Version::of(node), flags.acc_mode());
        let writes = access != OpenAccMode::O_RDONLY;
        let mut reply = FopenFlags::empty();
        reply.set(FopenFlags::FOPEN_KEEP_CACHE, !self.expect_pages(node.ino, version));
        let flushes = writes || self.expects_locks(&handle);
        reply.set(FopenFlags::FOPEN_NOFLUSH, !flushes);
        // Bypassing the cache saves a copy and a question about capabilities, and lets an append land at the true end.
        let bypasses = access == OpenAccMode::O_WRONLY || (writes && flags.0 & libc::O_APPEND != 0);
        reply.set(FopenFlags::FOPEN_DIRECT_IO, bypasses && self.opens.may_bypass_cache.load(Relaxed));
        let executes = flags.0 & FOR_EXECUTION != 0;
        let (checked_in, flushed_at) = (Mutex::new(Arc::downgrade(&call.state)), Mutex::default());
        (self.opens.add(Open { handle, version, checked_in, access, flushes, flushed_at, executes }), reply)
    }

    /// Whether a reader's every `close` is worth a request, since it may have to end POSIX locks. This cannot be put
    /// off: `release` names no process, and may come from a child or from `munmap`, which must end none.
    fn expects_locks(&self, handle: &Handle) -> bool {
        let stays_open = |open: &Open| open.flushed_at.lock().is_none_or(|at| at.elapsed() > AFTER_SIGN);
        self.holders.was_locked(handle.ino())
            || handle.has_locker(|_| true)
            || self.opens.has_writer(handle.ino(), stays_open)
    }

    /// True if the kernel must drop the file's pages, since they may be of another version.
    fn expect_pages(&self, ino: Ino, version: Version) -> bool {
        let differs = |held: &mut super::held::Held| {
            held.pages = if held.pages == version { version } else { version.pending() };
            held.pages != version
        };
        self.held.with(ino, differs).unwrap_or(true)
    }

    /// The kernel has dropped the pages of other versions.
    fn confirm_pages(&self, ino: Ino, version: Version) {
        self.held.with(ino, |held| held.pages = if held.pages == version.pending() { version } else { held.pages });
    }

    /// One `close` of a descriptor, which ends the POSIX locks of its process even if the writes fail.
    pub(super) fn flush(&self, number: FileHandle, owner: LockOwner) -> Result<()> {
        let open = self.opens.get(number)?;
        let flushed = if open.writes() { open.handle.flush() } else { Ok(()) };
        open.handle.drop_locks(|locker| !locker.is_flock && locker.owner == owner.0);
        self.holders.note_closing(open.handle.ino(), number);
        *open.flushed_at.lock() = Some(Instant::now());
        flushed
    }

    pub(super) fn release(&self, number: FileHandle) {
        let Some(open) = self.opens.remove(number) else { return };
        let ino = open.handle.ino();
        self.holders.note_closing(ino, number);
        self.confirm_pages(ino, open.version);
        open.handle.drop_locks(|locker| locker.via == number.0);
        self.holders.note_closed(ino, number);
    }

    /// Has the kernel send what programs have written through mappings, as it does before it drops a file's pages.
    pub(super) fn write_back(&self) {
        let writers = self.opens.table.read().writers.clone();
        writers.into_iter().for_each(|(ino, _)| self.invalidate(ino, true));
    }

    /// Whoever takes a lock must see what its last holder wrote, through any mount. Calls `done` once that is so.
    pub(super) fn refresh_after_lock(
        self: &Arc<Self>,
        open: Arc<Open>,
        done: impl FnOnce(Result<()>) + Send + 'static,
    ) {
        let state = self.filer.state();
        let checked_in = Arc::downgrade(&state);
        // In any other state, a writer may have come and gone.
        if !state.other_writers && open.checked_in.lock().ptr_eq(&checked_in) {
            return done(Ok(()));
        }
        let (mount, ino) = (self.clone(), open.handle.ino());
        let version = match open.handle.refresh() {
            Ok(node) => Version::of(&node),
            Err(error) => return done(Err(error)),
        };
        let finish = move || {
            *open.checked_in.lock() = checked_in;
            done(Ok(()));
        };
        if !self.expect_pages(ino, version) {
            return finish();
        }
        self.errands.run(move || {
            mount.invalidate(ino, true);
            mount.confirm_pages(ino, version);
            finish();
        });
    }
}
