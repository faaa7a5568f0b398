//! Writes members as a pax tar stream.
//!
//! GNU tar takes a stream that stops between two members for complete. So bytes go out only at points inside a member,
//! and a stream that was not finished, for whatever reason, fails to extract.

use std::io::Write;

use tar::Header;

use super::{BLOCK_BYTES, checksum, padding, records, sparse};
use crate::admin::transfer::member::{Content, MAX_METADATA_BYTES, Member};
use crate::error::{At, Error, Result};
use crate::filer::rows::Kind;
use crate::settings::VolumePath;

const BUFFER_BYTES: usize = 256 << 10;

pub struct ArchiveWriter<W> {
    output: W,
    /// What to call the output in messages.
    label: String,
    buffer: Vec<u8>,
    /// The buffer goes out once it holds this much. At first that is nothing, since an empty stream passes too.
    flush_at: usize,
    records: Vec<u8>,
    /// What closes the latest member's content.
    padding: usize,
}

/// Writes as many octal digits as fit before a NUL. False if the number needs more.
fn set_octal(field: &mut [u8], mut number: u64) -> bool {
    for digit in field.iter_mut().rev().skip(1) {
        *digit = b'0' + (number & 7) as u8;
        number >>= 3;
    }
    number == 0
}

fn set_text(field: &mut [u8], text: &[u8]) -> bool {
    let len = text.len().min(field.len());
    field[..len].copy_from_slice(&text[..len]);
    len == text.len()
}

fn relative(name: &VolumePath) -> &[u8] {
    if name.is_root() { b"." } else { &name.as_bytes()[1..] }
}

impl<W: Write> ArchiveWriter<W> {
    pub fn new(output: W, label: String) -> Self {
        Self { output, label, buffer: Vec::new(), flush_at: 0, records: Vec::new(), padding: 0 }
    }

    /// Writes the headers of a member. The data of its regions must follow.
    pub fn begin(&mut self, member: &Member) -> Result<()> {
        self.records.clear();
        let map = match &member.content {
            Content::File { size, regions } if member.data_bytes() < *size => {
                records::put_number(&mut self.records, b"GNU.sparse.major", 1);
                records::put_number(&mut self.records, b"GNU.sparse.minor", 0);
                records::put(&mut self.records, b"GNU.sparse.name", relative(&member.name));
                records::put_number(&mut self.records, b"GNU.sparse.realsize", *size);
                sparse::to_lines(regions, *size)
            }
            _ => Vec::new(),
        };
        let header = self.describe(member, map.len() as u64);
        records::put_attributes(&mut self.records, member);
        if self.records.len() > MAX_METADATA_BYTES {
            return Err(Error::Refused(format!(
                "its name and attributes come to over {} MiB",
                MAX_METADATA_BYTES >> 20
            )));
        }
        let mut pax = Header::new_ustar();
        let fields = pax.as_old_mut();
        fields.linkflag = *b"x";
        set_text(&mut fields.name, b"PaxHeader");
        set_octal(&mut fields.mode, 0o600);
        set_octal(&mut fields.size, self.records.len() as u64);
        self.push_header(pax);
        self.flush_if_due()?;
        self.buffer.extend_from_slice(&self.records);
        self.padding = padding(self.records.len() as u64);
        self.push_header(header);
        self.buffer.extend_from_slice(&map);
        self.padding = padding(member.data_bytes());
        Ok(())
    }

    pub fn write(&mut self, data: &[u8]) -> Result<()> {
        if !data.is_empty() {
            self.flush_if_due()?;
            self.buffer.extend_from_slice(data);
        }
        Ok(())
    }

    /// Writes the end marker.
    pub fn finish(mut self) -> Result<()> {
        self.buffer.resize(self.buffer.len() + self.padding + 2 * BLOCK_BYTES, 0);
        self.flush_at = 0;
        self.flush_if_due()
    }

    /// The member's own header. What does not fit there goes in records.
    fn describe(&mut self, member: &Member, map_bytes: u64) -> Header {
        let (flag, link, major, minor) = match &member.content {
            Content::File { .. } => (b'0', &[][..], 0, 0),
            Content::HardLink(target) => (b'1', relative(target), 0, 0),
            Content::Symlink(target) => (b'2', &target[..], 0, 0),
            Content::Special { kind: Kind::CharDevice, major, minor } => (b'3', &[][..], *major, *minor),
            Content::Special { kind: Kind::BlockDevice, major, minor } => (b'4', &[][..], *major, *minor),
            Content::Directory { .. } => (b'5', &[][..], 0, 0),
            Content::Special { .. } => (b'6', &[][..], 0, 0),
        };
        // A program that knows no sparse files must not put the map and the data under the file's own name.
        let name = match member.name.split().filter(|_| map_bytes > 0) {
            Some((dir, name)) => [relative(&dir), b"/GNUSparseFile.0/", name].concat(),
            None => [relative(&member.name), if member.is_directory() { b"/" } else { b"" }].concat(),
        };
        let mut header = Header::new_ustar();
        let fields = header.as_ustar_mut().expect("a ustar header");
        fields.typeflag = [flag];
        if !set_text(&mut fields.name, &name) && map_bytes == 0 {
            records::put(&mut self.records, b"path", &name);
        }
        if !set_text(&mut fields.linkname, link) {
            records::put(&mut self.records, b"linkpath", link);
        }
        for (key, field, number) in [
            (&b"uid"[..], &mut fields.uid[..], member.uid.into()),
            (b"gid", &mut fields.gid, member.gid.into()),
            (b"size", &mut fields.size, map_bytes + member.data_bytes()),
        ] {
            if !set_octal(field, number) {
                field[..].iter_mut().rev().skip(1).for_each(|digit| *digit = b'7');
                records::put_number(&mut self.records, key, number);
            }
        }
        set_octal(&mut fields.mode, member.mode.into());
        set_octal(&mut fields.mtime, member.mtime.parts().0.clamp(0, (1 << 33) - 1) as u64);
        set_octal(&mut fields.dev_major, major.into());
        set_octal(&mut fields.dev_minor, minor.into());
        header
    }

    fn push_header(&mut self, mut header: Header) {
        let sum = checksum(&header);
        set_octal(&mut header.as_old_mut().cksum, sum.into());
        self.buffer.resize(self.buffer.len() + std::mem::take(&mut self.padding), 0);
        self.buffer.extend_from_slice(header.as_bytes());
    }

    fn flush_if_due(&mut self) -> Result<()> {
        if self.buffer.len() >= self.flush_at {
            self.output.write_all(&self.buffer).and_then(|()| self.output.flush()).at(&self.label)?;
            self.buffer.clear();
            self.flush_at = BUFFER_BYTES;
        }
        Ok(())
    }
}
