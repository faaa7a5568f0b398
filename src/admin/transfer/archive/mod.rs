//! The tar format, as GNU tar reads and writes it.
//!
//! The `tar` crate gives the layout of the headers. Its streams are not used: they hold a pax header of any size in
//! memory, know no sparse files in pax form, and take a missing end marker for the end.

mod acl;
mod reader;
mod records;
mod sparse;
mod writer;

pub use reader::ArchiveReader;
pub use writer::ArchiveWriter;

const BLOCK_BYTES: usize = 512;

/// What is wrong with an archive, in words that follow a colon.
type Parsed<T> = Result<T, String>;

/// How many bytes fill up the last block of `len` bytes.
fn padding(len: u64) -> usize {
    len.wrapping_neg() as usize % BLOCK_BYTES
}

/// The sum of a header's bytes, in which the field that holds the sum counts as spaces.
fn checksum(header: &tar::Header) -> u32 {
    let sum = |bytes: &[u8]| bytes.iter().map(|&byte| u32::from(byte)).sum::<u32>();
    sum(header.as_bytes()) - sum(&header.as_old().cksum) + sum(&[b' '; 8])
}

/// A number in a header: octal, or if the top bit is set, GNU's big-endian two's complement.
fn field_number<T: TryFrom<i128>>(field: &[u8]) -> Parsed<T> {
    let value = match field {
        [first @ 0x80..=0xff, rest @ ..] => {
            Some(rest.iter().fold(i128::from((first << 1) as i8 >> 1), |value, &byte| value << 8 | i128::from(byte)))
        }
        _ => (until_nul(field).trim_ascii().iter())
            .try_fold(0, |value, digit| matches!(digit, b'0'..=b'7').then(|| value << 3 | i128::from(digit - b'0'))),
    };
    value.and_then(|value| value.try_into().ok()).ok_or_else(|| "a number in a header is not valid".into())
}

fn decimal<T: std::str::FromStr>(text: &[u8]) -> Parsed<T> {
    let number = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
    number.ok_or_else(|| format!("`{}` is not a valid number", excerpt(text)))
}

fn until_nul(field: &[u8]) -> &[u8] {
    field.split(|&byte| byte == 0).next().unwrap_or_default()
}

fn split_at_byte(text: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    text.iter().position(|&byte| byte == separator).map(|at| (&text[..at], &text[at + 1..]))
}

/// Text from an archive, fit for a message.
fn excerpt(text: &[u8]) -> String {
    crate::settings::show(&text[..text.len().min(1024)])
}
