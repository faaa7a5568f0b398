//! What must change nothing that users see: background work, restarts and crashes.

use std::time::Duration;

use indicatif::ProgressBar;
use vastfs::admin::check::{self, Status};
use vastfs::filer::Volume;
use vastfs::filer::compact::{self, Tuning};
use vastfs::filer::rows::{self, Kind, kind};
use vastfs::store::Walk;

use super::Run;
use super::tree::ROOT;
use crate::filer::client::Client;
use crate::filer::tap::Wire;
use crate::servers::eventually;

impl Run {
    /// Either of the processes.
    pub fn keeper(&mut self) -> &Volume {
        let is_company = self.random.bool();
        self.company.as_ref().filter(|_| is_company).unwrap_or_else(|| self.filer())
    }

    pub fn flush_all(&mut self) {
        self.handles.iter().for_each(|(_, handle)| handle.flush().unwrap());
        self.unflushed.clear();
    }

    pub fn pack(&mut self) {
        if self.random.bool() { self.filer().drain_inbox() } else { self.keeper().adopt_inbox() }.unwrap();
    }

    pub fn compact(&mut self) {
        let full = self.random.bool();
        self.compact_with(full);
    }

    fn compact_with(&mut self, full: bool) {
        let tuning = Tuning { grace: Duration::ZERO, ..Tuning::default() };
        assert_eq!(compact::compact(self.keeper(), full, tuning, &ProgressBar::hidden()).unwrap().damaged_packs, 0);
    }

    /// Makes a directory super-large or listable, and then what it was.
    pub fn convert(&mut self) {
        let id = self.pick(Some(Kind::Directory)).unwrap();
        let path = self.tree.path(id);
        for _ in 0..2 {
            self.tree.items[id].is_super_large ^= true;
            self.filer().convert(&path, self.tree.items[id].is_super_large, drop).unwrap();
            self.tree.items[id].mtime = None;
            self.settle();
            self.view().check_item(id);
        }
    }

    /// One that is never reached, but changes how usage is reported.
    pub fn quota(&mut self) {
        let (id, bytes) = (self.pick(Some(Kind::Directory)).unwrap(), self.random.bool().then_some(1 << 60));
        self.filer().change_quota(self.ino(id), |quota| quota.bytes = bytes).unwrap();
    }

    pub fn reap(&mut self) {
        self.keeper().reap_orphans(Duration::ZERO).unwrap();
    }

    pub fn forget(&mut self) {
        self.filer().forget_cached_rows();
    }

    /// Users' totals become exact in the background, and that of any other directory on request.
    pub fn settle(&mut self) {
        self.flush_all();
        let other = self.pick(Some(Kind::Directory)).unwrap();
        let (filer, tree) = (self.filer(), &self.tree);
        eventually("usage is settled", || {
            filer.settle_usage().unwrap();
            filer.tracked(kind::UNSETTLED).is_empty()
        });
        let users =
            tree.names.iter().filter(|((dir, _), id)| tree.items[*dir].is_super_large && tree.is_directory(**id));
        users.for_each(|(_, &user)| self.view().check_usage(user));
        filer.settle_below(vec![self.ino(other)]).unwrap();
        self.view().check_usage(other);
    }

    pub fn check(&mut self) {
        self.settle();
        self.view().check_tree();
        self.handles.iter().for_each(|(id, _)| self.view().check_item(*id));
    }

    /// What a crash has left unfinished is no damage either.
    pub fn fsck(&mut self) {
        let mut findings = check::findings(self.keeper(), true).unwrap();
        findings.retain(|finding| finding.status != Status::Note);
        assert_eq!(findings, []);
    }

    pub fn restart(&mut self) {
        self.flush_all();
        self.handles.clear();
        self.filer.take().unwrap().close().unwrap();
        self.filer = Some(self.wire.open(&self.volume));
    }

    /// A file keeps what was flushed, and then some of its writes, whole and in their order.
    pub fn crash(&mut self) {
        self.filer.take().unwrap().abandon().unwrap();
        std::mem::take(&mut self.wire).set_cut(true);
        self.handles.clear();
        self.filer = Some(Wire::open(&self.wire, &self.volume));
        if self.random.bool() {
            self.keeper().adopt_unfinished().unwrap();
        }
        for (id, mut contents) in std::mem::take(&mut self.unflushed) {
            if self.tree.parent(id).is_some() {
                contents.push(self.tree.items[id].content.clone());
                let kept = contents.into_iter().find(|content| self.view().holds(id, content));
                self.tree.items[id].content = kept.unwrap_or_else(|| panic!("item {id} holds what it never did"));
            }
        }
    }

    /// Only the directories of the layout may stay, and numbers that were barred after a crash.
    pub fn delete_everything(&mut self) {
        self.handles.clear();
        let stays = |run: &Self, id: usize| run.tree.items[id].is_pinned || run.tree.children(id).next().is_some();
        while let Some((place, id)) = self.tree.names.iter().find(|(_, id)| !stays(self, **id)) {
            self.remove_at(&place.clone(), self.tree.is_directory(*id));
        }
        eventually("no pack is left", || {
            self.filer().reap_orphans(Duration::ZERO).unwrap();
            self.forget_the_past();
            self.compact_with(true);
            self.volume.file("data/packs").read_dir().unwrap().next().is_none()
        });
        let filer = self.filer();
        eventually("no work is left", || {
            filer.adopt_unfinished().unwrap();
            filer.reap_orphans(Duration::ZERO).unwrap();
            (kind::INBOX..=kind::CLAIM).all(|kind| filer.tracked(kind).is_empty())
        });
        filer.settle_below(vec![self.ino(ROOT)]).unwrap();
        self.view().check_usage(ROOT);
        self.view().check_tree();
        let mut counts = [0; kind::OLD as usize + 1];
        for store in 0..filer.store_count {
            let mut walk = Some(Walk::new(store, Vec::new()));
            while let Some(step) = walk {
                let page = filer.store.walk(&step).unwrap();
                for (key, value) in page.items.iter().filter(|(key, _)| key.kind() <= kind::OLD) {
                    let is_barred = key.kind() == kind::INODE && rows::split_stamp(value).unwrap().1.is_empty();
                    counts[usize::from(key.kind())] += usize::from(!is_barred);
                }
                walk = page.cursor.map(|cursor| Walk { cursor: Some(cursor), ..step });
            }
        }
        let [_, hashed, listed, inodes, spans, xattrs, old] = counts;
        let named = self.tree.named();
        let xattr_rows = named.iter().flat_map(|&id| filer.stat(self.ino(id)).unwrap().inode.xattrs);
        let xattr_rows = xattr_rows.filter(|xattr| xattr.value.is_none()).count();
        assert_eq!([hashed + listed, inodes, spans, xattrs, old], [named.len() - 1, named.len(), 0, xattr_rows, 0]);
    }
}
