//! A store that counts the calls of the test's own thread, and fails them on cue. Background threads pass untouched.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use bytes::Bytes;
use vastfs::error::{Error, Result};
use vastfs::filer::{MAX_CACHE_AGE, Options, Volume};
use vastfs::store::{Commit, Key, Outcome, Page, Range, Row, Store, Traits, Walk};

use crate::volume::TestVolume;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Passes,
    NeverArrives,
    LosesItsAnswer,
}

/// Gets the number of a call, from 0, and its commits, if it has any.
type Rule = Box<dyn FnMut(usize, &[Commit]) -> Fate>;

thread_local! {
    static RULE: RefCell<Option<(Rule, usize)>> = const { RefCell::new(None) };
}

/// Runs `work` with its calls to tapped stores under `rule`, and also returns how many there were.
pub fn under<T>(rule: impl FnMut(usize, &[Commit]) -> Fate + 'static, work: impl FnOnce() -> T) -> (T, usize) {
    RULE.set(Some((Box::new(rule), 0)));
    (work(), RULE.take().unwrap().1)
}

pub fn options() -> Options {
    Options { maintains: false, cache_age: MAX_CACHE_AGE, ..Options::serving("test") }
}

/// Once it is cut, every call of every thread fails, as if the process had died.
#[derive(Clone, Default)]
pub struct Wire {
    is_cut: Arc<AtomicBool>,
    is_full: Arc<AtomicBool>,
}

impl Wire {
    pub fn open(&self, volume: &TestVolume) -> Volume {
        Volume::open_with(volume.settings(), options(), |store| self.tap(store)).unwrap()
    }

    pub fn tap(&self, store: Arc<dyn Store>) -> Arc<dyn Store> {
        Arc::new(Tap { store, wire: self.clone() })
    }

    pub fn set_cut(&self, is_cut: bool) {
        self.is_cut.store(is_cut, SeqCst);
    }

    /// Fails every commit of every thread, as a full disk does.
    pub fn set_full(&self, is_full: bool) {
        self.is_full.store(is_full, SeqCst);
    }
}

struct Tap {
    store: Arc<dyn Store>,
    wire: Wire,
}

impl Tap {
    fn call<T>(&self, commits: &[Commit], call: impl FnOnce(&dyn Store) -> Result<T>) -> Result<T> {
        let fate = RULE.with_borrow_mut(|rule| {
            let Some((rule, calls)) = rule else { return Fate::Passes };
            *calls += 1;
            rule(*calls - 1, commits)
        });
        match fate {
            _ if self.wire.is_cut.load(SeqCst) => {}
            _ if self.wire.is_full.load(SeqCst) && !commits.is_empty() => return Err(Error::Full("no room".into())),
            Fate::Passes => return call(&*self.store),
            Fate::NeverArrives => {}
            Fate::LosesItsAnswer => drop(call(&*self.store)),
        }
        Err(Error::Io("the connection was lost".into()))
    }
}

impl Store for Tap {
    fn get(&self, keys: &[Key]) -> Result<Vec<Option<Bytes>>> {
        self.call(&[], |store| store.get(keys))
    }
    fn ranges(&self, ranges: &[Range]) -> Result<Vec<Vec<Row>>> {
        self.call(&[], |store| store.ranges(ranges))
    }
    fn walk(&self, walk: &Walk) -> Result<Page<Row>> {
        self.call(&[], |store| store.walk(walk))
    }
    fn tracked(&self, number: u8, kind: u8, cursor: Option<&[u8]>) -> Result<Page<Key>> {
        self.call(&[], |store| store.tracked(number, kind, cursor))
    }
    fn commit(&self, commits: &[Commit]) -> Vec<Result<Outcome>> {
        self.call(commits, |store| Ok(store.commit(commits))).unwrap_or_else(|error| vec![Err(error); commits.len()])
    }
    fn sync(&self) -> Result<()> {
        self.call(&[], |store| store.sync())
    }
    fn tidy(&self, erase: bool) -> Result<()> {
        self.store.tidy(erase)
    }
    fn stored_bytes(&self) -> Result<Option<u64>> {
        self.store.stored_bytes()
    }
    fn traits(&self) -> Traits {
        self.store.traits()
    }
    fn gates(&self, number: u8) -> u32 {
        self.store.gates(number)
    }
}
