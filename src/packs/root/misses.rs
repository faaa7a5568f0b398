//! Small reads that miss the page cache.
//!
//! The reader polls for one before it sleeps. And once a region of a pack has cost several, reading all of it is cheaper than
//! waiting for more. Reads that are spread over more regions than the table holds never add up.

use std::fs::File;
use std::io::IoSliceMut;
use std::num::NonZeroU64;

use parking_lot::Mutex;
use rustix::fs::Advice;
use rustix::io::{Errno, ReadWriteFlags, preadv2};

use crate::packs::PackId;
use crate::polling::{Awaited, Wait};

const REGION_BYTES: u64 = 1 << 20;
const REGIONS: usize = 1024;
const MISSES_PER_REGION: u32 = 8;
const SMALL_BYTES: usize = 256 << 10;

/// A region's number, and its misses so far.
pub struct Misses(Mutex<Vec<(u64, u32)>>);

impl Misses {
    pub fn new() -> Self {
        Self(Mutex::new(vec![(0, 0); REGIONS]))
    }

    /// The start of a range, or mostly all of it if it is small. Any error is left to the read of the rest.
    pub fn read_small(&self, pack: PackId, file: &File, offset: u64, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; if len <= SMALL_BYTES { len } else { 0 }];
        let mut attempt = |flags| preadv2(file, &mut [IoSliceMut::new(&mut bytes)], offset, flags);
        // A miss also starts the disk on it.
        let mut read = attempt(ReadWriteFlags::NOWAIT);
        if read == Err(Errno::AGAIN) {
            self.note_miss(pack, file, offset);
            let wait = Wait::begin(Awaited::Disk);
            wait.poll(|| {
                read = attempt(ReadWriteFlags::NOWAIT);
                read != Err(Errno::AGAIN)
            });
            read = read.or_else(|_| attempt(ReadWriteFlags::empty()));
        }
        bytes.truncate(read.unwrap_or(0));
        bytes
    }

    fn note_miss(&self, pack: PackId, file: &File, offset: u64) {
        if self.add(pack.0 + offset / REGION_BYTES) {
            // It is only a hint, and does not wait for the disk.
            let start = offset - offset % REGION_BYTES;
            let _ = rustix::fs::fadvise(file, start, NonZeroU64::new(REGION_BYTES), Advice::WillNeed);
        }
    }

    /// True if the region is now worth reading.
    fn add(&self, region: u64) -> bool {
        let (held, misses) = &mut self.0.lock()[region as usize % REGIONS];
        (*held, *misses) = (region, if *held == region { *misses + 1 } else { 1 } % MISSES_PER_REGION);
        *misses == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_misses_that_keep_to_few_regions_add_up() {
        let worth_reading = |regions: u64| {
            let misses = Misses::new();
            (0..regions * u64::from(MISSES_PER_REGION)).filter(|i| misses.add(i % regions)).count()
        };
        assert_eq!((worth_reading(100), worth_reading(2 * REGIONS as u64)), (100, 0));
    }
}
