//! The inodes of a subtree, each directory before its entries and those before anything else, as GNU tar needs them.
//!
//! Small directories are read ahead a level at a time, so that a thousand users cost three calls to the store. Memory
//! does not grow with width, and by only a few entries for each level of depth.

use std::collections::VecDeque;

use crate::error::{Error, Result};
use crate::filer::rows::{self, Entry, Ino, Placement, kind};
use crate::filer::{Filer, Node, Scan};
use crate::settings::VolumePath;
use crate::store::Range;

/// How many entries of one directory are loaded together, and how many in all may come with them from below.
const LOAD_NAMES: usize = 2048;
const AHEAD_NAMES: u64 = 8192;
/// Past this many entries in hand on the way down, deeper directories are read a few names at a time.
const MAX_HELD: usize = 65_536;
const FRUGAL_NAMES: usize = 8;

type Names = Vec<(Vec<u8>, Entry)>;

pub struct Item {
    /// 1 for an entry of the top directory.
    pub depth: usize,
    pub dir: Ino,
    pub name: Vec<u8>,
    pub node: Node,
    /// It is a directory whose entries were not read ahead.
    unread: bool,
}

enum Pages {
    Scan(Scan),
    /// The name at which a frugal listing goes on.
    From(Vec<u8>),
    Ended,
}

/// A directory that the walk is in.
struct Level {
    dir: Ino,
    depth: usize,
    pages: Pages,
    names: Names,
    items: VecDeque<Item>,
    /// What the levels above it hold.
    held_above: usize,
}

pub struct Walk<'a> {
    filer: &'a Filer,
    levels: Vec<Level>,
}

impl<'a> Walk<'a> {
    pub fn new(filer: &'a Filer, path: &VolumePath, top: Node) -> Self {
        let unread = top.is_directory();
        let (dir, name) = (top.parent().map_or(top.ino, |link| link.dir), path.names().next_back().unwrap_or_default());
        let items = [Item { depth: usize::from(!unread), dir, name: name.into(), node: top, unread }].into();
        Self { filer, levels: vec![Level { dir, depth: 0, pages: Pages::Ended, names: vec![], items, held_above: 0 }] }
    }

    /// The next few thousand items. `None` at the end.
    pub fn next_run(&mut self) -> Result<Option<Vec<Item>>> {
        let mut run = Vec::new();
        while run.len() < 2 * LOAD_NAMES
            && let Some(level) = self.levels.last_mut()
        {
            if let Some(item) = level.items.pop_front() {
                if item.unread {
                    let held = level.held_above + level.names.capacity() + level.items.capacity();
                    self.levels.push(Level::enter(self.filer, &item, held)?);
                }
                run.push(item);
            } else if !level.names.is_empty() {
                let names = level.names.drain(..level.names.len().min(LOAD_NAMES)).collect();
                let ahead = if level.held_above < MAX_HELD { AHEAD_NAMES } else { 0 };
                level.items = load(self.filer, level, names, ahead)?;
            } else if !level.next_page(self.filer)? {
                self.levels.pop();
            }
        }
        Ok(Some(run).filter(|run| !run.is_empty()))
    }
}

/// A directory that is removed under the walk just has no more entries.
fn unless_gone<T>(filer: &Filer, dir: Ino, result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Stale) if filer.read_fresh(|txn| txn.find_node(dir))?.is_none() => Ok(None),
        other => other.map(Some),
    }
}

impl Level {
    fn enter(filer: &Filer, item: &Item, held_above: usize) -> Result<Self> {
        let dir = item.node.ino;
        let pages = if held_above >= MAX_HELD && item.node.directory()?.placement == Placement::Listed {
            Pages::From(Vec::new())
        } else {
            unless_gone(filer, dir, Scan::new(filer, dir, (0, 1)))?.map_or(Pages::Ended, Pages::Scan)
        };
        Ok(Self { dir, depth: item.depth, pages, names: Vec::new(), items: VecDeque::new(), held_above })
    }

    /// False at the end.
    fn next_page(&mut self, filer: &Filer) -> Result<bool> {
        let page = match &mut self.pages {
            Pages::Scan(scan) => scan.next_page(filer),
            Pages::From(start) => filer.read_fresh(|txn| txn.list(self.dir, start, FRUGAL_NAMES)).map(|names| {
                *start = [&names.last()?.0[..], &[0]].concat();
                Some(names)
            }),
            Pages::Ended => Ok(None),
        };
        Ok(unless_gone(filer, self.dir, page)?.flatten().map(|names| self.names = names).is_some())
    }
}

/// Turns names into items, each followed by what lies below it, as far as `ahead` more names reach.
fn load(filer: &Filer, level: &Level, names: Names, mut ahead: u64) -> Result<VecDeque<Item>> {
    // Each item in the order of loading, with the places of its entries. Place 0 stands for the level's own directory.
    let mut loaded: Vec<(Option<Item>, std::ops::Range<usize>)> = vec![(None, 0..0)];
    let (mut listings, mut depth) = (vec![(0, level.dir, names)], level.depth);
    while !listings.is_empty() {
        let entries = listings.iter().flat_map(|(_, _, names)| names);
        let mut nodes = filer.read_nodes(&Vec::from_iter(entries.map(|(_, entry)| entry.ino)))?.into_iter().peekable();
        let mut small = Vec::new();
        depth += 1;
        for (parent, dir, names) in listings {
            let first = loaded.len();
            for (name, entry) in names {
                let node = nodes.next_if(|node| node.ino == entry.ino);
                let node = match node.filter(|node| node.inode.links.iter().any(|link| link.dir == dir)) {
                    None => look_again(filer, dir, &name)?,
                    found => found,
                };
                let Some(node) = node else { continue };
                let listed = node.directory().ok().filter(|dir| dir.placement == Placement::Listed);
                let children = listed.map(|dir| dir.children);
                if let Some(count) = children.filter(|count| (1..=ahead).contains(count) && filer.past().is_none()) {
                    ahead -= count;
                    small.push((loaded.len(), node.ino, count as usize));
                }
                let unread = node.is_directory() && children != Some(0);
                loaded.push((Some(Item { depth, dir, name, node, unread }), 0..0));
            }
            loaded[parent].1 = first..loaded.len();
        }
        listings = list_small(filer, &small)?;
        for (place, ..) in &listings {
            loaded[*place].0.iter_mut().for_each(|item| item.unread = false);
        }
    }
    let (mut items, mut stack) = (VecDeque::with_capacity(loaded.len()), vec![loaded[0].1.clone()]);
    while let Some(places) = stack.last_mut() {
        match places.next() {
            Some(place) => {
                items.extend(loaded[place].0.take());
                stack.push(loaded[place].1.clone());
            }
            None => _ = stack.pop(),
        }
    }
    Ok(items)
}

/// Lists many directories in one call. One that no longer has the expected count, perhaps because it is being
/// converted, is left out, and so to a [`Scan`].
fn list_small(filer: &Filer, dirs: &[(usize, Ino, usize)]) -> Result<Vec<(usize, Ino, Names)>> {
    let ranges = Vec::from_iter(dirs.iter().map(|(_, dir, count)| Range::under(dir.key(kind::NAME), count + 1)));
    let mut listings = Vec::with_capacity(dirs.len());
    for (&(place, dir, count), found) in dirs.iter().zip(filer.store.ranges(&ranges)?) {
        let names = found.iter().map(|(key, value)| {
            Ok((rows::split_name(key)?.1.to_vec(), Entry::decode(rows::split_stamp(value)?.1, key.partition)?))
        });
        if found.len() == count {
            listings.push((place, dir, names.collect::<Result<_>>()?));
        }
    }
    Ok(listings)
}

/// What a name stands for now that the inode that it stood for has lost it.
pub fn look_again(filer: &Filer, dir: Ino, name: &[u8]) -> Result<Option<Node>> {
    Ok(unless_gone(filer, dir, filer.read_fresh(|txn| txn.lookup(dir, name)))?.flatten())
}
