//! ACLs as the text that GNU tar keeps, and in the kernel's form: a version, then tag, permissions and id of each entry.

use std::ffi::CString;
use std::mem::MaybeUninit;

use super::{Parsed, excerpt};

const VERSION: [u8; 4] = 2u32.to_le_bytes();
const NO_ID: u32 = u32::MAX;
/// Each class, with its tag in an entry that names nobody, and in one that does.
const CLASSES: [(&str, u8, Option<u8>); 4] =
    [("user", 0x01, Some(0x02)), ("group", 0x04, Some(0x08)), ("mask", 0x10, None), ("other", 0x20, None)];
const PERMISSIONS: [(char, u8); 3] = [('r', 4), ('w', 2), ('x', 1)];
/// Room for what the system knows of one user or group, members included.
const ACCOUNT_BYTES: usize = 1 << 20;

pub fn to_text(acl: &[u8]) -> String {
    let mut text = String::new();
    for &[tag, _, permissions, _, id @ ..] in acl.get(VERSION.len()..).unwrap_or_default().as_chunks::<8>().0 {
        for (class, plain, _) in CLASSES.iter().filter(|(_, plain, named)| tag == *plain || Some(tag) == *named) {
            let id = if tag == *plain { String::new() } else { u32::from_le_bytes(id).to_string() };
            let letters = PERMISSIONS.map(|(letter, bit)| if permissions & bit == 0 { '-' } else { letter });
            text += &format!("{class}:{id}:{}\n", String::from_iter(letters));
        }
    }
    text
}

/// `None` if the text has no entries.
pub fn from_text(text: &[u8]) -> Parsed<Option<Vec<u8>>> {
    let text = String::from_utf8_lossy(text);
    let lines = text.lines().flat_map(|line| line.split('#').next().unwrap_or_default().split(',')).map(str::trim);
    let mut entries = lines.filter(|line| !line.is_empty()).map(parse_entry).collect::<Parsed<Vec<_>>>()?;
    entries.sort_unstable();
    let encode = |&(tag, id, permissions): &(u8, u32, u8)| [[tag, 0, permissions, 0], id.to_le_bytes()].concat();
    Ok((!entries.is_empty()).then(|| VERSION.into_iter().chain(entries.iter().flat_map(encode)).collect()))
}

/// `class:who:rwx`, after which some programs put the id of `who`.
fn parse_entry(entry: &str) -> Parsed<(u8, u32, u8)> {
    let invalid = || format!("`{}` is no entry of an ACL", excerpt(entry.as_bytes()));
    let (class, who, letters, id) = match Vec::from_iter(entry.split(':'))[..] {
        [class, letters] => (class, "", letters, None),
        [class, who, letters] => (class, who, letters, None),
        [class, who, letters, id] => (class, who, letters, Some(id)),
        _ => return Err(invalid()),
    };
    let (class, plain, named) =
        CLASSES.into_iter().find(|(name, ..)| class == *name || class == &name[..1]).ok_or_else(invalid)?;
    let permissions = PERMISSIONS.iter().filter(|(letter, _)| letters.contains(*letter)).map(|(_, bit)| bit).sum();
    if who.is_empty() {
        return Ok((plain, NO_ID, permissions));
    }
    let id = id.unwrap_or(who).parse().ok().or_else(|| id_of(class, who)).ok_or_else(|| {
        let who = excerpt(who.as_bytes());
        format!("an ACL names the {class} {who}, unknown on this host; make the archive with --xattrs, which keeps ids")
    })?;
    Ok((named.ok_or_else(invalid)?, id, permissions))
}

fn id_of(class: &str, name: &str) -> Option<u32> {
    let name = CString::new(name).ok()?;
    let mut room = Vec::<libc::c_char>::with_capacity(ACCOUNT_BYTES);
    let (mut user, mut group) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each call gets a C string, a record and a buffer of the stated size, all of which outlive it. It leaves
    // `found` null, or points it at the record once that is filled in.
    unsafe {
        if class == "user" {
            let mut found = std::ptr::null_mut();
            libc::getpwnam_r(name.as_ptr(), user.as_mut_ptr(), room.as_mut_ptr(), ACCOUNT_BYTES, &mut found);
            found.as_ref().map(|user| user.pw_uid)
        } else {
            let mut found = std::ptr::null_mut();
            libc::getgrnam_r(name.as_ptr(), group.as_mut_ptr(), room.as_mut_ptr(), ACCOUNT_BYTES, &mut found);
            found.as_ref().map(|group| group.gr_gid)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_comes_back_in_order_and_with_ids() {
        let acl = from_text(b"o::-,u::rwx,user:root:r-x\t#effective:r--\ngroup::r--\ng:gone:w:77\nmask:rw-\n");
        let text = "user::rwx\nuser:0:r-x\ngroup::r--\ngroup:77:-w-\nmask::rw-\nother::---\n";
        assert_eq!(to_text(&acl.unwrap().unwrap()), text);
        assert!(from_text(b"user:no-such-account:r--").unwrap_err().contains("no-such-account"));
    }
}
