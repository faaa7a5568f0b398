//! Whole processes under faults: killed, cut off from power, refused a sync, or paused. `integration/faults` runs the
//! long form.

mod disk;
mod fixture;
mod journal;
mod paused;
mod rounds;
mod syncs;
mod writer;

use crate::on_stores;
use crate::volume::StoreKind::{self, Cluster, Redis, Sqlite};
use rounds::{Fault, Tally, Trial};

/// The seed fixes what the writers do, but not how the processes interleave.
fn seed() -> u64 {
    std::env::var("VASTFS_SEED").map_or(1, |text| text.parse().expect("VASTFS_SEED is a number"))
}

fn survive(store: StoreKind, fault: Fault, seed: u64, rounds: usize) -> Tally {
    let outcome = Trial::new(store, fault, seed).run(rounds);
    outcome.unwrap_or_else(|verdict| panic!("{fault:?} on {store:?} with seed {seed}: {verdict}"))
}

fn a_few_kills(store: StoreKind) {
    let tally = survive(store, Fault::Kill, seed(), 4);
    assert!(tally.steps > 0 && tally.puts > 0 && tally.snapshots_read > 0, "{tally:?}");
    assert!(tally.compactions > 0 || store == Cluster, "{tally:?}");
}
on_stores!(a_few_kills: sqlite = Sqlite, redis = Redis, cluster = Cluster);

#[test]
fn a_few_power_cuts() {
    let tally = survive(Sqlite, Fault::PowerCut, seed(), 4);
    assert!(tally.steps > 0 && tally.puts > 0, "{tally:?}");
}

#[test]
#[ignore = "takes minutes; run integration/faults"]
fn five_hundred_kills_and_a_hundred_power_cuts() {
    let kills = [Sqlite, Redis, Cluster].repeat(4).into_iter().take(10).map(|store| (store, Fault::Kill, 50));
    let volumes = kills.chain([(Sqlite, Fault::PowerCut, 25); 4]);
    std::thread::scope(|scope| {
        for ((store, fault, rounds), seed) in volumes.zip(seed()..) {
            scope.spawn(move || println!("{fault:?} on {store:?}: {:?}", survive(store, fault, seed, rounds)));
        }
    });
}
