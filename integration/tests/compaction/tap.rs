//! A store that shows a test each call that the test's own thread makes, and fails it if the test says so.

use std::sync::Arc;
use std::thread::ThreadId;

use bytes::Bytes;
use parking_lot::Mutex;
use vastfs::error::Result;
use vastfs::filer::{Options, Volume};
use vastfs::store::{Commit, Key, Outcome, Page, Range, Row, Store, Traits, Walk};

use crate::volume::TestVolume;

pub enum Call<'a> {
    Read,
    Commit(&'a [Commit]),
    /// The commit has been applied, so a failure is that of its answer.
    Committed,
    Sync,
}

type Hook = Box<dyn FnMut(Call<'_>) -> Result<()> + Send>;

#[derive(Clone, Default)]
pub struct Tap(Arc<Mutex<Option<Hook>>>);

impl Tap {
    pub fn open(test: &TestVolume, can_fail_over: bool) -> (Volume, Self) {
        let (tap, thread) = (Self::default(), std::thread::current().id());
        let wrap = |store| Arc::new(Tapped { store, tap: tap.clone(), thread, can_fail_over }) as Arc<dyn Store>;
        let options = Options { maintains: false, ..Options::serving("test") };
        (Volume::open_with(test.settings(), options, wrap).unwrap(), tap)
    }

    pub fn set(&self, hook: impl FnMut(Call<'_>) -> Result<()> + Send + 'static) {
        *self.0.lock() = Some(Box::new(hook));
    }

    pub fn clear(&self) {
        *self.0.lock() = None;
    }
}

struct Tapped {
    store: Arc<dyn Store>,
    tap: Tap,
    thread: ThreadId,
    can_fail_over: bool,
}

impl Tapped {
    fn pass(&self, call: Call<'_>) -> Result<&dyn Store> {
        if std::thread::current().id() == self.thread {
            self.tap.0.lock().as_mut().map_or(Ok(()), |hook| hook(call))?;
        }
        Ok(&*self.store)
    }
}

impl Store for Tapped {
    fn get(&self, keys: &[Key]) -> Result<Vec<Option<Bytes>>> {
        self.pass(Call::Read)?.get(keys)
    }

    fn ranges(&self, ranges: &[Range]) -> Result<Vec<Vec<Row>>> {
        self.pass(Call::Read)?.ranges(ranges)
    }

    fn walk(&self, walk: &Walk) -> Result<Page<Row>> {
        self.pass(Call::Read)?.walk(walk)
    }

    fn tracked(&self, store: u8, kind: u8, cursor: Option<&[u8]>) -> Result<Page<Key>> {
        self.pass(Call::Read)?.tracked(store, kind, cursor)
    }

    fn commit(&self, commits: &[Commit]) -> Vec<Result<Outcome>> {
        let outcomes = self.pass(Call::Commit(commits)).map(|store| store.commit(commits));
        let answered = outcomes.and_then(|outcomes| self.pass(Call::Committed).map(|_| outcomes));
        answered.unwrap_or_else(|error| vec![Err(error); commits.len()])
    }

    fn sync(&self) -> Result<()> {
        self.pass(Call::Sync)?.sync()
    }

    fn tidy(&self, erase: bool) -> Result<()> {
        self.store.tidy(erase)
    }

    fn stored_bytes(&self) -> Result<Option<u64>> {
        self.store.stored_bytes()
    }

    fn traits(&self) -> Traits {
        Traits { can_fail_over: self.can_fail_over, ..self.store.traits() }
    }
}
