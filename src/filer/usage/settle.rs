//! Making totals exact, by reporting upward what waits in `unreported`.

use std::collections::BTreeSet;

use bytes::Bytes;

use crate::error::Result;
use crate::filer::rows::{Entry, Ino, Kind, Usage, kind};
use crate::filer::{Filer, Node, Txn};

/// Beside busy writers there is always more to settle, so it stops after this many rounds.
const ROUNDS: usize = 3;

impl Txn<'_> {
    /// Asks for all the directories below one to be settled, and not only itself.
    pub(in crate::filer) fn mark_subtree_unsettled(&mut self, dir: Ino) {
        self.set(dir.key(kind::UNSETTLED), Some(fastrand::u64(..).to_be_bytes().to_vec()));
    }

    /// Charges a directory's parent with all that is unreported, and drops its marker if that is still as it was `seen`.
    /// Returns the next directory above at which a change may wait.
    fn report(&mut self, ino: Ino, seen: &Option<Bytes>) -> Result<Option<Ino>> {
        (self.urgent, self.admitted) = (true, true);
        let (key, found) = (ino.key(kind::UNSETTLED), self.find_node(ino)?);
        if seen.is_some() && self.peek(&key)? == *seen {
            self.set(key, None);
            self.check(&ino.key(kind::INODE));
        }
        let Some(before) = found.filter(Node::is_directory) else { return Ok(None) };
        if before.directory()?.unreported != Usage::default() {
            let mut after = before.clone();
            after.directory_mut()?.unreported = Usage::default();
            self.save_quietly(&after);
            self.recharge(Some(&before), Some(&after))?;
        }
        let Some(parent) = before.charged_parent() else { return Ok(None) };
        let chain =
            self.climb(parent, |node| node.charged_parent().is_some_and(|up| up.partition() == parent.partition()))?;
        Ok(chain.last().filter(|top| top.charged_parent().is_some()).map(|top| top.ino))
    }
}

impl Filer {
    /// Settles every `UNSETTLED` row, which makes the total of each user's folder exact.
    pub fn settle_usage(&self) -> Result<()> {
        for _ in 0..ROUNDS {
            let mut settled_any = false;
            self.each_tracked(kind::UNSETTLED, |keys| {
                let mut marked = Vec::new();
                for (key, marker) in keys.iter().zip(self.store.get(&keys)?).filter(|(_, marker)| marker.is_some()) {
                    marked.push((Ino::of(key)?, marker));
                }
                settled_any |= !marked.is_empty();
                self.settle_marked(marked)
            })?;
            if !settled_any {
                break;
            }
        }
        Ok(())
    }

    fn settle_marked(&self, mut marked: Vec<(Ino, Option<Bytes>)>) -> Result<()> {
        let subtrees = marked.iter().filter(|(_, marker)| marker.as_ref().is_some_and(|marker| !marker.is_empty()));
        let subtrees = Vec::from_iter(subtrees.map(|(ino, _)| *ino));
        if !subtrees.is_empty() {
            // From here on, every process knows where the moved subtrees are.
            self.publish(|_| Ok(()))?;
            self.settle_below(subtrees)?;
        }
        while !marked.is_empty() {
            // An empty marker asks for no more than a report, so it can go unseen.
            marked = self.report_all(&marked)?.into_iter().map(|ino| (ino, Some(Bytes::new()))).collect();
        }
        Ok(())
    }

    /// Makes the totals of any directories exact, by a walk of what is below them.
    pub fn settle_below(&self, tops: Vec<Ino>) -> Result<()> {
        let subdirectories = |names: &[(Ino, Vec<u8>, Entry)]| {
            let found = names
                .iter()
                .filter(|(dir, _, entry)| entry.kind == Kind::Directory && entry.ino.store() == dir.store());
            self.read_nodes(&Vec::from_iter(found.map(|(.., entry)| entry.ino)))
        };
        let branching = |nodes: Vec<Node>| {
            let found = nodes.iter().filter(|node| node.directory().is_ok_and(|dir| dir.subdirectories > 0));
            Vec::from_iter(found.map(|node| node.ino))
        };
        let report = |names: &[_]| {
            let mut behind = subdirectories(names)?;
            behind.retain(|node| node.directory().is_ok_and(|dir| dir.unreported != Usage::default()));
            self.report_all(&Vec::from_iter(behind.iter().map(|node| (node.ino, None)))).map(drop)
        };
        self.descend(branching(self.read_nodes(&tops)?), |names| subdirectories(names).map(branching), report)
    }

    /// Those of the inodes that still exist, fresh from the store.
    pub fn read_nodes(&self, inos: &[Ino]) -> Result<Vec<Node>> {
        self.read_fresh(|txn| {
            txn.bulk = true;
            Ok(txn.find_nodes(inos)?.into_iter().flatten().collect())
        })
    }

    /// Returns the directories above at which changes may now wait.
    fn report_all(&self, dirs: &[(Ino, Option<Bytes>)]) -> Result<BTreeSet<Ino>> {
        let report = |txn: &mut Txn<'_>, dirs: &[(Ino, Option<Bytes>)]| {
            // A directory with nothing to report is not checked, so it must not come from the cache.
            txn.cache_age = std::time::Duration::ZERO;
            txn.preload(&Vec::from_iter(
                dirs.iter().flat_map(|(ino, _)| [kind::INODE, kind::UNSETTLED].map(|kind| ino.key(kind))),
            ))?;
            dirs.iter().filter_map(|(ino, seen)| txn.report(*ino, seen).transpose()).collect::<Result<Vec<_>>>()
        };
        let mut above = BTreeSet::new();
        let by_store = dirs.chunk_by(|a, b| a.0.store() == b.0.store());
        self.transact_batches(by_store.collect(), report, |next| above.extend(next))?;
        Ok(above)
    }
}
