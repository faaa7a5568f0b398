//! Each pack's file against its row. No pack is ever deleted here.

use super::content::Use;
use super::{Check, Finding, Problem, unless_damaged};
use crate::error::{Error, Result};
use crate::filer::rows::{self, Extent, PackRow, PackState, kind};
use crate::packs::{Blob, Frame, PackId};

pub struct Pack {
    pub id: PackId,
    /// It has a claim or a row.
    pub is_registered: bool,
    /// An extent points into it.
    pub is_needed: bool,
    size: Option<u64>,
    /// The blocks of its index that are yet to be read, and the blobs of the one at hand.
    blocks: std::vec::IntoIter<Frame>,
    blobs: Vec<Blob>,
    /// What the blocks so far list, and why one of them could not be read.
    content_bytes: u64,
    damage: Option<String>,
    /// The frame that was read last: the length of its content, or why it has none.
    last_read: Option<(Frame, Result<usize, String>)>,
}

impl Check<'_> {
    /// Parts what is wrong with a pack from what stops the check. A local disk's error may be a bad sector.
    fn attempt<T>(&self, result: Result<T>) -> Result<Result<T, String>> {
        match result {
            Err(error @ (Error::Damaged(_) | Error::PackGone(_))) => Ok(Err(error.to_string())),
            Err(Error::Io(text)) if self.filer.settings.data.local_path().is_some() => Ok(Err(text)),
            other => other.map(Ok),
        }
    }

    /// Whether it is claimed, and its row. A claim turns into a row, so in this order neither is missed.
    fn registration(&self, id: PackId) -> Result<(bool, Option<PackRow>)> {
        let is_claimed = self.filer.store.get_one(&rows::pack_key(kind::CLAIM, id))?.is_some();
        let row = self.filer.store.get_one(&rows::pack_key(kind::PACK, id))?;
        Ok((is_claimed, row.map_or(Ok(None), |value| unless_damaged(PackRow::decode(&value)))?))
    }

    pub(super) fn open_pack(&self, id: PackId) -> Result<Pack> {
        let is_registered = self.registration(id)? != (false, None);
        let size = self.filer.packs.root.size(id)?;
        let (blocks, damage) = match self.attempt(self.filer.packs.blocks(id))? {
            Ok(blocks) => (blocks.into_iter(), None),
            Err(why) => (Default::default(), Some(why)),
        };
        let (blobs, last_read) = (Vec::new(), None);
        Ok(Pack { id, is_registered, is_needed: false, size, blocks, blobs, content_bytes: 0, damage, last_read })
    }

    /// Reads the index on to the block that holds the frame at `offset`.
    fn advance(&self, pack: &mut Pack, offset: u32) -> Result<()> {
        while pack.blobs.last().is_none_or(|last| last.frame.offset < offset)
            && let Some(block) = pack.blocks.next()
        {
            pack.blobs = self.attempt(self.filer.packs.blobs(block))?.unwrap_or_else(|why| {
                pack.damage = Some(why);
                Vec::new()
            });
            pack.content_bytes +=
                pack.blobs.iter().map(|blob| u64::from(blob.len) * blob.owners.len() as u64).sum::<u64>();
        }
        Ok(())
    }

    /// Whether the compactor would know that the extent needs its bytes. Frames must be asked for in their order.
    pub(super) fn lists(&self, pack: &mut Pack, used: &Use, frame: Frame) -> Result<bool> {
        self.advance(pack, frame.offset)?;
        let Extent { at, len, .. } = used.extent;
        let after = pack.blobs.partition_point(|blob| (blob.frame.offset, blob.at) <= (frame.offset, at));
        Ok(pack.blobs[..after].last().is_some_and(|blob| {
            blob.frame == frame
                && u64::from(at - blob.at) + u64::from(len) <= blob.len.into()
                && blob.owners.contains(&used.owner())
        }))
    }

    /// Why the bytes of an extent cannot be had, as far as that shows with or without reading them.
    pub(super) fn flaw(&self, pack: &mut Pack, frame: Frame, extent: &Extent, reads: bool) -> Result<Option<String>> {
        let Some(size) = pack.size else { return Ok(Some(Error::PackGone(pack.id.to_string()).to_string())) };
        if u64::from(frame.offset) + u64::from(frame.stored_len) > size {
            return Ok(Some(format!("pack {} is too short", pack.id)));
        }
        if !reads {
            return Ok(None);
        }
        let read = match pack.last_read.take().filter(|(last, _)| *last == frame) {
            Some((_, read)) => read,
            None => self.attempt(self.filer.packs.read_uncached(frame).map(|content| content.len()))?,
        };
        Ok(match &pack.last_read.insert((frame, read)).1 {
            Ok(len) if extent.at as usize + extent.len as usize <= *len => None,
            Ok(_) => Some(format!("it reaches past the end of a frame of pack {}", pack.id)),
            Err(why) => Some(why.clone()),
        })
    }

    /// Judges the packs that have a row or a file, but that no extent led to.
    pub(super) fn unused_packs(&self) -> Result<()> {
        self.scratch.each("SELECT id FROM packs WHERE id NOT IN (SELECT id FROM judged)", (), |(id,): (i64,)| {
            self.close_pack(self.open_pack(PackId(id.cast_unsigned()))?)
        })
    }

    pub(super) fn close_pack(&self, mut pack: Pack) -> Result<()> {
        let id = pack.id;
        if self.scratch.run("INSERT OR IGNORE INTO judged VALUES (?)", (id.0.cast_signed(),))? == 0 {
            return Ok(());
        }
        self.advance(&mut pack, u32::MAX)?;
        self.summary.borrow_mut().packs += u64::from(pack.size.is_some());
        // A file comes before its row, and goes only once the row is retired. So the row is read on either side of it.
        let ((is_claimed, row), size) = (self.registration(id)?, self.filer.packs.root.size(id)?);
        let is_in_use = |row: &Option<PackRow>| row.as_ref().is_some_and(|row| !row.is_retired());
        let (problem, text) = match (&row, size, &pack.damage) {
            _ if is_claimed => return Ok(()),
            (None, Some(size), _) => return self.unregistered(&pack, size),
            _ if !is_in_use(&row) => return Ok(()),
            (_, None, _) => (Problem::MissingPack, Error::PackGone(id.to_string()).to_string()),
            (_, _, Some(why)) if pack.size.is_some() => (Problem::DamagedPack, why.clone()),
            (Some(PackRow { state: PackState::Damaged, .. }), ..) => {
                let text = format!("compaction has met damage in pack {id}; --data names any files that it touches");
                return self.tell(Finding::new(Problem::DamagedPack, text).note());
            }
            _ => return Ok(()),
        };
        match Finding::new(problem, text) {
            _ if !is_in_use(&self.registration(id)?.1) => Ok(()),
            finding if pack.is_needed => self.tell(finding),
            finding => {
                self.conclude(finding.mended_by("drop its row, since no file needs it"), || self.register(id, None))
            }
        }
    }

    fn unregistered(&self, pack: &Pack, size: u64) -> Result<()> {
        let id = pack.id;
        if pack.is_registered || self.registration(id)? != (false, None) {
            return Ok(());
        }
        if !pack.is_needed {
            let text = format!("packs/{} ({size} bytes) is unknown to the store, and is kept", id.file_name());
            return self.tell(Finding::new(Problem::UnknownPack, text).note());
        }
        let finding = Finding::new(Problem::UnregisteredPack, format!("pack {id} is in use, but has no row"));
        self.conclude(finding.mended_by("give it one"), || {
            self.register(id, Some(PackRow::new(size, pack.content_bytes)))
        })
    }

    fn register(&self, id: PackId, row: Option<PackRow>) -> Result<bool> {
        self.filer.transact(|txn| {
            txn.urgent = true;
            txn.set(rows::pack_key(kind::PACK, id), row.as_ref().map(PackRow::encode));
            Ok(true)
        })
    }
}
