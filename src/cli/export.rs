//! `vastfs export`: a subtree as a tar stream, on standard output or in a file that appears only when it is whole.

use std::fs::{self, File, OpenOptions};
use std::io::IsTerminal;
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::arguments::{VolumeArg, volume_path};
use super::output::progress;
use crate::admin::transfer;
use crate::error::{At, Error, Result};
use crate::filer::Options;
use crate::settings::VolumePath;

const DETAILS: &str = "\
The archive is in pax format, with names relative to PATH. It keeps owners, modes, times, extended attributes, ACLs, \
hard links and holes, and for `vastfs import`, super-large directories and quotas. To extract all of it with GNU tar, \
run as root:

  tar -xpf FILE --numeric-owner --acls --xattrs --xattrs-include='*'

Each file is exported in one version. If a large file changes while it is read, the export fails; export a snapshot to \
avoid that, and to get the whole subtree as of one moment. After a failure FILE is as it was, and a stream ends in the \
middle of an entry.";

#[derive(Debug, clap::Args)]
#[command(after_long_help = DETAILS)]
pub struct Args {
    #[command(flatten)]
    volume: VolumeArg,
    /// A directory or a file in the volume
    #[arg(value_parser = volume_path())]
    path: VolumePath,
    /// The archive to write, or - for standard output
    #[arg(default_value = "-")]
    file: PathBuf,
    /// Export the subtree as it was at a time or in a snapshot
    #[arg(long, value_name = "TIME|SNAPSHOT")]
    at: Option<String>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let stream = if args.file == Path::new("-") {
        let label = String::from("standard output");
        Some((File::from(std::io::stdout().as_fd().try_clone_to_owned().at(&label)?), label))
    } else if args.file.metadata().is_ok_and(|found| !found.is_file()) || is_descriptor(&args.file) {
        Some((OpenOptions::new().append(true).open(&args.file).at(&args.file)?, args.file.display().to_string()))
    } else {
        None
    };
    if let Some((_, label)) = stream.as_ref().filter(|(output, _)| output.is_terminal()) {
        return Err(Error::Refused(format!("{label} is a terminal; name a file for the archive, or pipe it")));
    }
    let options = Options { role: format!("export {}", args.path), ..Options::default() };
    let volume = args.volume.open_at(options, args.at.as_deref())?;
    let bar = progress("entries");
    let write = |output: &File, label| {
        transfer::export(&volume, &args.path, (output, label), |entries| bar.set_position(entries)).map(drop)
    };
    match stream {
        Some((output, label)) => write(&output, label),
        None => write_whole(&args.file, |output| write(output, args.file.display().to_string())),
    }?;
    volume.close().map(|()| ExitCode::SUCCESS)
}

/// Such a path may lead to a regular file, but one that the caller has open and expects to be written in place.
fn is_descriptor(path: &Path) -> bool {
    ["/dev/stdout", "/dev/fd", "/proc"].iter().any(|place| path.starts_with(place))
}

/// Writes a draft beside `path`, and renames it once it is durable. It holds many users' files, so it is private.
fn write_whole(path: &Path, write: impl FnOnce(&File) -> Result<()>) -> Result<()> {
    let path = path.canonicalize().or_else(|_| std::path::absolute(path)).at(path)?;
    let draft = path.with_file_name(format!("vastfs-export-{:08x}.partial", fastrand::u32(..)));
    let output = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft).at(&path)?;
    let written = write(&output).and_then(|()| output.sync_all().and_then(|()| fs::rename(&draft, &path)).at(&path));
    written.inspect_err(|_| _ = fs::remove_file(&draft))?;
    path.parent().map_or(Ok(()), |folder| File::open(folder).and_then(|folder| folder.sync_all()).at(folder))
}
