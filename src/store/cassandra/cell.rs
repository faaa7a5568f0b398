//! How a row's value is kept in the `value` column.
//!
//! A read that meets 100,000 tombstones fails, so a deletion writes none. It writes an empty cell, which reads page
//! past, and which expires only once it is old enough for Cassandra to drop uncounted. A live value has a byte added.

use bytes::Bytes;

pub fn encode(value: Option<&Bytes>) -> Vec<u8> {
    value.map_or_else(Vec::new, |value| [value, &[1][..]].concat())
}

pub fn decode(mut cell: Vec<u8>) -> Option<Bytes> {
    cell.pop().map(|_| cell.into())
}
