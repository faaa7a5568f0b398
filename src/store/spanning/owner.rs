//! The owner's four steps: open the record, place the intents, decide, release. Each is one round trip for a whole batch.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::Spanning;
use super::commit::{stored_form, unchecked};
use super::format::{self, Intent, PENDING, Ticket};
use super::settle::Verdict;
use crate::error::Result;
use crate::store::{Commit, Key, Outcome, Partition, Store};

/// A commit, split into what lies in its home partition and what does not.
pub struct Plan {
    home: Partition,
    at_home: Commit,
    away: Commit,
}

impl Plan {
    pub fn new(commit: &Commit, home: Partition) -> Self {
        let part = |at_home: bool| {
            // No intent may hold a gate, which is shared. The one at home is checked as the commit takes effect.
            let belongs =
                |(key, _): &&(Key, _)| if key.partition == home { at_home } else { !at_home && !key.is_gate() };
            let pick = |entries: &[_]| entries.iter().filter(belongs).cloned().collect();
            Commit { checks: pick(&commit.checks), writes: pick(&commit.writes), urgent: commit.urgent }
        };
        Self { home, at_home: part(true), away: part(false) }
    }
}

struct Attempt<'a> {
    plan: &'a Plan,
    ticket: Ticket,
    /// In the order of their keys. Those that are known not to be in the store are dropped.
    intents: Vec<Intent>,
    /// `Applied` for as long as every step was.
    outcome: Result<Outcome>,
    /// The deciding commit failed, and may yet turn out to be applied.
    in_doubt: bool,
}

impl<'a> Attempt<'a> {
    fn new(plan: &'a Plan, grace: Duration, read: &HashMap<&Key, Option<Bytes>>) -> Self {
        let ticket = Ticket::new(plan.home, grace);
        let checked = plan.away.checks.iter().map(|(key, old)| (key, old));
        let olds = BTreeMap::from_iter(checked.chain(unchecked(&plan.away).map(|key| (key, &read[key]))));
        let news: HashMap<_, _> = plan.away.writes.iter().map(|(key, new)| (key, new)).collect();
        let intents = olds.into_iter().map(|(key, old)| {
            let new = news.get(key).copied().unwrap_or(old).clone();
            Intent { key: key.clone(), ticket, old: old.clone(), new }
        });
        Self { plan, ticket, intents: intents.collect(), outcome: Ok(Outcome::Applied), in_doubt: false }
    }

    fn is_going(&self) -> bool {
        self.outcome == Ok(Outcome::Applied)
    }

    fn opening(&self) -> Commit {
        let record = self.ticket.record();
        let urgent = self.plan.away.urgent;
        Commit { checks: vec![(record.clone(), None)], writes: vec![(record, Some(PENDING))], urgent }
    }

    fn placing(&self) -> impl Iterator<Item = Commit> {
        self.intents.chunk_by(|a, b| a.key.partition == b.key.partition).map(|intents| Commit {
            checks: intents.iter().map(|intent| (intent.key.clone(), format::escape(&intent.old))).collect(),
            writes: intents.iter().flat_map(|it| [(it.key.clone(), Some(it.encode())), it.lock()]).collect(),
            urgent: self.plan.away.urgent,
        })
    }

    fn deciding(&self) -> Commit {
        let mut commit = stored_form(self.plan.at_home.clone());
        commit.checks.push((self.ticket.record(), Some(PENDING)));
        commit.writes.push((self.ticket.record(), Some(format::committed_record(&self.intents))));
        commit
    }
}

impl Spanning {
    /// One attempt at each plan. `Conflict` means that nothing was applied, for whatever reason.
    pub(super) fn carry_out(&self, plans: &[Plan], grace: Duration) -> Vec<Result<Outcome>> {
        // An intent must be able to restore its row, so the rows that the caller did not read are read here.
        let unread = Vec::from_iter(plans.iter().flat_map(|plan| unchecked(&plan.away)).cloned());
        let read = match if unread.is_empty() { Ok(Vec::new()) } else { self.get(&unread) } {
            Ok(values) => unread.iter().zip(values).collect(),
            Err(error) => return vec![Err(error); plans.len()],
        };
        let mut attempts = Vec::from_iter(plans.iter().map(|plan| Attempt::new(plan, grace, &read)));
        self.open(&mut attempts);
        self.place(&mut attempts);
        self.decide(&mut attempts);
        self.conclude(&attempts);
        attempts.into_iter().map(|attempt| attempt.outcome).collect()
    }

    fn open(&self, attempts: &mut [Attempt<'_>]) {
        let commits = Vec::from_iter(attempts.iter().map(Attempt::opening).chain(self.take_spent(self.grace)));
        for (attempt, outcome) in attempts.iter_mut().zip(self.send(&commits)) {
            attempt.outcome = outcome;
            if !attempt.is_going() {
                attempt.intents.clear();
            }
        }
    }

    fn place(&self, attempts: &mut [Attempt<'_>]) {
        let numbered = attempts.iter().enumerate().flat_map(|(i, attempt)| attempt.placing().map(move |it| (i, it)));
        let (numbers, commits): (Vec<_>, Vec<_>) = numbered.unzip();
        for ((i, commit), outcome) in numbers.into_iter().zip(&commits).zip(self.send(&commits)) {
            let attempt = &mut attempts[i];
            if outcome == Ok(Outcome::Conflict) {
                attempt.intents.retain(|intent| intent.key.partition != commit.checks[0].0.partition);
            }
            if attempt.is_going() || outcome.is_err() {
                attempt.outcome = outcome;
            }
        }
    }

    fn decide(&self, attempts: &mut [Attempt<'_>]) {
        let mut going = Vec::from_iter(attempts.iter_mut().filter(|attempt| attempt.is_going()));
        let outcomes = self.send(&Vec::from_iter(going.iter().map(|attempt| attempt.deciding())));
        for (attempt, outcome) in going.iter_mut().zip(outcomes) {
            attempt.in_doubt = outcome.is_err();
            attempt.outcome = outcome;
        }
        going.retain(|attempt| attempt.in_doubt);
        // Aborting shuts out a decision that is still on its way. If there is no record, the error stands: someone else
        // may have finished the commit.
        let Ok(verdicts) = self.verdicts(&going.iter().map(|attempt| attempt.ticket).collect(), |_| true) else {
            return;
        };
        for attempt in going {
            attempt.in_doubt = false;
            if verdicts[&attempt.ticket] == Verdict::Committed {
                attempt.outcome = Ok(Outcome::Applied);
            }
        }
    }

    /// A failure here changes no outcome: whoever meets what is left settles it.
    fn conclude(&self, attempts: &[Attempt<'_>]) {
        let known = || attempts.iter().filter(|attempt| !attempt.in_doubt);
        let intents = known().flat_map(|attempt| attempt.intents.iter().map(|intent| (intent, attempt.is_going())));
        let intents = Vec::from_iter(intents);
        let outcomes = intents.iter().zip(self.release(&intents));
        let needed = outcomes.filter(|((_, committed), outcome)| *committed && outcome.is_err());
        let needed = BTreeSet::from_iter(needed.map(|((intent, _), _)| intent.ticket));
        let spent = known().filter(|attempt| !needed.contains(&attempt.ticket));
        self.spent.lock().extend(spent.map(|attempt| (Instant::now(), attempt.ticket.record())));
    }
}
