//! When a process trusts its lease, and when it lets others go ahead.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use vastfs::error::Error;
use vastfs::filer::rows::{LeaseRow, Process};
use vastfs::filer::{Options, Volume};
use vastfs::store::Commit;

use super::client::Client;
use super::fence::Pair;
use super::tap::Wire;
use crate::servers::eventually;
use crate::volume::{StoreKind::Sqlite, TestVolume};

/// Beside it, a writer caches as if it were alone.
fn open_reader(volume: &TestVolume, wire: &Wire) -> Volume {
    Volume::open_with(volume.settings(), Options::default(), |store| wire.tap(store)).unwrap()
}

/// Another that returns would not wait for it, since it has acknowledged nothing.
#[test]
fn a_process_that_returns_is_not_alone_until_it_has_acknowledged_an_epoch() {
    let Pair { writer, other, wire, volume: _volume } = Pair::new(Sqlite);
    let held = writer.state();
    wire.set_cut(true);
    other.revoke(&writer);
    other.close().unwrap();
    wire.set_cut(false);
    eventually("it has a new lease", || writer.state().lease != held.lease);
    assert!(writer.state().others.is_empty() && writer.state().other_writers && !writer.state().alone);
    drop(held);
    eventually("it is alone", || writer.state().alone);
    writer.close().unwrap();
}

#[test]
fn a_lease_that_is_known_to_be_lost_is_not_trusted() {
    let (volume, wire) = (TestVolume::new(Sqlite), Wire::default());
    let (writer, reader) = (wire.open(&volume), open_reader(&volume, &Wire::default()));
    wire.set_full(true);
    reader.revoke(&writer);
    eventually("it has failed to take a new lease", || writer.state().other_writers);
    assert!(matches!(writer.confirmed_state(), Err(Error::Full(_))));
    wire.set_full(false);
    writer.mkdir("/after").unwrap();
}

/// Others count from that write too, and a mount's kernel may keep a name for the other 10 of their 15 seconds.
#[test]
fn trust_ends_five_seconds_after_the_last_sign_of_life() {
    let Pair { writer, other, wire, .. } = &Pair::new(Sqlite);
    let row = || other.store.get_one(&writer.state().lease.seat_key()).unwrap();
    let (mut seen, mut seen_at) = (row(), Instant::now());
    // It goes on reading the roster meanwhile.
    thread::sleep(Duration::from_millis(500));
    wire.set_cut(true);
    eventually("its row has not changed for five seconds", || {
        let (age, now) = (seen_at.elapsed(), row());
        let is_same = now == seen;
        if !is_same {
            (seen, seen_at) = (now, Instant::now());
        }
        is_same && age > Duration::from_secs(5)
    });
    assert!(writer.confirmed_state().is_err());
}

#[test]
fn a_full_disk_that_keeps_a_dead_lease_stops_no_read() {
    let Pair { writer, other, wire, volume: _volume } = Pair::new(Sqlite);
    let (store, lease) = (other.store.clone(), other.state().lease);
    let row = LeaseRow::decode(&store.get_one(&lease.seat_key()).unwrap().unwrap()).unwrap();
    other.close().unwrap();
    eventually("it is alone", || writer.state().alone);
    wire.set_full(true);
    let dead = LeaseRow { process: Process { boot: "earlier".into(), ..row.process.clone() }, ..row };
    let writes = vec![(lease.seat_key(), Some(dead.encode().into()))];
    store.commit_one(&Commit { writes, ..Commit::default() }).unwrap();
    eventually("it has failed to revoke the lease", || writer.state().others == [lease]);
    assert!(writer.exists("/big"));
    wire.set_full(false);
    eventually("it is alone again", || writer.state().alone);
    writer.close().unwrap();
}

#[test]
fn a_writer_joins_only_once_the_first_has_dropped_what_it_cached() {
    let volume = TestVolume::new(Sqlite);
    let (first, asked, has_dropped) = (volume.open(), Arc::new(AtomicU32::new(0)), Arc::new(AtomicBool::new(false)));
    let (count, answer) = (asked.clone(), has_dropped.clone());
    first.on_shared(move || {
        count.fetch_add(1, SeqCst);
        answer.load(SeqCst)
    });
    thread::scope(|scope| {
        let joining = scope.spawn(|| volume.open());
        eventually("it has been asked again", || asked.load(SeqCst) > 3 || joining.is_finished());
        assert!(!joining.is_finished());
        has_dropped.store(true, SeqCst);
        joining.join().unwrap().close().unwrap();
    });
}

/// The thread that renews the lease waits too, when it has appends to commit.
#[test]
#[ignore = "waits for a lease to expire"]
fn a_process_that_returns_revokes_a_silent_one_while_all_its_work_waits() {
    let (volume, wire, readers_wire) = (TestVolume::new(Sqlite), Wire::default(), Wire::default());
    let writer = wire.open(&volume);
    let reader = open_reader(&volume, &readers_wire);
    let (filer, lease) = (Arc::downgrade(&writer), writer.state().lease);
    writer.on_shared(move || {
        filer.upgrade().is_none_or(|filer| filer.state().lease != lease && filer.confirmed_state().is_ok())
    });
    wire.set_cut(true);
    reader.revoke(&writer);
    readers_wire.set_cut(true);
    wire.set_cut(false);
    eventually("it has a new lease", || writer.state().lease != lease);
    writer.mkdir("/after").unwrap();
}
