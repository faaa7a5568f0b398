//! One entry of an archive or a tree, apart from the form that it comes in.

use std::fmt;
use std::ops::Range;

use crate::error::Result;
use crate::filer::rows::{Kind, Quota, Timestamp};
use crate::settings::VolumePath;

/// The most stretches of data that one file is described by.
pub const MAX_REGIONS: usize = 1 << 20;
/// The most that the names and attributes of one member may come to.
pub const MAX_METADATA_BYTES: usize = 16 << 20;
/// GNU tar needs each stretch of data in a sparse file to fill whole blocks.
const REGION_ALIGNMENT: u64 = 512;

pub type Xattrs = Vec<(Vec<u8>, Vec<u8>)>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Content {
    /// The regions hold data. They are in order, and none is empty; the rest of the file is holes.
    File {
        size: u64,
        regions: Vec<Range<u64>>,
    },
    Directory {
        super_large: bool,
        quota: Quota,
    },
    Symlink(Vec<u8>),
    /// One more name for an earlier member.
    HardLink(VolumePath),
    Special {
        kind: Kind,
        major: u32,
        minor: u32,
    },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Member {
    /// From the top of what is transferred, which is itself the root. It cannot lead out of there.
    pub name: VolumePath,
    pub content: Content,
    pub mode: u16,
    pub uid: u32,
    pub gid: u32,
    pub atime: Timestamp,
    pub mtime: Timestamp,
    /// ACLs are among them, in the kernel's form.
    pub xattrs: Xattrs,
}

impl Member {
    pub fn regions(&self) -> &[Range<u64>] {
        if let Content::File { regions, .. } = &self.content { regions } else { &[] }
    }

    /// Its content without the holes.
    pub fn data_bytes(&self) -> u64 {
        self.regions().iter().map(|region| region.end - region.start).sum()
    }

    pub fn is_directory(&self) -> bool {
        matches!(self.content, Content::Directory { .. })
    }

    /// About how much memory it takes.
    pub fn weight(&self) -> usize {
        let target = match &self.content {
            Content::Symlink(target) => target.len(),
            Content::HardLink(target) => target.as_bytes().len(),
            _ => size_of_val(self.regions()),
        };
        size_of::<Self>() + self.name.as_bytes().len() + target + xattr_bytes(&self.xattrs)
    }
}

pub fn xattr_bytes(xattrs: &Xattrs) -> usize {
    xattrs.iter().map(|(name, value)| name.len() + value.len()).sum()
}

/// Finds the regions of a file with `seek`, which gives the next offset that holds data, or that does not. Where there
/// would be too many, the shortest holes count as data.
pub fn find_regions(size: u64, mut seek: impl FnMut(u64, bool) -> Result<Option<u64>>) -> Result<Vec<Range<u64>>> {
    let mut regions = Vec::<Range<u64>>::new();
    let (mut reached, mut least_hole) = (0, REGION_ALIGNMENT);
    while reached < size
        && let Some(start) = seek(reached, true)?.filter(|&start| start < size)
    {
        let end = seek(start, false)?.unwrap_or(size).max(start + 1);
        reached = end.next_multiple_of(REGION_ALIGNMENT).min(size);
        match regions.last_mut() {
            Some(last) if start - last.end < least_hole => last.end = reached,
            _ => regions.push(start - start % REGION_ALIGNMENT..reached),
        }
        while regions.len() >= MAX_REGIONS {
            least_hole *= 2;
            regions.dedup_by(|next, last| {
                let joins = next.start - last.end < least_hole;
                last.end = if joins { next.end } else { last.end };
                joins
            });
        }
    }
    Ok(regions)
}

/// Cuts regions at every multiple of `step`.
pub fn pieces(regions: &[Range<u64>], step: u64) -> impl Iterator<Item = Range<u64>> {
    regions.iter().flat_map(move |region| {
        let steps = region.start / step..region.end.div_ceil(step);
        steps.map(move |i| region.start.max(i * step)..region.end.min((i + 1) * step))
    })
}

/// Where an import gets its members.
pub trait Source {
    fn next_member(&mut self) -> Result<Option<Member>>;

    /// Fills `buffer` from the latest member, at `offset` in the file. The regions are read in order, each byte once.
    fn read(&mut self, offset: u64, buffer: &mut [u8]) -> Result<()>;
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize)]
pub struct Counts {
    pub entries: u64,
    /// Content without holes.
    pub bytes: u64,
    /// Entries that took the place of others.
    pub replaced: u64,
}

impl Counts {
    pub fn add(&mut self, member: &Member) {
        self.entries += 1;
        self.bytes += member.data_bytes();
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries = if self.entries == 1 { "entry" } else { "entries" };
        write!(f, "{} {entries} with {} bytes", self.entries, self.bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn too_many_regions_are_joined_and_still_cover_the_data() {
        let (count, stride) = (MAX_REGIONS as u64 + 9, 2048);
        let seek = |from: u64, data| Ok(Some(if data { from.div_ceil(stride) * stride + 7 } else { from + 1 }));
        let regions = find_regions(count * stride, seek).unwrap();
        assert!(regions.len() < MAX_REGIONS);
        assert!((0..count).all(|i| {
            let byte = i * stride + 7;
            regions[regions.partition_point(|region| region.end <= byte)].contains(&byte)
        }));
    }
}
