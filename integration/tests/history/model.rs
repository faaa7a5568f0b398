//! Random file operations among snapshots, restores, purges, expiry and compaction. The model is a picture of the
//! present after each step: every moment that is kept must go on showing its picture.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use indicatif::ProgressBar;
use vastfs::error::{Error, Result};
use vastfs::filer::compact::{self, Tuning};
use vastfs::filer::history::{self, Purge, Restore};
use vastfs::filer::rows::{Body, Ino, Kind, SPAN_BYTES, Stamp};
use vastfs::filer::{Changes, New, Rename, Txn, Volume, XattrMode};
use vastfs::settings::VolumePath;

use super::{Looks, Picture, expire, moment, old_rows, picture, snapshot};
use crate::volume::{StoreKind, TestVolume, path};

struct Moment {
    at: Stamp,
    /// With none, the window keeps it.
    snapshot: Option<String>,
    picture: Picture,
}

struct Model {
    filer: Volume,
    random: Rng,
    has_window: bool,
    kept: Vec<Moment>,
    /// The present after each step, the last included.
    pictures: Vec<Picture>,
}

/// What lies at and under a path, with each inode as the first of its names there.
fn subtree(picture: &Picture, top: &VolumePath) -> Vec<(Vec<u8>, usize, Looks)> {
    let items = Vec::from_iter(picture.iter().filter(|(place, _)| place.starts_with(top)));
    let below = |place: &VolumePath| Vec::from_iter(place.names().skip(top.names().count())).join(&b'/');
    let first = |ino| items.iter().position(|(_, item)| item.ino == ino).unwrap();
    items.iter().map(|(place, item)| (below(place), first(item.ino), item.looks.clone())).collect()
}

fn names_of(picture: &Picture, ino: Ino) -> impl Iterator<Item = &VolumePath> {
    picture.iter().filter(move |(_, item)| item.ino == ino).map(|(place, _)| place)
}

impl Model {
    fn present(&self) -> &Picture {
        self.pictures.last().unwrap()
    }

    fn any_path(&mut self, picture: &Picture) -> Option<VolumePath> {
        let paths = Vec::from_iter(picture.keys().filter(|place| !place.is_root() && **place != path("/big")));
        self.random.choice(paths).cloned()
    }

    fn new_path(&mut self) -> VolumePath {
        let present = self.pictures.last().unwrap().iter();
        let dirs = present.filter(|(place, item)| item.looks.kind == Kind::Directory && place.names().count() < 4);
        let dir = self.random.choice(Vec::from_iter(dirs)).unwrap().0;
        dir.join(&[self.random.u8(b'a'..=b'c')])
    }

    fn change_files(&mut self) {
        let new = self.new_path();
        let old = self.any_path(&self.present().clone()).unwrap_or_else(|| new.clone());
        let (choice, number) = (self.random.u32(..20), self.random.u32(..));
        let bytes = Vec::from_iter((0..self.random.usize(1..200)).map(|_| self.random.u8(..)));
        let offset = [0, 0, 50, 300, SPAN_BYTES - 20][self.random.usize(..5)];
        let work = |txn: &mut Txn<'_>| -> Result<()> {
            let ((from, old_name), (to, name)) = (old.split().unwrap(), new.split().unwrap());
            let (from, to) = (txn.resolve(&from)?.ino, txn.resolve(&to)?.ino);
            let ino = txn.resolve(&old).map(|node| node.ino);
            match choice {
                0..=2 => txn.create(to, name, &New::directory(0o755)).map(drop),
                3..=5 => {
                    let file = txn.create(to, name, &New::file(0o644))?;
                    txn.edit(file.ino, |edit| edit.write(0, &bytes)).map(drop)
                }
                6 => txn.create(to, name, &New::new(Body::Symlink(bytes.clone()), 0o777)).map(drop),
                7..=9 => txn.edit(ino?, |edit| edit.write(offset, &bytes)).map(drop),
                10 => txn.edit(ino?, |edit| edit.resize(offset)).map(drop),
                11 => txn.change(ino?, &Changes { uid: Some(number), ..Changes::default() }).map(drop),
                12 => txn.set_xattr(ino?, b"user.a", Some(&bytes), XattrMode::Any).map(drop),
                13 | 14 => txn.link(ino?, to, name).map(drop),
                15..=17 => txn.rename((from, old_name), (to, name), Rename::Replace).map(drop),
                18 => txn.rmdir(from, old_name).map(drop),
                _ => txn.unlink(from, old_name).map(drop),
            }
        };
        if let Err(error) = self.filer.transact(work) {
            assert!(!error.is_fault(), "{error}");
        }
    }

    /// A moment that is kept, held as a command would hold it, and a path that existed then.
    fn hold(&mut self) -> Option<(Stamp, Picture, VolumePath)> {
        let Moment { at, snapshot, picture } = self.random.choice(&self.kept)?;
        let (at, text, picture) = (*at, snapshot.clone().unwrap_or(at.to_string()), picture.clone());
        let place = self.any_path(&picture)?;
        assert_eq!(history::resolve(&self.filer, &text), Ok(at));
        Some((at, picture, place))
    }

    fn restore(&mut self, at: Stamp, then: &Picture, place: &VolumePath) {
        let to = Some(self.new_path()).filter(|to| self.random.bool() && !self.present().contains_key(to));
        let run = |dry_run| {
            Restore { path: place, at, to: to.as_ref(), force: true, dry_run }.run(&self.filer, &ProgressBar::hidden())
        };
        let target = to.as_ref().unwrap_or(place);
        let is_above = |other: &VolumePath| target.starts_with(other) && other != target;
        if self.present().iter().any(|(other, item)| is_above(other) && item.looks.kind != Kind::Directory) {
            return assert!(run(false).unwrap_err().to_string().contains("not a directory"));
        }
        let foreseen = run(true).unwrap();
        assert_eq!(picture(&self.filer, None), *self.present());
        assert_eq!(run(false).unwrap(), foreseen);
        let now = picture(&self.filer, None);
        assert_eq!(subtree(&now, target), subtree(then, place), "{place} to {target}");
        for (other, item) in self.present().iter().filter(|(other, _)| !other.starts_with(target) && !is_above(other)) {
            assert_eq!(now[other].looks, item.looks, "{other}");
        }
        let again = run(false).unwrap();
        assert_eq!((again.created, again.replaced, again.removed), (0, 0, 0));
    }

    /// The inodes that a purge may touch: all that were ever at the path or in any of those, or under that name in a
    /// directory that was ever on the way.
    fn related(&self, place: &VolumePath) -> BTreeSet<Ino> {
        let edges = self.pictures.iter().flat_map(|picture| {
            picture.iter().filter_map(|(at, item)| at.split().map(|(dir, name)| (picture[&dir].ino, name, item.ino)))
        });
        let edges = BTreeSet::from_iter(edges);
        let children = |dirs: &BTreeSet<Ino>, name: Option<&[u8]>| {
            let found = edges.iter().filter(|edge| dirs.contains(&edge.0) && name.is_none_or(|name| name == edge.1));
            BTreeSet::from_iter(found.map(|edge| edge.2))
        };
        let mut related = place.names().fold(BTreeSet::from([Ino::ROOT]), |dirs, name| children(&dirs, Some(name)));
        while !children(&related, None).is_subset(&related) {
            related.extend(children(&related, None));
        }
        related
    }

    /// Checks that each moment has lost what it `must`, and no more than it `may`, and takes the loss on.
    fn check_losses(&mut self, must: impl Fn(Stamp, &VolumePath, Ino) -> bool, may: &BTreeSet<Ino>) {
        for Moment { at, picture: before, .. } in &mut self.kept {
            let after = picture(&self.filer, Some(*at));
            for (place, item) in before.iter() {
                match after.get(place) {
                    None => assert!(may.contains(&item.ino), "{place} is gone"),
                    Some(left) => {
                        assert!(!must(*at, place, item.ino), "{place} is still there");
                        assert_eq!((left.ino, &left.looks), (item.ino, &item.looks), "{place}");
                        assert!((names_of(&after, item.ino).count() as u32..=item.links).contains(&left.links));
                    }
                }
            }
            assert!(after.keys().all(|place| before.contains_key(place)));
            *before = after;
        }
    }

    fn purge(&mut self) {
        let from = self.random.choice(&self.pictures).unwrap().clone();
        let Some(place) = self.any_path(&from) else { return };
        let (before, related) = (self.present().clone(), self.related(&place));
        let run = |dry_run| Purge { path: &place, at: None, dry_run }.delete_rows(&self.filer, &ProgressBar::hidden());
        let foreseen = run(true).unwrap().removed;
        assert_eq!(picture(&self.filer, None), before);
        assert_eq!(run(false).unwrap().removed, foreseen);
        let now = picture(&self.filer, None);
        assert!(now.keys().eq(before.keys().filter(|other| !other.starts_with(&place))));
        assert!(now.iter().all(|(at, item)| item.looks.data == before[at].looks.data));
        let is_erased = |ino| names_of(&before, ino).count() > 0 && names_of(&now, ino).count() == 0;
        self.check_losses(|_, other, ino| other.starts_with(&place) || is_erased(ino), &related);
    }

    fn purge_version(&mut self, at: Stamp, then: &Picture, place: &VolumePath) {
        let item = &then[place];
        let same = |picture: &Picture| {
            let content = |looks: &Looks| (looks.size, looks.data.clone());
            picture.values().any(|other| other.ino == item.ino && content(&other.looks) == content(&item.looks))
        };
        let others = Vec::from_iter(self.kept.iter().filter(|kept| !same(&kept.picture)));
        let others = BTreeMap::from_iter(others.iter().map(|kept| (kept.at, kept.picture.len())));
        match (Purge { path: place, at: Some(at), dry_run: false }).delete_rows(&self.filer, &ProgressBar::hidden()) {
            Err(Error::Refused(_)) => assert!(item.looks.kind == Kind::Directory || same(self.present())),
            other => {
                other.unwrap();
                self.check_losses(|then, _, ino| then == at && ino == item.ino, &BTreeSet::from([item.ino]));
                assert!(self.kept.iter().all(|kept| others.get(&kept.at).is_none_or(|len| *len == kept.picture.len())));
            }
        }
        assert_eq!(picture(&self.filer, None), *self.present());
    }

    fn set_window(&mut self, has_window: bool) {
        history::set_keep(&self.filer, Duration::from_secs(if has_window { 3600 } else { 0 })).unwrap();
        self.kept.retain(|kept| has_window || kept.snapshot.is_some());
        self.has_window = has_window;
    }

    fn forget(&mut self, i: usize) {
        if let Some(name) = self.kept.remove(i).snapshot {
            history::delete_snapshot(&self.filer, &name, false).unwrap();
        }
    }

    fn step(&mut self, number: usize) {
        let choice = self.random.u32(..100);
        let keep = |at, snapshot| Moment { at, snapshot, picture: self.pictures.last().unwrap().clone() };
        match choice {
            0..6 => self.kept.push(keep(snapshot(&self.filer, &format!("s{number}")), Some(format!("s{number}")))),
            6..12 if self.has_window => self.kept.push(keep(moment(), None)),
            12..14 => self.set_window(!self.has_window),
            14..17 => _ = expire(&self.filer),
            17..19 => self.filer.drain_inbox().unwrap(),
            19 => {
                let tuning = Tuning { grace: Duration::ZERO, ..Tuning::default() };
                compact::compact(&self.filer, true, tuning, &ProgressBar::hidden()).unwrap();
            }
            20..23 => self.purge(),
            23..31 => {
                let Some((at, then, place)) = self.hold() else { return };
                if choice < 27 {
                    self.restore(at, &then, &place)
                } else {
                    self.purge_version(at, &then, &place)
                }
                history::release(&self.filer, at).unwrap();
            }
            _ => self.change_files(),
        }
        if self.kept.len() > 5 {
            let i = self.random.usize(..self.kept.len());
            self.forget(i);
        }
        self.pictures.push(picture(&self.filer, None));
        if (12..27).contains(&choice) || number.is_multiple_of(25) {
            for Moment { at, picture: expected, .. } in &self.kept {
                assert_eq!(picture(&self.filer, Some(*at)), *expected, "step {number}");
            }
        }
    }
}

fn run(store: StoreKind, seed: u64, steps: usize) {
    println!("seed {seed}");
    let volume = TestVolume::with(store, false, if store == StoreKind::Sqlite { &["/big"] } else { &[] });
    let filer = volume.open();
    let pictures = vec![picture(&filer, None)];
    let mut model = Model { filer, random: Rng::with_seed(seed), has_window: false, kept: Vec::new(), pictures };
    model.set_window(seed.is_multiple_of(2));
    (0..steps).for_each(|number| model.step(number));
    model.set_window(false);
    (0..model.kept.len()).for_each(|_| model.forget(0));
    expire(&model.filer);
    assert_eq!(old_rows(&model.filer), 0);
    assert!(!model.filer.state().volume.history.is_on());
    assert_eq!(picture(&model.filer, None), *model.present());
}

#[test]
fn kept_moments_show_what_the_present_did() {
    (0..4).for_each(|seed| run(StoreKind::Sqlite, seed, 250));
}

#[test]
fn kept_moments_show_what_the_present_did_on_a_cluster() {
    run(StoreKind::Cluster, 4, 100);
}

#[test]
#[ignore = "takes over a minute on a busy machine"]
fn kept_moments_show_what_the_present_did_on_cassandra() {
    run(StoreKind::Cassandra, 2, 60);
}

#[test]
#[ignore = "takes minutes"]
fn kept_moments_show_what_the_present_did_for_many_seeds() {
    (5..100).for_each(|seed| run(StoreKind::Sqlite, seed, 400));
}
