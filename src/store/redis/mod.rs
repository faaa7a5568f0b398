use std::path::Path;
use std::sync::Arc;

use super::Store;
use crate::error::{Error, Result};
use crate::settings::Table;

#[derive(Debug, Clone)]
pub struct Settings;

impl Settings {
    pub fn from_table(_table: &mut Table, _base: &Path) -> Result<Self> {
        Err(Error::Unsupported)
    }

    pub fn describe(&self) -> String {
        "redis".into()
    }
}

pub fn open(_settings: &Settings) -> Result<Arc<dyn Store>> {
    Err(Error::Unsupported)
}
