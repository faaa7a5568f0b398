//! Writes one pack from front to back.

use super::{Blob, Compression, Frame, Owner, PackId, Upload, VolumeId, frame, index};
use crate::codec::Put;
use crate::error::{Error, Result};

const INDEX_FRAME_BYTES: usize = 256 << 10;

/// Dropping it before [`finish`](Self::finish) leaves nothing behind.
pub struct PackWriter {
    upload: Box<dyn Upload>,
    id: PackId,
    compression: Compression,
    size: u32,
    content_bytes: u64,
    /// Encoded index entries, cut into the pieces that become frames.
    index: Vec<Vec<u8>>,
}

impl PackWriter {
    pub(super) fn new(upload: Box<dyn Upload>, volume: VolumeId, id: PackId, compression: Compression) -> Result<Self> {
        let mut writer = Self { upload, id, compression, size: 0, content_bytes: 0, index: Vec::new() };
        writer.append(&index::header(volume, id))?;
        Ok(writer)
    }

    pub fn id(&self) -> PackId {
        self.id
    }

    /// The bytes written so far.
    pub fn size(&self) -> u64 {
        self.size.into()
    }

    /// The length of its blobs before compression.
    pub fn content_bytes(&self) -> u64 {
        self.content_bytes
    }

    /// Adds a blob in a frame of its own. After an error the pack is of no more use.
    pub fn add(&mut self, content: &[u8], owner: Owner) -> Result<Frame> {
        let frame = self.append_frame(content)?;
        let blob = Blob { frame, at: 0, len: content.len() as u32, owners: vec![owner] };
        match self.index.last_mut().filter(|piece| piece.len() < INDEX_FRAME_BYTES) {
            Some(piece) => blob.encode(piece),
            None => blob.encode(self.index.push_mut(Vec::new())),
        }
        self.content_bytes += content.len() as u64;
        Ok(frame)
    }

    /// Makes the pack durable, and returns its size.
    pub fn finish(mut self) -> Result<u64> {
        let mut contents = Vec::new();
        contents.varint(self.index.len() as u64);
        for piece in std::mem::take(&mut self.index) {
            self.append_frame(&piece)?.encode(&mut contents);
        }
        let contents = self.append_frame(&contents)?;
        self.append(&index::footer(contents))?;
        self.upload.finish()?;
        Ok(self.size.into())
    }

    fn append_frame(&mut self, content: &[u8]) -> Result<Frame> {
        assert!(content.len() <= frame::MAX_CONTENT_BYTES);
        let offset = self.size;
        self.append(&frame::encode(content, self.compression, self.id, offset))?;
        Ok(Frame { pack: self.id, offset, stored_len: self.size - offset })
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.size = self.size.checked_add(bytes.len() as u32).ok_or(Error::TooLarge)?;
        self.upload.write(bytes)
    }
}
