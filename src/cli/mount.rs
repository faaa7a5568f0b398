//! `vastfs mount`, which is also what the binary does when it is called `mount.vastfs`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::mpsc;
use std::time::Duration;

use super::arguments::{VolumeArg, volume_path};
use super::background::{self, Readiness};
use crate::admin::metrics;
use crate::error::{At, Error, Result};
use crate::filer::rows::Ino;
use crate::filer::{MAX_CACHE_AGE, New, Options, Volume};
use crate::fuse::{self, MountOptions};
use crate::settings::{Settings, VolumePath};

/// After a signal, programs that still use the mount have this long to finish.
const LINGER: Duration = Duration::from_secs(1);

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    volume: VolumeArg,
    /// An empty directory, which is made if it is missing
    mountpoint: PathBuf,
    /// Make this directory of the volume super-large, beside those that already are
    #[arg(long, value_name = "PATH", value_parser = volume_path())]
    super_large: Vec<VolumePath>,
    /// The directory of the volume to show at the mount point [default: /]
    #[arg(long, value_name = "PATH", value_parser = volume_path())]
    root: Option<VolumePath>,
    /// Show the volume as it was, read-only
    #[arg(long, value_name = "TIME|SNAPSHOT")]
    at: Option<String>,
    /// Stay until unmounted, and log to standard error instead of syslog
    #[arg(long, short)]
    foreground: bool,
    /// Any of ro, allow_other, nosuid, nodev, noexec, sync, root=PATH and super-large=PATH, with commas between them
    #[arg(short, value_name = "OPTIONS")]
    options: Vec<String>,
}

/// Turns what `mount` passes to a helper into the arguments of `vastfs mount`. Any other call is left as it is.
pub fn helper_arguments(arguments: Vec<OsString>) -> Vec<OsString> {
    let mut given = arguments.iter();
    if !given
        .next()
        .and_then(|program| Path::new(program).file_name())
        .is_some_and(|name| name.as_bytes().starts_with(b"mount."))
    {
        return arguments;
    }
    let mut translated = vec!["vastfs".into(), "mount".into()];
    while let Some(argument) = given.next() {
        match argument.as_bytes() {
            b"-n" | b"-s" | b"-v" => {}
            b"-t" => _ = given.next(),
            // It asks for a rehearsal, and not for the foreground.
            b"-f" => std::process::exit(0),
            _ => translated.push(argument.clone()),
        }
    }
    translated
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut options = MountOptions::parse(&args.options)?;
    options.read_only |= args.at.is_some();
    options.super_large.extend(args.super_large.iter().cloned());
    let path = &args.volume.volume;
    let mountpoint = fuse::prepare_mountpoint(&args.mountpoint, [path.as_path()])?;
    let settings = args.volume.settings()?;
    fuse::prepare_mountpoint(&args.mountpoint, settings.iter().flat_map(Settings::local_paths))?;
    let root = args.root.clone().or(options.root.take()).or_else(|| settings.as_ref()?.mount_root.clone());
    if root.is_none() {
        let listed =
            settings.iter().flat_map(|settings| &settings.stores).flat_map(|store| store.super_large.iter().flatten());
        refuse_ambiguity(&args.mountpoint, options.super_large.iter().chain(listed))?;
    }
    fuse::check_device()?;
    background::raise_descriptor_limit();

    let readiness = if args.foreground { Readiness::foreground() } else { Readiness::background()? };
    let writes = !options.read_only;
    let serving = Options::serving(format!("mount {}", mountpoint.display()));
    let (cache_age, super_large) = (MAX_CACHE_AGE, options.super_large.clone());
    let volume = args.volume.open_at(
        Options { writes, creates: writes, maintains: writes, cache_age, super_large, ..serving },
        args.at.as_deref(),
    )?;
    let root = find_root(&volume, &root.unwrap_or_default())?;
    let observer = metrics::start(&volume)?;
    std::fs::create_dir_all(&mountpoint).at(&args.mountpoint)?;

    let (ended, ending) = mpsc::channel();
    let signalled = ended.clone();
    background::on_termination(move || _ = signalled.send(None))?;
    let mounted = fuse::mount(volume.clone(), root, &mountpoint, &options, observer)?;
    let unmount = mounted.unmounter();
    std::thread::spawn(move || ended.send(Some(mounted.run())));
    let announced = readiness.announce();
    let result = match announced.as_ref().ok().and_then(|()| ending.recv().ok().flatten()) {
        Some(result) => result,
        None => unmount().and_then(|()| ending.recv_timeout(LINGER).ok().flatten().unwrap_or(Ok(()))),
    };
    volume.close().and(result).and(announced).map(|()| ExitCode::SUCCESS)
}

/// Paths in a volume start at its own root, but someone who names the mount point most likely means the host's path.
fn refuse_ambiguity<'a>(mountpoint: &Path, mut super_large: impl Iterator<Item = &'a VolumePath>) -> Result<()> {
    let on_host =
        VolumePath::parse(std::path::absolute(mountpoint).at(mountpoint)?.as_os_str().as_bytes()).unwrap_or_default();
    let Some(path) = super_large.find(|path| !on_host.is_root() && path.starts_with(&on_host)) else { return Ok(()) };
    let quote = |word: String| match word.chars().all(|c| c.is_alphanumeric() || "/._-=,+:@".contains(c)) {
        true => word,
        false => format!("'{}'", word.replace('\'', r"'\''")),
    };
    let words = helper_arguments(std::env::args_os().collect())
        .into_iter()
        .skip(1)
        .map(|word| word.to_string_lossy().into_owned());
    let line = Vec::from_iter(words.chain(["--root".into(), on_host.to_string()]).map(quote)).join(" ");
    Err(Error::Refused(format!(
        "{path} is a path inside the volume, so it would appear at {on_host}{path}; if that is meant, add --root /. \
         To see it at {path}, run:\n  vastfs {line}"
    )))
}

fn find_root(volume: &Volume, root: &VolumePath) -> Result<Ino> {
    if volume.is_new {
        volume.make_directories(root, &New::directory(0o755))?;
    }
    let found = volume.read(|txn| txn.resolve(root).and_then(|node| node.directory().map(|_| node.ino)));
    let advise = |error| match error {
        Error::NotFound => Error::Refused(format!("{error} in the volume; make it first, in a mount with --root /")),
        other => other,
    };
    found.map_err(|error| advise(error).about(format!("the root to mount, {root}")))
}
