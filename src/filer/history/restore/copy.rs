//! Making one entry of the present out of an inode of the past.

use std::sync::Arc;

use crate::error::Result;
use crate::filer::history::content::{Content, Piece, Xattrs};
use crate::filer::rows::{Body, Ino, Quota};
use crate::filer::{Filer, INBOX_FILE_BYTES, New, Node, Position, Txn};

/// A file in more spans than this is not written by one commit, however few its bytes.
const COMMIT_SPANS: u64 = 16;

pub fn same_attributes(a: &Content<'_>, b: &Content<'_>) -> Result<bool> {
    let plain = |Node { inode, .. }: &Node| (inode.mode, inode.uid, inode.gid, inode.mtime);
    Ok(plain(a.node) == plain(b.node) && a.xattrs()? == b.xattrs()?)
}

/// Gives `name` to a copy of `source`, in one commit, in place of anything but a directory. A directory comes empty.
pub fn make(filer: &Arc<Filer>, source: &Content<'_>, dir: Ino, name: &[u8]) -> Result<Ino> {
    let new = match &source.node.inode.body {
        Body::File(_) => New::file(0),
        Body::Directory(_) => New::directory(0),
        other => New::new(other.clone(), 0),
    };
    let xattrs = source.xattrs()?;
    let is_small = source.node.file().ok().is_none_or(|file| {
        file.filled <= INBOX_FILE_BYTES as u64 && file.size <= COMMIT_SPANS * crate::filer::rows::SPAN_BYTES
    });
    let (mut pieces, mut span, mut draft) = (Vec::<Piece>::new(), 0, None);
    if !is_small {
        let node = filer.transact(|txn| txn.create_unnamed(dir, &new))?;
        draft = Some(filer.hold(node.ino, node.inode.generation));
    }
    while let Some(read) = source.next_span(&mut span)? {
        match &draft {
            Some(draft) => {
                read.iter().try_for_each(|(at, bytes)| draft.write(Position::At(*at), bytes, false).map(drop))?
            }
            None => pieces.extend(read),
        }
    }
    draft.as_ref().map_or_else(|| filer.wait_for_inbox(), |draft| draft.flush())?;
    filer.transact(|txn| {
        vacate(txn, dir, name)?;
        let ino = match &draft {
            Some(draft) => txn.link(draft.ino(), dir, name)?.ino,
            None => txn.create(dir, name, &new)?.ino,
        };
        if let Ok(file) = source.node.file() {
            txn.edit(ino, |edit| {
                pieces.iter().try_for_each(|(offset, bytes)| edit.write(*offset, bytes))?;
                edit.resize(file.size)
            })?;
        }
        dress(txn, ino, source.node, &xattrs).map(|()| ino)
    })
}

pub fn link(filer: &Filer, ino: Ino, dir: Ino, name: &[u8]) -> Result<Ino> {
    filer.transact(|txn| {
        vacate(txn, dir, name)?;
        txn.link(ino, dir, name).map(|node| node.ino)
    })
}

pub fn dress_directory(filer: &Filer, source: &Content<'_>, ino: Ino, quota: Option<Quota>) -> Result<()> {
    let node = filer.read_fresh(|txn| txn.peek_node(ino))?;
    if quota.is_none() && same_attributes(source, &Content { filer, at: None, node: &node })? {
        return Ok(());
    }
    let xattrs = source.xattrs()?;
    filer.transact(|txn| {
        if let Some(quota) = quota {
            txn.update(ino, |node| node.directory_mut().map(|dir| dir.quota = quota))?;
        }
        dress(txn, ino, source.node, &xattrs)
    })
}

fn vacate(txn: &mut Txn<'_>, dir: Ino, name: &[u8]) -> Result<()> {
    txn.slot(dir, name)?.entry.map_or(Ok(()), |_| txn.unlink(dir, name).map(drop))
}

/// Gives an inode exactly the attributes of `source`, whatever it has inherited from its directory.
fn dress(txn: &mut Txn<'_>, ino: Ino, source: &Node, xattrs: &Xattrs) -> Result<()> {
    let before = txn.node(ino)?;
    let mut node = before.clone();
    for xattr in &before.inode.xattrs {
        txn.store_xattr(&mut node, &xattr.name, None)?;
    }
    for (name, value) in xattrs {
        txn.store_xattr(&mut node, name, Some(value))?;
    }
    let (inode, old) = (&mut node.inode, &source.inode);
    (inode.mode, inode.uid, inode.gid, inode.atime, inode.mtime) = (old.mode, old.uid, old.gid, old.atime, old.mtime);
    node.mark_changed(txn.now);
    txn.replace(Some(&before), Some(&node))
}
