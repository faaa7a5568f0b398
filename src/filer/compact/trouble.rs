//! Packs that give I/O errors. Such an error may pass, so nothing is recorded, but the background must get on with the rest.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use crate::error::{Error, Result};
use crate::packs::{PackId, Packs};

const AVOID_FOR: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Trouble {
    /// The pack that a job turned to last.
    pub reading: Cell<Option<PackId>>,
    avoided: RefCell<HashMap<PackId, Instant>>,
}

impl Trouble {
    pub fn avoids(&self, id: PackId) -> bool {
        self.avoided.borrow().get(&id).is_some_and(|since| since.elapsed() < AVOID_FOR)
    }

    /// After a job has failed: avoids the pack that it was reading, if that is at fault.
    pub fn inquire(&self, packs: &Packs) {
        let Some(id) = self.reading.take() else { return };
        if let Err(error @ Error::Io(_)) = read_through(packs, id) {
            log::warn!("compaction passes over pack {id} for ten minutes: {error}");
            let mut avoided = self.avoided.borrow_mut();
            avoided.retain(|_, since| since.elapsed() < AVOID_FOR);
            avoided.insert(id, Instant::now());
        }
    }
}

fn read_through(packs: &Packs, id: PackId) -> Result<()> {
    packs.blocks(id)?.into_iter().try_for_each(|block| {
        let frames = Vec::from_iter(BTreeSet::from_iter(packs.blobs(block)?.iter().map(|blob| blob.frame)));
        let mut result = Ok(());
        packs.read_each(&frames, |_, content| {
            if let Err(error @ Error::Io(_)) = content {
                result = Err(error);
            }
        });
        result
    })
}
