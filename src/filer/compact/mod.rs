use std::sync::Arc;

use super::Filer;
use crate::error::Result;

pub(super) fn start(_filer: &Arc<Filer>) -> Result<()> {
    Ok(())
}
