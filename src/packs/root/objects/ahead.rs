//! Read-ahead. Reads that move forward through a pack form a *run*; a long enough run fetches ahead of itself, by no
//! more than it has read so far. All that is fetched ahead shares one budget, and a run that finds it spent does without.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use object_store::path::Path;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::bucket::Bucket;

const BUDGET_BYTES: u64 = 64 << 20;
const MAX_WINDOW_BYTES: u64 = 16 << 20;
const MIN_CHUNK_BYTES: u64 = 128 << 10;
const MAX_RUNS: usize = 512;
/// What a request costs, as bytes that could have been sent in its time. It lets many small reads make a run too.
const REQUEST_BYTES: u64 = 16 << 10;
const THRESHOLD_BYTES: u64 = 256 << 10;
/// A run may skip this much, as compaction does over dead blobs.
const GAP_BYTES: u64 = 128 << 10;
const IDLE: Duration = Duration::from_secs(10);
const IDLE_WHEN_SHORT: Duration = Duration::from_secs(1);

struct Chunk {
    range: Range<u64>,
    /// `None` if the request failed.
    bytes: OnceLock<Option<Bytes>>,
    _budget: OwnedSemaphorePermit,
}

struct Run {
    pack: Path,
    pack_size: u64,
    /// Where its furthest read ended.
    next: u64,
    read_bytes: u64,
    /// Adjacent, in order.
    chunks: VecDeque<Arc<Chunk>>,
    used: Instant,
}

impl Run {
    /// The kernel sends the reads of one file in parallel, so they may come a little out of order.
    fn is_continued_by(&self, pack: &Path, wanted: &Range<u64>) -> bool {
        let reach = self.chunks.back().map_or(self.next, |chunk| chunk.range.end.max(self.next));
        self.pack == *pack && wanted.start <= reach + slack(wanted) && wanted.end + slack(wanted) >= self.next
    }
}

pub struct ReadAhead {
    /// The one used longest ago is first.
    runs: Mutex<VecDeque<Run>>,
    budget: Arc<Semaphore>,
}

impl ReadAhead {
    pub fn new() -> Self {
        Self { runs: Mutex::default(), budget: Arc::new(Semaphore::new(BUDGET_BYTES as usize)) }
    }

    /// The bytes, if they were fetched ahead or are now. They are a copy, so that they keep no chunk alive.
    pub fn read(&self, bucket: &Bucket, pack: &Path, wanted: &Range<u64>) -> Option<Bytes> {
        let chunks = self.advance(bucket, pack, wanted)?;
        if chunks.first()?.range.start > wanted.start || chunks.last()?.range.end < wanted.end {
            return None;
        }
        let mut bytes = Vec::with_capacity((wanted.end - wanted.start) as usize);
        for chunk in chunks {
            let [from, to] = [wanted.start.max(chunk.range.start), wanted.end.min(chunk.range.end)]
                .map(|offset| (offset - chunk.range.start) as usize);
            let Some(piece) = chunk.bytes.wait().as_ref().and_then(|fetched| fetched.get(from..to)) else {
                self.forget(pack);
                return None;
            };
            bytes.extend_from_slice(piece);
        }
        Some(bytes.into())
    }

    /// Takes note of a read that went to the object store itself, since it may be the first of a run.
    pub fn note(&self, pack: &Path, pack_size: u64, read: &Range<u64>) {
        let mut runs = self.runs.lock();
        if runs.iter().any(|run| run.is_continued_by(pack, read)) {
            return;
        }
        if runs.len() == MAX_RUNS {
            runs.pop_front();
        }
        let (pack, chunks, used) = (pack.clone(), VecDeque::new(), Instant::now());
        runs.push_back(Run { pack, pack_size, next: read.end, read_bytes: cost(read), chunks, used });
    }

    pub fn forget(&self, pack: &Path) {
        self.runs.lock().retain(|run| run.pack != *pack);
    }

    pub fn forget_idle(&self) {
        self.runs.lock().retain(|run| run.used.elapsed() < IDLE);
    }

    /// Moves the run that `wanted` continues, and returns its chunks that overlap `wanted`.
    fn advance(&self, bucket: &Bucket, pack: &Path, wanted: &Range<u64>) -> Option<Vec<Arc<Chunk>>> {
        let mut runs = self.runs.lock();
        let place = runs.iter().rposition(|run| run.is_continued_by(pack, wanted))?;
        let mut run = runs.remove(place)?;
        run.chunks.retain(|chunk| chunk.range.end + slack(wanted) > wanted.start);
        if run.read_bytes >= THRESHOLD_BYTES && wanted.end > run.next {
            let sharers = 1 + runs.iter().filter(|other| !other.chunks.is_empty()).count() as u64;
            let window = run.read_bytes.min(MAX_WINDOW_BYTES).min(BUDGET_BYTES / 2 / sharers);
            if !self.fetch(bucket, &mut run, wanted, window) {
                runs.retain(|other| other.chunks.is_empty() || other.used.elapsed() < IDLE_WHEN_SHORT);
            }
        }
        if wanted.end > run.next {
            run.next = wanted.end;
            run.read_bytes += cost(wanted);
        }
        run.used = Instant::now();
        let overlap =
            run.chunks.iter().filter(|chunk| chunk.range.start < wanted.end && chunk.range.end > wanted.start);
        let overlap = overlap.cloned().collect();
        runs.push_back(run);
        Some(overlap)
    }

    /// Starts the requests that take `run` to `window` bytes past `wanted`. `false` if the budget ran out.
    fn fetch(&self, bucket: &Bucket, run: &mut Run, wanted: &Range<u64>, window: u64) -> bool {
        let chunk_bytes = (window / 4).max(wanted.end - wanted.start).max(MIN_CHUNK_BYTES);
        let mut start = run.chunks.back().map_or(wanted.start, |chunk| chunk.range.end);
        while start < run.pack_size.min(wanted.end + window) {
            let len = chunk_bytes.min(run.pack_size - start).min(MAX_WINDOW_BYTES);
            let Ok(budget) = self.budget.clone().try_acquire_many_owned(len as u32) else { return false };
            let chunk = Arc::new(Chunk { range: start..start + len, bytes: OnceLock::new(), _budget: budget });
            run.chunks.push_back(chunk.clone());
            start += len;
            let pack = run.pack.clone();
            bucket.start(|client| async move {
                let fetched = client.limit(len, client.read(&pack, chunk.range.clone())).await;
                chunk.bytes.get_or_init(|| fetched.ok().map(|(bytes, _)| bytes));
                Ok(())
            });
        }
        true
    }
}

fn cost(read: &Range<u64>) -> u64 {
    read.end - read.start + REQUEST_BYTES
}

fn slack(read: &Range<u64>) -> u64 {
    GAP_BYTES.max(2 * (read.end - read.start))
}
