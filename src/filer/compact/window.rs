//! A window: as many consecutive items as are looked at together. In it equal content becomes one blob, and similar
//! content is put side by side and cut into frames. It becomes one block of a pack's index.

use std::collections::{HashMap, VecDeque};

use super::sketch::BINS;
use super::source::{ITEM_WEIGHT, Item, ORIGIN_WEIGHT, Origin};
use crate::packs::Effort;

/// Past this many owners, content is stored again.
const MAX_ORIGINS: usize = 1024;
/// A chain looks for its next link among this many items.
const CHAIN_CANDIDATES: usize = 2048;
/// Fewer bins than this agree by chance.
const MIN_LIKENESS: u32 = 3;
/// A frame ends at this size, but may grow to the second to take in near-copies of at least the third.
const FRAME_BYTES: usize = 128 << 10;
const MAX_FRAME_BYTES: usize = 2 << 20;
const MIN_NEAR_COPY_BYTES: usize = 16 << 10;
/// A read of one item decodes them all, so a frame of tiny ones ends at this many.
const FRAME_ITEMS: usize = 32;
/// Shorter content tells too little of how it would compress in company.
const MIN_TRIED_BYTES: usize = 1 << 10;

#[derive(Default)]
pub struct Window {
    items: Vec<Item>,
    by_content_key: HashMap<u128, Vec<usize>>,
    pub weight: usize,
    pub first_key: Option<u128>,
    pub last_key: u128,
}

/// The items of one frame, with their contents joined.
pub struct Group {
    pub content: Vec<u8>,
    pub parts: Vec<Part>,
    pub effort: Effort,
}

pub struct Part {
    pub len: u32,
    pub anchor: Option<u128>,
    pub origins: Vec<Origin>,
}

impl Group {
    fn of(items: Vec<Item>, effort: Effort) -> Self {
        let mut content = Vec::with_capacity(items.iter().map(|item| item.content.len()).sum());
        let join = |item: Item| {
            content.extend_from_slice(&item.content);
            Part { len: item.content.len() as u32, anchor: item.anchor, origins: item.origins }
        };
        Self { parts: items.into_iter().map(join).collect(), content, effort }
    }

    pub fn weight(&self) -> usize {
        self.content.len()
            + self.parts.iter().map(|part| ITEM_WEIGHT + part.origins.len() * ORIGIN_WEIGHT).sum::<usize>()
    }
}

impl Window {
    /// Adds an item, or if it `merges` and an item has the same bytes, only its origins.
    pub fn add(&mut self, item: Item, merges: bool) {
        self.first_key.get_or_insert(item.key());
        self.last_key = item.key();
        self.weight += item.weight();
        if merges {
            let known = self.by_content_key.entry(item.sketch.key).or_default();
            known.retain(|&i| self.items[i].origins.len() < MAX_ORIGINS);
            if let Some(&twin) = known.iter().find(|&&i| self.items[i].content == item.content) {
                self.weight -= item.content.len();
                return self.items[twin].origins.extend(item.origins);
            }
            known.push(self.items.len());
        }
        self.items.push(item);
    }

    /// A frame for each item, in the order of their arrival.
    pub fn apart(self) -> Vec<Group> {
        self.items.into_iter().map(|item| Group::of(vec![item], Effort::Quick)).collect()
    }

    /// Similar items share frames. One that compresses neither alone nor against its neighbour has a frame to itself.
    pub fn arranged(self, by_likeness: bool) -> Vec<Group> {
        let items = if by_likeness { chain(self.items) } else { self.items };
        let agree = |a: &Item, b: &Item, bins| by_likeness && a.sketch.likeness(&b.sketch) >= bins;
        let alone = Vec::from_iter(items.iter().enumerate().map(|(i, item)| {
            let mut neighbours = [i.wrapping_sub(1), i + 1].into_iter().filter_map(|i| items.get(i));
            !neighbours.any(|other| agree(item, other, MIN_LIKENESS)) && is_incompressible(&item.content)
        }));
        let (mut groups, mut shared, mut shared_bytes) = (Vec::new(), Vec::<Item>::new(), 0);
        for (item, alone) in items.into_iter().zip(alone) {
            let len = item.content.len();
            if alone {
                groups.push(Group::of(vec![item], Effort::Quick));
                continue;
            }
            if let Some(last) = shared.last() {
                let is_near_copy = len >= MIN_NEAR_COPY_BYTES && agree(last, &item, BINS / 2);
                let fits = if is_near_copy {
                    shared_bytes + len <= MAX_FRAME_BYTES
                } else {
                    shared_bytes < FRAME_BYTES && shared.len() < FRAME_ITEMS && len < MAX_FRAME_BYTES
                };
                if !fits {
                    groups.push(Group::of(std::mem::take(&mut shared), Effort::Thorough));
                    shared_bytes = 0;
                }
            }
            shared_bytes += len;
            shared.push(item);
        }
        groups.extend((!shared.is_empty()).then(|| Group::of(shared, Effort::Thorough)));
        groups
    }
}

fn is_incompressible(content: &[u8]) -> bool {
    let saves_little = |stored: Vec<u8>| stored.len() + content.len() / 32 > content.len();
    content.len() >= MIN_TRIED_BYTES && zstd::bulk::compress(content, 1).is_ok_and(saves_little)
}

/// Follows each item with the one most like it, or with the next in line if none is.
fn chain(items: Vec<Item>) -> Vec<Item> {
    let mut left = VecDeque::from_iter(items.iter().map(|item| item.sketch).enumerate());
    let mut items = Vec::from_iter(items.into_iter().map(Some));
    let (mut chained, mut next) = (Vec::with_capacity(items.len()), 0);
    while let Some((i, last)) = left.remove(next) {
        chained.extend(items[i].take());
        let mut best = MIN_LIKENESS - 1;
        next = 0;
        for (place, (_, sketch)) in left.iter().take(CHAIN_CANDIDATES).enumerate() {
            let likeness = last.likeness(sketch);
            if likeness > best {
                (best, next) = (likeness, place);
            }
        }
    }
    chained
}
