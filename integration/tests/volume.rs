//! A volume for one test, on any store and data root, with the ways to reach it: a filer, a mount, or a command.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Output};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use rustix::process::Signal;
use tempfile::TempDir;
use vastfs::filer::{MAX_CACHE_AGE, Options, Volume};
use vastfs::settings::{Settings, VolumePath};

use crate::servers::minio::Minio;
use crate::servers::{Process, cassandra, eventually, redis};

pub const VASTFS: &str = env!("CARGO_BIN_EXE_vastfs");

pub fn path(text: &str) -> VolumePath {
    VolumePath::parse(text.as_bytes()).unwrap()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StoreKind {
    Sqlite,
    Redis,
    Cluster,
    Cassandra,
}

/// Runs `$test(StoreKind)` as one test for each store that is named.
#[macro_export]
macro_rules! on_stores {
    ($test:ident: $($name:ident = $kind:ident),+) => {
        mod $test {
            $(#[test]
            fn $name() {
                super::$test($crate::volume::StoreKind::$kind);
            })+
        }
    };
}

pub struct TestVolume {
    pub redis: Option<redis::Server>,
    pub cluster: Option<redis::Cluster>,
    pub minio: Option<Minio>,
    /// Holds `volume.toml`, `meta.db` and `data/` where those are local, mount points and logs.
    pub folder: TempDir,
}

impl TestVolume {
    /// `/big` is super-large. The volume is made by the first `open` or `mount`.
    pub fn new(store: StoreKind) -> Self {
        Self::with(store, false, &["/big"])
    }

    /// With no super-large directories, the settings give no list.
    pub fn with(store: StoreKind, object_storage: bool, super_large: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
        let redis = (store == StoreKind::Redis).then(redis::Server::start);
        let cluster = (store == StoreKind::Cluster).then(redis::Cluster::start);
        let minio = object_storage.then(Minio::start);
        let store = match redis.as_ref().map(redis::Server::url).or(cluster.as_ref().map(redis::Cluster::url)) {
            Some(url) => format!("[redis]\nurl = {url:?}\n"),
            None if store == StoreKind::Cassandra => cassandra::fresh_toml(),
            None => "[sqlite]\npath = \"meta.db\"\n".into(),
        };
        let list =
            if super_large.is_empty() { String::new() } else { format!("superLargeDirectories = {super_large:?}\n") };
        let data = minio.as_ref().map_or("[data]\nurl = \"data\"\n".into(), Minio::data_table);
        fs::write(folder.path().join("volume.toml"), format!("{store}\n{list}{data}\n")).unwrap();
        Self { redis, cluster, minio, folder }
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Rewrites the settings, which end in the `[data]` table.
    pub fn edit_settings(&self, edit: impl FnOnce(String) -> String) {
        fs::write(self.file("volume.toml"), edit(fs::read_to_string(self.file("volume.toml")).unwrap())).unwrap();
    }

    pub fn settings(&self) -> Settings {
        Settings::load(&self.file("volume.toml")).unwrap()
    }

    /// As a mount would open it, but with no maintenance in the background.
    pub fn open(&self) -> Volume {
        Volume::open(
            self.settings(),
            Options { maintains: false, cache_age: MAX_CACHE_AGE, ..Options::serving("test") },
        )
        .unwrap()
    }

    /// `vastfs COMMAND VOLUME ARGUMENTS`, where the command may be two words.
    pub fn command(&self, command: &str, arguments: &[&str]) -> Command {
        let mut line = Command::new(VASTFS);
        line.args(command.split(' ')).arg(self.file("volume.toml")).args(arguments).current_dir(&self.folder);
        line
    }

    /// Runs a command that must succeed, and returns what it printed.
    #[track_caller]
    pub fn run(&self, command: &str, arguments: &[&str]) -> String {
        succeed(&mut self.command(command, arguments))
    }

    /// Runs a command that must fail, and returns its message.
    #[track_caller]
    pub fn refusal(&self, command: &str, arguments: &[&str]) -> String {
        let Output { status, stderr, .. } = self.command(command, arguments).output().unwrap();
        assert!(status.code().is_some_and(|code| code != 0), "{command} {arguments:?}: {status}");
        String::from_utf8_lossy(&stderr).into_owned()
    }

    /// Mounts at a new mount point.
    pub fn mount(&self, arguments: &[&str]) -> Mount {
        static MOUNTS: AtomicU32 = AtomicU32::new(0);
        let point = self.file(&format!("mount-{}", MOUNTS.fetch_add(1, SeqCst)));
        let mut command = self.command("mount", arguments);
        command.arg(&point);
        Mount::start(command, &point)
    }
}

#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let stdout = String::from_utf8_lossy(&stdout).into_owned();
    assert!(status.success(), "{command:?}: {status}\n{stdout}{}", String::from_utf8_lossy(&stderr));
    stdout
}

/// A `vastfs mount --foreground`, which is killed and cleared away when this is dropped.
pub struct Mount {
    pub point: PathBuf,
    pub process: Process,
    log: tempfile::NamedTempFile,
}

impl Mount {
    pub fn start(mut command: Command, point: &Path) -> Self {
        let log = tempfile::NamedTempFile::new().unwrap();
        command.arg("--foreground").stderr(log.reopen().unwrap());
        let mut mount = Self { point: point.into(), process: Process::spawn(command), log };
        eventually("the mount answers", || {
            assert!(mount.process.0.try_wait().unwrap().is_none(), "the mount ended: {}", mount.log());
            rustix::fs::statfs(point).is_ok_and(|found| found.f_type == libc::FUSE_SUPER_MAGIC)
        });
        mount
    }

    pub fn path(&self, below: impl AsRef<Path>) -> PathBuf {
        self.point.join(below)
    }

    /// Runs a bash script at the mount point. It must succeed at every step.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        succeed(Command::new("bash").args(["-euo", "pipefail", "-c", script]).current_dir(&self.point))
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into_owned()
    }

    pub fn end(&mut self, signal: Signal) -> ExitStatus {
        self.process.signal(signal);
        self.process.0.wait().unwrap()
    }

    /// Ends it cleanly, and returns its log.
    #[track_caller]
    pub fn unmount(mut self) -> String {
        assert!(self.end(Signal::TERM).success(), "{}", self.log());
        self.log()
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        let _ = self.process.0.kill();
        let _ = vastfs::fuse::detach(&self.point);
        if std::thread::panicking() {
            eprintln!("the log of {}:\n{}", self.point.display(), self.log());
        }
    }
}
