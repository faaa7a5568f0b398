//! Runs transactions: optimistically from the cache at first, and again from fresh rows after a conflict.
//!
//! The work of a transaction may run several times, so it must have no effect outside the transaction.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::cache::{self, Ticket};
use super::lease::{MAX_CACHE_AGE, State};
use super::rows::{Stamp, kind};
use super::{Filer, Txn};
use crate::error::{Error, Result};
use crate::store::{Commit, Key, Outcome};

const GIVE_UP_AFTER: Duration = Duration::from_secs(30);

struct Attempts {
    began: Instant,
    failed: u32,
}

impl Attempts {
    fn new() -> Self {
        Self { began: Instant::now(), failed: 0 }
    }

    fn again(&mut self) -> Result<()> {
        if self.failed > 8 && self.began.elapsed() > GIVE_UP_AFTER {
            return Err(Error::Io("other processes kept changing the same rows for 30 seconds".into()));
        }
        self.failed += 1;
        if self.failed > 2 {
            std::thread::sleep(Duration::from_micros(fastrand::u64(..25 << self.failed.min(9))));
        }
        Ok(())
    }
}

/// Whether an error may come from rows that were stale, or that were read on either side of another commit.
fn was_misled(txn: &Txn<'_>, error: &Error) -> Result<bool> {
    Ok(!error.is_fault() && (txn.state.other_writers || *error == Error::Stale) && !txn.is_current()?)
}

impl Filer {
    /// Reads rows that may be as stale as the cache allows.
    pub fn read<T>(&self, work: impl FnMut(&mut Txn<'_>) -> Result<T>) -> Result<T> {
        self.read_rows(false, self.past(), work)
    }

    /// Reads rows that show every commit acknowledged before the call.
    pub fn read_fresh<T>(&self, work: impl FnMut(&mut Txn<'_>) -> Result<T>) -> Result<T> {
        self.read_rows(true, self.past(), work)
    }

    /// Reads rows as they were at a moment that history keeps.
    pub fn read_at<T>(&self, at: Stamp, work: impl FnMut(&mut Txn<'_>) -> Result<T>) -> Result<T> {
        self.read_rows(true, Some(at), work)
    }

    fn read_rows<T>(
        &self,
        fresh: bool,
        at: Option<Stamp>,
        mut work: impl FnMut(&mut Txn<'_>) -> Result<T>,
    ) -> Result<T> {
        let mut attempts = Attempts::new();
        loop {
            let state = self.confirmed_state()?;
            let cache_age = if fresh || attempts.failed > 0 { Duration::ZERO } else { state.cache_age };
            let mut txn = Txn::new(self, state, cache_age);
            txn.at = at;
            match work(&mut txn) {
                Err(Error::Stale) if !txn.cache_age.is_zero() || !txn.is_current()? => attempts.again()?,
                result => return result,
            }
        }
    }

    /// Runs `work` and commits what it wrote, atomically.
    pub fn transact<T>(&self, mut work: impl FnMut(&mut Txn<'_>) -> Result<T>) -> Result<T> {
        let mut attempts = Attempts::new();
        let mut turn = None;
        loop {
            let mut txn = self.begin(self.confirmed_state()?, attempts.failed > 0);
            let (value, commit) = match work(&mut txn).and_then(|value| Ok((value, txn.prepare()?))) {
                Ok(prepared) => prepared,
                Err(error) if was_misled(&txn, &error)? => {
                    attempts.again()?;
                    continue;
                }
                Err(error) => return Err(error),
            };
            // Threads that write one partition take turns, which is cheaper than letting the store refuse all but one.
            if let (None, Some((key, _))) = (&turn, commit.writes.first()) {
                let turns = &self.turns[cache::stripe(key.partition)];
                turn = turns.try_lock();
                if turn.is_none() {
                    drop(txn);
                    turn = Some(turns.lock());
                    continue;
                }
            }
            if commit.writes.is_empty() && txn.state.alone {
                return Ok(value);
            }
            if self.has_lost_lease(&txn.state)? {
                attempts.again()?;
                continue;
            }
            let ticket = self.cache.ticket();
            let (lease, outcome) = (txn.state.lease, self.store.commit_one(&commit));
            if self.conclude(txn, ticket, &commit, outcome)? {
                drop(turn);
                return self.review(lease, &commit).map(|()| value);
            }
            if attempts.failed > 0 {
                self.meet_gates([&commit])?;
            }
            attempts.again()?;
        }
    }

    /// Writes or deletes a row that keeps the volume running, whatever it holds now.
    pub(super) fn put_row(&self, key: &Key, value: Option<&[u8]>) -> Result<()> {
        self.transact(|txn| {
            txn.urgent = true;
            txn.set(key.clone(), value.map(<[u8]>::to_vec));
            Ok(())
        })
    }

    /// Runs one transaction for each item, and sends their commits to the store together. Items that write the same row
    /// get through one to a round, so give such work as one item.
    ///
    /// `guard` runs after each round's reads and before its commits; its error fails all that are left.
    pub fn transact_each<I, T>(
        &self,
        items: &[I],
        guard: impl Fn() -> Result<()>,
        mut work: impl FnMut(&mut Txn<'_>, &I) -> Result<T>,
    ) -> Vec<Result<T>> {
        let mut results = Vec::from_iter(items.iter().map(|_| None));
        let mut attempts = Attempts::new();
        let mut contended = BTreeSet::new();
        let mut round = |results: &mut [Option<Result<T>>], failed| {
            let state = self.confirmed_state()?;
            // Beside a thread that never stops writing a partition, a commit gets through only by taking its turn.
            let stripes = std::mem::take(&mut contended).into_iter().filter(|_| failed > 1);
            let turns = Vec::from_iter(stripes.map(|stripe: usize| self.turns[stripe].lock()));
            let fresh = failed > 0;
            let (mut prepared, mut commits) = (Vec::new(), Vec::new());
            for (item, result) in items.iter().zip(results).filter(|(_, result)| result.is_none()) {
                let mut txn = self.begin(state.clone(), fresh);
                match work(&mut txn, item).and_then(|value| Ok((value, txn.prepare()?))) {
                    Ok((value, commit)) => {
                        prepared.push((txn, value, result));
                        commits.push(commit);
                    }
                    Err(error) if was_misled(&txn, &error)? => {}
                    Err(error) => *result = Some(Err(error)),
                }
            }
            guard()?;
            if self.has_lost_lease(&state)? {
                return Ok(());
            }
            let (ticket, mut applied, mut refused) = (self.cache.ticket(), Vec::new(), Vec::new());
            for (((txn, value, result), commit), outcome) in
                prepared.into_iter().zip(&commits).zip(self.store.commit(&commits))
            {
                match self.conclude(txn, ticket, commit, outcome) {
                    Ok(true) => applied.push((commit, value, result)),
                    Ok(false) => refused.push(commit),
                    Err(error) => *result = Some(Err(error)),
                }
            }
            drop(turns);
            for (commit, value, result) in applied {
                *result = Some(self.review(state.lease, commit).map(|()| value));
            }
            let first_writes = refused.iter().filter_map(|commit| commit.writes.first());
            contended.extend(first_writes.map(|(key, _)| cache::stripe(key.partition)));
            if fresh { self.meet_gates(refused) } else { Ok(()) }
        };
        while results.iter().any(Option::is_none) {
            if let Err(error) = round(&mut results, attempts.failed).and_then(|()| attempts.again()) {
                return results.into_iter().map(|result| result.unwrap_or_else(|| Err(error.clone()))).collect();
            }
        }
        results.into_iter().flatten().collect()
    }

    /// If so, the layout or the history may have changed unseen while the transaction was being prepared. `fence`
    /// deals with a loss that comes after this.
    fn has_lost_lease(&self, state: &State) -> Result<bool> {
        Ok(self.confirmed_state()?.lease != state.lease)
    }

    /// A commit checks what it read, so even a process that reads nothing from the cache may write from it.
    fn begin(&self, state: Arc<State>, fresh: bool) -> Txn<'_> {
        let cache_age = if fresh { Duration::ZERO } else { state.cache_age.max(MAX_CACHE_AGE) };
        Txn::new(self, state, cache_age)
    }

    /// Tells the cache and the background work how a commit went. True if it was applied.
    fn conclude(&self, txn: Txn<'_>, ticket: Ticket, commit: &Commit, outcome: Result<Outcome>) -> Result<bool> {
        self.cache.note_commit(ticket, &commit.writes, outcome == Ok(Outcome::Applied) && !txn.bulk);
        if !matches!(outcome, Ok(Outcome::Conflict) | Err(Error::Full(_))) {
            self.chores.note(&txn.effects);
            self.inbox.add(txn.effects.inbox);
        }
        Ok(outcome? == Outcome::Applied)
    }
}

impl Txn<'_> {
    fn prepare(&mut self) -> Result<Commit> {
        self.enforce_quotas()?;
        let mut commit = self.to_commit()?;
        if self.at.is_some() && commit.writes.iter().any(|(key, _)| kind::is_versioned(key.kind())) {
            return Err(Error::ReadOnly);
        }
        self.filer.fence(&self.state, &mut commit);
        Ok(commit)
    }
}
