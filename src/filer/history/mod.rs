use std::sync::Arc;

use super::Filer;
use crate::error::Result;

pub(super) fn start(_filer: &Arc<Filer>) -> Result<()> {
    Ok(())
}

/// The moment that TIME or SNAPSHOT stands for.
pub fn resolve(_filer: &Filer, _text: &str) -> Result<super::rows::Stamp> {
    Err(crate::error::Error::Unsupported)
}
