//! The packs' rows, read a page at a time, and what they add up to.

use crate::error::Result;
use crate::filer::Filer;
use crate::filer::rows::{self, PACKS, PackRow, kind};
use crate::packs::PackId;
use crate::store::{Key, Range};

const PAGE_ROWS: usize = 1024;

/// Calls `visit` for each pack that has a row.
pub fn each_pack(filer: &Filer, mut visit: impl FnMut(PackId, PackRow) -> Result<()>) -> Result<()> {
    let mut range = Range::under(Key { partition: PACKS, row: vec![kind::PACK] }, PAGE_ROWS);
    loop {
        let page = filer.store.range(&range)?;
        page.iter().try_for_each(|(key, value)| visit(rows::pack_of(key)?, PackRow::decode(value)?))?;
        let Some((last, _)) = page.last().filter(|_| page.len() == PAGE_ROWS) else { return Ok(()) };
        range.resume_after(&last.row);
    }
}

/// What the packs hold. Stored bytes are logical bytes, less the two savings, plus garbage. The counts are exact just
/// after an audit, and estimates between audits.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Space {
    pub packs: u64,
    /// The bytes of files, and of their history, that are in packs.
    pub logical_bytes: u64,
    pub stored_bytes: u64,
    pub saved_by_deduplication: u64,
    /// Zero where indexes and checksums take more than compression saves.
    pub saved_by_compression: u64,
    pub garbage_bytes: u64,
}

/// Reads one row for each pack, and no pack.
pub fn space(filer: &Filer) -> Result<Space> {
    let (mut space, mut unique_bytes) = (Space::default(), 0);
    each_pack(filer, |_, row| {
        space.packs += 1;
        space.stored_bytes += row.stored_bytes();
        space.garbage_bytes += row.garbage_bytes();
        if !row.is_retired() {
            space.logical_bytes += row.content_bytes.saturating_sub(row.dead_bytes);
            unique_bytes += row.live_bytes();
        }
        Ok(())
    })?;
    space.saved_by_deduplication = space.logical_bytes.saturating_sub(unique_bytes);
    space.saved_by_compression = unique_bytes.saturating_sub(space.stored_bytes - space.garbage_bytes);
    Ok(space)
}
