//! `vastfs fsck`.

use std::cell::Cell;
use std::io::Write;
use std::process::ExitCode;

use super::arguments::VolumeArg;
use super::output::{self, Format};
use crate::admin::check::{self, Finding};
use crate::error::{At, Error, Result};
use crate::filer::Options;

const DAMAGED: u8 = 3;

#[derive(Debug, clap::Args)]
#[command(after_long_help = "It may run beside mounts. Work that a killed process left unfinished is no damage. It \
    needs about 150 bytes of scratch space for each file, in TMPDIR or /var/tmp. Exit codes: 0 no damage is left, 1 the \
    check could not be finished, 3 damage is left.")]
pub struct Args {
    #[command(flatten)]
    volume: VolumeArg,
    /// Also read every byte of every file and of its history, and verify its checksum
    #[arg(long)]
    data: bool,
    /// Mend what can be mended without discarding readable data, and accept a store that was restored from a backup
    #[arg(long)]
    repair: bool,
    /// Say what --repair would do, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let repair = args.repair && !args.dry_run;
    let options = Options { role: "fsck".into(), writes: repair, allows_rollback: true, ..Options::default() };
    let volume = args.volume.open(options)?;
    let progress = output::progress("rows");
    // The exit code is the verdict, and a repair should not stop halfway, so the check outlasts a closed pipe.
    let print = |text: String| match progress.suspend(|| write!(std::io::stdout(), "{text}")).at("standard output") {
        Err(Error::ClosedPipe) => Ok(()),
        other => other,
    };
    // The JSON is one object, written piece by piece, since there may be any number of findings.
    let is_first = Cell::new(true);
    let opening = || if is_first.replace(false) { r#"{"findings":["# } else { "" };
    let report = |finding: &Finding| match (args.format.json, is_first.get()) {
        (true, first) => {
            let json = serde_json::to_string(finding).at("the report")?;
            print(format!("{}{json}", if first { opening() } else { "," }))
        }
        (false, _) => print(format!("{finding}\n")),
    };
    let summary = check::run(&volume, check::Options { data: args.data, repair }, &progress, &report)?;
    volume.close()?;
    progress.finish_and_clear();
    print(match args.format.json {
        true => format!("{}],\"summary\":{}}}\n", opening(), serde_json::to_string(&summary).at("the report")?),
        false => format!("{summary}\n"),
    })?;
    Ok(if summary.damage == 0 { ExitCode::SUCCESS } else { DAMAGED.into() })
}
