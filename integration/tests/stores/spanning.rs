//! The protocol for commits across partitions, over SQLite made to refuse them, and to fail or pause on cue.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;

use vastfs::error::{Error, Result};
use vastfs::store::spanning::{self, KIND, Spanning};
use vastfs::store::sqlite::{Settings, Sqlite};
use vastfs::store::*;

use super::conformance::{self, key, put};

/// Gets the number of a commit, from 0, the commit, and the store that it is meant for.
type Cue = dyn Fn(usize, &Commit, &dyn Store) -> Result<Outcome> + Send + Sync;

struct Narrow {
    rows: Arc<dyn Store>,
    cue: Box<Cue>,
    commits: AtomicUsize,
    round_trips: AtomicUsize,
}

impl Narrow {
    fn trip(&self) -> &dyn Store {
        self.round_trips.fetch_add(1, SeqCst);
        &*self.rows
    }
}

impl Store for Narrow {
    fn get(&self, keys: &[Key]) -> Result<Vec<Option<Bytes>>> {
        self.trip().get(keys)
    }
    fn ranges(&self, ranges: &[Range]) -> Result<Vec<Vec<Row>>> {
        self.trip().ranges(ranges)
    }
    fn walk(&self, walk: &Walk) -> Result<Page<Row>> {
        self.trip().walk(walk)
    }
    fn tracked(&self, store: u8, kind: u8, cursor: Option<&[u8]>) -> Result<Page<Key>> {
        self.trip().tracked(store, kind, cursor)
    }
    fn commit(&self, commits: &[Commit]) -> Vec<Result<Outcome>> {
        let rows = self.trip();
        let each = commits.iter().map(|commit| {
            assert!(commit.keys().all(|key| Some(key.partition) == commit.keys().next().map(|key| key.partition)));
            (self.cue)(self.commits.fetch_add(1, SeqCst), commit, rows)
        });
        each.collect()
    }
    fn sync(&self) -> Result<()> {
        Ok(())
    }
    fn tidy(&self, _: bool) -> Result<()> {
        Ok(())
    }
    fn stored_bytes(&self) -> Result<Option<u64>> {
        Ok(None)
    }
    fn traits(&self) -> Traits {
        Traits { spans_partitions: false, can_fail_over: false }
    }
}

fn sqlite(folder: &Path) -> Arc<dyn Store> {
    Arc::new(Sqlite::open(&Settings { path: folder.join("meta.db") }).unwrap())
}

fn narrow(
    rows: &Arc<dyn Store>,
    cue: impl Fn(usize, &Commit, &dyn Store) -> Result<Outcome> + Send + Sync + 'static,
) -> Arc<Narrow> {
    Arc::new(Narrow { rows: rows.clone(), cue: Box::new(cue), commits: 0.into(), round_trips: 0.into() })
}

fn sound(rows: &Arc<dyn Store>) -> Arc<Narrow> {
    narrow(rows, |_, commit, rows| rows.commit_one(commit))
}

fn client(below: Arc<Narrow>, grace_ms: u64) -> Arc<dyn Store> {
    Arc::new(Spanning::new(below, Duration::from_millis(grace_ms)))
}

fn lost() -> Result<Outcome> {
    Err(Error::Io("the connection was lost".into()))
}

fn dying_at(step: usize, rows: &Arc<dyn Store>) -> Arc<Narrow> {
    narrow(rows, move |n, commit, rows| if n < step { rows.commit_one(commit) } else { lost() })
}

const USER: Option<Bytes> = Some(Bytes::from_static(b"user"));
/// Open, two placings, decide, two releases, and the deletion of the record.
const STEPS: usize = 7;

fn names() -> [Key; 2] {
    [key(1, b"\x01name"), key(2, b"\x01name")]
}

/// Puts the user under one of the names, and returns the rename to the other, which also checks a third partition.
/// The home is partition 2 either way.
fn rename_from(from: usize, store: &dyn Store) -> Commit {
    let (old, new) = (names()[from].clone(), names()[1 - from].clone());
    let writes = vec![(old.clone(), USER), (new.clone(), None), (key(2, b"\x02moved"), None)];
    assert_eq!(store.commit_one(&Commit { writes, ..Commit::default() }), Ok(Outcome::Applied));
    Commit {
        checks: vec![(old.clone(), USER), (new.clone(), None), (key(3, b"\x02version"), None)],
        writes: vec![(old, None), (new, USER), (key(2, b"\x02moved"), USER)],
        urgent: false,
    }
}

/// Each way to learn which names exist.
const READERS: [fn(&dyn Store) -> Vec<Key>; 4] = [
    |store| names().into_iter().filter(|name| store.get_one(name).unwrap().is_some()).collect(),
    |store| {
        let found = store.ranges(&[1, 2].map(|hash| Range::under(key(hash, &[1]), 1))).unwrap();
        found.into_iter().flatten().map(|(key, _)| key).collect()
    },
    |store| store.walk(&Walk::new(0, vec![1])).unwrap().items.into_iter().map(|(key, _)| key).collect(),
    |store| {
        let holds = |name: &Key| Commit { checks: vec![(name.clone(), USER)], ..Commit::default() };
        names().into_iter().filter(|name| store.commit_one(&holds(name)).unwrap() == Outcome::Applied).collect()
    },
];

/// Tidies, and returns every row as it is stored.
fn tidied(rows: &Arc<dyn Store>) -> Vec<Row> {
    client(sound(rows), 0).tidy(false).unwrap();
    assert_eq!(rows.tracked(0, KIND, None).unwrap().items, []);
    rows.walk(&Walk::new(0, vec![])).unwrap().items
}

fn assert_renamed(renamed: bool, from: usize, rows: &Arc<dyn Store>) {
    let keys = [names()[from ^ usize::from(renamed)].clone()].into_iter().chain(renamed.then(|| key(2, b"\x02moved")));
    assert_eq!(tidied(rows), Vec::from_iter(keys.zip(std::iter::repeat(USER).flatten())));
}

#[test]
fn conforms() {
    let folder = tempfile::tempdir().unwrap();
    conformance::run(&|name| spanning::over(sound(&sqlite(&folder.path().join(name)))));
}

#[test]
fn a_death_after_any_step_leaves_exactly_one_name() {
    let folder = tempfile::tempdir().unwrap();
    let rows = sqlite(folder.path());
    let survivor = client(sound(&rows), 0);
    for (step, from, grace_ms) in (0..=STEPS).flat_map(|step| [(step, 0, 0), (step, 1, 0), (step, step % 2, 40)]) {
        for reader in READERS.iter().map(Some).chain([None]) {
            let rename = rename_from(from, &*survivor);
            let outcome = client(dying_at(step, &rows), grace_ms).commit_one(&rename);
            let renamed = step > 3;
            assert_eq!(outcome, if renamed { Ok(Outcome::Applied) } else { lost() });
            if let Some(reader) = reader {
                assert_eq!(reader(&*survivor), [names()[from ^ usize::from(renamed)].clone()], "step {step}");
            }
            assert_renamed(renamed, from, &rows);
        }
    }
}

#[test]
fn a_step_that_fails_may_land_at_once_or_late_or_never() {
    let folder = tempfile::tempdir().unwrap();
    let rows = sqlite(folder.path());
    for (step, from) in (0..STEPS).flat_map(|step| [(step, 0), (step, 1)]) {
        for lands in ["at once", "late", "after tidy", "never"] {
            let rename = rename_from(from, &*client(sound(&rows), 0));
            let delayed = Arc::new(Mutex::new(Commit::default()));
            let kept = delayed.clone();
            let below = narrow(&rows, move |n, commit, rows| {
                match lands {
                    _ if n != step => return rows.commit_one(commit),
                    "at once" => drop(rows.commit_one(commit)),
                    "never" => {}
                    _ => *kept.lock() = commit.clone(),
                }
                lost()
            });
            let renamed = step > 3 || (step == 3 && lands == "at once");
            assert_eq!(client(below, 0).commit_one(&rename), if renamed { Ok(Outcome::Applied) } else { lost() });
            if lands == "after tidy" {
                tidied(&rows);
            }
            rows.commit_one(&delayed.lock()).unwrap();
            assert_renamed(renamed, from, &rows);
        }
    }
}

#[test]
fn an_owner_that_pauses_before_any_step_wins_or_loses_whole() {
    let folder = tempfile::tempdir().unwrap();
    let rows = sqlite(folder.path());
    for (step, rival_writes) in (0..STEPS).flat_map(|step| [(step, false), (step, true)]) {
        let rival = client(sound(&rows), 0);
        let rename = rename_from(0, &*rival);
        let below = narrow(&rows, move |n, commit, rows| {
            if n == step && rival_writes {
                put(&*rival, &names()[0], b"unchecked");
            } else if n == step {
                rival.tidy(false).unwrap();
            }
            rows.commit_one(commit)
        });
        let outcome = client(below, 0).commit_one(&rename).unwrap();
        assert_eq!(outcome == Outcome::Conflict, rival_writes && step <= 3, "step {step}");
        if rival_writes {
            let left = tidied(&rows);
            assert_eq!(left[0], (names()[0].clone(), Bytes::from("unchecked")));
            assert_eq!(left.len(), if outcome == Outcome::Applied { 3 } else { 1 });
        } else {
            assert_renamed(true, 0, &rows);
        }
    }
}

#[test]
fn readers_neither_wait_for_a_live_owner_nor_abort_it() {
    let folder = tempfile::tempdir().unwrap();
    let rows = sqlite(folder.path());
    let reader = client(sound(&rows), 0);
    let rename = rename_from(0, &*reader);
    let below = narrow(&rows, move |n, commit, rows| {
        READERS[..3].iter().for_each(|read| assert_eq!(read(&*reader), [names()[usize::from(n > 3)].clone()]));
        rows.commit_one(commit)
    });
    assert_eq!(client(below.clone(), 5000).commit_one(&rename), Ok(Outcome::Applied));
    assert_eq!(below.commits.load(SeqCst), STEPS);
}

#[test]
fn intents_for_absent_rows_do_not_shorten_a_range() {
    let folder = tempfile::tempdir().unwrap();
    let rows = sqlite(folder.path());
    (20..24).for_each(|i| put(&*rows, &key(1, &[1, i]), b"there"));
    let checks = Vec::from_iter((0..20).map(|i| (key(1, &[1, i]), None)));
    let commit = Commit { checks, writes: vec![(key(2, b"\x01home"), USER)], urgent: false };
    assert_eq!(client(dying_at(2, &rows), 5000).commit_one(&commit), lost());
    for (limit, count) in [(1, 1), (3, 3), (9, 4)] {
        let found = client(sound(&rows), 0).range(&Range::under(key(1, &[1]), limit)).unwrap();
        assert_eq!(found, Vec::from_iter((20..20 + count).map(|i| (key(1, &[1, i]), Bytes::from("there")))));
    }
}

#[test]
fn a_value_that_looks_like_an_intent_is_only_a_value() {
    let folder = tempfile::tempdir().unwrap();
    let rows = sqlite(folder.path());
    let store = client(sound(&rows), 0);
    assert_eq!(client(dying_at(3, &rows), 0).commit_one(&rename_from(0, &*store)), lost());
    let intent = rows.get_one(&names()[0]).unwrap().unwrap();
    for len in 0..=intent.len() {
        let value = intent.slice(..len);
        names().iter().for_each(|name| put(&*store, name, &value));
        let same = Vec::from(names().map(|name| (name, Some(value.clone()))));
        assert_eq!(
            store.commit_one(&Commit { checks: same.clone(), writes: same, urgent: false }),
            Ok(Outcome::Applied)
        );
        assert_eq!(store.get(&names()), Ok(vec![Some(value.clone()); 2]));
        assert_eq!(store.walk(&Walk::new(0, vec![1])).unwrap().items, names().map(|name| (name, value.clone())));
    }
}

#[test]
fn a_full_store_takes_urgent_commits_and_holds_no_rows_for_others() {
    let folder = tempfile::tempdir().unwrap();
    let rows = sqlite(folder.path());
    let full = || Err(Error::Full("no room".into()));
    for (full_from, urgent) in (0..4).flat_map(|step| [(step, false), (step, true)]) {
        let rename = Commit { urgent, ..rename_from(0, &*client(sound(&rows), 0)) };
        let below = narrow(
            &rows,
            move |n, commit, rows| if n < full_from || commit.urgent { rows.commit_one(commit) } else { full() },
        );
        assert_eq!(client(below, 0).commit_one(&rename), if urgent { Ok(Outcome::Applied) } else { full() });
        assert_eq!(rows.tracked(0, KIND, None).unwrap().items, []);
        assert_renamed(urgent, 0, &rows);
    }
}

#[test]
fn round_trips_are_few_and_shared_by_a_batch() {
    let folder = tempfile::tempdir().unwrap();
    let below = sound(&sqlite(folder.path()));
    let store = client(below.clone(), 500);
    let trips = || below.round_trips.swap(0, SeqCst);
    put(&*store, &names()[0], b"user");
    assert_eq!(trips(), 1);
    for reader in &READERS[1..3] {
        assert_eq!((reader(&*store).len(), trips()), (1, 1));
    }
    assert_eq!((store.get_one(&names()[0]), trips()), (Ok(USER), 1));
    let batch = Vec::from_iter((10..110).map(|hash| Commit {
        checks: vec![(names()[0].clone(), USER), (key(hash, b"\x01new"), None)],
        writes: vec![(key(hash, b"\x01new"), USER)],
        urgent: false,
    }));
    assert_eq!((store.commit(&batch), trips()), (vec![Ok(Outcome::Applied); 100], 4));
    let rename = rename_from(0, &*store);
    assert_eq!(store.commit(&[rename.clone(), rename]), [Ok(Outcome::Applied), Ok(Outcome::Conflict)]);
}

/// Each commit moves a coin between two accounts while it checks a third. A lost, torn or repeated one shows in the sums.
#[test]
fn racing_clients_with_failures_keep_every_balance() {
    let folder = tempfile::tempdir().unwrap();
    let rows = sqlite(folder.path());
    let accounts = Vec::from_iter((0..6).map(|i| key(i % 4, &[1, i as u8])));
    let amount =
        |value: &Option<Bytes>| value.as_ref().map_or(0, |value| i64::from_be_bytes(value[..].try_into().unwrap()));
    let stored = |amount: i64| (amount != 0).then(|| Bytes::copy_from_slice(&amount.to_be_bytes()));
    let trade = |seed: u64| {
        let (faults, failing) = (Mutex::new(fastrand::Rng::with_seed(seed)), Arc::new(AtomicBool::new(false)));
        let enabled = failing.clone();
        let below = narrow(&rows, move |_, commit, rows| match faults.lock().u8(..30) {
            0 if enabled.load(SeqCst) => lost(),
            1 if enabled.load(SeqCst) => rows.commit_one(commit).and(lost()),
            _ => rows.commit_one(commit),
        });
        let (store, mut random, mut moved) = (client(below, seed % 2 * 20), fastrand::Rng::with_seed(seed), [0; 6]);
        for turn in 0..150 {
            let mut order = [0, 1, 2, 3, 4, 5];
            random.shuffle(&mut order);
            let keys = Vec::from_iter(order[..3].iter().map(|&i| accounts[i].clone()));
            let checks = Vec::from_iter(keys.iter().cloned().zip(store.get(&keys).unwrap()));
            let writes =
                checks.iter().zip([-1, 1]).map(|((key, old), change)| (key.clone(), stored(amount(old) + change)));
            let receipt = key(random.u32(..5), &[2, seed as u8, turn]);
            let writes = writes.chain([(receipt.clone(), USER)]).collect();
            failing.store(true, SeqCst);
            let outcome = store.commit_one(&Commit { checks, writes, urgent: false });
            failing.store(false, SeqCst);
            let applied = store.get_one(&receipt).unwrap().is_some();
            assert!(outcome.is_err() || applied == (outcome == Ok(Outcome::Applied)));
            moved[order[0]] -= i64::from(applied);
            moved[order[1]] += i64::from(applied);
            if turn % 50 == 0 {
                store.tidy(false).unwrap();
            }
        }
        moved
    };
    let moved = std::thread::scope(|scope| {
        [1, 2, 3, 4].map(|seed| scope.spawn(move || trade(seed))).map(|t| t.join().unwrap())
    });
    assert!(tidied(&rows).len() > 20);
    assert_eq!(
        rows.get(&accounts).unwrap(),
        Vec::from_iter((0..6).map(|i| stored(moved.iter().map(|by| by[i]).sum())))
    );
}
