use std::sync::Arc;

use crate::error::Result;
use crate::filer::{Filer, Observer};

pub fn start(_filer: &Arc<Filer>) -> Result<Option<Observer>> {
    Ok(None)
}
