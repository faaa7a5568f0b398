//! Written bytes in memory, as pieces that neither overlap, nor touch within a chunk, nor cross from one to the next.

use std::collections::BTreeMap;

use crate::filer::edit::chunks;
use crate::filer::rows::CHUNK_BYTES;

/// Counted for each piece, so that a great many tiny writes are bounded too.
const PIECE_OVERHEAD_BYTES: usize = 256;

#[derive(Default)]
pub struct Dirty {
    pieces: BTreeMap<u64, Vec<u8>>,
    bytes: usize,
}

impl Dirty {
    /// About the memory that it takes.
    pub fn weight(&self) -> usize {
        self.bytes + self.pieces.len().saturating_sub(4) * PIECE_OVERHEAD_BYTES
    }

    pub fn pieces(&self) -> impl Iterator<Item = (u64, &[u8])> {
        self.pieces.iter().map(|(offset, bytes)| (*offset, bytes.as_slice()))
    }

    pub fn write(&mut self, offset: u64, bytes: &[u8]) {
        chunks(offset, bytes).for_each(|(offset, bytes)| self.write_in_chunk(offset, bytes));
    }

    fn write_in_chunk(&mut self, offset: u64, bytes: &[u8]) {
        let (chunk, end) = (offset - offset % CHUNK_BYTES, offset + bytes.len() as u64);
        let before = self
            .pieces
            .range(chunk..=offset)
            .next_back()
            .filter(|(start, piece)| *start + piece.len() as u64 >= offset);
        let start = before.map_or(offset, |(start, _)| *start);
        let mut merged = self.take(start).unwrap_or_default();
        let at = (offset - start) as usize;
        let (over, beyond) = bytes.split_at(bytes.len().min(merged.len() - at));
        merged[at..at + over.len()].copy_from_slice(over);
        merged.extend_from_slice(beyond);
        while let Some((&next, _)) = self.pieces.range(start..=end.min(chunk + CHUNK_BYTES - 1)).next() {
            let piece = self.take(next).unwrap_or_default();
            merged.extend_from_slice(piece.get((end - next) as usize..).unwrap_or_default());
        }
        self.bytes += merged.len();
        self.pieces.insert(start, merged);
    }

    fn take(&mut self, offset: u64) -> Option<Vec<u8>> {
        self.pieces.remove(&offset).inspect(|piece| self.bytes -= piece.len())
    }

    /// Takes all pieces but one that ends at `cursor` within a chunk, which a sequential writer is about to fill.
    pub fn take_settled(&mut self, cursor: Option<u64>) -> Self {
        let cursor = cursor.filter(|cursor| cursor % CHUNK_BYTES != 0);
        let open = cursor.and_then(|cursor| self.pieces.range(..cursor).next_back().map(|(start, _)| *start));
        let open = open.and_then(|start| Some((start, self.take(start)?)));
        let kept =
            Self { bytes: open.as_ref().map_or(0, |(_, piece)| piece.len()), pieces: open.into_iter().collect() };
        std::mem::replace(self, kept)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_hold_the_last_write_to_each_byte() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut dirty, mut model) = (Dirty::default(), BTreeMap::new());
        for round in 0..300 {
            let (offset, len) = (CHUNK_BYTES - 2000 + random.u64(..4000), random.usize(1..60));
            dirty.write(offset, &vec![round as u8; len]);
            model.extend((offset..).take(len).map(|at| (at, round as u8)));
            let held = Vec::from_iter(dirty.pieces().flat_map(|(offset, bytes)| (offset..).zip(bytes.iter().copied())));
            assert_eq!(held, Vec::from_iter(model.clone()));
            assert_eq!(dirty.bytes, model.len());
        }
        assert!(dirty.pieces().all(|(offset, bytes)| chunks(offset, bytes).count() == 1));
    }
}
