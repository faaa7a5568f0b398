//! A writer takes random steps in folders of its own, through a mount or the gateway, and keeps a journal of them.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::IntoRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;

use super::journal::{Journal, Record, Tree};

pub const BUCKET: &str = "buckets/objects";
pub const KEYS: &str = r#"keys = [{ accessKey = "writer", secretKey = "secret-of-writer" }]"#;
const MAX_ENTRIES: usize = 16;

/// Content of which about half compresses.
pub fn content(rng: &mut Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![rng.u8(1..); len];
    bytes.chunks_mut(128).for_each(|chunk| rng.fill(chunk.split_at_mut(chunk.len().min(64)).0));
    bytes
}

/// Dropping a file would hide the answer of `close`.
pub fn close(file: File) -> io::Result<()> {
    // SAFETY: the descriptor is owned, and not used again.
    if unsafe { libc::close(file.into_raw_fd()) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// An S3 request for a path in the bucket, with the body in a file.
pub fn request(port: u16, method: &str, path: &Path, body: &[u8]) -> io::Result<()> {
    let mut curl = Command::new("curl");
    curl.args(["-q", "-sS", "--fail-with-body", "--noproxy", "*", "--aws-sigv4", "aws:amz:us-east-1:s3", "-X", method]);
    curl.args(["-u", "writer:secret-of-writer", "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]);
    curl.arg(format!("http://127.0.0.1:{port}/{}", path.strip_prefix("buckets").unwrap().display()));
    let file = tempfile::NamedTempFile::new().unwrap();
    if method == "PUT" {
        fs::write(&file, body).unwrap();
        curl.arg("-T").arg(file.path());
    }
    let output = curl.output().unwrap();
    let said = || io::Error::other(String::from_utf8_lossy(&[output.stderr, output.stdout].concat()).into_owned());
    if output.status.success() { Ok(()) } else { Err(said()) }
}

#[derive(Debug)]
enum Step {
    MakeDirectory,
    Append {
        sync: bool,
    },
    /// Within one page, so that it is one request.
    Overwrite {
        at: usize,
    },
    Truncate {
        to: usize,
    },
    Rename {
        to: PathBuf,
    },
    Remove,
    SyncDirectory,
    Put,
    Delete,
}

#[derive(Clone, Copy)]
pub enum Door<'a> {
    Mount(&'a Path),
    Gateway(u16),
}

pub struct Writer {
    /// The users' folders that it may make, or the bucket.
    pub roots: Vec<PathBuf>,
    pub journal: Mutex<Journal>,
}

impl Writer {
    pub fn new(roots: Vec<PathBuf>) -> Self {
        Self { roots, journal: Mutex::new(Journal::starting_with(Tree::new())) }
    }

    /// The step is in the journal before it begins.
    pub fn step(&self, door: Door<'_>, rng: &mut Rng) -> io::Result<()> {
        let mut tree = self.journal.lock().records.last().unwrap().after.clone();
        let (step, path) = match door {
            Door::Mount(_) => std::iter::repeat_with(|| self.choose(&tree, rng)).flatten().next().unwrap(),
            Door::Gateway(_) => {
                (if rng.u8(..5) == 0 { Step::Delete } else { Step::Put }, self.roots[0].join(rng.u8(..5).to_string()))
            }
        };
        let len = match (&step, rng.u8(..16)) {
            (Step::Append { .. } | Step::Put, 0) => rng.usize(1_050_000..1_300_000),
            (Step::Append { .. } | Step::Put, 1) => rng.usize(..300_000),
            (Step::Append { .. } | Step::Put, _) => rng.usize(..9000),
            (Step::Overwrite { at }, _) => rng.usize(1..=4096 - at % 4096),
            _ => 0,
        };
        let bytes = content(rng, len);
        let growing = step.predict(&mut tree, &path, &bytes).map(|from| (path.clone(), from));
        let description = format!("{step:?} {} with {len} bytes", path.display());
        self.journal.lock().records.push(Record { description: description.clone(), after: tree, growing });
        step.take(door, &path, &bytes).map_err(|error| io::Error::other(format!("{description}: {error}")))?;
        let mut journal = self.journal.lock();
        journal.acknowledged += 1;
        if journal.is_before_fault && matches!(step, Step::Append { sync: true } | Step::SyncDirectory | Step::Put) {
            journal.synced = journal.acknowledged;
        }
        Ok(())
    }

    /// `None` if the step that was drawn does not fit the tree.
    fn choose(&self, tree: &Tree, rng: &mut Rng) -> Option<(Step, PathBuf)> {
        let directories = Vec::from_iter(tree.iter().filter(|(_, content)| content.is_none()).map(|(path, _)| path));
        let files = Vec::from_iter(tree.iter().filter_map(|(path, content)| Some((path, content.as_ref()?.len()))));
        let user = rng.choice(&self.roots)?.clone();
        let Some(&directory) = rng.choice(&directories) else { return Some((Step::MakeDirectory, user)) };
        let (file, name) = (rng.choice(files), directory.join(format!("file-{}", rng.u8(..6))));
        let folder = if rng.bool() { user } else { directory.join(format!("folder-{}", rng.u8(..2))) };
        let (has_room, is_free) = (tree.len() < MAX_ENTRIES, !tree.contains_key(&folder));
        let is_empty = || tree.keys().all(|path| path.parent() != Some(directory));
        match rng.u8(..16) {
            0 | 1 if is_free && directories.len() < 6 => Some((Step::MakeDirectory, folder)),
            2..=5 if has_room => Some((Step::Append { sync: rng.u8(..3) == 0 }, name)),
            6 | 7 => Some((Step::Append { sync: rng.u8(..3) == 0 }, file?.0.clone())),
            8 => Some((Step::Overwrite { at: rng.usize(..=file?.1) }, file?.0.clone())),
            9 => Some((Step::Truncate { to: rng.usize(..=file?.1.min(300_000)) }, file?.0.clone())),
            10 | 11 if *file?.0 != name => Some((Step::Rename { to: name }, file?.0.clone())),
            12 if is_free => {
                let moved = *rng.choice(&directories)?;
                (!folder.starts_with(moved)).then(|| (Step::Rename { to: folder }, moved.clone()))
            }
            13 => Some((Step::Remove, file?.0.clone())),
            14 if is_empty() => Some((Step::Remove, directory.clone())),
            15 => Some((Step::SyncDirectory, directory.clone())),
            _ => None,
        }
    }
}

impl Step {
    /// Applies the step to the model. If it makes a file grow, returns the length that it had.
    fn predict(&self, tree: &mut Tree, path: &Path, bytes: &[u8]) -> Option<usize> {
        fn file<'a>(tree: &'a mut Tree, path: &Path) -> &'a mut Vec<u8> {
            Arc::make_mut(tree.entry(path.into()).or_default().get_or_insert_default())
        }
        match self {
            Self::MakeDirectory => _ = tree.insert(path.into(), None),
            Self::Append { .. } => {
                let file = file(tree, path);
                file.extend_from_slice(bytes);
                return Some(file.len() - bytes.len());
            }
            Self::Overwrite { at } => {
                let file = file(tree, path);
                file.resize(file.len().max(at + bytes.len()), 0);
                file[*at..][..bytes.len()].copy_from_slice(bytes);
            }
            Self::Truncate { to } => file(tree, path).truncate(*to),
            Self::Rename { to } => {
                let moved = Vec::from_iter(tree.extract_if(.., |below, _| below.starts_with(path)));
                for (old, content) in moved {
                    tree.insert(to.iter().chain(old.strip_prefix(path).unwrap()).collect(), content);
                }
            }
            Self::Remove | Self::Delete => _ = tree.remove(path),
            Self::SyncDirectory => {}
            Self::Put => _ = tree.insert(path.into(), Some(bytes.to_vec().into())),
        }
        None
    }

    fn take(&self, door: Door<'_>, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let point = match door {
            Door::Mount(point) => point,
            Door::Gateway(port) => {
                return request(port, if matches!(self, Self::Put) { "PUT" } else { "DELETE" }, path, bytes);
            }
        };
        let path = point.join(path);
        let open = || File::options().write(true).open(&path);
        match self {
            Self::MakeDirectory => fs::create_dir(path),
            Self::Append { sync } => {
                let mut file = File::options().create(true).append(true).open(path)?;
                file.write_all(bytes)?;
                if *sync { file.sync_all() } else { close(file) }
            }
            Self::Overwrite { at } => open().and_then(|file| file.write_all_at(bytes, *at as u64).and(close(file))),
            Self::Truncate { to } => open()?.set_len(*to as u64),
            Self::Rename { to } => fs::rename(path, point.join(to)),
            Self::Remove if path.metadata()?.is_dir() => fs::remove_dir(path),
            Self::Remove => fs::remove_file(path),
            Self::SyncDirectory => File::open(path)?.sync_all(),
            Self::Put | Self::Delete => unreachable!("these go through the gateway"),
        }
    }
}
