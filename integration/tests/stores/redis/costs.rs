//! Memory, round trips, and the spread over a cluster, with rows of the sizes that the filer writes.

use std::ops::Range as Span;

use bytes::Bytes;
use vastfs::store::{Commit, Key, Outcome, Range, Store};

use super::conformance::{key, put};
use super::{create, open};
use crate::servers::redis::{Cluster, Proxy, Server};

const TARGET_BYTES_PER_ENTRY: u64 = 135;

fn row(user: u32, kind: u8, number: u32, key_bytes: usize) -> Key {
    let mut row = [&[kind], &number.to_be_bytes()[..]].concat();
    row.resize(key_bytes, b'n');
    key(fastrand::Rng::with_seed(user.into()).u32(..), &row)
}

fn filler(bytes: usize) -> Option<Bytes> {
    Some(vec![0xaa; bytes].into())
}

fn file_rows(user: u32, number: u32) -> [(Key, Option<Bytes>); 2] {
    [(row(user, 2, number, 12), filler(6)), (row(user, 3, number, 5), filler(52))]
}

fn commit_all(store: &dyn Store, numbers: Span<u32>, writes: impl Fn(u32) -> Vec<(Key, Option<Bytes>)>) {
    for batch in Vec::from_iter(numbers).chunks(500) {
        let commits = Vec::from_iter(batch.iter().map(|&i| Commit { writes: writes(i), ..Commit::default() }));
        assert!(store.commit(&commits).iter().all(|outcome| *outcome == Ok(Outcome::Applied)));
    }
}

/// Each is two entries: a directory, and a file in it.
fn add_users(store: &dyn Store, users: u32) {
    commit_all(store, 0..users, |user| {
        [[(row(user, 1, user, 34), filler(6)), (row(user, 3, 0, 5), filler(42))], file_rows(user, 1)].concat()
    });
}

/// The benchmark's mix: some users have a second file, one has very many, and the inbox has been filled and drained.
fn assert_memory_is_within_target(users: u32) {
    let mut server = Server::start();
    let (spread, crowded) = (users * 3 / 20, users / 4);
    add_users(&*open(&server.url()), users);
    commit_all(&*open(&server.url()), 0..spread, |user| file_rows(user, 2).into());
    commit_all(&*open(&server.url()), 0..crowded, |number| file_rows(0, number + 3).into());
    for content in [filler(300), None] {
        commit_all(&*open(&server.url()), 0..10_000, |user| vec![(row(user, 0xf0, 1, 13), content.clone())]);
    }
    server.restart();
    let bytes = open(&server.url()).stored_bytes().unwrap().unwrap() / u64::from(2 * users + spread + crowded);
    println!("{bytes} bytes for each entry, at {users} users");
    assert!((80..=TARGET_BYTES_PER_ENTRY).contains(&bytes), "{bytes}");
}

#[test]
fn memory_is_within_target_at_20_000_users() {
    assert_memory_is_within_target(20_000);
}

#[test]
#[ignore = "takes a few minutes"]
fn memory_is_within_target_at_a_million_users() {
    assert_memory_is_within_target(1_000_000);
}

#[test]
fn users_spread_evenly_over_three_masters() {
    let cluster = Cluster::start();
    add_users(&*open(&cluster.url()), 30_000);
    let memory = |node: &Server| node.info::<f64>("used_memory") - node.info::<f64>("used_memory_startup");
    let commands = |node: &Server| node.info::<f64>("total_commands_processed");
    for figure in [memory, commands] {
        let figures = Vec::from_iter(cluster.nodes.iter().map(figure));
        let mean = figures.iter().sum::<f64>() / 3.0;
        println!("{figures:?}");
        assert!(figures.iter().all(|figure| (figure / mean - 1.0).abs() < 0.1), "{figures:?}");
    }
}

#[test]
fn a_call_is_one_round_trip_and_a_sync_is_none() {
    let server = Server::start();
    let proxy = Proxy::before(&server);
    let store = open(&proxy.url());
    let keys = Vec::from_iter((0..20).map(|user| row(user, 1, 0, 5)));
    let before = proxy.round_trips();
    store.commit(&Vec::from_iter(keys.iter().map(|key| create(key.clone(), b"value"))));
    assert_eq!(store.get(&keys), Ok(vec![Some("value".into()); 20]));
    let ranges = Vec::from_iter(keys.iter().map(|key| Range::under(key.clone(), 9)));
    assert_eq!(store.ranges(&ranges).unwrap().concat().len(), 20);
    assert_eq!(store.tracked(0, 0xf0, None).unwrap().items, []);
    let spanning = Commit { writes: keys.into_iter().map(|key| (key, None)).collect(), checks: vec![], urgent: true };
    assert_eq!(store.commit_one(&spanning), Ok(Outcome::Applied));
    store.sync().unwrap();
    assert_eq!(proxy.round_trips() - before, 5);
}

#[test]
#[ignore = "prints the server's time for typical calls"]
fn server_time() {
    let server = Server::start();
    let store = open(&server.url());
    add_users(&*store, 20_000);
    let report = |what: &str, call: &dyn Fn(u32)| {
        server.ask::<()>("CONFIG RESETSTAT");
        let cpu = || server.info::<f64>("used_cpu_user") + server.info::<f64>("used_cpu_sys");
        let before = cpu();
        (0..2000).for_each(call);
        let scripts: String = server.info("cmdstat_evalsha");
        println!("{what}: {:.0} µs of CPU in all; {scripts}", (cpu() - before) * 500.0);
    };
    report("get", &|user| assert!(store.get_one(&row(user, 3, 0, 5)).unwrap().is_some()));
    report("range", &|user| assert!(store.range(&Range::under(row(user, 3, 0, 1), 64)).unwrap().len() > 1));
    report("put", &|user| put(&*store, &row(user, 3, 1, 5), &[1; 52]));
    for (number, inbox_bytes) in [(2, 0), (3, 8 << 10), (4, 100 << 10)] {
        report(&format!("create with {inbox_bytes} bytes"), &|user| {
            let mut writes = Vec::from(file_rows(user, number));
            let mut checks = Vec::from_iter(writes.iter().map(|(key, _)| (key.clone(), None)));
            checks.push((row(user, 3, 0, 5), filler(42)));
            let (kind, value_bytes) = if inbox_bytes == 0 { (3, 42) } else { (0xf0, inbox_bytes) };
            writes.push((row(user, kind, 0, if kind == 3 { 5 } else { 10 + number as usize }), filler(value_bytes)));
            assert_eq!(store.commit_one(&Commit { checks, writes, urgent: false }), Ok(Outcome::Applied));
        });
    }
}
