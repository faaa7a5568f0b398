//! A commit is one conditional batch in one partition.
//!
//! The batch also writes its serial number to the *receipt* of its writer, a row of that partition, on condition that
//! the receipt is not void. After an answer is lost, the writer voids the receipt unless it holds that number. So either
//! the batch was applied, or it now never can be, however late it arrives, and a new writer may send it again.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use scylla::policies::retry::FallthroughRetryPolicy;
use scylla::response::query_result::QueryResult;
use scylla::statement::batch::{Batch, BatchType};
use scylla::statement::prepared::PreparedStatement;
use scylla::value::{CqlValue, MaybeUnset, Row};
use tokio::sync::{Mutex, MutexGuard};

use super::cell;
use super::client::{Client, Patience, is_rejection};
use super::schema::Schema;
use crate::error::{Error, Result};
use crate::store::{Commit, Outcome};

const LANES: usize = 1024;
/// The protocol counts the statements of a batch in 16 bits, and by default a server takes requests of 16 MiB.
const MAX_ROWS: usize = 65_000;
const MAX_BYTES: usize = 15 << 20;
const ROW_OVERHEAD_BYTES: usize = 64;
const RECEIPT_KIND: u8 = 0xff;
const RECEIPT_SECONDS: i32 = 3600;
/// No serial number is this short.
const VOID: &[u8] = &[0];

/// Commits to one partition take turns in a lane, since at the server they would only make each other start again.
pub struct Lane {
    writer: u64,
    serial: u64,
}

pub struct Commits {
    client: Arc<Client>,
    lanes: Vec<Mutex<Lane>>,
    deletion_seconds: i32,
    set: PreparedStatement,
    set_if_absent: PreparedStatement,
    set_if_equal: PreparedStatement,
    set_unless_equal: PreparedStatement,
}

type Values = Vec<MaybeUnset<CqlValue>>;

/// What a commit expects of one row, and what it writes there.
#[derive(Default)]
struct Change<'a> {
    check: Option<Option<&'a Bytes>>,
    write: Option<Option<&'a Bytes>>,
}

impl Commits {
    pub async fn prepare(client: Arc<Client>, schema: &Schema) -> Result<Self> {
        let update = format!("UPDATE {} USING TTL ? SET value = ? WHERE hash = ? AND key = ?", schema.rows);
        let (set, set_if_absent, set_if_equal, set_unless_equal) = tokio::try_join!(
            client.prepare(update.clone()),
            client.prepare(format!("{update} IF value IN (null, 0x)")),
            client.prepare(format!("{update} IF value = ?")),
            client.prepare(format!("{update} IF value != ?")),
        )?;
        let lanes = (0..LANES).map(|_| Mutex::new(Lane { writer: super::random_id(), serial: 0 })).collect();
        let deletion_seconds = schema.grace_seconds.saturating_add(2);
        Ok(Self { client, lanes, deletion_seconds, set, set_if_absent, set_if_equal, set_unless_equal })
    }

    /// The one partition of a commit that is within the limits, or `None` if the commit is empty.
    pub fn partition_of(&self, commit: &Commit) -> Result<Option<u32>> {
        let hash = commit.keys().next().map(|key| key.partition.hash);
        if commit.keys().any(|key| Some(key.partition.hash) != hash) {
            return Err(Error::Invalid("a commit to Cassandra must stay in one partition"));
        }
        let rows = commit.checks.iter().chain(&commit.writes);
        let sizes = rows.map(|(key, value)| ROW_OVERHEAD_BYTES + key.row.len() + value.as_ref().map_or(0, Bytes::len));
        let (rows, bytes) = (commit.keys().count(), sizes.sum::<usize>());
        if rows > MAX_ROWS || bytes > MAX_BYTES {
            let limits = format!("the limits are {MAX_ROWS} rows and {MAX_BYTES} bytes");
            return Err(self.client.refused(format!("a commit has {rows} rows and {bytes} bytes; {limits}")));
        }
        Ok(hash)
    }

    pub async fn enter_lane(&self, hash: u32, patience: &Patience) -> Result<MutexGuard<'_, Lane>> {
        let lane = self.lanes[hash as usize % LANES].lock();
        let entered = tokio::time::timeout_at(patience.deadline.into(), lane).await;
        entered.map_err(|_| self.client.failed("earlier commits to the partition are still waiting for an answer"))
    }

    pub async fn apply(&self, lane: &mut Lane, hash: u32, commit: &Commit, mut patience: Patience) -> Result<Outcome> {
        let (mut batch, mut values) = self.batch(hash, commit);
        batch.append_statement(self.set_unless_equal.clone());
        loop {
            lane.serial += 1;
            let receipt = [&[RECEIPT_KIND], &lane.writer.to_be_bytes()[..]].concat();
            let serial = lane.serial.to_be_bytes();
            let swap = |new: &[u8], unless: &[u8]| {
                bind(RECEIPT_SECONDS, Some(new.to_vec()), hash, &receipt, Some(unless.to_vec()))
            };
            values.push(swap(&serial, VOID));
            let error = match self.client.session.batch(&batch, &values).await {
                Ok(result) => return Ok(if self.was_applied(result)? { Outcome::Applied } else { Outcome::Conflict }),
                Err(error) if is_rejection(&error) => return Err(self.client.failed(error)),
                Err(error) => error,
            };
            values.pop();
            lane.writer = super::random_id();
            log::debug!("{}", self.client.failed(format!("a commit got no answer: {error}")));
            let void = swap(VOID, &serial);
            let voiding = || self.client.session.execute_unpaged(&self.set_unless_equal, &void);
            if !self.was_applied(self.client.insist(&mut patience, voiding).await?)? {
                return Ok(Outcome::Applied);
            }
            if !patience.pause().await {
                return Err(self.client.failed(error));
            }
        }
    }

    /// One statement for each row.
    fn batch(&self, hash: u32, commit: &Commit) -> (Batch, Vec<Values>) {
        let mut changes = BTreeMap::<&[u8], Change<'_>>::new();
        for (key, value) in &commit.checks {
            changes.entry(&key.row).or_default().check = Some(value.as_ref());
        }
        for (key, value) in &commit.writes {
            changes.entry(&key.row).or_default().write = Some(value.as_ref());
        }
        let mut batch = Batch::new(BatchType::Unlogged);
        batch.set_retry_policy(Some(Arc::new(FallthroughRetryPolicy)));
        let values = changes.into_iter().map(|(row, Change { check, write })| {
            let (statement, expected) = match check {
                None => (&self.set, None),
                Some(None) => (&self.set_if_absent, None),
                Some(value) => (&self.set_if_equal, Some(cell::encode(value))),
            };
            batch.append_statement(statement.clone());
            let seconds = if write == Some(None) { self.deletion_seconds } else { 0 };
            bind(seconds, write.map(cell::encode), hash, row, expected)
        });
        let values = values.collect();
        (batch, values)
    }

    fn was_applied(&self, result: QueryResult) -> Result<bool> {
        let rows = self.client.decode::<Row>(result)?;
        let applied = rows.first().and_then(|row| row.columns.first()?.as_ref()?.as_boolean());
        applied.ok_or_else(|| self.client.failed("the answer to a commit does not say whether it was applied"))
    }
}

/// The values of an `UPDATE`. With no `cell` it only checks; with 0 `seconds` the cell never expires.
fn bind(seconds: i32, cell: Option<Vec<u8>>, hash: u32, row: &[u8], compared: Option<Vec<u8>>) -> Values {
    let int = |number| MaybeUnset::Set(CqlValue::Int(number));
    let blob = |bytes| MaybeUnset::Set(CqlValue::Blob(bytes));
    let values = [int(seconds), cell.map_or(MaybeUnset::Unset, blob), int(hash.cast_signed()), blob(row.to_vec())];
    values.into_iter().chain(compared.map(blob)).collect()
}
