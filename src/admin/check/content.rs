//! Each extent, of the present and of history, against the inbox row or the pack that it points at.
//!
//! Extents are taken in the order in which their bytes lie, so each index and each frame is read once. Bytes are in
//! place before an extent points at them, and until none does. So if they are found wanting after the extent was seen,
//! and it is still there afterwards, that is damage. One that has moved meanwhile is followed in a further round.

use super::packs::Pack;
use super::survey::Decoded;
use super::{Check, Finding, Problem, unless_damaged};
use crate::error::{Error, Result};
use crate::filer::rows::{Extent, Ino, Source, kind};
use crate::packs::{Frame, Owner, PackId};
use crate::store::Key;

const ROUNDS: u8 = 3;
/// Bytes that a repair has copied to the inbox are packed once they come to this.
const PACK_AT_BYTES: u64 = 32 << 20;

/// An extent, as the walk saw it.
pub struct Use {
    pub extent: Extent,
    pub ino: Ino,
    holder: Key,
    round: u8,
}

impl Use {
    pub fn owner(&self) -> Owner {
        Owner { ino: self.ino.0, span: self.extent.span() }
    }
}

impl TryFrom<&rusqlite::Row<'_>> for Use {
    type Error = rusqlite::Error;

    fn try_from(row: &rusqlite::Row<'_>) -> rusqlite::Result<Self> {
        let (round, pack, frame, stored_len, at, len, offset, ino, _, holder): (_, i64, _, _, _, _, i64, _, bool, _) =
            row.try_into()?;
        let source = match u64::try_from(pack) {
            Ok(pack) => Source::Pack(Frame { pack: PackId(pack), offset: frame, stored_len }),
            Err(_) => Source::Inbox(frame),
        };
        Ok(Self { extent: Extent { offset: offset.cast_unsigned(), len, source, at }, ino, holder, round })
    }
}

impl Check<'_> {
    pub(super) fn content(&self) -> Result<()> {
        self.progress.set_message("checking packs");
        self.filer.packs.root.list(&mut |id| self.record_pack(id))?;
        for round in 0..ROUNDS {
            let (mut at_hand, mut copied) = (None::<Pack>, 0);
            self.scratch.each(
                "SELECT * FROM extents WHERE round = ? ORDER BY pack, frame",
                (round,),
                |used: Use| {
                    self.progress.inc(1);
                    let frame = match used.extent.source {
                        Source::Inbox(blob) => return self.in_inbox(&used, blob),
                        Source::Pack(frame) => frame,
                    };
                    at_hand.take_if(|pack| pack.id != frame.pack).map_or(Ok(()), |pack| self.close_pack(pack))?;
                    let pack = match &mut at_hand {
                        Some(pack) => pack,
                        none => none.insert(self.open_pack(frame.pack)?),
                    };
                    copied += self.in_pack(&used, frame, pack)?;
                    if copied >= PACK_AT_BYTES {
                        copied = 0;
                        self.filer.adopt_inbox()?;
                    }
                    Ok(())
                },
            )?;
            at_hand.map_or(Ok(()), |pack| self.close_pack(pack))?;
            if copied > 0 {
                self.filer.adopt_inbox()?;
            }
        }
        self.unused_packs()
    }

    fn in_inbox(&self, used: &Use, blob: u32) -> Result<()> {
        let Extent { at, len, .. } = used.extent;
        match self.filer.store.get_one(&used.ino.inbox_key(used.extent.span(), blob))? {
            Some(row) if row.len() as u64 >= u64::from(at) + u64::from(len) => self.count_verified(len),
            Some(_) => _ = self.lost(used, "its inbox row is too short")?,
            None => _ = self.lost(used, "its inbox row is missing")?,
        }
        Ok(())
    }

    /// Returns the number of bytes that it copied to the inbox.
    fn in_pack(&self, used: &Use, frame: Frame, pack: &mut Pack) -> Result<u64> {
        let is_listed = self.lists(pack, used, frame)?;
        if let Some(why) = self.flaw(pack, frame, &used.extent, self.options.data || !is_listed)? {
            pack.is_needed |= self.lost(used, &why)?;
            return Ok(0);
        }
        self.count_verified(used.extent.len);
        if is_listed {
            pack.is_needed = pack.is_needed || pack.is_registered || self.is_still_there(used)?;
            return Ok(0);
        }
        if !self.is_still_there(used)? {
            return Ok(0);
        }
        let copied = if self.options.repair { self.copy_to_inbox(used, frame) } else { Ok(false) };
        let (is_copied, text) =
            (copied == Ok(true), format!("pack {} does not list it as an owner of its content", pack.id));
        pack.is_needed |= !is_copied;
        if self.scratch.is_first(if is_copied { "copied" } else { "unlisted" }, used.ino)? {
            let finding = Finding::new(Problem::UnlistedContent, text).at(used.ino);
            self.conclude(finding.mended_by("store the content afresh"), || copied)?;
        }
        Ok(if is_copied { used.extent.len.into() } else { 0 })
    }

    fn count_verified(&self, len: u32) {
        self.summary.borrow_mut().verified_bytes += if self.options.data { len.into() } else { 0 };
    }

    /// Names the file, once, if the extent is still there. True if it is.
    fn lost(&self, used: &Use, why: &str) -> Result<bool> {
        if !self.is_still_there(used)? {
            return Ok(false);
        }
        let what = if used.holder.kind() == kind::OLD { "an old version" } else { "its content" };
        if self.scratch.is_first(what, used.ino)? {
            let text = format!("{what} cannot be read at byte {}: {why}", used.extent.offset);
            self.tell(Finding::new(Problem::LostContent, text).at(used.ino))?;
        }
        Ok(true)
    }

    /// If the extent has been replaced, what has taken its place is put down for the next round.
    fn is_still_there(&self, used: &Use) -> Result<bool> {
        let Some(value) = self.filer.store.get_one(&used.holder)? else { return Ok(false) };
        let Some(row) = unless_damaged(self.decode(&used.holder, &value))? else { return Ok(false) };
        let extents = row.extents().map_or(&[][..], |(_, extents)| extents);
        let found =
            Vec::from_iter(extents.iter().filter_map(|other| other.clip(used.extent.offset, used.extent.end())));
        if found == [used.extent] {
            return Ok(true);
        }
        self.record_extents(&used.holder, &Decoded::Span(used.ino, found), used.round + 1).map(|()| false)
    }

    fn copy_to_inbox(&self, used: &Use, frame: Frame) -> Result<bool> {
        let (content, Extent { at, len, .. }) = (self.filer.packs.read(frame)?, used.extent);
        let bytes = content.get(at as usize..at as usize + len as usize).ok_or(Error::Stale)?;
        self.filer.transact(|txn| {
            let (blob, mut is_used) = (fastrand::u32(..), false);
            let key = used.ino.inbox_key(used.extent.span(), blob);
            if txn.get(&key)?.is_some() {
                return Ok(false);
            }
            txn.visit_extents(used.owner(), &mut |extent| {
                if *extent == used.extent {
                    (extent.source, extent.at, is_used) = (Source::Inbox(blob), 0, true);
                }
            })?;
            txn.set(key, is_used.then(|| bytes.to_vec()));
            Ok(is_used)
        })
    }
}
