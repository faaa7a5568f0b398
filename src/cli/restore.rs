//! `vastfs restore`.

use std::process::ExitCode;

use super::arguments::{VolumeArg, volume_path};
use super::output::{Format, progress};
use crate::error::Result;
use crate::filer::Options;
use crate::filer::history::{self, Restore, Restored};
use crate::settings::VolumePath;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    volume: VolumeArg,
    /// The file or folder, by the path that it had then. In place, a folder also loses what it has gained since
    #[arg(value_parser = volume_path())]
    path: VolumePath,
    /// A snapshot, or a time such as 2027-01-05T14:05:00Z, "2027-01-05 14:05" or "2h ago"
    #[arg(long, value_name = "TIME|SNAPSHOT")]
    at: String,
    /// Restore to this path instead, and leave alone whatever else is in it
    #[arg(long, value_name = "PATH", value_parser = volume_path())]
    to: Option<VolumePath>,
    /// Replace and remove files even though no retention window keeps them
    #[arg(long)]
    force: bool,
    /// Only count what would change
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let Args { path, force, dry_run, .. } = &args;
    let volume =
        args.volume.open(Options { role: format!("restore {path}"), writes: !dry_run, ..Options::default() })?;
    let at = history::resolve(&volume, &args.at)?;
    let to = args.to.as_ref().filter(|to| *to != path);
    let counts = Restore { path, at, to, force: *force, dry_run: *dry_run }.run(&volume, &progress("entries"))?;
    volume.close()?;
    let Restored { created, replaced, removed, unchanged, copied_bytes } = counts;
    let text = format!(
        "{} {} as of {at}: {created} created, {replaced} replaced, {removed} removed, {unchanged} unchanged, \
         {copied_bytes} bytes copied",
        if *dry_run { "would restore" } else { "restored" },
        to.unwrap_or(path)
    );
    args.format.report(&counts, text).map(|()| ExitCode::SUCCESS)
}
