//! A call of `commit`: which commits go together, and whether a `Conflict` from below is one for the caller.
//!
//! Below, a commit also conflicts when it meets an intent or is aborted. It is then tried again, holding nothing while
//! it waits, so there is no deadlock. The caller hears `Conflict` only once a checked row is seen to differ.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::owner::Plan;
use super::{PATIENCE, Spanning, back_off, format, too_busy};
use crate::error::Result;
use crate::store::{Commit, Key, Outcome, Partition};

type Entries = [(Key, Option<Bytes>)];

impl Spanning {
    pub(super) fn commit_all(&self, commits: &[Commit]) -> Vec<Result<Outcome>> {
        let mut answers = vec![None; commits.len()];
        let mut first_tried = vec![None; commits.len()];
        let mut open = Vec::from_iter(0..commits.len());
        let mut delay = Duration::ZERO;
        while !open.is_empty() {
            let began = Instant::now();
            let mut conflicts = Vec::new();
            for (i, outcome) in self.round(commits, &open, self.grace + 2 * delay) {
                match outcome {
                    Ok(Outcome::Conflict) => conflicts.push(i),
                    outcome => answers[i] = Some(outcome),
                }
            }
            let differ = self.find_causes(&Vec::from_iter(conflicts.iter().map(|&i| &commits[i])));
            delay = Duration::ZERO;
            for (n, &i) in conflicts.iter().enumerate() {
                let so_far = first_tried[i].get_or_insert(began).elapsed();
                match &differ {
                    Err(error) => answers[i] = Some(Err(error.clone())),
                    Ok(differ) if differ[n] => answers[i] = Some(Ok(Outcome::Conflict)),
                    Ok(_) if so_far > PATIENCE => answers[i] = Some(Err(too_busy())),
                    Ok(_) => delay = delay.max(so_far),
                }
            }
            open.retain(|&i| answers[i].is_none());
            if !delay.is_zero() {
                back_off(delay);
            }
        }
        answers.into_iter().flatten().collect()
    }

    /// Tries the open commits that lie in one partition, and as many of the others as can go together.
    fn round(&self, commits: &[Commit], open: &[usize], grace: Duration) -> Vec<(usize, Result<Outcome>)> {
        let (spanning, local): (Vec<usize>, Vec<usize>) = open.iter().partition(|&&i| spans(&commits[i]));
        let batch = if local.len() == commits.len() && commits.iter().all(goes_as_it_is) {
            Cow::Borrowed(commits)
        } else {
            local.iter().map(|&i| stored_form(commits[i].clone())).collect()
        };
        let mut outcomes = Vec::from_iter(local.into_iter().zip(self.send(&batch)));
        if !spanning.is_empty() {
            let (chosen, plans): (Vec<_>, Vec<_>) = choose(commits, &spanning).into_iter().unzip();
            outcomes.extend(chosen.into_iter().zip(self.carry_out(&plans, grace)));
        }
        outcomes
    }

    /// For each commit, whether a row differs from its check. The intents in the way of the others are settled.
    fn find_causes(&self, commits: &[&Commit]) -> Result<Vec<bool>> {
        let keys = commits.iter().flat_map(|commit| commit.checks.iter().map(|(key, _)| key).chain(unchecked(commit)));
        let keys = Vec::from_iter(keys.cloned());
        let mut rows = keys.iter().zip(self.fetch(&keys)?);
        let (mut differ, mut in_the_way) = (Vec::new(), Vec::new());
        for commit in commits {
            let (mut differs, mut intents) = (false, Vec::new());
            let expected = commit.checks.iter().map(|(_, value)| Some(value)).chain(unchecked(commit).map(|_| None));
            for (expected, (key, mut value)) in expected.zip(&mut rows) {
                match format::decode(key, &mut value)? {
                    Some(intent) => intents.push(intent),
                    None => differs |= expected.is_some_and(|expected| *expected != value),
                }
            }
            in_the_way.extend(intents.into_iter().filter(|_| !differs));
            differ.push(differs);
        }
        in_the_way.sort_by(|a, b| a.key.cmp(&b.key));
        in_the_way.dedup_by(|a, b| a.key == b.key);
        self.settle(in_the_way)?;
        Ok(differ)
    }
}

fn spans(commit: &Commit) -> bool {
    commit.keys().zip(commit.keys().skip(1)).any(|(a, b)| a.partition != b.partition)
}

/// The rows that a commit writes and does not check.
pub fn unchecked(commit: &Commit) -> impl Iterator<Item = &Key> {
    let checked: HashSet<_> = commit.checks.iter().map(|(key, _)| key).collect();
    commit.writes.iter().map(|(key, _)| key).filter(move |key| !checked.contains(key))
}

fn goes_as_it_is(commit: &Commit) -> bool {
    let plain = |entries: &Entries| !entries.iter().any(|(_, value)| value.as_deref().is_some_and(format::is_marked));
    plain(&commit.checks) && plain(&commit.writes) && unchecked(commit).next().is_none()
}

/// A commit in one partition as the store below must get it, so that it cannot overwrite an intent.
pub fn stored_form(mut commit: Commit) -> Commit {
    let unlocked = Vec::from_iter(unchecked(&commit).map(|key| (format::lock_key(key), None)));
    commit.checks.iter_mut().chain(&mut commit.writes).for_each(|(_, value)| *value = format::escape(value));
    commit.checks.extend(unlocked);
    commit
}

/// Gives each commit a home, and leaves out those that would meet an intent of an earlier one, or put one in its way.
///
/// Rows at home need no intent and no read beforehand. So the home is the partition that most of the commits share,
/// then one with unchecked writes, then the one with the most bytes.
fn choose(commits: &[Commit], open: &[usize]) -> Vec<(usize, Plan)> {
    let mut sharers = HashMap::<Partition, usize>::new();
    for &i in open {
        let partitions: HashSet<_> = commits[i].keys().map(|key| key.partition).collect();
        partitions.into_iter().for_each(|partition| *sharers.entry(partition).or_default() += 1);
    }
    let mut held = HashMap::<&Key, bool>::new();
    let chosen = open.iter().filter_map(|&i| {
        let commit = &commits[i];
        let mut weights = HashMap::<Partition, (bool, usize)>::new();
        for (key, value) in commit.checks.iter().chain(&commit.writes) {
            weights.entry(key.partition).or_default().1 += key.row.len() + value.as_ref().map_or(0, Bytes::len);
        }
        unchecked(commit).for_each(|key| weights.entry(key.partition).or_default().0 = true);
        let (home, _) =
            weights.into_iter().max_by_key(|&(partition, weight)| (sharers[&partition], weight, partition))?;
        let rows = || commit.keys().filter(|key| !key.is_gate());
        if rows().any(|key| held.get(key).is_some_and(|&by_intent| by_intent || key.partition != home)) {
            return None;
        }
        held.extend(rows().map(|key| (key, key.partition != home)));
        Some((i, Plan::new(commit, home)))
    });
    chosen.collect()
}
