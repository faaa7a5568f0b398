//! `vastfs status`.

use std::process::ExitCode;
use std::time::Duration;

use super::arguments::VolumeArg;
use super::output::{self, Format};
use crate::admin::status;
use crate::error::Result;
use crate::filer::Options;

const COUNT_FOR: Duration = Duration::from_secs(1);

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    volume: VolumeArg,
    /// Count the files and directories however long that takes; without this, they are left out after a second
    #[arg(long)]
    count: bool,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let volume = args.volume.open(Options { role: "status".into(), allows_rollback: true, ..Options::default() })?;
    let status = status::read(&volume, (!args.count).then_some(COUNT_FOR), &output::progress("inodes"))?;
    volume.close()?;
    args.format.report(&status, &status).map(|()| ExitCode::SUCCESS)
}
