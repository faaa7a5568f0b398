//! The integers and byte strings that rows and packs are made of. Reading never panics, and never allocates more than
//! the input could fill.
#![deny(clippy::indexing_slicing)]

use crate::error::{Error, Result};

/// Appends fields to a buffer.
pub trait Put {
    /// Seven bits a byte, low bits first.
    fn varint(&mut self, value: u64);
    /// A zigzag varint, so that small negative numbers stay short.
    fn signed(&mut self, value: i64);
    /// The low `width` bytes, high byte first, so that keys sort by number.
    fn fixed(&mut self, value: u64, width: usize);
    /// A length, then the bytes.
    fn bytes(&mut self, bytes: &[u8]);
}

impl Put for Vec<u8> {
    fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.push(value as u8);
    }

    fn signed(&mut self, value: i64) {
        self.varint(((value << 1) ^ (value >> 63)) as u64);
    }

    fn fixed(&mut self, value: u64, width: usize) {
        self.extend(value.to_be_bytes().iter().skip(8 - width));
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.varint(bytes.len() as u64);
        self.extend_from_slice(bytes);
    }
}

/// Reads what [`Put`] wrote.
pub struct Reader<'a> {
    rest: &'a [u8],
    what: &'static str,
}

impl<'a> Reader<'a> {
    /// `what` names the thing in errors, such as "an inode row".
    pub fn new(what: &'static str, bytes: &'a [u8]) -> Self {
        Self { rest: bytes, what }
    }

    pub fn damaged(&self) -> Error {
        Error::Damaged(format!("{} does not decode; run: vastfs fsck", self.what))
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    pub fn rest(&mut self) -> &'a [u8] {
        std::mem::take(&mut self.rest)
    }

    pub fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..len).ok_or_else(|| self.damaged())
    }

    pub fn byte(&mut self) -> Result<u8> {
        self.rest.split_off_first().copied().ok_or_else(|| self.damaged())
    }

    pub fn varint<T: TryFrom<u64>>(&mut self) -> Result<T> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return T::try_from(value).map_err(|_| self.damaged());
            }
        }
        Err(self.damaged())
    }

    pub fn signed(&mut self) -> Result<i64> {
        let value: u64 = self.varint()?;
        Ok((value >> 1) as i64 ^ -((value & 1) as i64))
    }

    pub fn fixed(&mut self, width: usize) -> Result<u64> {
        Ok(self.take(width)?.iter().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let len = self.varint()?;
        self.take(len)
    }

    /// A count, then that many items. Every item must take at least one byte.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let count: usize = self.varint()?;
        if count > self.rest.len() {
            return Err(self.damaged());
        }
        (0..count).map(|_| item(self)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_come_back_at_their_extremes() {
        let mut out = Vec::new();
        out.varint(u64::MAX);
        out.signed(i64::MIN);
        out.fixed(0x01_0203, 3);
        let mut reader = Reader::new("a test", &out);
        assert_eq!(reader.varint(), Ok(u64::MAX));
        assert_eq!(reader.signed(), Ok(i64::MIN));
        assert_eq!(reader.fixed(3), Ok(0x01_0203));
        assert!(reader.is_empty());
    }

    #[test]
    fn a_count_beyond_the_input_is_damage() {
        let listed = Reader::new("a test", &[0xff, 0xff, 0xff, 0x7f, 1]).list(Reader::byte);
        assert!(matches!(listed, Err(Error::Damaged(_))));
    }
}
