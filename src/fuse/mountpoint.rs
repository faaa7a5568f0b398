//! The mount point: refusing one that would hide something, and clearing one that a dead mount has left.

use std::collections::HashSet;
use std::fs::DirEntry;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::process::Command;

use rustix::io::Errno;
use rustix::mount::{UnmountFlags, unmount};

use crate::error::{At, Error, Result};

const DEVICE: &str = "/dev/fuse";
const MOUNTS: &str = "/proc/self/mountinfo";
const POINT_FIELD: usize = 4;

/// The absolute form of a path, with the links resolved in as much of it as exists.
fn resolve(path: &Path) -> Result<PathBuf> {
    let mut resolved = PathBuf::new();
    for part in std::path::absolute(path).at(path)?.components() {
        if part == Component::ParentDir {
            _ = resolved.pop()
        } else {
            resolved.push(part)
        }
        resolved = resolved.canonicalize().unwrap_or(resolved);
    }
    Ok(resolved)
}

/// A path as the table of mounts spells it.
fn escape(path: &Path) -> Vec<u8> {
    let escape =
        |&byte: &u8| if b" \t\n\\".contains(&byte) { format!("\\{byte:03o}").into_bytes() } else { vec![byte] };
    path.as_os_str().as_bytes().iter().flat_map(escape).collect()
}

fn rows(table: &[u8]) -> impl DoubleEndedIterator<Item = Vec<&[u8]>> {
    table.split(|&byte| byte == b'\n').map(|line| line.split(|&byte| byte == b' ').collect())
}

/// The device number of the last mount at `path`, if that is of vastfs. It asks the mount itself nothing.
pub fn device_at(path: &Path) -> Option<Vec<u8>> {
    let (table, point) = (std::fs::read(MOUNTS).unwrap_or_default(), escape(path));
    let fields = rows(&table).rfind(|fields| fields.get(POINT_FIELD) == Some(&&point[..]))?;
    fields.windows(2).any(|pair| pair == [&b"-"[..], b"fuse.vastfs"]).then(|| fields[2].to_vec())
}

/// Whether anything is mounted on a name of this device, in the namespace of any process that can be seen from here.
pub fn has_mounts_inside(device: &[u8]) -> bool {
    let mut namespaces = HashSet::new();
    let is_process = |entry: &DirEntry| entry.file_name().as_bytes().iter().all(u8::is_ascii_digit);
    let processes = std::fs::read_dir("/proc").into_iter().flatten().flatten().filter(is_process);
    // A table shows only what is below the root of its process.
    let is_new = |process: &PathBuf| match ["ns/mnt", "root"].map(|link| process.join(link).read_link()) {
        [Ok(namespace), Ok(root)] => namespaces.insert((namespace, root)),
        _ => true,
    };
    processes.map(|entry| entry.path()).filter(is_new).any(|process| {
        let table = std::fs::read(process.join("mountinfo")).unwrap_or_default();
        let own = HashSet::<_>::from_iter(rows(&table).filter(|row| row.get(2) == Some(&device)).map(|row| row[0]));
        rows(&table).any(|row| row.get(1).is_some_and(|parent| own.contains(parent)))
    })
}

/// The protocol lets a filesystem only narrow the kernel's read-ahead of 128 KiB, which is one request at a time. This
/// setting is the mount's own, and goes with it. Only root may change it, and others keep the default.
pub fn widen_read_ahead(path: &Path) {
    if let Some(device) = device_at(path) {
        let _ = std::fs::write(format!("/sys/class/bdi/{}/read_ahead_kb", String::from_utf8_lossy(&device)), "4096");
    }
}

/// Checks a mount point, without making it, and returns its absolute form. `volume_paths` must stay reachable.
pub fn prepare<'a>(mountpoint: &Path, volume_paths: impl IntoIterator<Item = &'a Path>) -> Result<PathBuf> {
    let resolved = resolve(mountpoint)?;
    let refuse = |why: String| Err(Error::Refused(format!("{} {why}", mountpoint.display())));
    for path in volume_paths {
        if resolve(path)?.starts_with(&resolved) {
            return refuse(format!(
                "would hide {}, which is part of the volume; keep the volume elsewhere",
                path.display()
            ));
        }
    }
    if device_at(&resolved).is_some() {
        match rustix::fs::statfs(&resolved) {
            Err(Errno::NOTCONN | Errno::CONNABORTED) => detach(&resolved)?,
            _ => return refuse("already has a vastfs mount; unmount it first".into()),
        }
    }
    match resolved.read_dir().map(|mut entries| entries.next().is_some()) {
        Ok(true) => {
            refuse("holds files, which a mount would hide; move them away, or choose an empty directory".into())
        }
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(Error::io(mountpoint, error)),
        _ => Ok(resolved),
    }
}

/// Even `fusermount3` opens the device with the rights of its caller.
pub fn check_device() -> Result<()> {
    std::fs::File::options().read(true).write(true).open(DEVICE).map(drop).map_err(|error| {
        Error::Refused(format!(
            "{DEVICE}: {error}; FUSE needs it to exist, and this user to be able to read and write it"
        ))
    })
}

/// Takes a mount out of the tree, even if files are open on it.
pub fn detach(mountpoint: &Path) -> Result<()> {
    match unmount(mountpoint, UnmountFlags::DETACH) {
        Err(Errno::PERM) => {}
        other => return other.at(mountpoint),
    }
    let output = Command::new("fusermount3").args(["-u", "-z", "--"]).arg(mountpoint).output().at("fusermount3")?;
    if output.status.success() { Ok(()) } else { Err(Error::Io(String::from_utf8_lossy(&output.stderr).trim().into())) }
}
