//! The index of tracked rows, as it is stored: a *ledger* is a partition that lists keys of one kind, and a few
//! *shelves* for each kind list the ledgers.
//!
//! A key is entered in a ledger before its row is written, and never moves. A ledger is *sealed* once no commit can
//! rely on it any more; from then on anyone may remove the entries of absent rows. Ledgers are small, and most are
//! dropped whole, so a reader meets few tombstones.

use std::sync::Arc;
use std::time::Duration;

use scylla::statement::batch::{Batch, BatchType};
use scylla::statement::prepared::PreparedStatement;

use super::client::{Client, Patience};
use super::concurrently;
use super::reads::Reads;
use super::schema::Schema;
use crate::codec::Reader;
use crate::error::Result;
use crate::store::{Key, Page, Partition};

const SHELVES: u64 = 8;
const PAGE_LEDGERS: usize = 8;
/// By the servers' clocks, a ledger this old counts as sealed, since its process must have died.
const ABANDONED_AFTER: Duration = Duration::from_secs(30 * 60);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct LedgerId {
    pub kind: u8,
    /// Its top bit is set, which that of a shelf is not.
    number: u64,
}

impl LedgerId {
    pub fn random(kind: u8) -> Self {
        Self { kind, number: super::random_id() | 1 << 63 }
    }

    fn partition(self) -> i64 {
        self.number.cast_signed()
    }

    /// Its shelf, and its entry there.
    fn listing(self) -> (i64, [u8; 8]) {
        (shelf(self.kind, self.number % SHELVES), self.number.to_be_bytes())
    }
}

fn shelf(kind: u8, number: u64) -> i64 {
    (u64::from(kind) * SHELVES + number).cast_signed()
}

pub struct Index {
    client: Arc<Client>,
    list: PreparedStatement,
    enter: PreparedStatement,
    remove: PreparedStatement,
    remove_all: PreparedStatement,
    ledgers: PreparedStatement,
    entries: PreparedStatement,
}

impl Index {
    pub async fn prepare(client: Arc<Client>, schema: &Schema) -> Result<Self> {
        let table = &schema.tracked;
        let listing = "entry, sealed, writetime(sealed), toUnixTimestamp(now())";
        let (list, enter, remove, remove_all, ledgers, entries) = tokio::try_join!(
            client.prepare(format!("INSERT INTO {table} (ledger, entry, sealed) VALUES (?, ?, ?)")),
            client.prepare(format!("INSERT INTO {table} (ledger, entry) VALUES (?, ?)")),
            client.prepare(format!("DELETE FROM {table} WHERE ledger = ? AND entry = ?")),
            client.prepare(format!("DELETE FROM {table} WHERE ledger = ?")),
            client
                .prepare(format!("SELECT {listing} FROM {table} WHERE ledger = ? AND entry > ? LIMIT {PAGE_LEDGERS}")),
            client.prepare(format!("SELECT entry FROM {table} WHERE ledger = ?")),
        )?;
        Ok(Self { client, list, enter, remove, remove_all, ledgers, entries })
    }

    pub async fn list(&self, ledger: LedgerId, sealed: bool) -> Result<()> {
        let (shelf, entry) = ledger.listing();
        self.client.execute(&self.list, (shelf, entry, sealed)).await.map(drop)
    }

    pub async fn enter(&self, ledger: LedgerId, keys: &[&Key]) -> Result<()> {
        self.for_each(&self.enter, ledger, keys).await
    }

    pub async fn discard(&self, ledger: LedgerId) -> Result<()> {
        self.client.execute(&self.remove_all, (ledger.partition(),)).await?;
        self.client.execute(&self.remove, ledger.listing()).await.map(drop)
    }

    /// The keys of the next few ledgers. The cursor is the number of the last of them.
    pub async fn page(&self, reads: &Reads, kind: u8, cursor: Option<&[u8]>) -> Result<Page<Key>> {
        let after = cursor.unwrap_or(&[0]);
        let shelves = concurrently((0..SHELVES).map(|number| self.read_shelf(kind, number, after))).await?;
        let mut ledgers = shelves.concat();
        ledgers.sort();
        ledgers.truncate(PAGE_LEDGERS);
        let cursor = ledgers.get(PAGE_LEDGERS - 1).map(|(last, _)| last.number.to_be_bytes().to_vec());
        let keys =
            concurrently(ledgers.iter().map(|&(ledger, sealed)| self.read_ledger(reads, ledger, sealed))).await?;
        Ok(Page { items: keys.concat(), cursor })
    }

    async fn read_shelf(&self, kind: u8, number: u64, after: &[u8]) -> Result<Vec<(LedgerId, bool)>> {
        let listings = self.client.select(&self.ledgers, (shelf(kind, number), after)).await?;
        let ledgers =
            listings.into_iter().map(|(entry, sealed, listed_micros, now_millis): (Vec<u8>, bool, i64, i64)| {
                let number = Reader::new("the number of a ledger", &entry).fixed(8)?;
                let abandoned = now_millis - listed_micros / 1000 > ABANDONED_AFTER.as_millis() as i64;
                Ok((LedgerId { kind, number }, sealed || abandoned))
            });
        ledgers.collect()
    }

    /// Also clears a sealed ledger of the keys whose rows are gone.
    async fn read_ledger(&self, reads: &Reads, ledger: LedgerId, sealed: bool) -> Result<Vec<Key>> {
        let entries: Vec<(Vec<u8>,)> = self.client.select(&self.entries, (ledger.partition(),)).await?;
        let keys = entries.iter().map(|(entry,)| decode(entry)).collect::<Result<Vec<Key>>>()?;
        if !sealed {
            return Ok(keys);
        }
        let (mut live, mut gone) = (Vec::new(), Vec::new());
        // A few at a time, since the values may be large.
        for keys in keys.chunks(64) {
            for (key, value) in keys.iter().zip(reads.get(keys).await?) {
                if value.is_some() { live.push(key.clone()) } else { gone.push(key) }
            }
        }
        let cleared =
            if live.is_empty() { self.discard(ledger).await } else { self.for_each(&self.remove, ledger, &gone).await };
        // A user who may only read still gets the keys.
        cleared.unwrap_or_else(|error| log::debug!("{error}"));
        Ok(live)
    }

    async fn for_each(&self, statement: &PreparedStatement, ledger: LedgerId, keys: &[&Key]) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        let batch = Batch::new_with_statements(BatchType::Unlogged, vec![statement.clone().into(); keys.len()]);
        let values = Vec::from_iter(keys.iter().map(|key| (ledger.partition(), encode(key))));
        self.client.insist(&mut Patience::new(), || self.client.session.batch(&batch, &values)).await.map(drop)
    }
}

fn encode(key: &Key) -> Vec<u8> {
    [&key.partition.hash.to_be_bytes(), key.row.as_slice()].concat()
}

fn decode(entry: &[u8]) -> Result<Key> {
    let mut reader = Reader::new("an entry of a ledger", entry);
    Ok(Key { partition: Partition { store: 0, hash: reader.fixed(4)? as u32 }, row: reader.rest().to_vec() })
}
