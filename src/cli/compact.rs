//! `vastfs compact`.

use std::process::ExitCode;

use indicatif::HumanBytes;

use super::arguments::VolumeArg;
use super::output::{self, Format};
use crate::error::{Error, Result};
use crate::filer::Options;
use crate::filer::compact::{self, Keying, Report, Space, Tuning};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    volume: VolumeArg,
    /// Reorder all content, so that every file meets those most like it, and drop all garbage
    ///
    /// This rewrites every pack, with the compression that the settings now name. Without it, only what is due is done.
    #[arg(long)]
    full: bool,
    /// Order content by SHA-1 alone, to measure what MinHash adds
    #[arg(long, hide = true, requires = "full")]
    sha1_only: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(serde::Serialize)]
struct Outcome {
    #[serde(flatten)]
    report: Report,
    before: Space,
    after: Space,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let volume = args.volume.open(Options { role: "compact".into(), ..Options::default() })?;
    let tuning = Tuning { keying: Keying { minhash: !args.sha1_only, ..Keying::default() }, ..Tuning::default() };
    let before = compact::space(&volume)?;
    let report = compact::compact(&volume, args.full, tuning, &output::progress("bytes copied"))?;
    let after = compact::space(&volume)?;
    volume.close()?;
    let size = |space: Space| {
        format!("{} in {} pack{}", HumanBytes(space.stored_bytes), space.packs, if space.packs == 1 { "" } else { "s" })
    };
    let mut text =
        format!("{} of content takes {}; before, {}", HumanBytes(after.logical_bytes), size(after), size(before));
    if report.waiting_packs > 0 {
        text += "\nold packs are kept a little longer, in case the store fails over; a mount, or the next compact, deletes them";
    }
    args.format.report(&Outcome { report, before, after }, text)?;
    match report.damaged_packs {
        0 => Ok(ExitCode::SUCCESS),
        count => Err(Error::Damaged(format!(
            "damage keeps {count} of the packs from being compacted; run: vastfs fsck {} --data",
            args.volume.volume.display()
        ))),
    }
}
