//! The man pages and shell completions, written from the definitions of the commands.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::CommandFactory;
use clap_complete::Shell;

use crate::error::{At, Result};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Where to write them
    folder: PathBuf,
}

pub fn run(Args { folder }: Args) -> Result<ExitCode> {
    let completions = folder.join("completions");
    std::fs::create_dir_all(&completions).at(&completions)?;
    clap_mangen::generate_to(super::Cli::command().disable_help_subcommand(true), &folder).at(&folder)?;
    for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
        clap_complete::generate_to(shell, &mut super::Cli::command(), "vastfs", &completions).at(&completions)?;
    }
    Ok(ExitCode::SUCCESS)
}
