use std::sync::Arc;

use super::Store;

pub fn over(store: Arc<dyn Store>) -> Arc<dyn Store> {
    store
}
