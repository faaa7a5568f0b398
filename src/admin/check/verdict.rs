//! From a suspicion to a finding, and on to its repair.

use super::{Check, Finding, Status, unless_damaged};
use crate::error::{Error, Result};
use crate::filer::rows::{Ino, kind};
use crate::filer::{Node, Txn};

/// How often rows that keep changing are looked at, before they are passed over.
pub const ATTEMPTS: usize = 4;

type Mend<'a> = Box<dyn FnOnce(&mut Txn<'_>) -> Result<()> + 'a>;

/// Damage, with the writes that mend it in the transaction that found it.
pub struct Fault<'a> {
    pub finding: Finding,
    mend: Option<Mend<'a>>,
}

impl Finding {
    pub(super) fn mend<'a>(
        self,
        repair: &'static str,
        mend: impl FnOnce(&mut Txn<'_>) -> Result<()> + 'a,
    ) -> Option<Fault<'a>> {
        Some(Fault { finding: self.mended_by(repair), mend: Some(Box::new(mend)) })
    }

    pub(super) fn leave<'a>(self) -> Option<Fault<'a>> {
        Some(Fault { finding: self, mend: None })
    }
}

/// Reads an inode, or its absence, that the commit depends on.
pub fn checked_node(txn: &mut Txn<'_>, ino: Ino) -> Result<Option<Node>> {
    txn.get(&ino.key(kind::INODE))?.map_or(Ok(None), |body| Node::decode(ino, &body))
}

impl Check<'_> {
    /// Reports and mends what `examine` finds in rows that did not change while it read them.
    pub(super) fn judge<'f>(&self, examine: impl Fn(&mut Txn<'_>) -> Result<Option<Fault<'f>>>) -> Result<()> {
        let Some(fault) = self.confirm(&examine)? else { return Ok(()) };
        self.conclude(fault.finding, || {
            self.filer.forget_cached_rows();
            self.filer.transact(|txn| {
                (txn.urgent, txn.admitted) = (true, true);
                examine(txn)?.map_or(Ok(true), |fault| fault.mend.map_or(Ok(false), |mend| mend(txn).map(|()| true)))
            })
        })
    }

    /// What `examine` finds, if a second read shows the same rows.
    pub(super) fn confirm<T>(&self, examine: impl Fn(&mut Txn<'_>) -> Result<Option<T>>) -> Result<Option<T>> {
        let (mut found, mut attempts) = (None, 0);
        let result = self.filer.read_fresh(|txn| {
            attempts += 1;
            found = None;
            if attempts > ATTEMPTS {
                self.pass_over();
                return Ok(());
            }
            found = examine(txn)?;
            // This makes the filer read the rows again, and start over if any has changed.
            if found.is_some() { Err(Error::Stale) } else { Ok(()) }
        });
        match result {
            Err(Error::Stale) => Ok(found),
            other => unless_damaged(other).map(|_| None),
        }
    }

    pub(super) fn pass_over(&self) {
        self.summary.borrow_mut().busy += 1;
    }

    pub(super) fn fresh_node(&self, ino: Ino) -> Result<Option<Node>> {
        self.filer.read_fresh(|txn| txn.find_node(ino))
    }

    /// Reports a finding, after calling `mend` if it has a repair and this is one. `mend` tells whether it succeeded.
    pub(super) fn conclude(&self, mut finding: Finding, mend: impl FnOnce() -> Result<bool>) -> Result<()> {
        if let (None, Some(ino)) = (&finding.path, finding.ino) {
            finding.path = Some(self.scratch.path_of(ino)?);
        }
        if self.options.repair && finding.repair.is_some() {
            match mend() {
                Ok(true) => finding.status = Status::Mended,
                Ok(false) => {}
                Err(error @ (Error::Io(_) | Error::Full(_))) => return Err(error),
                Err(error) => log::warn!("{finding}: the repair failed: {error}"),
            }
        }
        match finding.status {
            Status::Damaged => self.summary.borrow_mut().damage += 1,
            Status::Mended => self.summary.borrow_mut().mended += 1,
            Status::Note => {}
        }
        if self.holds_back && finding.status != Status::Mended { Ok(()) } else { (self.report)(&finding) }
    }

    /// Reports a finding that has no repair.
    pub(super) fn tell(&self, finding: Finding) -> Result<()> {
        self.conclude(finding, || Ok(false))
    }
}
