mod catalog;

use std::sync::Arc;

use super::Filer;
use crate::error::Result;
pub use catalog::{Space, each_pack, space};

pub(super) fn start(_filer: &Arc<Filer>) -> Result<()> {
    Ok(())
}

/// Rewrites every pack in which one of the `erased` inodes is listed as the owner of a blob that it no longer points at,
/// and deletes the old packs, so that those bytes are in no pack and no dictionary.
pub fn erase(
    _filer: &Filer,
    _erased: &dyn Fn(super::rows::Ino) -> bool,
    _progress: &indicatif::ProgressBar,
) -> Result<()> {
    Err(crate::error::Error::Unsupported)
}
