//! Pax records, `LENGTH KEY=VALUE\n`: writing the ones that a member needs, and gathering what they say.
//!
//! What only vastfs understands goes in `comment` records, as `VASTFS.KEY=VALUE`, since GNU tar warns of unknown keys.

use std::collections::BTreeMap;
use std::io::Write;

use super::{Parsed, acl, decimal, excerpt, split_at_byte};
use crate::admin::transfer::member::{Content, Member, Xattrs};
use crate::filer::rows::acl::{ACCESS_ACL, DEFAULT_ACL};
use crate::filer::rows::{Quota, Timestamp};

const XATTR: &[u8] = b"SCHILY.xattr.";
const ACLS: [(&[u8], &[u8]); 2] = [(b"SCHILY.acl.access", ACCESS_ACL), (b"SCHILY.acl.default", DEFAULT_ACL)];
const OWN_XATTR: &[u8] = b"VASTFS.xattr.";
const OWN_NAMESPACE: &[u8] = b"system.vastfs.";
const LAYOUT: &[u8] = b"VASTFS.layout";
const SUPER_LARGE: &[u8] = b"super-large";
const QUOTA_BYTES: &[u8] = b"VASTFS.quota.bytes";
const QUOTA_ENTRIES: &[u8] = b"VASTFS.quota.entries";
const NANOS_PER_SECOND: i128 = 1_000_000_000;

pub fn put(out: &mut Vec<u8>, key: &[u8], value: &[u8]) {
    let rest = key.len() + value.len() + 3;
    let digits = |number: usize| number.ilog10() as usize + 1;
    let _ = write!(out, "{} ", rest + digits(rest + digits(rest)));
    [key, b"=", value, b"\n"].iter().for_each(|part| out.extend_from_slice(part));
}

pub fn put_number(out: &mut Vec<u8>, key: &[u8], number: u64) {
    put(out, key, number.to_string().as_bytes());
}

fn put_own(out: &mut Vec<u8>, key: &[u8], value: &[u8]) {
    put(out, b"comment", &[key, b"=", value].concat());
}

/// The times, extended attributes, layout and quota of a member.
pub fn put_attributes(out: &mut Vec<u8>, member: &Member) {
    for (key, time) in [(b"mtime", member.mtime), (b"atime", member.atime)] {
        let (seconds, nanos) = Timestamp(time.0.abs()).parts();
        put(out, key, format!("{}{seconds}.{nanos:09}", if time.0 < 0 { "-" } else { "" }).as_bytes());
    }
    for (name, value) in &member.xattrs {
        if name.starts_with(OWN_NAMESPACE) {
            put_own(out, &xattr_key(OWN_XATTR, name), value);
        } else {
            put(out, &xattr_key(XATTR, name), value);
        }
        if let Some((key, _)) = ACLS.iter().find(|(_, acl)| acl == name) {
            put(out, key, acl::to_text(value).as_bytes());
        }
    }
    if let Content::Directory { super_large, quota } = member.content {
        if super_large {
            put_own(out, LAYOUT, SUPER_LARGE);
        }
        for (key, limit) in [(QUOTA_BYTES, quota.bytes), (QUOTA_ENTRIES, quota.entries)] {
            limit.inspect(|limit| put_own(out, key, limit.to_string().as_bytes()));
        }
    }
}

fn xattr_key(prefix: &[u8], name: &[u8]) -> Vec<u8> {
    let mut key = prefix.to_vec();
    for byte in name {
        match byte {
            b'%' => key.extend(b"%25"),
            b'=' => key.extend(b"%3D"),
            _ => key.push(*byte),
        }
    }
    key
}

fn xattr_name(mut escaped: &[u8]) -> Vec<u8> {
    let mut name = Vec::new();
    loop {
        let byte;
        (byte, escaped) = match escaped {
            [b'%', b'2', b'5', rest @ ..] => (b'%', rest),
            [b'%', b'3', b'D', rest @ ..] => (b'=', rest),
            [byte, rest @ ..] => (*byte, rest),
            [] => return name,
        };
        name.push(byte);
    }
}

fn time(text: &[u8]) -> Parsed<Timestamp> {
    let (whole, fraction) = split_at_byte(text, b'.').unwrap_or((text, b""));
    let mut digits = *b"000000000";
    digits.iter_mut().zip(fraction).for_each(|(digit, given)| *digit = *given);
    let nanos = i128::from(decimal::<u32>(&digits)?) * if text.starts_with(b"-") { -1 } else { 1 };
    Ok(Timestamp(i128::from(decimal::<i64>(whole)?) * NANOS_PER_SECOND + nanos))
}

/// The part of the records that a global header can set for all later members.
#[derive(Debug, Clone, Copy, Default)]
pub struct Inherited {
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub atime: Option<Timestamp>,
    pub mtime: Option<Timestamp>,
}

/// What the headers before a member say of it. It overrides the member's own header.
#[derive(Debug, Default)]
pub struct Records {
    pub inherited: Inherited,
    pub path: Option<Vec<u8>>,
    pub link: Option<Vec<u8>>,
    pub size: Option<u64>,
    pub super_large: bool,
    pub quota: Quota,
    pub sparse_name: Option<Vec<u8>>,
    pub sparse_size: Option<u64>,
    /// Offsets and lengths by turns, as the formats before 1.0 give them.
    pub sparse_map: Vec<u64>,
    /// Format 1.0: the map comes at the start of the content.
    pub map_in_content: bool,
    xattrs: BTreeMap<Vec<u8>, Vec<u8>>,
    acl_texts: [Vec<u8>; 2],
}

impl Records {
    pub fn after(inherited: Inherited) -> Self {
        Self { inherited, ..Self::default() }
    }

    pub fn parse(&mut self, mut text: &[u8]) -> Parsed<()> {
        while text.first().is_some_and(|&byte| byte != 0) {
            let split = split_at_byte(text, b' ').and_then(|(len, _)| {
                let record = text.split_off(..decimal::<usize>(len).ok()?)?;
                split_at_byte(record.get(len.len() + 1..)?.strip_suffix(b"\n")?, b'=')
            });
            let (key, value) = split.ok_or("a pax record is malformed")?;
            self.take(key, value)?;
        }
        Ok(())
    }

    fn take(&mut self, key: &[u8], value: &[u8]) -> Parsed<()> {
        // An empty value takes back what an earlier record said.
        let given = Some(value).filter(|value| !value.is_empty());
        match key {
            b"mtime" => self.inherited.mtime = given.map(time).transpose()?,
            b"atime" => self.inherited.atime = given.map(time).transpose()?,
            b"uid" => self.inherited.uid = given.map(decimal).transpose()?,
            b"gid" => self.inherited.gid = given.map(decimal).transpose()?,
            b"size" => self.size = given.map(decimal).transpose()?,
            b"path" => self.path = given.map(Vec::from),
            b"linkpath" => self.link = given.map(Vec::from),
            b"comment" => split_at_byte(value, b'=').map_or(Ok(()), |(key, value)| self.take_own(key, value))?,
            b"RHT.security.selinux" => _ = self.xattrs.entry(b"security.selinux".into()).or_insert(value.into()),
            b"GNU.sparse.name" => self.sparse_name = given.map(Vec::from),
            b"GNU.sparse.size" | b"GNU.sparse.realsize" => self.sparse_size = Some(decimal(value)?),
            b"GNU.sparse.major" if value == b"0" || value == b"1" => self.map_in_content = value == b"1",
            b"GNU.sparse.major" => return Err(format!("sparse format {} is unknown", excerpt(value))),
            b"GNU.sparse.offset" | b"GNU.sparse.numbytes" | b"GNU.sparse.map" => {
                for number in value.split(|&byte| byte == b',') {
                    super::sparse::push(&mut self.sparse_map, decimal(number)?)?;
                }
            }
            _ if key.starts_with(XATTR) => _ = self.xattrs.insert(xattr_name(&key[XATTR.len()..]), value.into()),
            _ => _ = ACLS.iter().position(|(acl, _)| *acl == key).map(|i| self.acl_texts[i] = value.into()),
        }
        Ok(())
    }

    fn take_own(&mut self, key: &[u8], value: &[u8]) -> Parsed<()> {
        match key {
            LAYOUT => self.super_large = value == SUPER_LARGE,
            QUOTA_BYTES => self.quota.bytes = Some(decimal(value)?),
            QUOTA_ENTRIES => self.quota.entries = Some(decimal(value)?),
            _ => self.xattrs.extend(key.strip_prefix(OWN_XATTR).map(|name| (xattr_name(name), value.into()))),
        }
        Ok(())
    }

    /// An ACL in the kernel's form goes before one in text, whose names may mean others on this host.
    pub fn take_xattrs(&mut self) -> Parsed<Xattrs> {
        for ((_, name), text) in ACLS.iter().zip(&self.acl_texts) {
            if !text.is_empty() && !self.xattrs.contains_key(*name) {
                self.xattrs.extend(acl::from_text(text)?.map(|acl| (name.to_vec(), acl)));
            }
        }
        Ok(std::mem::take(&mut self.xattrs).into_iter().collect())
    }
}
