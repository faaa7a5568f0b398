//! Reading the live content of a pack from front to back, a block of its index at a time.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use super::Compactor;
use super::liveness::{Piece, Uses, owners_of};
use super::sketch::{Keying, Sketch};
use crate::error::{Error, Result};
use crate::packs::{Blob, Frame, Owner, PackId, Packs};

/// A chunk of a large file that is at least this long stays with its neighbours.
const MIN_ANCHORED_BYTES: u32 = 64 << 10;
/// What an item, and each of its origins, counts for in memory beside its content.
pub const ITEM_WEIGHT: usize = 192;
pub const ORIGIN_WEIGHT: usize = 64;

/// Where an owner has an item's content now.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin {
    pub owner: Owner,
    pub frame: Frame,
    pub at: u32,
}

/// Live content on its way to becoming a blob of a new pack.
pub struct Item {
    pub content: Vec<u8>,
    pub sketch: Sketch,
    /// The chunks in one span of a large file all take the key of the first. So they stay together and in order, and
    /// still meet those of an equal file.
    pub anchor: Option<u128>,
    pub origins: Vec<Origin>,
}

impl Item {
    pub fn key(&self) -> u128 {
        self.anchor.unwrap_or(self.sketch.key)
    }

    pub fn weight(&self) -> usize {
        self.content.len() + ITEM_WEIGHT + self.origins.len() * ORIGIN_WEIGHT
    }
}

pub struct Source {
    pub id: PackId,
    /// What kept some live content from being read.
    pub damage: Option<Error>,
    /// Only frames that begin here are read.
    pub within: Range<u32>,
    /// `None` if the items need no sketches.
    keying: Option<Keying>,
    /// Blobs that have no anchor are given one where that is due.
    anchors: bool,
    blocks: std::vec::IntoIter<Frame>,
}

/// Notes damage, which spares the rest of the pack, and passes any other error on.
fn despite<T: Default>(damage: &mut Option<Error>, result: Result<T>) -> Result<T> {
    match result {
        Err(error @ (Error::Damaged(_) | Error::PackGone(_))) => {
            damage.get_or_insert(error);
            Ok(T::default())
        }
        other => other,
    }
}

impl Source {
    pub fn open(compactor: &Compactor<'_>, id: PackId, keying: Option<Keying>, anchors: bool) -> Result<Self> {
        compactor.trouble.reading.set(Some(id));
        let mut damage = None;
        let blocks = despite(&mut damage, compactor.filer.packs.blocks(id))?.into_iter();
        Ok(Self { id, damage, within: 0..u32::MAX, keying, anchors, blocks })
    }

    /// What is live in the next block, which may be nothing.
    pub fn next_block(&mut self, compactor: &Compactor<'_>) -> Result<Option<Vec<Item>>> {
        let Some(block) = self.blocks.next() else { return Ok(None) };
        compactor.trouble.reading.set(Some(self.id));
        let packs = &compactor.filer.packs;
        let items = packs.blobs(block).and_then(|mut blobs| {
            blobs.retain(|blob| self.within.contains(&blob.frame.offset));
            let uses = compactor.uses(&blobs, &owners_of(&blobs))?;
            compactor.pace.gently(|| self.read(packs, &blobs, &uses))
        });
        despite(&mut self.damage, items).map(Some)
    }

    fn read(&mut self, packs: &Packs, blobs: &[Blob], uses: &Uses) -> Result<Vec<Item>> {
        let live = Vec::from_iter(blobs.iter().filter(|blob| uses.pieces(blob).next().is_some()));
        let frames = Vec::from_iter(BTreeSet::from_iter(live.iter().map(|blob| blob.frame)));
        let (mut items, mut heads, mut result) = (Vec::new(), HashMap::new(), Ok(()));
        let mut groups = live.chunk_by(|a, b| a.frame == b.frame);
        packs.read_each(&frames, |frame, content| {
            let blobs = groups.next().unwrap_or_default();
            let read = content.and_then(|content| {
                for (blob, piece) in blobs.iter().flat_map(|blob| uses.pieces(blob).map(move |piece| (blob, piece))) {
                    let content = content.get(piece.at as usize..piece.at as usize + piece.len as usize);
                    let past = || Error::Damaged(format!("an extent reaches past its frame in pack {}", frame.pack));
                    let content = content.ok_or_else(past)?;
                    let origins = piece.uses.iter().map(|found| Origin { owner: found.owner, frame, at: piece.at });
                    items.push(Item {
                        content: content.to_vec(),
                        sketch: self.keying.map(|keying| Sketch::of(content, keying)).unwrap_or_default(),
                        anchor: blob.anchor.or_else(|| self.anchor(packs, &piece, &mut heads)),
                        origins: Vec::from_iter(BTreeSet::from_iter(origins)),
                    });
                }
                Ok(())
            });
            result = result.clone().and(despite(&mut self.damage, read));
        });
        result.map(|()| items)
    }

    /// Only the order depends on it, so a first chunk that cannot be read means no anchor.
    fn anchor(&self, packs: &Packs, piece: &Piece<'_>, heads: &mut HashMap<Owner, Option<u128>>) -> Option<u128> {
        let keying = self.keying.filter(|_| self.anchors && piece.len >= MIN_ANCHORED_BYTES)?;
        let (owner, (frame, at, len)) = piece.uses.iter().find_map(|found| Some((found.owner, found.head?)))?;
        *heads.entry(owner).or_insert_with(|| {
            let content = packs.read_uncached(frame).ok()?;
            Some(Sketch::of(content.get(at as usize..)?.get(..len as usize)?, keying).key)
        })
    }
}
