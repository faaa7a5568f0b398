//! The maps of sparse files. All four of GNU's formats come down to offsets and lengths by turns.

use std::io::Write;
use std::ops::Range;

use tar::GnuSparseHeader;

use super::{Parsed, decimal, field_number, padding};
use crate::admin::transfer::member::MAX_REGIONS;

const MAX_DIGITS: usize = 20;

pub fn push(map: &mut Vec<u64>, number: u64) -> Parsed<()> {
    if map.len() >= 2 * MAX_REGIONS {
        return Err(format!("a sparse file has over {MAX_REGIONS} stretches of data; archive it without --sparse"));
    }
    map.push(number);
    Ok(())
}

/// Adds the entries in a header of the old GNU format.
pub fn push_fields(map: &mut Vec<u64>, entries: &[GnuSparseHeader]) -> Parsed<()> {
    let fields = entries.iter().take_while(|entry| entry.numbytes[0] != 0).map(|entry| [entry.offset, entry.numbytes]);
    fields.flatten().try_for_each(|field| push(map, field_number(&field)?))
}

/// Checks a map against the size of the file, and against the bytes that the archive holds of it.
pub fn regions(map: &[u64], size: u64, stored_bytes: u64) -> Parsed<Vec<Range<u64>>> {
    let misfit = || String::from("the map of a sparse file does not fit its content");
    let (pairs, []) = map.as_chunks() else { return Err(misfit()) };
    let (mut regions, mut reached, mut total) = (Vec::new(), 0, 0);
    for &[start, len] in pairs.iter().filter(|[_, len]| *len > 0) {
        reached = start.checked_add(len).filter(|&end| start >= reached && end <= size).ok_or_else(misfit)?;
        regions.push(start..reached);
        total += len;
    }
    if total == stored_bytes { Ok(regions) } else { Err(misfit()) }
}

/// The map in format 1.0: a count and the numbers, one to a line, in whole blocks. GNU tar takes the size of the file
/// from the end of the last entry, so an empty one closes it.
pub fn to_lines(regions: &[Range<u64>], size: u64) -> Vec<u8> {
    let mut text = format!("{}\n", regions.len() + 1).into_bytes();
    for region in regions.iter().chain([&(size..size)]) {
        let _ = writeln!(text, "{}\n{}", region.start, region.end - region.start);
    }
    text.resize(text.len() + padding(text.len() as u64), 0);
    text
}

/// Reads what [`to_lines`] writes, a block at a time.
#[derive(Default)]
pub struct Lines {
    pub map: Vec<u64>,
    count: Option<u32>,
    line: Vec<u8>,
}

impl Lines {
    pub fn is_complete(&self) -> bool {
        self.count.is_some_and(|count| self.map.len() == 2 * count as usize)
    }

    pub fn feed(&mut self, block: &[u8]) -> Parsed<()> {
        for &byte in block {
            match byte {
                _ if self.is_complete() => break,
                b'\n' if self.count.is_none() => self.count = Some(decimal(&std::mem::take(&mut self.line))?),
                b'\n' => push(&mut self.map, decimal(&std::mem::take(&mut self.line))?)?,
                _ if self.line.len() < MAX_DIGITS => self.line.push(byte),
                _ => return Err("the map of a sparse file is malformed".into()),
            }
        }
        Ok(())
    }
}
