//! What anyone does on meeting an intent: learn its verdict, see through it, or finish or abort it for its owner.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use super::format::{self, Intent, KIND, PENDING, Ticket};
use super::{Spanning, persist};
use crate::error::Result;
use crate::store::{Commit, Key, Outcome};

const SWEEP_KEYS: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Pending,
    Committed,
    /// There is no record: the commit was aborted, or it was committed and none of its intents is left.
    Gone,
}

pub type Verdicts = BTreeMap<Ticket, Verdict>;

impl Spanning {
    /// Commits on the store below, with no round trip for nothing.
    pub(super) fn send(&self, commits: &[Commit]) -> Vec<Result<Outcome>> {
        if commits.is_empty() { Vec::new() } else { self.inner.commit(commits) }
    }

    /// Reads from the store below, likewise.
    pub(super) fn fetch(&self, keys: &[Key]) -> Result<Vec<Option<Bytes>>> {
        if keys.is_empty() { Ok(Vec::new()) } else { self.inner.get(keys) }
    }

    /// Reads the records, and aborts the pending ones that `abort` picks. Those never come back as pending.
    pub(super) fn verdicts(&self, tickets: &BTreeSet<Ticket>, abort: impl Fn(&Ticket) -> bool) -> Result<Verdicts> {
        let read = || -> Result<Verdicts> {
            let records = self.fetch(&Vec::from_iter(tickets.iter().map(Ticket::record)))?;
            let verdicts = records.into_iter().map(|record| match record {
                None => Verdict::Gone,
                Some(value) if value == PENDING => Verdict::Pending,
                Some(_) => Verdict::Committed,
            });
            Ok(tickets.iter().copied().zip(verdicts).collect())
        };
        let verdicts = read()?;
        let doomed = tickets.iter().filter(|ticket| verdicts[ticket] == Verdict::Pending && abort(ticket));
        let aborts = Vec::from_iter(doomed.map(|ticket| delete_if(ticket.record(), PENDING)));
        if aborts.is_empty() {
            return Ok(verdicts);
        }
        self.send(&aborts).into_iter().try_for_each(|outcome| outcome.map(drop))?;
        read()
    }

    /// Turns intents, each with whether it is committed, back into rows. `Conflict` means that it was gone already.
    pub(super) fn release(&self, intents: &[(&Intent, bool)]) -> Vec<Result<Outcome>> {
        let groups = Vec::from_iter(
            intents.chunk_by(|(a, _), (b, _)| a.ticket == b.ticket && a.key.partition == b.key.partition),
        );
        let outcomes = self.send(&Vec::from_iter(groups.iter().copied().map(releasing)));
        let each = groups.into_iter().zip(outcomes).flat_map(|(group, outcome)| match outcome {
            // Someone else released some of them, and perhaps not all.
            Ok(Outcome::Conflict) if group.len() > 1 => self.send(&Vec::from_iter(group.chunks(1).map(releasing))),
            outcome => vec![outcome; group.len()],
        });
        each.collect()
    }

    /// The values behind intents that were just read, or `None` if it is too late to tell. It never waits for an owner.
    pub(super) fn see_through(&self, intents: &[Intent]) -> Result<Option<Vec<Option<Bytes>>>> {
        let verdicts = self.verdicts(&tickets_of(intents), Ticket::is_overdue)?;
        let committed = |intent: &Intent| verdicts[&intent.ticket] == Verdict::Committed;
        let abandoned = intents.iter().filter(|intent| match verdicts[&intent.ticket] {
            Verdict::Pending => false,
            Verdict::Committed => intent.ticket.is_overdue(),
            Verdict::Gone => true,
        });
        let abandoned = Vec::from_iter(abandoned.map(|intent| (intent, committed(intent))));
        for ((_, committed), outcome) in abandoned.iter().zip(self.release(&abandoned)) {
            // With no record, only an intent that was still there is known to be aborted.
            if !committed && outcome? == Outcome::Conflict {
                return Ok(None);
            }
        }
        Ok(Some(intents.iter().map(|intent| intent.value(committed(intent)).clone()).collect()))
    }

    /// Gets intents out of the way. A pending one is waited for until its deadline, or until its owner withdraws it.
    pub(super) fn settle(&self, mut intents: Vec<Intent>) -> Result<()> {
        persist(|| {
            let verdicts = self.verdicts(&tickets_of(&intents), Ticket::is_overdue)?;
            let decided = Vec::from_iter(intents.extract_if(.., |intent| verdicts[&intent.ticket] != Verdict::Pending));
            let decided = decided.iter().map(|intent| (intent, verdicts[&intent.ticket] == Verdict::Committed));
            self.release(&Vec::from_iter(decided)).into_iter().try_for_each(|outcome| outcome.map(drop))?;
            let (locks, held): (Vec<_>, Vec<_>) = intents.iter().map(Intent::lock).unzip();
            let mut still_held = self.fetch(&locks)?.into_iter().zip(held).map(|(now, held)| now == held);
            intents.retain(|_| still_held.next() == Some(true));
            Ok(intents.is_empty().then_some(()))
        })
    }

    /// Removes every intent, lock and record that exists now, whoever left it.
    pub(super) fn sweep(&self) -> Result<()> {
        self.send(&self.take_spent(std::time::Duration::ZERO));
        let mut cursor = None;
        loop {
            let page = self.inner.tracked(0, KIND, cursor.as_deref())?;
            let (mut tickets, mut locks) = (BTreeSet::new(), Vec::new());
            for key in page.items {
                match Ticket::of_record(&key)? {
                    Some(ticket) => drop(tickets.insert(ticket)),
                    None => locks.push(key),
                }
            }
            self.sweep_locks(&locks)?;
            self.sweep_records(&tickets)?;
            cursor = page.cursor;
            if cursor.is_none() {
                return Ok(());
            }
        }
    }

    fn sweep_locks(&self, locks: &[Key]) -> Result<()> {
        for locks in locks.chunks(SWEEP_KEYS) {
            let held = locks.iter().zip(self.fetch(locks)?).filter_map(|(lock, value)| Some((lock, value?)));
            let rows: Vec<_> = held.map(|(lock, value)| format::locked_row(lock, &value)).collect::<Result<_>>()?;
            let mut intents = Vec::new();
            for (key, mut value) in rows.iter().zip(self.fetch(&rows)?) {
                intents.extend(format::decode(key, &mut value)?);
            }
            self.settle(intents)?;
        }
        Ok(())
    }

    fn sweep_records(&self, tickets: &BTreeSet<Ticket>) -> Result<()> {
        persist(|| {
            let verdicts = self.verdicts(tickets, Ticket::is_overdue)?;
            Ok(verdicts.values().all(|verdict| *verdict != Verdict::Pending).then_some(()))
        })?;
        let records = Vec::from_iter(tickets.iter().map(Ticket::record));
        let (mut locks, mut deletes) = (Vec::new(), Vec::new());
        for (value, record) in self.fetch(&records)?.into_iter().zip(records) {
            if let Some(value) = value.filter(|value| *value != PENDING) {
                locks.extend(format::locks_of_record(&value)?);
                deletes.push(delete_if(record, value));
            }
        }
        self.sweep_locks(&locks)?;
        self.send(&deletes).into_iter().try_for_each(|outcome| outcome.map(drop))
    }
}

fn tickets_of(intents: &[Intent]) -> BTreeSet<Ticket> {
    intents.iter().map(|intent| intent.ticket).collect()
}

fn delete_if(key: Key, value: Bytes) -> Commit {
    Commit { checks: vec![(key.clone(), Some(value))], writes: vec![(key, None)], urgent: true }
}

/// Urgent, since a full store must not leave rows held.
fn releasing(intents: &[(&Intent, bool)]) -> Commit {
    let mut commit = Commit { urgent: true, ..Commit::default() };
    for (intent, committed) in intents {
        let lock = intent.lock();
        commit.writes.extend([(intent.key.clone(), format::escape(intent.value(*committed))), (lock.0.clone(), None)]);
        commit.checks.push(lock);
    }
    commit
}
