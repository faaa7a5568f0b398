//! The row that describes a pack.

use crate::codec::{Put, Reader};
use crate::error::Result;

/// A finished pack that no writer will point any more rows at.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PackRow {
    pub size: u64,
    /// The length of its blobs before compression, once for each owner.
    pub content_bytes: u64,
    /// The part of `content_bytes` that files are thought to have let go of. It only advises the compactor.
    pub dead_bytes: u64,
}

impl PackRow {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        [self.size, self.content_bytes, self.dead_bytes].into_iter().for_each(|number| out.varint(number));
        out
    }

    pub fn decode(value: &[u8]) -> Result<Self> {
        let reader = &mut Reader::new("a pack row", value);
        Ok(Self { size: reader.varint()?, content_bytes: reader.varint()?, dead_bytes: reader.varint()? })
    }
}
