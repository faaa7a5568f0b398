//! Finding and moving the extents that point at a blob, for the packer and the compactor.

use super::rows::{self, Body, Extent, Ino, kind};
use super::{Node, Txn};
use crate::error::Result;
use crate::packs::Owner;
use crate::store::{Key, Range};

const PAGE_ROWS: usize = 256;

impl Txn<'_> {
    /// Shows `visit` every extent of an owner, in the present and in history, and writes back what it changes, without
    /// making a version or touching a time. The commit depends on all of them, so it can also prove a blob dead.
    pub fn visit_extents(&mut self, owner: Owner, visit: &mut dyn FnMut(&mut Extent)) -> Result<()> {
        let ino = Ino(owner.ino);
        let inode_key = ino.key(kind::INODE);
        let mut holders = Vec::from_iter((owner.span == 0).then(|| inode_key.clone()));
        self.get(&inode_key)?;
        let spilled = self.find_node(ino)?.is_some_and(|node| node.file().is_ok_and(|file| file.spilled));
        let with_history = self.state.volume.history.ever_kept;
        holders.extend((spilled || with_history).then(|| ino.span_key(kind::SPAN, owner.span)));
        for key in &holders {
            if let Some(changed) = self.get(key)?.map_or(Ok(None), |body| revise(key, &body, visit))? {
                self.set_quietly(key.clone(), Some(changed));
            }
        }
        for key in holders.iter().filter(|_| with_history) {
            let mut versions = Range::under(rows::old_prefix(key), PAGE_ROWS);
            loop {
                let page = self.range(&versions)?;
                for (old, value) in page.iter().filter(|(_, value)| !value.is_empty()) {
                    let (since, body) = rows::split_stamp(value)?;
                    if let Some(changed) = revise(key, body, visit)? {
                        self.set(old.clone(), Some(rows::with_stamp(since, &changed)));
                    }
                }
                let Some((last, _)) = page.last().filter(|_| page.len() == PAGE_ROWS) else { break };
                versions.resume_after(&last.row);
            }
        }
        Ok(())
    }

    /// Makes any commit that was prepared from this inode fail. If there is no inode, its number is barred for good.
    pub fn bump(&mut self, ino: Ino) -> Result<()> {
        self.urgent = true;
        match self.find_node(ino)? {
            Some(mut node) => {
                node.inode.revision = node.inode.revision.wrapping_add(1);
                self.save_quietly(&node);
            }
            None => self.set_quietly(ino.key(kind::INODE), Some(Vec::new())),
        }
        Ok(())
    }
}

/// The new body of an inode or span row, if `visit` changed any of its extents.
fn revise(key: &Key, body: &[u8], visit: &mut dyn FnMut(&mut Extent)) -> Result<Option<Vec<u8>>> {
    let mut changes = |extents: &mut [Extent]| {
        extents.iter_mut().fold(false, |changed, extent| {
            let before = *extent;
            visit(extent);
            changed || *extent != before
        })
    };
    if key.kind() == kind::SPAN {
        let span = rows::split_span(key)?.0;
        let (mut extents, mut out) = (Extent::decode_span(body, span)?, Vec::new());
        return Ok(changes(&mut extents).then(|| {
            Extent::encode_list(&extents, span, &mut out);
            out
        }));
    }
    let Some(mut node) = Node::decode(Ino::of(key)?, body)? else { return Ok(None) };
    let Body::File(file) = &mut node.inode.body else { return Ok(None) };
    Ok(changes(&mut file.extents).then(|| node.inode.encode(key.partition)))
}
