//! `vastfs scan`.

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::arguments::{VolumeArg, volume_path};
use super::output::{Format, progress};
use crate::admin::tree;
use crate::error::{At, Error, Result};
use crate::filer::rows::{Entry, Kind};
use crate::filer::{Filer, Options, Scan};
use crate::settings::{VolumePath, show};

const MAX_SHARES: u32 = 65_536;

/// Names come in no promised order, and each one that exists throughout comes once. If `vastfs convert` moves names
/// meanwhile, the scan fails. Names are escaped on a terminal and in JSON; elsewhere, only a name that holds a newline is,
/// and with -0 none is.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    volume: VolumeArg,
    /// A directory inside the volume
    #[arg(value_parser = volume_path())]
    path: VolumePath,
    /// End each name with a NUL byte instead of a newline
    #[arg(short = '0', long, conflicts_with = "json")]
    null: bool,
    /// Scan the directory as it was
    #[arg(long, value_name = "TIME|SNAPSHOT")]
    at: Option<String>,
    /// Print only the Ith of N parts, from 1/N to N/N, which together hold every name once
    #[arg(long, value_name = "I/N", value_parser = parse_share, default_value = "1/1")]
    share: (u32, u32),
    /// Keep the position in FILE, and go on from there if it exists. It is removed at the end
    #[arg(long, value_name = "FILE")]
    resume: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

fn parse_share(text: &str) -> Result<(u32, u32), String> {
    let numbers =
        text.split_once('/').and_then(|(i, n)| Some((i.parse::<u32>().ok()?.checked_sub(1)?, n.parse().ok()?)));
    numbers
        .filter(|&(i, n)| i < n && n <= MAX_SHARES)
        .ok_or_else(|| format!("write it as 2/8 for the second of eight parts; there may be up to {MAX_SHARES}"))
}

/// What `--resume` keeps.
#[derive(Serialize, Deserialize)]
struct Position {
    at: Option<u64>,
    scan: Scan,
}

impl Position {
    /// The saved position of the same scan, or this one if there is none.
    fn or_saved(self, file: &Path) -> Result<Self> {
        if !file.try_exists().at(file)? {
            return self.save(file).map(|()| self);
        }
        let saved = serde_json::from_reader::<_, Self>(std::io::BufReader::new(std::fs::File::open(file).at(file)?));
        saved.ok().filter(|saved| saved.at == self.at && saved.scan.is_same_job(&self.scan)).ok_or_else(|| {
            let file = file.display();
            Error::Refused(format!(
                "{file} is no position in a scan with this path, --share and --at; name another file"
            ))
        })
    }

    fn save(&self, file: &Path) -> Result<()> {
        let draft = file.with_added_extension("tmp");
        std::fs::write(&draft, serde_json::to_vec(self).at(file)?).at(&draft)?;
        std::fs::rename(&draft, file).at(file)
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let volume = args.volume.open_at(Options { role: "scan".into(), ..Options::default() }, args.at.as_deref())?;
    args.scan(&volume).map_err(|error| error.about(&args.path))?;
    volume.close().map(|()| ExitCode::SUCCESS)
}

/// Set by the first SIGINT or SIGTERM, so that the scan can stop between two pages. A second one ends the process.
fn stop_flag() -> Result<Arc<AtomicBool>> {
    let flag = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, flag.clone()).at("handling signals")?;
        signal_hook::flag::register(signal, flag.clone()).at("handling signals")?;
    }
    Ok(flag)
}

impl Args {
    fn scan(&self, filer: &Filer) -> Result<()> {
        let scan = Scan::of(&tree::find(filer, &self.path)?, self.share)?;
        let mut position = Position { at: filer.past().map(|at| at.0), scan };
        let mut stop = Arc::default();
        if let Some(file) = &self.resume {
            (position, stop) = (position.or_saved(file)?, stop_flag()?);
        }
        let (mut out, mut text) = (std::io::stdout().lock(), Vec::new());
        let on_terminal = out.is_terminal();
        let bar = (!on_terminal).then(|| progress("names"));
        while let Some(page) = position.scan.next_page(filer)? {
            text.clear();
            page.iter().for_each(|(name, entry)| self.append(&mut text, name, entry, on_terminal));
            out.write_all(&text).and_then(|()| out.flush()).at("standard output")?;
            bar.iter().for_each(|bar| bar.inc(page.len() as u64));
            self.resume.iter().try_for_each(|file| position.save(file))?;
            if stop.load(SeqCst) {
                return Err(Error::Refused("the scan was interrupted; run the same line to go on".into()));
            }
        }
        self.resume.iter().try_for_each(|file| std::fs::remove_file(file).at(file))
    }

    fn append(&self, text: &mut Vec<u8>, name: &[u8], entry: &Entry, on_terminal: bool) {
        if self.format.json {
            text.extend(serde_json::json!({ "name": show(name), "type": type_name(entry.kind) }).to_string().bytes());
        } else if on_terminal || (!self.null && name.contains(&b'\n')) {
            text.extend(show(name).bytes());
        } else {
            text.extend_from_slice(name);
        }
        text.push(if self.null { 0 } else { b'\n' });
    }
}

fn type_name(kind: Kind) -> &'static str {
    match kind {
        Kind::File => "file",
        Kind::Directory => "directory",
        Kind::Symlink => "symlink",
        Kind::Fifo | Kind::Socket | Kind::CharDevice | Kind::BlockDevice => "special",
    }
}
