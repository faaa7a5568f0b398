//! A store that fails at each call of an operation in turn, before it acts or after.

use std::sync::Arc;
use std::time::Duration;

use vastfs::error::{Error, Result};
use vastfs::filer::rows::{Ino, kind};
use vastfs::filer::{Changes, Filer, INBOX_FILE_BYTES, LockKind, Position, Rename, Scan, Volume, XattrMode};
use vastfs::store::spanning::Spanning;
use vastfs::store::{Backend, redis};

use super::client::{Client, noise, record, try_lock};
use super::tap::{Fate, Wire, options, under};
use crate::servers::eventually;
use crate::volume::{StoreKind, TestVolume};

/// Gets the path of a user's folder, as [`furnish`] leaves it.
type Operation = fn(&Arc<Filer>, &str) -> Result<()>;

fn write(filer: &Arc<Filer>, at: &str, position: Position, bytes: &[u8]) -> Result<()> {
    let handle = filer.open_file(at)?;
    handle.write(position, bytes, false)?;
    handle.flush()
}

const OPERATIONS: &[(&str, Operation)] = &[
    ("read", |filer, user| filer.cat(&format!("{user}/file")).map(|found| assert_eq!(found, b"text"))),
    ("read spans", |filer, user| filer.cat(&format!("{user}/dir/split")).map(|found| assert_eq!(found.len(), 91))),
    ("list", |filer, user| filer.ls(user).map(|found| assert_eq!(found, ["dir", "file"]))),
    ("rmdir", |filer, user| match filer.rmdir(&format!("{user}/dir")) {
        Err(Error::NotEmpty) => Ok(()),
        other => Err(other.unwrap_err()),
    }),
    ("mkdir", |filer, user| filer.mkdir(&format!("{user}/new")).map(drop)),
    ("link", |filer, user| filer.ln(&format!("{user}/file"), &format!("{user}/dir/link"))),
    ("unlink", |filer, user| filer.rm(&format!("{user}/dir/split"))),
    ("replace", |filer, user| filer.mv(&format!("{user}/file"), &format!("{user}/dir/split"), Rename::Replace)),
    ("exchange", |filer, user| filer.mv(&format!("{user}/file"), &format!("{user}/dir"), Rename::Exchange)),
    ("append", |filer, user| write(filer, &format!("{user}/file"), Position::End, b"more")),
    ("overwrite", |filer, user| write(filer, &format!("{user}/dir/split"), Position::At(1), b"more")),
    ("stage", |filer, user| write(filer, &format!("{user}/file"), Position::At(2), &vec![7; INBOX_FILE_BYTES + 1])),
    ("truncate", |filer, user| {
        let changes = Changes { size: Some(15), ..Changes::default() };
        filer.change(filer.node(&format!("{user}/dir/split"))?.ino, &changes).map(drop)
    }),
    ("xattr", |filer, user| {
        let ino = filer.node(user)?.ino;
        filer.transact(|txn| txn.set_xattr(ino, b"user.long", Some(&[1; 500]), XattrMode::Create)).map(drop)
    }),
    ("pack", |filer, _| filer.drain_inbox()),
];

fn furnish(filer: &Arc<Filer>, user: &str) {
    filer.mkdir(user).unwrap();
    filer.mkdir(&format!("{user}/dir")).unwrap();
    filer.put(&format!("{user}/file"), b"text").unwrap();
    let split = filer.create(&format!("{user}/dir/split")).unwrap();
    (0..10).for_each(|n| _ = split.write(Position::At(10 * n), b"x", false).unwrap());
    split.flush().unwrap();
}

/// All that users can see at a path and below it, but for times and numbers.
fn look(filer: &Arc<Filer>, at: &str) -> Vec<Vec<u8>> {
    let node = filer.node(at).unwrap();
    let total = node.directory().map(|dir| dir.total);
    let mut seen = vec![format!("{} {:?} {total:?}", node.link_count(), node.inode.xattrs).into_bytes()];
    if !node.is_directory() {
        return [seen, vec![filer.cat(at).unwrap()]].concat();
    }
    for name in filer.ls(at).unwrap() {
        seen.extend(look(filer, &format!("{at}/{name}")));
        seen.push(name.into());
    }
    seen
}

fn failing_at(call: usize, fate: Fate) -> impl Fn(usize, &[vastfs::store::Commit]) -> Fate {
    move |n, _| if n == call { fate } else { Fate::Passes }
}

fn happens_wholly_or_fails(has_company: bool) {
    let volume = TestVolume::new(StoreKind::Sqlite);
    let (filer, _company) = (Wire::default().open(&volume), has_company.then(|| volume.open()));
    let mut users = Vec::new();
    for (name, operation) in OPERATIONS {
        let mut attempt = |call, fate| {
            let user = format!("/big/{}", users.len());
            furnish(&filer, &user);
            let before = look(&filer, &user);
            filer.forget_cached_rows();
            let (result, calls) = under(failing_at(call, fate), || operation(&filer, &user));
            let after = look(&filer, &user);
            users.push((user, after.clone()));
            (result, calls, before, after)
        };
        let (result, calls, before, done) = attempt(0, Fate::Passes);
        assert_eq!(result, Ok(()), "{name}");
        for (call, fate) in (0..calls).flat_map(|call| [(call, Fate::NeverArrives), (call, Fate::LosesItsAnswer)]) {
            let (result, _, _, after) = attempt(call, fate);
            assert!(matches!(result, Ok(()) | Err(Error::Io(_))), "{name}, call {call} {fate:?}: {result:?}");
            assert!(after == done || (after == before && result.is_err()), "{name}, call {call} {fate:?}");
        }
    }
    eventually("no work is left", || {
        filer.drain_inbox().and(filer.adopt_claims()).and(filer.reap_orphans(Duration::ZERO)).unwrap();
        (kind::INBOX..=kind::CLAIM).all(|kind| filer.tracked(kind).is_empty())
    });
    filer.forget_cached_rows();
    users.iter().for_each(|(user, seen)| assert!(look(&filer, user) == *seen, "{user}"));
}

#[test]
fn an_operation_happens_wholly_or_fails_when_alone() {
    happens_wholly_or_fails(false);
}

#[test]
fn an_operation_happens_wholly_or_fails_in_company() {
    happens_wholly_or_fails(true);
}

#[test]
fn a_flush_that_failed_is_tried_again_or_goes_on_failing() {
    let volume = TestVolume::new(StoreKind::Sqlite);
    let wire = Wire::default();
    let filer = wire.open(&volume);
    let [small, large] = ["/small", "/large"].map(|path| filer.create(path).unwrap());
    small.write(Position::At(0), b"text", false).unwrap();
    large.write(Position::At(0), &noise(1, INBOX_FILE_BYTES + 1), false).unwrap();
    wire.set_cut(true);
    let flushed = [small.flush(), large.flush()];
    assert!(matches!(filer.ls("/"), Err(Error::Io(_))) && matches!(filer.node("/big/nobody"), Err(Error::Io(_))));
    wire.set_cut(false);
    // The background may have flushed either before the cut.
    assert_eq!((small.flush(), filer.cat("/small").unwrap()), (Ok(()), b"text".into()));
    assert_eq!(large.flush().is_ok(), flushed[1].is_ok());
    assert_eq!(filer.cat("/large").unwrap().len(), if flushed[1].is_ok() { INBOX_FILE_BYTES + 1 } else { 0 });
}

#[test]
fn an_unlock_that_failed_happens_later_but_ends_no_newer_lock() {
    let volume = TestVolume::new(StoreKind::Sqlite);
    let filer = Wire::default().open(&volume);
    let handle = filer.create("/file").unwrap();
    let fail_to_unlock = |start, end| {
        let unlock = || try_lock(&handle, record(1, LockKind::Unlock, start, end));
        assert!(under(|_, _| Fate::NeverArrives, unlock).0.is_err());
    };
    let is_free = |at| handle.test_lock(&record(2, LockKind::Shared, at, at)).unwrap().is_none();
    for _ in 0..10 {
        try_lock(&handle, record(1, LockKind::Exclusive, 0, 1)).unwrap();
        fail_to_unlock(0, 1);
        try_lock(&handle, record(1, LockKind::Exclusive, 0, 0)).unwrap();
        eventually("the unlock has happened", || is_free(1));
        assert!(!is_free(0));
    }
}

/// The tap lies below the protocol for commits across partitions, so it sees each step of that.
#[test]
fn a_death_after_any_step_of_a_rename_on_redis_cluster_leaves_the_user_under_one_name() {
    let volume = TestVolume::new(StoreKind::Cluster);
    let Backend::Redis(cluster) = &volume.settings().stores[0].backend else { unreachable!() };
    let stepwise = Arc::new(Spanning::new(Wire::default().tap(redis::open(cluster).unwrap()), Duration::ZERO));
    let dying = Volume::open_with(volume.settings(), options(), |_| stepwise.clone()).unwrap();
    let survivor = volume.open();
    let (big, mut users, mut outcomes) = (survivor.node("/big").unwrap().ino, Vec::<Ino>::new(), Vec::new());
    for step in 0.. {
        let (old, new) = (format!("/big/old{step}"), format!("/big/new{step}"));
        users.push(dying.mkdir(&old).unwrap().ino);
        dying.put(&format!("{old}/file"), b"text").unwrap();
        let rule = move |n, _: &[_]| if n < step { Fate::Passes } else { Fate::NeverArrives };
        let (result, calls) = under(rule, || dying.mv(&old, &new, Rename::NoReplace));
        let is_renamed = survivor.exists(&new);
        assert!(survivor.exists(&old) != is_renamed && (is_renamed || result.is_err()), "step {step}");
        let (name, free) = if is_renamed { (&new, &old) } else { (&old, &new) };
        assert_eq!(survivor.cat(&format!("{name}/file")).unwrap(), b"text");
        survivor.mv(name, free, Rename::NoReplace).unwrap();
        outcomes.push(is_renamed);
        if calls <= step {
            break;
        }
    }
    assert!(outcomes.len() > 4 && !outcomes[0] && outcomes.last() == Some(&true), "{outcomes:?}");
    let mut scan = Scan::new(&survivor, big, (0, 1)).unwrap();
    let named = std::iter::from_fn(|| scan.next_page(&survivor).unwrap()).flatten();
    let mut named = Vec::from_iter(named.map(|(_, entry)| entry.ino));
    named.sort();
    users.sort();
    assert_eq!(named, users);
}
