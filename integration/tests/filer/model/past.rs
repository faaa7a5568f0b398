//! Operations on history. The model of a snapshot is a copy of the tree.

use std::collections::HashMap;

use indicatif::ProgressBar;
use vastfs::error::Error;
use vastfs::filer::history::{self, Purge, Restore, Snapshot};

use super::Run;
use super::checks::View;
use super::tree::{Id, Item, Place, Tree};

const MAX_SNAPSHOTS: usize = 3;

pub struct Past {
    snapshot: Snapshot,
    tree: Tree,
}

impl Run {
    fn view_of<'a>(&'a self, past: &'a Past) -> View<'a> {
        View { filer: self.filer(), at: Some(past.snapshot.time), tree: &past.tree }
    }

    pub fn snapshot(&mut self) {
        if self.pasts.len() == MAX_SNAPSHOTS {
            self.delete_snapshot();
        }
        self.flush_all();
        let name = format!("taken-{}", self.random.u64(..));
        let snapshot = history::create_snapshot(self.keeper(), Some(&name)).unwrap();
        self.pasts.push(Past { snapshot, tree: self.tree.clone() });
    }

    pub fn delete_snapshot(&mut self) {
        let Some(at) = self.random.choice(0..self.pasts.len()) else { return };
        let past = self.pasts.remove(at);
        self.view_of(&past).check_tree();
        history::delete_snapshot(self.filer(), &past.snapshot.name, false).unwrap();
    }

    pub fn expire(&mut self) {
        history::expire(self.keeper(), &ProgressBar::hidden()).unwrap();
    }

    /// Copies something that is not part of the layout to a free name.
    pub fn restore(&mut self) {
        let (Some(at), to) = (self.random.choice(0..self.pasts.len()), self.any_place()) else { return };
        let (time, past) = (self.pasts[at].snapshot.time, self.pasts[at].tree.clone());
        let Some((from, &id)) = self.random.choice(&past.names) else { return };
        if past.items[id].is_pinned || self.tree.check_free(&to).is_err() {
            return;
        }
        let (path, target) = (past.path(from.0).join(&from.1), self.tree.path(to.0).join(&to.1));
        let restore = Restore { path: &path, at: time, to: Some(&target), force: false, dry_run: false };
        restore.run(self.filer(), &ProgressBar::hidden()).unwrap();
        self.touch(to.0);
        let mut copies = HashMap::new();
        self.copy(&past, id, to, &mut copies);
        copies.values().for_each(|&copy| self.view().check_item(copy));
    }

    fn copy(&mut self, past: &Tree, id: Id, to: Place, copies: &mut HashMap<Id, Id>) {
        let node = self.filer().read(|txn| txn.lookup(self.ino(to.0), &to.1)).unwrap().unwrap();
        let copy = *copies.entry(id).or_insert_with(|| {
            self.tree.items.push(Item { ino: node.ino, generation: node.inode.generation, ..past.items[id].clone() });
            self.tree.items.len() - 1
        });
        self.tree.names.insert(to, copy);
        past.children(id).for_each(|(name, child)| self.copy(past, child, (copy, name.clone()), copies));
    }

    /// The path goes from every snapshot. What else goes must have no name in the present, or have had this very one.
    /// All that stays must be whole.
    pub fn purge(&mut self) {
        let Some((place, &id)) = self.random.choice(&self.tree.names) else { return };
        if self.tree.items[id].is_pinned {
            return;
        }
        let (place, path) = (place.clone(), self.tree.path(place.0).join(&place.1));
        self.flush_all();
        self.handles.clear();
        Purge { path: &path, at: None, dry_run: false }.run(self.filer(), &ProgressBar::hidden()).unwrap();
        self.tree.prune(&place);
        self.touch(place.0);
        for mut past in std::mem::take(&mut self.pasts) {
            let view = self.view_of(&past);
            assert!(matches!(view.read(|txn| txn.resolve(&path)), Err(Error::NotFound | Error::NotDirectory)));
            let is_gone = |(dir, name): &&Place| {
                let dir = view.read(|txn| txn.resolve(&view.tree.path(*dir)));
                dir.is_ok_and(|dir| view.read(|txn| txn.lookup(dir.ino, name)).unwrap().is_none())
            };
            for gone in Vec::from_iter(past.tree.names.keys().filter(is_gone).cloned()) {
                assert!(gone.1 == place.1 || self.tree.parent(past.tree.names[&gone]).is_none(), "{gone:?} was purged");
                past.tree.prune(&gone);
            }
            self.pasts.push(past);
        }
    }

    pub fn forget_the_past(&mut self) {
        while !self.pasts.is_empty() {
            self.delete_snapshot();
        }
        self.expire();
    }
}
