//! A data root in a local directory: `volume-id`, and `packs/ID.pack`.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use quick_cache::sync::Cache;
use rustix::fs::FallocateFlags;
use rustix::process::{Resource, getrlimit};

use super::misses::Misses;
use super::{DataRoot, Space, Upload};
use crate::error::{At, Error, Result};
use crate::packs::{PackId, damaged};

const MARKER_NAME: &str = "volume-id";
/// So many packs are kept open, if that is at most the given fraction of the descriptors that the process may have.
const OPEN_PACKS: u64 = 8192;
const DESCRIPTORS_PER_OPEN_PACK: u64 = 4;
/// The disk is told to start writing after this much, so that the final sync finds little left to do.
const WRITE_BEHIND_BYTES: usize = 2 << 20;

pub struct Directory {
    root: PathBuf,
    packs: PathBuf,
    open: Cache<PackId, Arc<File>>,
    misses: Misses,
}

impl Directory {
    pub fn new(root: &Path) -> Self {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let open = Cache::new(OPEN_PACKS.min(descriptors / DESCRIPTORS_PER_OPEN_PACK) as usize);
        Self { root: root.into(), packs: root.join("packs"), open, misses: Misses::new() }
    }

    fn path(&self, pack: PackId) -> PathBuf {
        self.packs.join(pack.file_name())
    }

    fn file(&self, pack: PackId) -> Result<Arc<File>> {
        self.open.get_or_insert_with(&pack, || {
            let path = self.path(pack);
            unless_missing(File::open(&path), &path)?.map(Arc::new).ok_or_else(|| Error::PackGone(pack.to_string()))
        })
    }

    fn draft_path(&self, pack: PackId) -> PathBuf {
        self.path(pack).with_extension("tmp")
    }
}

fn unless_missing<T>(result: io::Result<T>, path: &Path) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some).at(path),
    }
}

fn sync_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), |parent| File::open(parent).and_then(|parent| parent.sync_all()).at(parent))
}

impl DataRoot for Directory {
    fn create(&self, pack: PackId) -> Result<Box<dyn Upload>> {
        Ok(Box::new(Draft::new(self.draft_path(pack), self.path(pack))?))
    }

    fn read(&self, pack: PackId, offset: u64, len: usize) -> Result<Bytes> {
        let file = self.file(pack)?;
        let mut bytes = self.misses.read_small(pack, &file, offset, len);
        bytes.reserve_exact(len - bytes.len());
        while bytes.len() < len {
            let at = offset + bytes.len() as u64;
            match rustix::io::pread(&*file, rustix::buffer::spare_capacity(&mut bytes), at) {
                Ok(0) => return Err(damaged(pack, format!("it ends before byte {at}"))),
                Ok(_) | Err(rustix::io::Errno::INTR) => {}
                Err(error) => return Err(Error::io(self.path(pack), error)),
            }
        }
        bytes.truncate(len);
        Ok(bytes.into())
    }

    fn size(&self, pack: PackId) -> Result<Option<u64>> {
        let path = self.path(pack);
        Ok(unless_missing(path.metadata(), &path)?.map(|metadata| metadata.len()))
    }

    fn delete(&self, pack: PackId) -> Result<()> {
        for path in [self.draft_path(pack), self.path(pack)] {
            unless_missing(fs::remove_file(&path), &path)?;
        }
        self.open.remove(&pack);
        sync_parent(&self.path(pack))
    }

    fn discard(&self, pack: PackId, offset: u64, len: u64) -> Result<bool> {
        let (path, punch) = (self.path(pack), FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE);
        match rustix::fs::fallocate(OpenOptions::new().write(true).open(&path).at(&path)?, punch, offset, len) {
            Err(rustix::io::Errno::OPNOTSUPP) => Ok(false),
            punched => punched.map(|()| true).at(&path),
        }
    }

    fn list(&self, visit: &mut dyn FnMut(PackId) -> Result<()>) -> Result<()> {
        for entry in unless_missing(self.packs.read_dir(), &self.packs)?.into_iter().flatten() {
            if let Some(pack) = entry.at(&self.packs)?.file_name().to_str().and_then(PackId::from_file_name) {
                visit(pack)?;
            }
        }
        Ok(())
    }

    fn read_marker(&self) -> Result<Option<String>> {
        let path = self.root.join(MARKER_NAME);
        unless_missing(fs::read_to_string(&path), &path)
    }

    fn write_marker(&self, text: &str) -> Result<()> {
        if !self.packs.is_dir() {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.packs).at(&self.packs)?;
            sync_parent(&self.root)?;
        }
        let draft = self.root.join(format!("{MARKER_NAME}.{:08x}.tmp", fastrand::u32(..)));
        let mut draft = Box::new(Draft::new(draft, self.root.join(MARKER_NAME))?);
        draft.write(text.as_bytes())?;
        draft.finish()
    }

    fn space(&self) -> Result<Option<Space>> {
        let disk = rustix::fs::statvfs(&self.root).at(&self.root)?;
        Ok(Some(Space { total_bytes: disk.f_blocks * disk.f_frsize, free_bytes: disk.f_bavail * disk.f_frsize }))
    }

    fn release(&self) {
        self.open.clear();
    }
}

/// A file that takes its name only once it is whole and durable.
struct Draft {
    file: BufWriter<File>,
    path: PathBuf,
    target: PathBuf,
    unstarted_bytes: usize,
}

impl Draft {
    fn new(path: PathBuf, target: PathBuf) -> Result<Self> {
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path).at(&path)?;
        Ok(Self { file: BufWriter::with_capacity(128 << 10, file), path, target, unstarted_bytes: 0 })
    }
}

impl Upload for Draft {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).at(&self.path)?;
        self.unstarted_bytes += bytes.len();
        if self.unstarted_bytes >= WRITE_BEHIND_BYTES {
            self.unstarted_bytes = 0;
            // SAFETY: the descriptor is open. The call is only a hint; `finish` reports any error of the disk.
            unsafe { libc::sync_file_range(self.file.get_ref().as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.file.flush().and_then(|()| self.file.get_ref().sync_data()).at(&self.path)?;
        fs::rename(&self.path, &self.target).at(&self.target)?;
        sync_parent(&self.target)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // After `finish` there is nothing under this name.
        let _ = fs::remove_file(&self.path);
    }
}
