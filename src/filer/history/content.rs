//! The content and attributes of an inode at one moment, to be copied or compared.

use crate::error::{Error, Result};
use crate::filer::rows::{Body, CHUNK_BYTES, SPAN_BYTES, Stamp};
use crate::filer::{Filer, Node, Txn};

/// Bytes that lie within one chunk, with their offset.
pub type Piece = (u64, Vec<u8>);
/// Names and values, in the order of the names.
pub type Xattrs = Vec<(Vec<u8>, Vec<u8>)>;

pub struct Content<'a> {
    pub filer: &'a Filer,
    /// `None` is the present.
    pub at: Option<Stamp>,
    pub node: &'a Node,
}

impl Content<'_> {
    /// The inode is read again, since its bytes may have been moved to another pack.
    fn read<T>(&self, mut work: impl FnMut(&mut Txn<'_>, &Node) -> Result<T>) -> Result<T> {
        let work = |txn: &mut Txn<'_>| txn.peek_node(self.node.ino).and_then(|node| work(txn, &node));
        match self.at {
            Some(at) => self.filer.read_at(at, work),
            None => self.filer.read_fresh(work),
        }
    }

    /// The data of the first span from `*span` on that has any, without its holes. Moves `span` past it.
    pub fn next_span(&self, span: &mut u64) -> Result<Option<Vec<Piece>>> {
        if self.node.file().map_or(true, |file| *span * SPAN_BYTES >= file.size) {
            return Ok(None);
        }
        let found = self.read(|txn, node| {
            let found = txn.seek(node, *span * SPAN_BYTES, true)? / SPAN_BYTES;
            let extents = txn.extents(node, found)?;
            let mut pieces = Vec::new();
            for run in extents.chunk_by(|a, b| a.end() == b.offset && b.offset % CHUNK_BYTES != 0) {
                let (start, end) = (run[0].offset, run[run.len() - 1].end());
                pieces.push((start, txn.read(node, start, end - start)?.concat()));
            }
            Ok((found, pieces))
        });
        match found {
            Ok((found, pieces)) => {
                *span = found + 1;
                Ok(Some(pieces))
            }
            Err(Error::PastEnd) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub fn xattrs(&self) -> Result<Xattrs> {
        if self.node.inode.xattrs.is_empty() {
            return Ok(Vec::new());
        }
        let mut xattrs = self.read(|txn, node| {
            let names = node.inode.xattrs.iter().map(|xattr| &xattr.name);
            names.map(|name| Ok((name.clone(), txn.xattr(node, name)?.unwrap_or_default()))).collect::<Result<Xattrs>>()
        })?;
        xattrs.sort();
        Ok(xattrs)
    }

    /// Whether both have the same bytes and holes, link target or device. No directory equals anything.
    pub fn equals(&self, other: &Self) -> Result<bool> {
        let (own, others) = match (&self.node.inode.body, &other.node.inode.body) {
            (Body::File(own), Body::File(others)) => (own, others),
            (own, others) => return Ok(own == others && !self.node.is_directory()),
        };
        if own.size != others.size {
            return Ok(false);
        }
        if self.node.ino == other.node.ino && own == others && !own.spilled {
            return Ok(true);
        }
        let mut spans = (0, 0);
        loop {
            match (self.next_span(&mut spans.0)?, other.next_span(&mut spans.1)?) {
                (None, None) => return Ok(true),
                (own, others) if own != others => return Ok(false),
                _ => {}
            }
        }
    }
}
