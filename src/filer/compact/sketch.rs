//! What the compactor knows of content without keeping anything: a MinHash sketch, and the key that orders blobs.
//!
//! Every 8-byte shingle is hashed once, and falls into one of 32 bins, each of which keeps its least hash. Two contents
//! agree in a bin about as often as a shingle of either is a shingle of both.

use sha1::{Digest, Sha1};

pub const BINS: u32 = 32;
/// The bins that lead the key, with 16 bits each.
const KEY_BINS: usize = 4;
const MIXER: u64 = 0x9e37_79b9_7f4a_7c15;

/// Which parts of the key count. Anything but the default is for measuring and testing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Keying {
    pub minhash: bool,
    /// Applied to the first 64 bits of the SHA-1.
    pub digest_mask: u64,
}

impl Default for Keying {
    fn default() -> Self {
        Self { minhash: true, digest_mask: u64::MAX }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Sketch {
    /// MinHash, then SHA-1, with 64 bits of each.
    pub key: u128,
    /// A byte for each bin.
    marks: [u8; BINS as usize],
}

impl Sketch {
    pub fn of(content: &[u8], keying: Keying) -> Self {
        let [a, b, c, d, e, f, g, h, ..]: [u8; 20] = Sha1::digest(content).into();
        let digest = u64::from_be_bytes([a, b, c, d, e, f, g, h]) & keying.digest_mask;
        if !keying.minhash {
            return Self { key: digest.into(), ..Self::default() };
        }
        // The least of many hashes is a small number, so it is hashed again to spread it.
        let least = least_hashes(content).map(|hash| (hash ^ hash >> 29).wrapping_mul(MIXER));
        let minhash = least[..KEY_BINS].iter().fold(0, |key, hash| key << 16 | hash >> 48);
        Self { key: u128::from(minhash) << 64 | u128::from(digest), marks: least.map(|hash| (hash >> 56) as u8) }
    }

    /// In how many of the [`BINS`] the two agree.
    pub fn likeness(&self, other: &Self) -> u32 {
        self.marks.iter().zip(&other.marks).map(|(a, b)| u8::from(a == b)).sum::<u8>().into()
    }
}

fn least_hashes(content: &[u8]) -> [u64; BINS as usize] {
    let (mut least, mut shingle) = ([u64::MAX; BINS as usize], 0u64);
    for &byte in content {
        shingle = shingle << 8 | u64::from(byte);
        let hash = (shingle ^ MIXER).wrapping_mul(MIXER);
        let bin = &mut least[(hash >> 59) as usize];
        if hash < *bin {
            *bin = hash;
        }
    }
    least
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edited_copy_is_alike_and_other_content_is_not() {
        let mut bytes = vec![0; 40_000];
        fastrand::Rng::with_seed(1).fill(&mut bytes);
        let (one, other) = bytes.split_at(20_000);
        let edited = [b"a new first line\n", &one[..9000], &one[9100..]].concat();
        let [one, other, edited] = [one, other, &edited].map(|content| Sketch::of(content, Keying::default()));
        assert!(one.likeness(&edited) >= BINS - 3 && one.likeness(&other) <= 3);
        assert_eq!(one.key >> 112, edited.key >> 112);
        assert_ne!(one.key, edited.key);
    }
}
