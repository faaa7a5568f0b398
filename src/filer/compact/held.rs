//! Frames that wait for their pack's dictionary. Similar content comes in clusters, so a dictionary is only good if it is
//! trained on a long stretch of the pack. To fit one in memory, the frames wait quickly compressed.

use super::window::Group;
use crate::error::{Error, Result};
use crate::packs::Effort;

/// The wait ends at this much memory, or this much content.
const MAX_WEIGHT: usize = 24 << 20;
const MAX_CONTENT_BYTES: usize = 256 << 20;
const SAMPLE_BYTES: usize = 2 << 10;
const MAX_SAMPLES: usize = 6 << 10;

#[derive(Default)]
pub struct Held {
    windows: Vec<Vec<Group>>,
    weight: usize,
    content_bytes: usize,
    /// Every `1 << halvings`th of the pieces seen.
    pub samples: Vec<Vec<u8>>,
    pieces_seen: usize,
    halvings: u32,
}

fn failed(error: std::io::Error) -> Error {
    Error::Io(format!("compressing in memory: {error}"))
}

impl Held {
    pub fn add(&mut self, mut groups: Vec<Group>) -> Result<()> {
        for group in &mut groups {
            self.content_bytes += group.content.len();
            if group.effort == Effort::Thorough {
                group.content.chunks(SAMPLE_BYTES).for_each(|piece| self.sample(piece));
                group.content = zstd::bulk::compress(&group.content, 1).map_err(failed)?.as_slice().into();
            }
            self.weight += group.weight();
        }
        self.windows.push(groups);
        Ok(())
    }

    fn sample(&mut self, piece: &[u8]) {
        if self.pieces_seen.trailing_zeros() >= self.halvings {
            self.samples.push(piece.to_vec());
        }
        self.pieces_seen += 1;
        if self.samples.len() == MAX_SAMPLES {
            self.samples = std::mem::take(&mut self.samples).into_iter().step_by(2).collect();
            self.halvings += 1;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.windows.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.weight >= MAX_WEIGHT || self.content_bytes >= MAX_CONTENT_BYTES
    }

    /// The windows, as they were added.
    pub fn release(self) -> impl Iterator<Item = Result<Vec<Group>>> {
        let restore = |mut group: Group| {
            if group.effort == Effort::Thorough {
                let len = group.parts.iter().map(|part| part.len as usize).sum();
                group.content = zstd::bulk::decompress(&group.content, len).map_err(failed)?;
            }
            Ok(group)
        };
        self.windows.into_iter().map(move |groups| groups.into_iter().map(restore).collect())
    }
}
