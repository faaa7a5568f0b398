//! A dry run: reads all of a source, and finds what an import would replace.

use super::place::check_passable;
use super::{check_top, destination};
use crate::admin::transfer::member::{self, Counts, Member, Source};
use crate::error::{Error, Result};
use crate::filer::rows::{CHUNK_BYTES, Ino};
use crate::filer::{Filer, Txn};
use crate::settings::VolumePath;

/// `filer` is `None` if the volume is yet to be made. `visit` hears of each path, and whether something there would be
/// replaced. Each member is judged against the volume as it is, not as earlier members would leave it.
pub fn rehearse(
    filer: Option<&Filer>,
    top: &VolumePath,
    source: &mut dyn Source,
    mut visit: impl FnMut(&VolumePath, bool) -> Result<()>,
) -> Result<Counts> {
    filer.map(|filer| check_top(filer, top)).transpose()?;
    let (mut counts, mut buffer) = (Counts::default(), vec![0; CHUNK_BYTES as usize]);
    // The latest directory that would be new, so that nothing below it needs looking up.
    let mut new = None;
    while let Some(member) = source.next_member()? {
        let path = destination(top, &member)?;
        for piece in member::pieces(member.regions(), CHUNK_BYTES) {
            source.read(piece.start, &mut buffer[..(piece.end - piece.start) as usize])?;
        }
        let mut replaces = false;
        if let Some(filer) = filer.filter(|_| new.as_ref().is_none_or(|new| !path.starts_with(new))) {
            let found = filer.read(|txn| would_replace(txn, &path, &member)).map_err(|error| error.about(&path))?;
            replaces = found == Some(true);
            if member.is_directory() && found != Some(false) {
                new = Some(path.clone());
            }
        }
        counts.add(&member);
        counts.replaced += u64::from(replaces);
        visit(&path, replaces)?;
    }
    Ok(counts)
}

/// `None` if nothing is there.
fn would_replace(txn: &mut Txn<'_>, path: &VolumePath, member: &Member) -> Result<Option<bool>> {
    let (mut node, mut reached) = (txn.peek_node(Ino::ROOT)?, &b"/"[..]);
    for name in path.names() {
        check_passable(&node, reached)?;
        let Some(found) = txn.lookup(node.ino, name)? else { return Ok(None) };
        (node, reached) = (found, name);
    }
    match node.directory() {
        Ok(_) if member.is_directory() => Ok(Some(false)),
        Ok(dir) if dir.pinned => Err(Error::Pinned),
        Ok(dir) if dir.children > 0 => Err(Error::NotEmpty),
        _ => Ok(Some(true)),
    }
}
