//! Random operations on a filer and on a model of it, which must agree. `VASTFS_SEED=N` repeats a run, or tries another.
//!
//! To add an operation, write a method of [`Run`] and give it a weight in [`OPERATIONS`].

mod checks;
mod names;
mod past;
mod sparse;
mod tree;
mod upkeep;
mod writes;

use std::collections::BTreeMap;

use vastfs::error::Result;
use vastfs::filer::rows::{Ino, Kind};
use vastfs::filer::{Handle, Node, Volume};

use super::client::{Client, noise};
use super::tap::Wire;
use crate::volume::{StoreKind, TestVolume};
use checks::View;
use sparse::Sparse;
use tree::{Id, Item, ROOT, Tree};

type Operation = (u32, &'static str, fn(&mut Run));

const OPERATIONS: &[Operation] = &[
    (60, "create", Run::create),
    (70, "mkdir", Run::mkdir),
    (15, "symlink or mknod", Run::make_other),
    (10, "tmpfile", Run::tmpfile),
    (40, "link", Run::link),
    (60, "remove", Run::remove),
    (130, "rename", Run::rename),
    (30, "look up", Run::look_up),
    (30, "change", Run::change),
    (40, "xattr", Run::xattr),
    (40, "open", Run::open),
    (50, "close", Run::close),
    (130, "write", Run::write),
    (8, "fragment", Run::fragment),
    (2, "scatter", Run::scatter),
    (40, "truncate", Run::truncate),
    (30, "allocate", Run::allocate),
    (50, "read", Run::read),
    (30, "flush", Run::flush),
    (15, "pack", Run::pack),
    (3, "compact", Run::compact),
    (4, "convert", Run::convert),
    (2, "quota", Run::quota),
    (8, "reap", Run::reap),
    (8, "settle", Run::settle),
    (10, "forget", Run::forget),
    (4, "check", Run::check),
    (4, "snapshot", Run::snapshot),
    (2, "delete snapshot", Run::delete_snapshot),
    (4, "expire", Run::expire),
    (8, "restore", Run::restore),
    (2, "purge", Run::purge),
    (3, "fsck", Run::fsck),
    (4, "restart", Run::restart),
    (6, "crash", Run::crash),
];

struct Run {
    random: fastrand::Rng,
    tree: Tree,
    pasts: Vec<past::Past>,
    handles: Vec<(Id, Handle)>,
    /// For each file with unflushed writes, the contents besides the latest that a crash may leave it with.
    unflushed: BTreeMap<Id, Vec<Sparse>>,
    /// Written bytes are cut from this.
    noise: Vec<u8>,
    /// `None` only during a restart.
    filer: Option<Volume>,
    wire: Wire,
    /// A second writer, which only does upkeep.
    company: Option<Volume>,
    volume: TestVolume,
}

impl Run {
    fn filer(&self) -> &Volume {
        self.filer.as_ref().unwrap()
    }

    fn view(&self) -> View<'_> {
        View { filer: self.filer(), at: None, tree: &self.tree }
    }

    fn ino(&self, id: Id) -> Ino {
        self.tree.items[id].ino
    }

    fn add_item(&mut self, node: &Node, kind: Kind, mode: u16, owner: (u32, u32)) -> Id {
        self.tree.items.push(Item {
            ino: node.ino,
            generation: node.inode.generation,
            kind,
            mode,
            owner,
            mtime: None,
            xattrs: BTreeMap::new(),
            content: Sparse::default(),
            is_super_large: false,
            is_pinned: false,
        });
        self.tree.items.len() - 1
    }

    /// Takes on the directories that opening the volume has made.
    fn add_layout(&mut self, super_large: &[&str]) {
        let add = |run: &mut Self, path: &str| {
            let node = run.filer().node(path).unwrap();
            let id = run.add_item(&node, Kind::Directory, 0o755, (node.inode.uid, node.inode.gid));
            run.tree.items[id].is_pinned = true;
            id
        };
        add(self, "/");
        for path in super_large {
            let (mut dir, mut above) = (ROOT, String::new());
            for name in path.split('/').filter(|name| !name.is_empty()) {
                above = format!("{above}/{name}");
                let place = (dir, name.as_bytes().to_vec());
                dir = self.tree.names.get(&place).copied().unwrap_or_else(|| add(self, &above));
                self.tree.names.insert(place, dir);
            }
            self.tree.items[dir].is_super_large = true;
        }
    }

    fn bytes(&mut self, len: usize) -> Vec<u8> {
        self.noise[self.random.usize(..self.noise.len() - len)..][..len].to_vec()
    }
}

#[track_caller]
fn agree<T>(found: Result<T>, expected: Result<()>) -> Option<T> {
    let errno = |error: &vastfs::error::Error| error.errno();
    assert_eq!(found.as_ref().err().map(errno), expected.as_ref().err().map(errno), "{:?}", found.as_ref().err());
    found.ok()
}

fn run(volume: TestVolume, super_large: &[&str], has_company: bool, seed: u64, steps: usize) {
    let seed = std::env::var("VASTFS_SEED").map_or(seed, |seed| seed.parse().unwrap());
    println!("VASTFS_SEED={seed}");
    let wire = Wire::default();
    let mut run = Run {
        random: fastrand::Rng::with_seed(seed),
        tree: Tree::default(),
        pasts: Vec::new(),
        handles: Vec::new(),
        unflushed: BTreeMap::new(),
        noise: noise(seed, 3 << 20),
        filer: Some(wire.open(&volume)),
        wire,
        company: has_company.then(|| volume.open()),
        volume,
    };
    run.add_layout(super_large);
    let deck = Vec::from_iter(OPERATIONS.iter().flat_map(|operation| (0..operation.0).map(move |_| operation)));
    for step in 0..steps {
        let (_, name, operation) = run.random.choice(&deck).unwrap();
        println!("{step}: {name}");
        operation(&mut run);
    }
    run.check();
    run.fsck();
    run.delete_everything();
    run.fsck();
}

const NESTED: &[&str] = &["/big", "/big/a/big", "/home/users"];

fn nested(store: StoreKind, has_company: bool, seed: u64, steps: usize) {
    run(TestVolume::with(store, false, NESTED), NESTED, has_company, seed, steps);
}

#[test]
fn on_sqlite() {
    nested(StoreKind::Sqlite, false, 1, 1200);
}

#[test]
fn on_redis() {
    nested(StoreKind::Redis, false, 2, 500);
}

#[test]
fn on_redis_cluster() {
    nested(StoreKind::Cluster, false, 3, 500);
}

#[test]
fn on_cassandra() {
    nested(StoreKind::Cassandra, false, 4, 120);
}

#[test]
fn beside_another_writer() {
    nested(StoreKind::Sqlite, true, 5, 400);
}

#[test]
fn with_a_super_large_root_and_a_second_store() {
    let volume = TestVolume::with(StoreKind::Sqlite, false, &["/", "/a/b"]);
    let second = "[sqlite.c]\npath = \"c.db\"\nlocation = \"/c\"\nsuperLargeDirectories = [\"/\"]\n";
    volume.edit_settings(|settings| settings + second);
    run(volume, &["/", "/a/b", "/c"], false, 6, 800);
}

#[test]
#[ignore = "takes minutes"]
fn with_many_seeds() {
    (0..40).for_each(|_| nested(StoreKind::Sqlite, false, fastrand::u64(..), 1500));
}
