//! The table of the kernel's requests. Each is unpacked, handed to the filer or to the module for its topic, and answered
//! on the thread that read it, unless it has to wait for other requests.

use std::ffi::OsStr;
use std::io::IoSlice;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use fuser::*;

use super::call::answer;
use super::listing::Listed;
use super::locking::new_lock;
use super::{KINDS, Mount, file_type, handshake, xattrs};
use crate::error::Error;
use crate::filer::rows::{Body, Directory, File, Kind, Timestamp};
use crate::filer::{Changes, LockKind, Locker, New, Rename};
use crate::settings::MAX_NAME_BYTES;

/// The least that the kernel's buffer needs for one name, without and with attributes.
const DIRENT_BYTES: usize = 32;
const DIRENT_PLUS_BYTES: usize = 160;

pub struct Requests(pub(super) Arc<Mount>);

impl std::ops::Deref for Requests {
    type Target = Mount;

    fn deref(&self) -> &Mount {
        &self.0
    }
}

fn new_inode(body: Body, mode: Mode, umask: Mode, owner: Owner) -> New {
    New { body, mode: mode.bits(), umask: umask.bits(), uid: owner.uid, gid: owner.gid, number: None }
}

impl Filesystem for Requests {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> std::io::Result<()> {
        let agreed = handshake::agree(config)?;
        self.opens.may_bypass_cache.store(agreed.contains(InitFlags::FUSE_DIRECT_IO_ALLOW_MMAP), Relaxed);
        Ok(())
    }

    fn interrupt(&self, _: &Request, request: RequestId) -> Result<(), Errno> {
        // Only a wait for a lock can be cut short. fuser asks again for as long as the request is unanswered.
        if self.filer.cancel_lock(request.0) { Ok(()) } else { Err(Errno::EAGAIN) }
    }

    fn lookup(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let (call, restat) = (self.call(request, "lookup", parent), self.filer.restatter());
        let found = call.read(|txn, dir| Ok(txn.lookup(dir.ino, name.as_bytes())?.ok_or_else(|| self.attr(dir))));
        if let Ok(found) = &found {
            let ino = found.as_ref().ok().map(|node| node.ino);
            self.opens.retries.note_lookup(request.pid(), call.subject, name.as_bytes(), ino);
        }
        answer!(call, reply, found, found => match found {
            Ok(node) => call.entry(reply, restat(node)),
            Err(any) => reply.entry(&call.ttl(), &FileAttr { ino: INodeNo(0), ..any }, Generation(0)),
        });
    }

    fn forget(&self, _: &Request, ino: INodeNo, lookups: u64) {
        self.held.forget(self.ino(ino), lookups);
    }

    fn getattr(&self, request: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        let call = self.call(request, "getattr", ino);
        let node = match self.filer.stat(call.subject) {
            Err(Error::Stale) => self.held.removed(call.subject).ok_or(Error::Stale),
            found => found.and_then(|node| self.held.verify(node)),
        };
        call.attr(reply, node);
    }

    fn setattr(
        &self,
        request: &Request,
        ino: INodeNo,
        set: SetAttr,
        _: Option<FileHandle>,
        drop_privileges: bool,
        reply: ReplyAttr,
    ) {
        let call = self.call(request, "setattr", ino);
        let now = Timestamp::now();
        let time = |time| if let TimeOrNow::SpecificTime(time) = time { time.into() } else { now };
        let (mode, atime, mtime) = (set.mode.map(|mode| mode.bits()), set.atime.map(time), set.mtime.map(time));
        let changes = Changes { mode, uid: set.uid, gid: set.gid, size: set.size, atime, mtime, drop_privileges };
        let changed = call.read(|_, _| Ok(())).and_then(|()| match self.filer.change(call.subject, &changes) {
            Err(Error::Stale) if changes.size.is_none() => self.change_removed(call.subject, &changes),
            changed => changed,
        });
        call.attr(reply, changed);
    }

    fn readlink(&self, request: &Request, ino: INodeNo, reply: ReplyData) {
        let call = self.call(request, "readlink", ino);
        let target = call.read(|_, node| match &node.inode.body {
            Body::Symlink(target) => Ok(target.clone()),
            _ => Err(Error::Invalid("not a symbolic link")),
        });
        answer!(call, reply, target, target => reply.data(&target));
    }

    fn mknod(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        kind: FileType,
        mode: Mode,
        umask: Mode,
        device: u32,
        owner: Owner,
        _: &[SecurityContext<'_>],
        reply: ReplyEntry,
    ) {
        let call = self.call(request, "mknod", parent);
        let body = match KINDS.iter().find(|(_, file_type)| *file_type == kind) {
            Some((Kind::File, _)) => Body::File(File::default()),
            Some((Kind::Directory | Kind::Symlink, _)) | None => return reply.error(Errno::EINVAL),
            Some(&(kind, _)) => Body::Special { kind, device },
        };
        let new = new_inode(body, mode, umask, owner);
        call.entry(reply, call.transact(|txn, dir| txn.create(dir.ino, name.as_bytes(), &new)));
    }

    fn mkdir(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: Mode,
        umask: Mode,
        owner: Owner,
        _: &[SecurityContext<'_>],
        reply: ReplyEntry,
    ) {
        let (call, new) =
            (self.call(request, "mkdir", parent), new_inode(Body::Directory(Directory::default()), mode, umask, owner));
        call.entry(reply, call.transact(|txn, dir| txn.create(dir.ino, name.as_bytes(), &new)));
    }

    fn symlink(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        target: &Path,
        owner: Owner,
        _: &[SecurityContext<'_>],
        reply: ReplyEntry,
    ) {
        let call = self.call(request, "symlink", parent);
        let new = new_inode(
            Body::Symlink(target.as_os_str().as_bytes().into()),
            Mode::from_bits_truncate(0o777),
            Mode::empty(),
            owner,
        );
        call.entry(reply, call.transact(|txn, dir| txn.create(dir.ino, name.as_bytes(), &new)));
    }

    fn create(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: Mode,
        umask: Mode,
        flags: OpenFlags,
        _: bool,
        owner: Owner,
        _: &[SecurityContext<'_>],
        reply: ReplyCreate,
    ) {
        let (call, new) =
            (self.call(request, "create", parent), new_inode(Body::File(File::default()), mode, umask, owner));
        call.created(reply, self.0.create(&call, name.as_bytes(), &new, flags, request.pid()), flags);
    }

    fn tmpfile(
        &self,
        request: &Request,
        parent: INodeNo,
        mode: Mode,
        umask: Mode,
        flags: OpenFlags,
        _: bool,
        owner: Owner,
        _: &[SecurityContext<'_>],
        reply: ReplyCreate,
    ) {
        let (call, new) =
            (self.call(request, "tmpfile", parent), new_inode(Body::File(File::default()), mode, umask, owner));
        call.created(reply, call.transact(|txn, dir| txn.create_unnamed(dir.ino, &new)), flags);
    }

    fn link(&self, request: &Request, ino: INodeNo, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let (call, restat) = (self.call(request, "link", ino), self.filer.restatter());
        // A file that is given its name when it is complete must be complete under that name.
        let linked = self.filer.after_writes(call.subject, false, |txn| {
            let (node, dir) = (self.node(txn, ino)?, self.node(txn, parent)?);
            txn.link(node.ino, dir.ino, name.as_bytes())
        });
        call.entry(reply, linked.and_then(restat));
    }

    fn unlink(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let call = self.call(request, "unlink", parent);
        call.done(
            reply,
            call.transact(|txn, dir| txn.unlink(dir.ino, name.as_bytes())).map(|node| self.held.note_removed(node)),
        );
    }

    fn rmdir(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let call = self.call(request, "rmdir", parent);
        call.done(
            reply,
            call.transact(|txn, dir| txn.rmdir(dir.ino, name.as_bytes())).map(|node| self.held.note_removed(node)),
        );
    }

    fn rename(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        new_parent: INodeNo,
        new_name: &OsStr,
        flags: RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        let call = self.call(request, "rename", parent);
        let how = match flags {
            RenameFlags::RENAME_NOREPLACE => Rename::NoReplace,
            RenameFlags::RENAME_EXCHANGE => Rename::Exchange,
            _ if flags.is_empty() => Rename::Replace,
            _ => return reply.error(Errno::EINVAL),
        };
        let replaced = call.transact(|txn, dir| {
            let new_dir = self.node(txn, new_parent)?;
            txn.rename((dir.ino, name.as_bytes()), (new_dir.ino, new_name.as_bytes()), how)
        });
        call.done(reply, replaced.map(|node| node.into_iter().for_each(|node| self.held.note_removed(node))));
    }

    fn open(&self, request: &Request, ino: INodeNo, flags: OpenFlags, drop_privileges: bool, reply: ReplyOpen) {
        let call = self.call(request, "open", ino);
        if self.opens.would_truncate_program(call.subject, flags) {
            return reply.error(Errno::ETXTBSY);
        }
        answer!(call, reply, self.0.open(&call, flags, drop_privileges, request.pid()), (handle, flags) => reply.opened(handle, flags));
    }

    fn read(
        &self,
        request: &Request,
        ino: INodeNo,
        handle: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let call = self.call(request, "read", ino).moves(size as usize);
        let pieces = self.opens.get(handle).and_then(|open| open.handle.read(offset, size.into()));
        answer!(call, reply, pieces, pieces => match pieces.len() {
            // One write to the kernel takes a limited number of slices.
            0..64 => reply.data_vectored(&Vec::from_iter(pieces.iter().map(|piece| IoSlice::new(piece)))),
            _ => reply.data(&pieces.concat()),
        });
    }

    fn write(
        &self,
        request: &Request,
        ino: INodeNo,
        handle: FileHandle,
        offset: u64,
        bytes: &[u8],
        how: WriteFlags,
        flags: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let call = self.call(request, "write", ino).moves(bytes.len());
        let written = self.opens.get(handle).and_then(|open| self.0.write(&open, offset, bytes, how, flags));
        answer!(call, reply, written, () => reply.written(bytes.len() as u32));
    }

    fn flush(&self, request: &Request, ino: INodeNo, handle: FileHandle, owner: LockOwner, reply: ReplyEmpty) {
        let call = self.call(request, "flush", ino);
        call.done(reply, self.0.flush(handle, owner));
    }

    fn release(
        &self,
        request: &Request,
        ino: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        let call = self.call(request, "release", ino);
        self.0.release(handle);
        call.done(reply, Ok(()));
    }

    fn fsync(&self, request: &Request, ino: INodeNo, handle: FileHandle, _: bool, reply: ReplyEmpty) {
        self.call(request, "fsync", ino).done(reply, self.opens.get(handle).and_then(|open| open.handle.sync()));
    }

    fn fsyncdir(&self, request: &Request, ino: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        self.call(request, "fsyncdir", ino).done(reply, self.filer.store.sync());
    }

    fn syncfs(&self, request: &Request, ino: INodeNo, reply: ReplyEmpty) {
        self.call(request, "syncfs", ino).done(reply, self.filer.sync_all());
    }

    fn fallocate(
        &self,
        request: &Request,
        ino: INodeNo,
        handle: FileHandle,
        offset: u64,
        len: u64,
        mode: FallocateFlags,
        reply: ReplyEmpty,
    ) {
        let call = self.call(request, "fallocate", ino);
        let by_root = request.uid() == Some(0);
        call.done(reply, self.opens.get(handle).and_then(|open| self.allocate(&open, offset, len, mode, by_root)));
    }

    fn lseek(
        &self,
        request: &Request,
        ino: INodeNo,
        handle: FileHandle,
        offset: u64,
        whence: Whence,
        reply: ReplyLseek,
    ) {
        let (call, mount) = (self.call(request, "lseek", ino), self.0.clone());
        answer!(call, reply, self.opens.get(handle), open => self.0.seek(open, offset, whence == Whence::Data, move |found| {
            let call = mount.continuation("lseek reply", ino);
            answer!(call, reply, found, at => reply.offset(at));
        }));
    }

    /// Extents never pass between inodes, so the kernel's own copy, which this answer turns on, is as good as any.
    fn copy_file_range(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        _: u64,
        _: INodeNo,
        _: FileHandle,
        _: u64,
        _: u64,
        _: CopyFileRangeFlags,
        reply: ReplyCopyFileRange,
    ) {
        reply.error(Errno::ENOSYS);
    }

    fn ioctl(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        _: IoctlFlags,
        _: u32,
        _: &[u8],
        _: u32,
        reply: ReplyIoctl,
    ) {
        reply.error(Errno::ENOTTY);
    }

    fn opendir(&self, _: &Request, _: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        reply.opened(self.listings.open(), FopenFlags::empty());
    }

    fn readdir(&self, request: &Request, ino: INodeNo, handle: FileHandle, offset: u64, mut reply: ReplyDirectory) {
        let call = self.call(request, "readdir", ino);
        let listed = self.list(
            (ino, handle, offset),
            reply.remaining_capacity() / DIRENT_BYTES + 1,
            false,
            |Listed { name, entry, offset, .. }| {
                reply.add(self.number(entry.ino), offset, file_type(entry.kind), OsStr::from_bytes(name))
            },
        );
        answer!(call, reply, listed, sequel => {
            reply.ok();
            self.follow_up(sequel);
        });
    }

    fn readdirplus(
        &self,
        request: &Request,
        ino: INodeNo,
        handle: FileHandle,
        offset: u64,
        mut reply: ReplyDirectoryPlus,
    ) {
        let call = self.call(request, "readdir", ino);
        let listed = self.list(
            (ino, handle, offset),
            reply.remaining_capacity() / DIRENT_PLUS_BYTES + 1,
            true,
            |Listed { name, entry, offset, node }| {
                let name = OsStr::from_bytes(name);
                let Some(node) = node else {
                    return reply.add_without_attr(self.number(entry.ino), offset, file_type(entry.kind), name);
                };
                let is_full =
                    reply.add(offset, name, &call.ttl(), &self.attr(&node), Generation(node.inode.generation.into()));
                if !is_full {
                    self.held.add_lookup(&node);
                }
                is_full
            },
        );
        answer!(call, reply, listed, sequel => {
            reply.ok();
            self.follow_up(sequel);
        });
    }

    fn releasedir(&self, _: &Request, ino: INodeNo, handle: FileHandle, _: OpenFlags, reply: ReplyEmpty) {
        self.listings.release(self.ino(ino), handle);
        reply.ok();
    }

    fn statfs(&self, request: &Request, ino: INodeNo, reply: ReplyStatfs) {
        const BLOCK: u64 = 4096;
        let call = self.call(request, "statfs", ino);
        answer!(call, reply, self.filer.capacity(call.subject), (bytes, entries) => {
            let (blocks, free) = (bytes.total.div_ceil(BLOCK), bytes.free / BLOCK);
            reply.statfs(blocks, free, free, entries.total, entries.free, BLOCK as u32, MAX_NAME_BYTES as u32, BLOCK as u32);
        });
    }

    fn setxattr(
        &self,
        request: &Request,
        ino: INodeNo,
        name: &OsStr,
        value: &[u8],
        flags: XattrFlags,
        _: u32,
        is_outsider: bool,
        reply: ReplyEmpty,
    ) {
        let call = self.call(request, "setxattr", ino);
        call.done(reply, self.change_xattr(&call, name.as_bytes(), Some(value), flags, is_outsider));
    }

    fn removexattr(&self, request: &Request, ino: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let call = self.call(request, "removexattr", ino);
        call.done(reply, self.change_xattr(&call, name.as_bytes(), None, XattrFlags::XATTR_REPLACE, false));
    }

    fn getxattr(&self, request: &Request, ino: INodeNo, name: &OsStr, room: u32, reply: ReplyXattr) {
        let call = self.call(request, "getxattr", ino);
        call.sized(reply, room, xattrs::get(&call, name.as_bytes()));
    }

    fn listxattr(&self, request: &Request, ino: INodeNo, room: u32, reply: ReplyXattr) {
        let call = self.call(request, "listxattr", ino);
        call.sized(reply, room, xattrs::list(&call, request.uid() == Some(0)));
    }

    fn getlk(
        &self,
        request: &Request,
        ino: INodeNo,
        handle: FileHandle,
        owner: LockOwner,
        start: u64,
        end: u64,
        kind: LockType,
        reply: ReplyLock,
    ) {
        let call = self.call(request, "getlk", ino);
        let wanted = new_lock(Locker { owner: owner.0, is_flock: false, via: handle.0 }, kind, (start, end), 0);
        answer!(call, reply, self.blocker(&wanted), blocker => match blocker {
            Some(lock) => reply.locked(lock.start, lock.end, if lock.kind == LockKind::Shared { LockType::Read } else { LockType::Write }, lock.pid),
            None => reply.locked(start, end, LockType::Unlock, 0),
        });
    }

    fn setlk(
        &self,
        request: &Request,
        ino: INodeNo,
        handle: FileHandle,
        owner: LockOwner,
        start: u64,
        end: u64,
        kind: LockType,
        pid: u32,
        waits: bool,
        reply: ReplyEmpty,
    ) {
        let locker = Locker { owner: owner.0, is_flock: false, via: handle.0 };
        self.0.lock(request, ino, new_lock(locker, kind, (start, end), pid), waits, reply);
    }

    fn flock(
        &self,
        request: &Request,
        ino: INodeNo,
        handle: FileHandle,
        owner: LockOwner,
        kind: LockType,
        pid: u32,
        waits: bool,
        reply: ReplyEmpty,
    ) {
        let locker = Locker { owner: owner.0, is_flock: true, via: handle.0 };
        self.0.lock(request, ino, new_lock(locker, kind, (0, u64::MAX), pid), waits, reply);
    }
}
