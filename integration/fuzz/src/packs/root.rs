//! A data root that is one pack in memory.

use bytes::Bytes;

use super::{PackId, damaged};
use crate::error::Result;

pub struct DataUrl;
pub struct Space;

pub trait Upload: Send {
    fn write(&mut self, bytes: &[u8]) -> Result<()>;
    fn finish(self: Box<Self>) -> Result<()>;
}

pub trait DataRoot: Send + Sync {
    fn create(&self, pack: PackId) -> Result<Box<dyn Upload>>;
    fn read(&self, pack: PackId, offset: u64, len: usize) -> Result<Bytes>;
    fn size(&self, pack: PackId) -> Result<Option<u64>>;
}

impl DataRoot for Bytes {
    fn create(&self, _: PackId) -> Result<Box<dyn Upload>> {
        Err(crate::error::Error::ReadOnly)
    }

    /// Like a real root, it allocates before it knows whether the pack is long enough.
    fn read(&self, pack: PackId, offset: u64, len: usize) -> Result<Bytes> {
        let mut bytes = std::hint::black_box(Vec::with_capacity(len));
        bytes.extend(self.get(offset as usize..offset as usize + len).ok_or_else(|| damaged(pack, "it is too short"))?);
        Ok(bytes.into())
    }

    fn size(&self, _: PackId) -> Result<Option<u64>> {
        Ok(Some(self.len() as u64))
    }
}
