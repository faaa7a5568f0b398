//! One compactor at a time. This only saves work: two that ran at once would lose nothing.
//!
//! One row names the holder of the turn. A command that wants it names itself in a second row, upon which a compactor in
//! the background stops, and none starts. A name counts for as long as its process has its lease.

use bytes::Bytes;

use crate::codec::Reader;
use crate::error::Result;
use crate::filer::rows::{LeaseId, PACKS, kind};
use crate::filer::{Filer, Txn};
use crate::store::Key;

const HOLDER: u8 = 0x21;
const HEIR: u8 = 0x22;

fn key(kind: u8) -> Key {
    Key { partition: PACKS, row: vec![kind] }
}

pub struct Turn<'a> {
    filer: &'a Filer,
    token: u64,
    in_background: bool,
}

impl<'a> Turn<'a> {
    pub fn new(filer: &'a Filer, in_background: bool) -> Self {
        let token = fastrand::u64(..);
        filer.chores.claims.lock().turns.insert(token);
        Self { filer, token, in_background }
    }

    pub fn try_take(&self) -> Result<bool> {
        self.filer.transact(|txn| {
            txn.urgent = true;
            let (held, awaited) = (self.names_another(txn, HOLDER)?, self.names_another(txn, HEIR)?);
            let name = [txn.state.lease.0.to_be_bytes(), self.token.to_be_bytes()].concat();
            if !held && !awaited {
                txn.set(key(HOLDER), Some(name));
                txn.set(key(HEIR), None);
            } else if !awaited && !self.in_background {
                txn.set(key(HEIR), Some(name));
            }
            Ok(!held && !awaited)
        })
    }

    /// Whether its holder must stop.
    pub fn is_over(&self) -> Result<bool> {
        self.filer.read(|txn| {
            txn.preload(&[key(HOLDER), key(HEIR)])?;
            Ok(self.names_another(txn, HOLDER)? || (self.in_background && self.names_another(txn, HEIR)?))
        })
    }

    /// Takes its name out of the rows.
    pub fn release(&self) -> Result<()> {
        self.filer.transact(|txn| {
            txn.urgent = true;
            for kind in [HOLDER, HEIR] {
                if parse(txn.get(&key(kind))?)?.is_some_and(|(_, token)| token == self.token) {
                    txn.set(key(kind), None);
                }
            }
            Ok(())
        })
    }

    fn names_another(&self, txn: &mut Txn<'_>, row: u8) -> Result<bool> {
        Ok(match parse(txn.get(&key(row))?)? {
            None => false,
            Some((_, token)) if token == self.token => false,
            Some((lease, token)) if lease == txn.state.lease => self.filer.chores.claims.lock().turns.contains(&token),
            Some((lease, _)) => txn.peek(&lease.key(kind::LEASE))?.is_some(),
        })
    }
}

fn parse(value: Option<Bytes>) -> Result<Option<(LeaseId, u64)>> {
    let Some(value) = value else { return Ok(None) };
    let mut reader = Reader::new("the compactor's row", &value);
    Ok(Some((LeaseId(reader.fixed(8)?), reader.fixed(8)?)))
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.filer.chores.claims.lock().turns.remove(&self.token);
    }
}
