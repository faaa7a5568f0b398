//! `vastfs snapshot`.

use std::process::ExitCode;

use super::arguments::VolumeArg;
use super::output::Format;
use crate::error::Result;
use crate::filer::{Options, history};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Keep the volume as it is now, under a name
    ///
    /// The snapshot holds every file that was closed before the command began. It copies nothing, and mounts go on
    /// writing meanwhile.
    Create {
        #[command(flatten)]
        volume: VolumeArg,
        /// Up to 128 bytes that do not read as a time [default: made from the time]
        name: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Print the time and the name of each snapshot, oldest first
    List {
        #[command(flatten)]
        volume: VolumeArg,
        #[command(flatten)]
        format: Format,
    },
    /// Delete a snapshot
    ///
    /// The space that it alone needed comes back in the background, or with `vastfs compact`.
    Delete {
        #[command(flatten)]
        volume: VolumeArg,
        /// The snapshot's name
        name: String,
        /// Only say what would be deleted
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        format: Format,
    },
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (Action::Create { volume, .. } | Action::List { volume, .. } | Action::Delete { volume, .. }) = &args.action;
    let volume = volume.open(Options { role: "snapshot".into(), ..Options::default() })?;
    match args.action {
        Action::Create { name, format, .. } => {
            let made = history::create_snapshot(&volume, name.as_deref())?;
            format.report(&made, format!("made snapshot {} at {}", made.name, made.time))?;
        }
        Action::List { format, .. } => {
            let all = history::snapshots(&volume)?;
            let lines = Vec::from_iter(all.iter().map(|snapshot| format!("{}  {}", snapshot.time, snapshot.name)));
            if format.json || !all.is_empty() {
                format.report(&all, lines.join("\n"))?;
            }
        }
        Action::Delete { name, dry_run, format, .. } => {
            let gone = history::delete_snapshot(&volume, &name, dry_run)?;
            let verb = if dry_run { "would delete" } else { "deleted" };
            format.report(&gone, format!("{verb} snapshot {name} of {}", gone.time))?;
        }
    }
    volume.close().map(|()| ExitCode::SUCCESS)
}
