//! The row that describes a pack. Its counts only advise the compactor: no pack is deleted on their word.

use super::Stamp;
use crate::codec::{Put, Reader};
use crate::error::Result;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum PackState {
    #[default]
    InUse,
    /// Since this time it is thought to hold nothing live. Its file goes first, and then its row.
    Retired(Stamp),
    /// The compactor could not read all that is live in it, and leaves it out of merges.
    Damaged,
}

/// A pack's place in a run, which is a series of packs whose blobs are in the order of their keys.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Order {
    pub run: u64,
    pub first_key: u128,
    /// How often the bulk of the run has been arranged by similarity. Zero if it is only sorted, on its way to a merge.
    pub passes: u8,
    /// The run that an unfinished merge is moving its blobs to, or zero.
    pub bound_for: u64,
}

/// A finished pack that no writer will point any more rows at.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PackRow {
    /// The length of its file.
    pub size: u64,
    /// The bytes of files that it held when it was written or last audited.
    pub content_bytes: u64,
    /// The part of `content_bytes` that files are thought to have let go of since.
    pub dead_bytes: u64,
    /// `content_bytes`, with what several extents share counted once.
    pub unique_bytes: u64,
    /// The part of `size` that the last audit found dead.
    pub waste_bytes: u64,
    /// Data frames that begin before this offset are dead, and their space may have been given back.
    pub cleared_to: u32,
    pub written_at: Stamp,
    pub audited_at: Stamp,
    pub state: PackState,
    /// `None` while its blobs are in the order of their arrival.
    pub order: Option<Order>,
}

/// `whole * part / of`, and at most `whole`.
pub fn share(whole: u64, part: u64, of: u64) -> u64 {
    (u128::from(whole) * u128::from(part.min(of)) / u128::from(of.max(1))) as u64
}

impl PackRow {
    pub fn new(size: u64, content_bytes: u64) -> Self {
        let (unique_bytes, now) = (content_bytes, Stamp::now());
        Self { size, content_bytes, unique_bytes, written_at: now, audited_at: now, ..Self::default() }
    }

    pub fn is_retired(&self) -> bool {
        matches!(self.state, PackState::Retired(_))
    }

    pub fn stored_bytes(&self) -> u64 {
        self.size.saturating_sub(self.cleared_to.into())
    }

    /// The likeliest number of stored bytes that nothing needs.
    pub fn garbage_bytes(&self) -> u64 {
        self.garbage_among(self.content_bytes)
    }

    /// The garbage if nothing that files let go of was shared with others.
    pub fn suspected_bytes(&self) -> u64 {
        self.garbage_among(self.unique_bytes)
    }

    fn garbage_among(&self, content_bytes: u64) -> u64 {
        let rest = if self.is_retired() { 0 } else { self.stored_bytes().saturating_sub(self.waste_bytes) };
        self.stored_bytes() - rest + share(rest, self.dead_bytes, content_bytes)
    }

    /// About how many bytes its live blobs decode to.
    pub fn live_bytes(&self) -> u64 {
        self.unique_bytes - share(self.unique_bytes, self.dead_bytes, self.content_bytes)
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        let counts = [self.size, self.content_bytes, self.dead_bytes, self.unique_bytes, self.waste_bytes];
        counts.into_iter().chain([self.cleared_to.into()]).for_each(|number| out.varint(number));
        out.varint(self.written_at.0);
        out.varint(self.audited_at.0);
        match self.state {
            PackState::InUse => out.push(0),
            PackState::Damaged => out.push(1),
            PackState::Retired(at) => {
                out.push(2);
                out.varint(at.0);
            }
        }
        if let Some(Order { run, first_key, passes, bound_for }) = self.order {
            out.fixed(run, 8);
            out.extend(first_key.to_be_bytes());
            out.push(passes);
            out.varint(bound_for);
        }
        out
    }

    pub fn decode(value: &[u8]) -> Result<Self> {
        let reader = &mut Reader::new("a pack row", value);
        Ok(Self {
            size: reader.varint()?,
            content_bytes: reader.varint()?,
            dead_bytes: reader.varint()?,
            unique_bytes: reader.varint()?,
            waste_bytes: reader.varint()?,
            cleared_to: reader.varint()?,
            written_at: Stamp(reader.varint()?),
            audited_at: Stamp(reader.varint()?),
            state: match reader.byte()? {
                0 => PackState::InUse,
                1 => PackState::Damaged,
                2 => PackState::Retired(Stamp(reader.varint()?)),
                _ => return Err(reader.damaged()),
            },
            order: match reader.is_empty() {
                true => None,
                false => Some(Order {
                    run: reader.fixed(8)?,
                    first_key: u128::from(reader.fixed(8)?) << 64 | u128::from(reader.fixed(8)?),
                    passes: reader.byte()?,
                    bound_for: reader.varint()?,
                }),
            },
        })
    }
}
