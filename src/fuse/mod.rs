//! The mount: translates between the kernel and the filer, and keeps the kernel's caches honest.
//!
//! While no other process writes to the volume, every change passes through this kernel, which may then cache for long.
//! When a writer joins, those caches are invalidated before it may act, and from then on they last under a second.

mod call;
mod content;
mod errands;
mod expiry;
mod handshake;
mod held;
mod listing;
mod locking;
mod mountpoint;
mod opening;
mod options;
mod requests;
mod retries;
mod shadow;
mod xattrs;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use fuser::{FileAttr, FileType, INodeNo, Notifier, Session};

use crate::error::{Error, Result};
use crate::filer::rows::{Body, Ino, Kind, Timestamp};
use crate::filer::{Changes, Filer, Node, Observer, Txn};
pub use mountpoint::{check_device, detach, prepare as prepare_mountpoint};
pub use options::MountOptions;

/// What programs are told to read and write at a time.
const BLOCK_BYTES: u32 = 128 << 10;

/// One mount's state. `requests` answers the kernel from it.
pub struct Mount {
    filer: Arc<Filer>,
    /// The directory at the mount point, which the kernel calls 1.
    root: Ino,
    held: held::HeldInodes,
    opens: opening::Opens,
    listings: listing::Listings,
    holders: locking::Holders,
    errands: errands::Errands,
    expiry: expiry::Expiry,
    shadowing: Option<shadow::Shadowing>,
    kernel: OnceLock<Notifier>,
    observer: Option<Observer>,
}

/// A mount that the kernel has accepted, and that answers once it runs.
pub struct Mounted {
    session: Session<requests::Requests>,
    mount: Arc<Mount>,
    point: PathBuf,
}

pub fn mount(
    filer: Arc<Filer>,
    root: Ino,
    mountpoint: &Path,
    options: &MountOptions,
    observer: Option<Observer>,
) -> Result<Mounted> {
    let (held, opens, listings, holders, expiry) = Default::default();
    let mount = Arc::new(Mount {
        filer,
        root,
        held,
        opens,
        listings,
        holders,
        expiry,
        errands: errands::Errands::start()?,
        shadowing: shadow::Shadowing::new(),
        kernel: OnceLock::new(),
        observer,
    });
    mount.held.add_lookup(&mount.filer.stat(root)?);
    let session =
        Session::new(requests::Requests(mount.clone()), mountpoint, &options.to_config(&mount.filer.settings));
    let session = session
        .map_err(|error| Error::Io(format!("mounting at {}: {}", mountpoint.display(), error.to_string().trim())))?;
    mount.expiry.begin(mount.kernel.get_or_init(|| session.notifier()));
    mountpoint::widen_read_ahead(mountpoint);
    let (weak, device) = (Arc::downgrade(&mount), mountpoint::device_at(mountpoint));
    mount.filer.on_shared(move || weak.upgrade().is_none_or(|mount| mount.invalidate_all(device.as_deref())));
    Ok(Mounted { session, mount, point: mountpoint.into() })
}

impl Mounted {
    /// A function that takes the mount out of the tree, unless someone else has, and saves what the kernel still holds.
    /// `run` returns after it only if no program and no other mount point is using the mount.
    pub fn unmounter(&self) -> impl FnOnce() -> Result<()> + use<> {
        let (mount, point) = (self.mount.clone(), self.point.clone());
        let device = mountpoint::device_at(&point);
        move || {
            let detached = if mountpoint::device_at(&point) == device { detach(&point) } else { Ok(()) };
            mount.write_back();
            detached
        }
    }

    /// Answers requests until it is unmounted.
    pub fn run(self) -> Result<()> {
        self.session.run().map_err(|error| Error::Io(format!("talking to the kernel: {error}")))
    }
}

impl Mount {
    fn ino(&self, number: INodeNo) -> Ino {
        if number == INodeNo::ROOT { self.root } else { Ino(number.0) }
    }

    fn number(&self, ino: Ino) -> INodeNo {
        if ino == self.root { INodeNo::ROOT } else { INodeNo(ino.0) }
    }

    /// The inode that the kernel means, and not another that has come to have its number.
    fn node(&self, txn: &mut Txn<'_>, number: INodeNo) -> Result<Node> {
        self.held.verify(txn.peek_node(self.ino(number))?)
    }

    fn attr(&self, node: &Node) -> FileAttr {
        let inode = &node.inode;
        FileAttr {
            ino: self.number(node.ino),
            size: node.size(),
            blocks: if let Body::File(file) = &inode.body { file.filled.min(file.size).div_ceil(512) } else { 0 },
            atime: inode.atime.into(),
            mtime: inode.mtime.into(),
            ctime: inode.ctime.into(),
            crtime: inode.ctime.into(),
            kind: file_type(inode.kind()),
            perm: inode.mode,
            nlink: node.link_count(),
            uid: inode.uid,
            gid: inode.gid,
            rdev: if let Body::Special { device, .. } = inode.body { device } else { 0 },
            blksize: BLOCK_BYTES,
            flags: 0,
        }
    }

    /// A directory or special file leaves the store with its last name, but a program may still have it open.
    fn change_removed(&self, ino: Ino, changes: &Changes) -> Result<Node> {
        let mut node = self.held.removed(ino).ok_or(Error::Stale)?;
        node.apply(changes, Timestamp::now());
        self.held.note_removed(node.clone());
        Ok(node)
    }

    /// Makes the kernel ask for an inode's attributes again, and if `with_content`, for its content.
    fn invalidate(&self, ino: Ino, with_content: bool) {
        self.invalidate_pages(ino, if with_content { 0 } else { -1 }, 0);
    }

    /// A negative offset stands for no pages, and a length of 0 for all from there on. Dropping any waits for other
    /// requests, so a worker leaves that to an errand.
    fn invalidate_pages(&self, ino: Ino, offset: i64, len: i64) {
        if let Some(kernel) = self.kernel.get() {
            // It fails only if the kernel has let go of the inode, or of the mount.
            let _ = kernel.inval_inode(self.number(ino), offset, len);
        }
    }

    fn invalidate_all(&self, device: Option<&[u8]>) -> bool {
        let drop_attributes = || self.held.each(|ino| self.invalidate(ino, false));
        self.kernel.get().is_none_or(|kernel| self.expiry.end_long(kernel, device, drop_attributes))
    }
}

const KINDS: [(Kind, FileType); 7] = [
    (Kind::File, FileType::RegularFile),
    (Kind::Directory, FileType::Directory),
    (Kind::Symlink, FileType::Symlink),
    (Kind::Fifo, FileType::NamedPipe),
    (Kind::Socket, FileType::Socket),
    (Kind::CharDevice, FileType::CharDevice),
    (Kind::BlockDevice, FileType::BlockDevice),
];

fn file_type(kind: Kind) -> FileType {
    KINDS[kind as usize].1
}
