//! What is measured: this process's requests and inbox, and the volume's packs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

use crate::error::Result;
use crate::filer::rows::PackState;
use crate::filer::{Filer, compact};

/// However often it is scraped, a process reads the packs' rows no more often than this.
const FRESH_FOR: Duration = Duration::from_secs(5);

type ByOperation<M> = Family<[(&'static str, &'static str); 1], M, fn() -> M>;
/// A name, a description and a value.
type Reading = (&'static str, &'static str, u64);

pub struct Readings {
    filer: Arc<Filer>,
    latencies: ByOperation<Histogram>,
    faults: ByOperation<Counter>,
    /// When the store last answered, and what it said.
    volume: Mutex<Option<(Instant, Vec<Reading>)>>,
    refreshing: Mutex<()>,
}

impl Readings {
    pub fn new(filer: Arc<Filer>) -> Self {
        // From 4 µs to 17 s.
        let latencies = ByOperation::new_with_constructor(|| Histogram::new(exponential_buckets(4e-6, 4.0, 12)));
        Self { filer, latencies, faults: Family::default(), volume: Mutex::default(), refreshing: Mutex::default() }
    }

    pub fn observe(&self, operation: &'static str, took: Duration, is_fault: bool) {
        let label = [("operation", operation)];
        self.latencies.get_or_create(&label).observe(took.as_secs_f64());
        // The series exists from the first request, so that its first fault shows as a rise.
        let faults = self.faults.get_or_create(&label);
        if is_fault {
            faults.inc();
        }
    }

    /// Reads the volume's gauges again if they are due. It waits for the store, but only in one thread at a time.
    pub fn refresh(&self) {
        let Some(_alone) = self.refreshing.try_lock() else { return };
        if self.volume.lock().as_ref().is_some_and(|(at, _)| at.elapsed() < FRESH_FOR) {
            return;
        }
        match self.read_volume() {
            Ok(readings) => *self.volume.lock() = Some((Instant::now(), readings)),
            Err(error) => log::debug!("reading the volume's metrics: {error}"),
        }
    }

    fn read_volume(&self) -> Result<Vec<Reading>> {
        let (space, mut unordered, mut retired, mut damaged) = (compact::space(&self.filer)?, 0, 0, 0);
        compact::each_pack(&self.filer, |_, row| {
            match row.state {
                PackState::InUse => unordered += if row.order.is_none() { row.stored_bytes() } else { 0 },
                PackState::Retired(_) => retired += 1,
                PackState::Damaged => damaged += 1,
            }
            Ok(())
        })?;
        let mut readings = vec![
            ("packs", "Packs in the volume", space.packs),
            ("logical_bytes", "Content in packs, history included", space.logical_bytes),
            ("stored_bytes", "What the packs take", space.stored_bytes),
            ("deduplication_saved_bytes", "Saved by keeping equal content once", space.saved_by_deduplication),
            ("compression_saved_bytes", "Saved by compression", space.saved_by_compression),
            ("compaction_garbage_bytes", "Stored bytes that no file needs", space.garbage_bytes),
            ("compaction_unordered_bytes", "Packs that are still in the order of their arrival", unordered),
            ("compaction_retired_packs", "Packs that wait to be deleted", retired),
            ("compaction_damaged_packs", "Packs in which compaction has met damage", damaged),
        ];
        let free = self.filer.packs.root.space()?;
        readings.extend(free.map(|space| ("data_free_bytes", "Room in the data root", space.free_bytes)));
        Ok(readings)
    }

    /// The text of a scrape. It does not wait for the store.
    pub fn encode(&self) -> String {
        let (mut registry, state) = (Registry::with_prefix("vastfs"), self.filer.state());
        registry.register("request_seconds", "The time taken to answer requests", self.latencies.clone());
        registry.register("request_faults", "Requests that failed for a fault of the volume", self.faults.clone());
        let role = self.filer.options.role.clone();
        let labels = [("role", role), ("volume", state.volume.id.to_string()), ("pid", std::process::id().to_string())];
        registry.register("process", "Which process this is", Info::new(labels));
        let (rows, bytes) = self.filer.inbox_size();
        let mut readings = vec![
            ("inbox_rows", "Rows that this process has yet to pack", rows as u64),
            ("inbox_bytes", "Content that this process has yet to pack", bytes as u64),
            ("processes", "Processes that have the volume open", state.others.len() as u64 + 1),
        ];
        if let Some((at, volume)) = &*self.volume.lock() {
            readings.push(("readings_age_seconds", "The age of the figures on packs", at.elapsed().as_secs()));
            readings.extend(volume);
        }
        for (name, help, value) in readings {
            registry.register(name, help, ConstGauge::new(value));
        }
        let mut out = String::new();
        text::encode(&mut out, &registry).expect("writing to a string does not fail");
        out
    }
}
