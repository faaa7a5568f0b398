//! The arguments that many commands share.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use clap::builder::{OsStringValueParser, TypedValueParser};

use crate::error::Result;
use crate::filer::{Options, Volume, history};
use crate::settings::{Settings, VolumePath};

#[derive(Debug, clap::Args)]
pub struct VolumeArg {
    /// A volume directory, or a TOML settings file
    #[arg(value_name = "VOLUME")]
    pub volume: PathBuf,
}

impl VolumeArg {
    /// Opens the volume. If the options allow it, makes the volume first, and says so.
    pub fn open(&self, options: Options) -> Result<Volume> {
        if options.creates {
            Volume::prepare_directory(&self.volume)?;
        }
        let volume = Volume::open(Settings::load(&self.volume)?, options)?;
        if volume.is_new {
            eprintln!("vastfs: made a new volume at {}", self.volume.display());
        }
        Ok(volume)
    }

    /// Opens the volume for reading, as it is now, or as it was `at` a time or a snapshot.
    pub fn open_at(&self, options: Options, at: Option<&str>) -> Result<Volume> {
        let volume = self.open(options)?;
        if let Some(at) = at {
            volume.view_past(history::resolve(&volume, at)?);
        }
        Ok(volume)
    }
}

/// Parses a path inside the volume, of any bytes: `#[arg(value_parser = volume_path())]`.
pub fn volume_path() -> impl TypedValueParser<Value = VolumePath> {
    OsStringValueParser::new().try_map(|text| VolumePath::parse(text.as_bytes()))
}
