//! The options after `-o`, as people and `mount -a` pass them.

use fuser::{Config, MountOption, SessionACL};

use crate::error::{Error, Result};
use crate::settings::{Settings, VolumePath};

/// These are for `mount` and systemd, or ask for what is always so: times of access are not kept.
const IGNORED: [&str; 18] = [
    "defaults",
    "auto",
    "noauto",
    "user",
    "users",
    "nouser",
    "owner",
    "group",
    "nofail",
    "_netdev",
    "default_permissions",
    "atime",
    "noatime",
    "relatime",
    "norelatime",
    "nodiratime",
    "lazytime",
    "async",
];
/// Each worker answers one request at a time, so there are more of them where a request waits for the network.
const LOCAL_WORKERS: usize = 4;
const NETWORK_WORKERS: usize = 16;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MountOptions {
    pub read_only: bool,
    pub root: Option<VolumePath>,
    pub super_large: Vec<VolumePath>,
    allow_other: bool,
    suid: bool,
    dev: bool,
    exec: bool,
    sync: bool,
}

impl MountOptions {
    /// Each of `lists` is options with commas between them. A later one wins.
    pub fn parse(lists: &[String]) -> Result<Self> {
        let by_root = rustix::process::geteuid().is_root();
        let (root, super_large) = Default::default();
        let mut options = Self {
            read_only: false,
            root,
            super_large,
            allow_other: by_root,
            suid: by_root,
            dev: by_root,
            exec: true,
            sync: false,
        };
        for option in lists.iter().flat_map(|list| list.split(',')).map(str::trim).filter(|option| !option.is_empty()) {
            match option.split_once('=').unwrap_or((option, "")) {
                ("ro" | "rw", "") => options.read_only = option == "ro",
                ("suid" | "nosuid", "") => options.suid = option == "suid",
                ("dev" | "nodev", "") => options.dev = option == "dev",
                ("exec" | "noexec", "") => options.exec = option == "exec",
                ("sync", "") => options.sync = true,
                ("allow_other", "") => options.allow_other = true,
                ("root", path) => options.root = Some(VolumePath::parse(path.as_bytes())?),
                ("super-large", path) => options.super_large.push(VolumePath::parse(path.as_bytes())?),
                (name, _)
                    if IGNORED.contains(&name)
                        || name == "comment"
                        || name.starts_with("x-")
                        || name.starts_with("X-") => {}
                _ => {
                    return Err(Error::Refused(format!(
                        "unknown mount option {option:?}; the options are ro, allow_other, nosuid, nodev, noexec, sync, \
                         root=PATH and super-large=PATH"
                    )));
                }
            }
        }
        Ok(options)
    }

    pub(super) fn to_config(&self, settings: &Settings) -> Config {
        let source = std::path::absolute(&settings.volume).unwrap_or_else(|_| settings.volume.clone());
        let mut config = Config::default();
        config.mount_options = vec![
            MountOption::FSName(source.display().to_string()),
            MountOption::Subtype("vastfs".into()),
            MountOption::DefaultPermissions,
            MountOption::NoAtime,
            if self.read_only { MountOption::RO } else { MountOption::RW },
            if self.suid { MountOption::Suid } else { MountOption::NoSuid },
            if self.dev { MountOption::Dev } else { MountOption::NoDev },
            if self.exec { MountOption::Exec } else { MountOption::NoExec },
            if self.sync { MountOption::Sync } else { MountOption::Async },
        ];
        config.acl = if self.allow_other { SessionACL::All } else { SessionACL::Owner };
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        config.n_threads =
            Some(if settings.is_local() { cores.clamp(LOCAL_WORKERS, NETWORK_WORKERS) } else { NETWORK_WORKERS });
        config
    }
}
