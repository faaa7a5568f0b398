//! Writes one pack from front to back.

use zstd::zstd_safe::CDict;

use super::frame::{self, Dictionary, Zstd};
use super::{Blob, Compression, Frame, MAX_DICTIONARY_BYTES, Owner, PackId, Upload, VolumeId, index};
use crate::codec::Put;
use crate::error::{Error, Result};

/// Where [`PackWriter::add`] ends a block of the index.
const BLOCK_BLOBS: usize = 4096;
const BLOCK_CONTENT_BYTES: u64 = 4 << 20;
const QUICK_LEVEL: i32 = 1;
const THOROUGH_LEVEL: i32 = 12;
/// Fewer bytes of samples than this would not pay for a dictionary.
const MIN_TRAINING_BYTES: usize = 4 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    /// For fresh content, and content that is only passing through.
    Quick,
    /// Slowly, and with the pack's dictionary if it has one.
    Thorough,
}

/// A blob to be added.
pub struct Entry {
    pub len: u32,
    pub owners: Vec<Owner>,
    pub anchor: Option<u128>,
}

/// Dropping it before [`finish`](Self::finish) leaves nothing behind.
pub struct PackWriter {
    upload: Box<dyn Upload>,
    id: PackId,
    compression: Compression,
    dictionary: Option<Dictionary>,
    size: u32,
    content_bytes: u64,
    /// The encoded blocks of the index, and the blobs of the next.
    blocks: Vec<Vec<u8>>,
    blobs: Vec<Blob>,
    block_content_bytes: u64,
}

impl PackWriter {
    pub(super) fn new(upload: Box<dyn Upload>, volume: VolumeId, id: PackId, compression: Compression) -> Result<Self> {
        let mut writer = Self {
            upload,
            id,
            compression,
            dictionary: None,
            size: 0,
            content_bytes: 0,
            blocks: Vec::new(),
            blobs: Vec::new(),
            block_content_bytes: 0,
        };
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

    /// Gives a pack that is still empty a dictionary, if the samples are enough for one. They must all go into this
    /// pack, so that it holds no trace of anything that its index does not list.
    pub fn train(&mut self, samples: &[Vec<u8>]) -> Result<()> {
        assert_eq!(self.size, index::HEADER_BYTES, "the dictionary comes first");
        let total: usize = samples.iter().map(Vec::len).sum();
        if total < MIN_TRAINING_BYTES || self.compression == Compression::None {
            return Ok(());
        }
        // The trainer gives up on content in which it finds nothing in common.
        let Ok(content) = zstd::dict::from_samples(samples, MAX_DICTIONARY_BYTES.min(total / 40)) else {
            return Ok(());
        };
        // It is made of pieces of the samples. If they do not compress, it would only take room.
        if frame::compress(&content, Zstd { level: QUICK_LEVEL, dictionary: None }).is_none() {
            return Ok(());
        }
        let stored_len = self.append_frame(&content, Effort::Thorough)?.stored_len;
        self.append_frame(&content, Effort::Thorough)?;
        self.dictionary = Some(Dictionary { prepared: CDict::create(&content, THOROUGH_LEVEL), stored_len });
        Ok(())
    }

    /// Adds a blob in a frame of its own. After an error the pack is of no more use.
    pub fn add(&mut self, content: &[u8], owner: Owner) -> Result<Frame> {
        if self.blobs.len() >= BLOCK_BLOBS || self.block_content_bytes >= BLOCK_CONTENT_BYTES {
            self.end_block();
        }
        self.add_together(
            content,
            [Entry { len: content.len() as u32, owners: vec![owner], anchor: None }],
            Effort::Quick,
        )
    }

    /// Adds a frame whose content is one or more blobs, in this order.
    pub fn add_together(
        &mut self,
        content: &[u8],
        entries: impl IntoIterator<Item = Entry>,
        effort: Effort,
    ) -> Result<Frame> {
        let (frame, mut at) = (self.append_frame(content, effort)?, 0);
        for Entry { len, owners, anchor } in entries {
            self.blobs.push(Blob { frame, at, len, owners, anchor });
            at += len;
        }
        assert_eq!(at as usize, content.len());
        self.content_bytes += u64::from(at);
        self.block_content_bytes += u64::from(at);
        Ok(frame)
    }

    /// Makes the blobs added since the last call one block of the index, which is what the compactor reads at a time.
    pub fn end_block(&mut self) {
        if !self.blobs.is_empty() {
            self.blocks.push(index::encode_block(&std::mem::take(&mut self.blobs)));
            self.block_content_bytes = 0;
        }
    }

    /// Makes the pack durable, and returns its size.
    pub fn finish(mut self) -> Result<u64> {
        self.end_block();
        let mut contents = Vec::new();
        contents.varint(self.blocks.len() as u64);
        for block in std::mem::take(&mut self.blocks) {
            self.append_frame(&block, Effort::Quick)?.encode(&mut contents);
        }
        let contents = self.append_frame(&contents, Effort::Quick)?;
        self.append(&index::footer(contents))?;
        self.upload.finish()?;
        Ok(self.size.into())
    }

    fn append_frame(&mut self, content: &[u8], effort: Effort) -> Result<Frame> {
        assert!(content.len() <= frame::MAX_CONTENT_BYTES);
        let zstd = (self.compression == Compression::Zstd).then_some(match effort {
            Effort::Quick => Zstd { level: QUICK_LEVEL, dictionary: None },
            Effort::Thorough => Zstd { level: THOROUGH_LEVEL, dictionary: self.dictionary.as_ref() },
        });
        let offset = self.size;
        self.append(&frame::encode(content, zstd, self.id, offset))?;
        Ok(Frame { pack: self.id, offset, stored_len: self.size - offset })
    }

    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.size = self.size.checked_add(bytes.len() as u32).ok_or(Error::TooLarge)?;
        self.upload.write(bytes)
    }
}
