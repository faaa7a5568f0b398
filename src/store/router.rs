//! All the stores of a volume as one store. Each call goes to the store that its partition names.

use std::sync::Arc;

use bytes::Bytes;

use super::{Commit, Key, Outcome, Page, Range, Row, Store, Traits, Walk};
use crate::error::{Error, Result};

/// Stores by their number, which the volume gives out from 0.
pub struct Router(pub Vec<Arc<dyn Store>>);

impl Router {
    fn store(&self, number: u8) -> Result<&dyn Store> {
        let store = self.0.get(usize::from(number)).map(Arc::as_ref);
        store.ok_or_else(|| {
            Error::Refused(format!("store {number} is not in this process's settings; add it, and restart"))
        })
    }
}

impl Store for Router {
    fn get(&self, keys: &[Key]) -> Result<Vec<Option<Bytes>>> {
        let mut values = Vec::with_capacity(keys.len());
        for run in keys.chunk_by(|a, b| a.partition.store == b.partition.store) {
            values.extend(self.store(run[0].partition.store)?.get(run)?);
        }
        Ok(values)
    }

    fn ranges(&self, ranges: &[Range]) -> Result<Vec<Vec<Row>>> {
        let mut found = Vec::with_capacity(ranges.len());
        for run in ranges.chunk_by(|a, b| a.partition.store == b.partition.store) {
            let number = run[0].partition.store;
            let mut lists = self.store(number)?.ranges(run)?;
            lists.iter_mut().flatten().for_each(|(key, _)| key.partition.store = number);
            found.extend(lists);
        }
        Ok(found)
    }

    fn first_rows(&self, range: &Range) -> Result<Vec<Row>> {
        let mut rows = self.store(range.partition.store)?.first_rows(range)?;
        rows.iter_mut().for_each(|(key, _)| key.partition.store = range.partition.store);
        Ok(rows)
    }

    fn walk(&self, walk: &Walk) -> Result<Page<Row>> {
        let mut page = self.store(walk.store)?.walk(walk)?;
        page.items.iter_mut().for_each(|(key, _)| key.partition.store = walk.store);
        Ok(page)
    }

    fn tracked(&self, store: u8, kind: u8, cursor: Option<&[u8]>) -> Result<Page<Key>> {
        let mut page = self.store(store)?.tracked(store, kind, cursor)?;
        page.items.iter_mut().for_each(|key| key.partition.store = store);
        Ok(page)
    }

    fn commit(&self, commits: &[Commit]) -> Vec<Result<Outcome>> {
        let mut outcomes = Vec::with_capacity(commits.len());
        for run in commits.chunk_by(|a, b| only_store(a) == only_store(b)) {
            match only_store(&run[0]).and_then(|number| self.store(number)) {
                Ok(store) => outcomes.extend(store.commit(run)),
                Err(error) => outcomes.extend(run.iter().map(|_| Err(error.clone()))),
            }
        }
        outcomes
    }

    fn sync(&self) -> Result<()> {
        self.0.iter().try_for_each(|store| store.sync())
    }

    fn tidy(&self, erase: bool) -> Result<()> {
        self.0.iter().try_for_each(|store| store.tidy(erase))
    }

    fn warm(&self) {
        self.0.iter().for_each(|store| store.warm());
    }

    fn stored_bytes(&self) -> Result<Option<u64>> {
        self.0.iter().map(|store| store.stored_bytes()).sum()
    }

    fn traits(&self) -> Traits {
        Traits {
            spans_partitions: self.0.iter().all(|store| store.traits().spans_partitions),
            can_fail_over: self.0.iter().any(|store| store.traits().can_fail_over),
        }
    }

    /// A store that is not in the settings is taken to have one, which then cannot be read.
    fn gates(&self, number: u8) -> u32 {
        self.store(number).map_or(1, |store| store.gates(number))
    }
}

fn only_store(commit: &Commit) -> Result<u8> {
    let mut numbers = commit.keys().map(|key| key.partition.store);
    let first = numbers.next().unwrap_or_default();
    if numbers.all(|number| number == first) { Ok(first) } else { Err(Error::CrossStore) }
}
