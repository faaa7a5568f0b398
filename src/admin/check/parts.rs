//! An inode against its span, attribute and orphan rows. Any change to the first two changes the inode too, so what
//! is read of them holds if the inode is the same before and after.

use std::cell::Cell;
use std::collections::BTreeSet;

use super::names::stand_in;
use super::survey::{Decoded, Topic};
use super::verdict::{ATTEMPTS, Fault, checked_node};
use super::{Check, Finding, Problem, unless_damaged};
use crate::error::Result;
use crate::filer::rows::{Body, Extent, File, Ino, Xattr, kind};
use crate::filer::{Node, Txn};
use crate::store::Row;

#[derive(Default, PartialEq)]
struct Parts {
    /// The sum of the lengths of the extents in span rows, and the end of the last.
    filled: u64,
    end: u64,
    attributes: BTreeSet<Vec<u8>>,
}

fn save<'f>(finding: Finding, repair: &'static str, mut node: Node) -> Option<Fault<'f>> {
    finding.at(node.ino).mend(repair, move |txn| {
        node.mark_changed(txn.now);
        txn.save_quietly(&node);
        Ok(())
    })
}

fn examine_spans<'f>(mut node: Node, parts: &Parts) -> Option<Fault<'f>> {
    let file = match &mut node.inode.body {
        Body::File(file) if file.extents.is_empty() || parts.filled == 0 => file,
        _ if parts.filled == 0 => return None,
        _ => {
            let text = "it has span rows that it cannot use; copy it and remove it, and a repair will recover them";
            return Finding::new(Problem::WrongSpans, text).at(node.ino).leave();
        }
    };
    let end = file.extents.last().map_or(parts.end, Extent::end);
    if end > file.size && !file.stale_tail {
        let text = format!("its size is {}, but its content ends at byte {end}", file.size);
        file.size = end;
        return save(Finding::new(Problem::WrongSpans, text), "make it that long", node);
    }
    let expected = if file.spilled { file.filled } else { 0 };
    let text = format!("its span rows hold {} bytes, but should hold {expected}", parts.filled);
    if parts.filled < expected {
        // To correct the number would pass the zeros off as content.
        let text = format!("{text}; the rest reads as zeros, so restore the file or remove it");
        return Finding::new(Problem::LostContent, text).at(node.ino).leave();
    }
    (file.spilled, file.filled) = (true, parts.filled);
    (parts.filled > expected).then(|| save(Finding::new(Problem::WrongSpans, text), "take them all in", node))?
}

fn examine_attributes<'f>(mut node: Node, parts: &Parts) -> Option<Fault<'f>> {
    let before = node.inode.xattrs.clone();
    node.inode.xattrs.retain(|xattr| xattr.value.is_some() || parts.attributes.contains(&xattr.name));
    let lost = before.len() - node.inode.xattrs.len();
    let unlisted = Vec::from_iter(parts.attributes.iter().filter(|name| !node.has_xattr(name)).cloned());
    let text = format!("of its attributes, {lost} have lost their values and {} are not listed", unlisted.len());
    node.inode.xattrs.extend(unlisted.into_iter().map(|name| Xattr { name, value: None }));
    let finding = Finding::new(Problem::WrongAttributes, text);
    (node.inode.xattrs != before).then(|| save(finding, "list those that have values", node))?
}

fn examine_orphan<'f>(txn: &mut Txn<'_>, node: &Node) -> Result<Option<Fault<'f>>> {
    let key = node.ino.key(kind::ORPHAN);
    let (text, repair, marker) = match (node.file(), txn.get(&key)?) {
        (Err(_), Some(_)) => ("it is marked for the reaper, but is no regular file", "remove the mark", None),
        (Ok(file), None) if file.stale_tail => ("nothing will finish its truncation", "mark it", Some(Vec::new())),
        _ => return Ok(None),
    };
    Ok(Finding::new(Problem::WrongOrphan, text).at(node.ino).mend(repair, move |txn| {
        txn.set(key, marker);
        Ok(())
    }))
}

impl Check<'_> {
    pub(super) fn parts(&self) -> Result<()> {
        let past_end = "INSERT INTO ledger SELECT DISTINCT ?, ino, 1 FROM extents JOIN spilled USING (ino)
                        WHERE NOT old AND offset + len > size";
        self.scratch.run(past_end, (Topic::Parts as u8,))?;
        self.each_suspect(Topic::Parts, |ino| unless_damaged(self.parts_of(ino)).map(drop))
    }

    fn parts_of(&self, ino: Ino) -> Result<()> {
        for _ in 0..ATTEMPTS {
            let (before, parts) = (self.fresh_node(ino)?, self.read_parts(ino)?);
            // A file may have come and gone between two reads that find no inode, but its rows have gone with it.
            if before.is_none() && (parts == Parts::default() || parts != self.read_parts(ino)?) {
                return Ok(());
            }
            let has_changed = Cell::new(false);
            self.judge(|txn| {
                has_changed.set(checked_node(txn, ino)? != before);
                match &before {
                    _ if has_changed.get() => Ok(None),
                    Some(node) => Ok(examine_spans(node.clone(), &parts)
                        .or_else(|| examine_attributes(node.clone(), &parts))
                        .or(examine_orphan(txn, node)?)),
                    None => {
                        let Parts { filled, end: size, .. } = parts;
                        let file = File { size, filled, spilled: filled > 0, ..File::default() };
                        let text = "the file's inode is missing, but content or attributes are left";
                        let node = stand_in(txn, ino, Body::File(file));
                        Ok(save(Finding::new(Problem::MissingInode, text), "make it again, with mode 600", node))
                    }
                }
            })?;
            if !has_changed.get() {
                return if before.is_none() { self.scratch.is_first("missing", ino).map(drop) } else { Ok(()) };
            }
        }
        self.pass_over();
        Ok(())
    }

    fn read_parts(&self, ino: Ino) -> Result<Parts> {
        let mut parts = Parts::default();
        let mut add = |page: &[Row]| {
            for (key, value) in page {
                match self.decode(key, value)? {
                    Decoded::Span(_, extents) => {
                        parts.filled += extents.iter().map(|extent| u64::from(extent.len)).sum::<u64>();
                        parts.end = extents.last().map_or(parts.end, Extent::end);
                    }
                    Decoded::Attribute(_, name) => _ = parts.attributes.insert(name),
                    _ => {}
                }
            }
            Ok(())
        };
        [kind::SPAN, kind::XATTR].into_iter().try_for_each(|kind| self.rows_under(ino.key(kind), &mut add))?;
        Ok(parts)
    }
}
