//! `vastfs history`.

use std::process::ExitCode;

use super::arguments::{VolumeArg, volume_path};
use super::output::Format;
use crate::error::{Error, Result};
use crate::filer::Options;
use crate::filer::history::{self, PathVersion};
use crate::filer::rows::Stamp;
use crate::settings::VolumePath;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    volume: VolumeArg,
    /// A path in the volume, which need not exist any more
    #[arg(value_parser = volume_path())]
    path: VolumePath,
    #[command(flatten)]
    format: Format,
}

#[derive(serde::Serialize)]
struct Line {
    at: Option<String>,
    until: Option<Stamp>,
    kind: String,
    size: u64,
    mode: String,
    uid: u32,
    gid: u32,
    modified: String,
    inode: u64,
    snapshots: Vec<String>,
}

impl From<PathVersion> for Line {
    fn from(PathVersion { at, until, snapshots, node }: PathVersion) -> Self {
        let (inode, seconds) = (&node.inode, node.inode.mtime.parts().0);
        Self {
            at,
            until,
            kind: format!("{:?}", inode.kind()).to_lowercase(),
            size: node.size(),
            mode: format!("{:04o}", inode.mode),
            uid: inode.uid,
            gid: inode.gid,
            modified: jiff::Timestamp::from_second(seconds).map_or(format!("@{seconds}"), |time| time.to_string()),
            inode: node.ino.0,
            snapshots,
        }
    }
}

fn table(lines: &[Line]) -> String {
    let mut rows = vec![["AT", "UNTIL", "KIND", "MODE", "OWNER", "SIZE", "SNAPSHOTS"].map(String::from)];
    rows.extend(lines.iter().map(|line| {
        [
            line.at.clone().unwrap_or_else(|| "-".into()),
            line.until.map_or("now".into(), |until| until.to_string()),
            line.kind.clone(),
            line.mode.clone(),
            format!("{}:{}", line.uid, line.gid),
            line.size.to_string(),
            line.snapshots.join(", "),
        ]
    }));
    let widths = Vec::from_iter((0..6).map(|i| rows.iter().map(|row| row[i].len()).max().unwrap_or(0)).chain([0]));
    let padded = |row: &[String; 7]| {
        String::from_iter(row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  "))).trim_end().to_owned()
    };
    Vec::from_iter(rows.iter().map(padded)).join("\n")
}

pub fn run(args: Args) -> Result<ExitCode> {
    let volume = args.volume.open(Options { role: "history".into(), ..Options::default() })?;
    let versions = history::versions(&volume, &args.path).map_err(|error| error.about(&args.path))?;
    if versions.is_empty() {
        return Err(Error::NotFound.about(format!("{}, now and in all that is kept", args.path)));
    }
    let lines = Vec::from_iter(versions.into_iter().map(Line::from));
    args.format.report(&lines, table(&lines))?;
    volume.close().map(|()| ExitCode::SUCCESS)
}
