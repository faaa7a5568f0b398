//! A process that is killed after a chosen number of commits.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use bytes::Bytes;
use vastfs::error::{Error, Result};
use vastfs::filer::{Filer, Options, Volume};
use vastfs::store::{Commit, Key, Outcome, Page, Range, Row, Store, Traits, Walk};

use crate::volume::TestVolume;

pub struct Mortal(Volume, Arc<AtomicI64>);

impl Mortal {
    pub fn open(volume: &TestVolume) -> Self {
        let left = Arc::new(AtomicI64::new(i64::MAX));
        let options = Options { maintains: false, ..Options::serving("test") };
        Self(Volume::open_with(volume.settings(), options, |store| Arc::new(Dying(store, left.clone()))).unwrap(), left)
    }

    pub fn kill_after<T>(self, commits: i64, work: impl FnOnce(&Filer) -> T) -> T {
        self.1.store(commits, SeqCst);
        let result = work(&self.0);
        self.1.store(i64::MAX, SeqCst);
        self.0.abandon().unwrap();
        result
    }
}

impl std::ops::Deref for Mortal {
    type Target = Filer;

    fn deref(&self) -> &Filer {
        &self.0
    }
}

/// A store that takes so many commits, and then none.
struct Dying(Arc<dyn Store>, Arc<AtomicI64>);

impl Store for Dying {
    fn commit(&self, commits: &[Commit]) -> Vec<Result<Outcome>> {
        let commit = |commit| match self.1.fetch_sub(1, SeqCst) {
            1.. => self.0.commit_one(commit),
            _ => Err(Error::Io("killed".into())),
        };
        commits.iter().map(commit).collect()
    }

    fn get(&self, keys: &[Key]) -> Result<Vec<Option<Bytes>>> {
        self.0.get(keys)
    }

    fn ranges(&self, ranges: &[Range]) -> Result<Vec<Vec<Row>>> {
        self.0.ranges(ranges)
    }

    fn walk(&self, walk: &Walk) -> Result<Page<Row>> {
        self.0.walk(walk)
    }

    fn tracked(&self, store: u8, kind: u8, cursor: Option<&[u8]>) -> Result<Page<Key>> {
        self.0.tracked(store, kind, cursor)
    }

    fn sync(&self) -> Result<()> {
        self.0.sync()
    }

    fn tidy(&self, erase: bool) -> Result<()> {
        self.0.tidy(erase)
    }

    fn stored_bytes(&self) -> Result<Option<u64>> {
        self.0.stored_bytes()
    }

    fn traits(&self) -> Traits {
        self.0.traits()
    }
}
