//! The walk over all rows.
//!
//! Rows that must agree post to one account of a ledger, with opposite signs: a name credits its inode with a hash of
//! its directory, and the inode's link debits the same. Most accounts close within a page, and never reach the disk.
//! One that stays open names an inode to look at.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};

use super::{Check, unless_damaged};
use crate::codec::Reader;
use crate::error::Result;
use crate::filer::Node;
use crate::filer::rows::{self, Body, Entry, Extent, Ino, Kind, PackRow, Placement, Source, Usage, kind};
use crate::packs::PackId;
use crate::store::{Key, Range, Row, Walk};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Topic {
    /// An inode's links, against the names that lead to it.
    Links,
    /// A directory's counts and total, against its children.
    Counts,
    /// An inode, against its span, attribute and orphan rows.
    Parts,
}

/// A row of the present or of history, decoded.
#[expect(clippy::large_enum_variant, reason = "one exists at a time, and a box would cost an allocation for each row")]
pub enum Decoded {
    Name(Ino, Entry),
    Inode(Node),
    Span(Ino, Vec<Extent>),
    Attribute(Ino, Vec<u8>),
    Pack(PackId),
    /// A barred number, or a row that is another module's to check.
    Other,
}

impl Decoded {
    pub fn extents(&self) -> Option<(Ino, &[Extent])> {
        match self {
            Self::Inode(node) => node.file().ok().map(|file| (node.ino, &file.extents[..])),
            Self::Span(ino, extents) => Some((*ino, extents)),
            _ => None,
        }
    }
}

#[derive(Default)]
struct Ledger {
    hasher: RandomState,
    open: HashMap<(Topic, Ino), i64>,
}

impl Ledger {
    fn post(&mut self, topic: Topic, ino: Ino, what: impl Hash, times: i64) {
        let amount = (self.hasher.hash_one(what) | 1).cast_signed().wrapping_mul(times);
        let balance = self.open.entry((topic, ino)).or_default();
        *balance = balance.wrapping_add(amount);
    }

    /// Leaves an account open, whatever else is posted to it.
    fn flag(&mut self, topic: Topic, ino: Ino) {
        self.post(topic, ino, "flag", 1);
    }

    fn charge(&mut self, dir: Ino, usage: Usage) {
        self.post(Topic::Counts, dir, "bytes", usage.bytes);
        self.post(Topic::Counts, dir, "entries", usage.entries);
    }
}

impl Check<'_> {
    pub(super) fn survey(&self) -> Result<()> {
        self.progress.set_message("reading rows");
        let mut ledger = Ledger::default();
        let close_page = |ledger: &mut Ledger| {
            ledger.open.drain().filter(|(_, amount)| *amount != 0).try_for_each(|((topic, ino), amount)| {
                self.scratch.run("INSERT INTO ledger VALUES (?, ?, ?)", (topic as u8, ino, amount)).map(drop)
            })
        };
        for store in 0..self.filer.store_count {
            self.walk(Walk::new(store, Vec::new()), |page| {
                for (key, value) in page {
                    match unless_damaged(self.decode(key, value))? {
                        Some(row) => self.record(key, &row, &mut ledger)?,
                        None => _ = self.scratch.run("INSERT INTO undecodable VALUES (?)", (key,))?,
                    }
                }
                self.summary.borrow_mut().rows += page.len() as u64;
                close_page(&mut ledger)
            })?;
        }
        self.filer.each_tracked(kind::ORPHAN, |keys| {
            keys.iter().filter_map(|key| Ino::of(key).ok()).for_each(|ino| ledger.flag(Topic::Parts, ino));
            close_page(&mut ledger)
        })?;
        self.scratch.each("SELECT key FROM undecodable", (), |(key,)| self.undecodable(&key))
    }

    pub(super) fn walk(&self, mut walk: Walk, mut visit: impl FnMut(&[Row]) -> Result<()>) -> Result<()> {
        loop {
            let page = self.filer.store.walk(&walk)?;
            self.progress.inc(page.items.len() as u64);
            visit(&page.items)?;
            walk.cursor = page.cursor;
            if walk.cursor.is_none() {
                return Ok(());
            }
        }
    }

    /// Pages through the rows whose keys begin with `prefix`.
    pub(super) fn rows_under(&self, prefix: Key, mut visit: impl FnMut(&[Row]) -> Result<()>) -> Result<()> {
        let mut range = Range::under(prefix, 512);
        loop {
            let page = self.filer.store.range(&range)?;
            visit(&page)?;
            let Some((last, _)) = page.last().filter(|_| page.len() == range.limit) else { return Ok(()) };
            range.resume_after(&last.row);
        }
    }

    /// Calls `visit` for each inode whose account does not close.
    pub(super) fn each_suspect(&self, topic: Topic, mut visit: impl FnMut(Ino) -> Result<()>) -> Result<()> {
        let mut account = (Ino::ROOT, 0_i64);
        let sql = "SELECT ino, amount FROM ledger WHERE topic = ? ORDER BY ino";
        self.scratch.each(sql, (topic as u8,), |(ino, amount)| {
            if ino == account.0 {
                account.1 = account.1.wrapping_add(amount);
                return Ok(());
            }
            let (previous, balance) = std::mem::replace(&mut account, (ino, amount));
            if balance == 0 { Ok(()) } else { visit(previous) }
        })?;
        if account.1 == 0 { Ok(()) } else { visit(account.0) }
    }

    pub(super) fn decode(&self, key: &Key, value: &[u8]) -> Result<Decoded> {
        let damaged = || Reader::new("a row", value).damaged();
        let inner = if key.kind() == kind::OLD { &rows::split_old(key)?.0 } else { key };
        let body = if kind::is_versioned(inner.kind()) { rows::split_stamp(value)?.1 } else { value };
        let stores = self.filer.state().volume.locations.len().max(self.filer.store_count.into());
        let is_known = |ino: Ino| usize::from(ino.store()) < stores;
        Ok(match inner.kind() {
            kind::HASHED_NAME | kind::NAME => {
                let (dir, entry) = (rows::split_name(inner)?.0, Entry::decode(body, key.partition)?);
                let is_sound = is_known(entry.ino) && dir.store() == key.partition.store;
                is_sound.then_some(Decoded::Name(dir, entry)).ok_or_else(damaged)?
            }
            kind::INODE if Ino::of(inner)?.key(kind::INODE) != *inner => return Err(damaged()),
            kind::INODE => match Node::decode(Ino::of(inner)?, body)? {
                Some(node) if node.inode.links.iter().all(|link| is_known(link.dir)) => Decoded::Inode(node),
                Some(_) => return Err(damaged()),
                None => Decoded::Other,
            },
            kind::SPAN => Decoded::Span(Ino::of(inner)?, Extent::decode_span(body, rows::split_span(inner)?.0)?),
            kind::XATTR => rows::split_name(inner).map(|(ino, name)| Decoded::Attribute(ino, name.into()))?,
            _ if key.kind() == kind::OLD => return Err(damaged()),
            kind::PACK => PackRow::decode(value).and(rows::pack_of(key)).map(Decoded::Pack)?,
            _ => Decoded::Other,
        })
    }

    fn record(&self, key: &Key, row: &Decoded, ledger: &mut Ledger) -> Result<()> {
        self.record_extents(key, row, 0)?;
        let is_old = key.kind() == kind::OLD;
        match row {
            Decoded::Name(dir, entry) if is_old => {
                let name = rows::split_old(key)?.0;
                self.scratch.run("INSERT INTO names VALUES (?, ?, ?, 1)", (entry.ino, dir, name))?;
            }
            _ if is_old => {}
            Decoded::Name(dir, entry) => {
                self.scratch.run("INSERT INTO names VALUES (?, ?, ?, 0)", (entry.ino, dir, key))?;
                let hashed = key.kind() == kind::HASHED_NAME;
                ledger.post(Topic::Links, entry.ino, (dir, hashed, entry.kind as u8), 1);
                if !hashed {
                    ledger.post(Topic::Counts, *dir, "children", 1);
                    ledger.post(Topic::Counts, *dir, "subdirectories", (entry.kind == Kind::Directory).into());
                }
            }
            Decoded::Inode(node) => self.record_inode(node, ledger)?,
            Decoded::Span(ino, extents) => {
                ledger.post(Topic::Parts, *ino, "filled", extents.iter().map(|extent| i64::from(extent.len)).sum());
            }
            Decoded::Attribute(ino, name) => ledger.post(Topic::Parts, *ino, name, 1),
            Decoded::Pack(id) => self.record_pack(*id)?,
            Decoded::Other => {}
        }
        Ok(())
    }

    fn record_inode(&self, node: &Node, ledger: &mut Ledger) -> Result<()> {
        let Node { ino, inode } = node;
        for link in &inode.links {
            ledger.post(Topic::Links, *ino, (link.dir, link.hashed, inode.kind() as u8), -i64::from(link.count));
        }
        if inode.links.is_empty() || (node.is_directory() && (inode.links.len() > 1 || inode.links[0].count > 1)) {
            ledger.flag(Topic::Links, *ino);
        }
        node.charges().for_each(|(dir, usage)| ledger.charge(dir, usage));
        for xattr in inode.xattrs.iter().filter(|xattr| xattr.value.is_none()) {
            ledger.post(Topic::Parts, *ino, &xattr.name, -1);
        }
        if let Body::Directory(dir) = &inode.body {
            self.summary.borrow_mut().directories += 1;
            ledger.post(Topic::Counts, *ino, "children", dir.children.cast_signed().wrapping_neg());
            ledger.post(Topic::Counts, *ino, "subdirectories", dir.subdirectories.cast_signed().wrapping_neg());
            ledger.charge(*ino, -dir.total);
            let parent = inode.links.first().map(|link| link.dir).filter(|_| *ino != Ino::ROOT);
            let path = dir.placement.path().map(|path| path.as_bytes());
            let values = (ino, parent, path, !matches!(dir.placement, Placement::Hashed(_)));
            return self.scratch.run("INSERT OR REPLACE INTO directories VALUES (?, ?, ?, ?)", values).map(drop);
        }
        self.summary.borrow_mut().files += 1;
        let Body::File(file) = &inode.body else { return Ok(()) };
        if file.stale_tail || file.extents.last().is_some_and(|last| last.end() > file.size) {
            ledger.flag(Topic::Parts, *ino);
        }
        if file.spilled {
            ledger.post(Topic::Parts, *ino, "filled", file.filled.cast_signed().wrapping_neg());
            self.scratch.run("INSERT OR REPLACE INTO spilled VALUES (?, ?)", (ino, file.size.cast_signed()))?;
        }
        Ok(())
    }

    pub(super) fn record_extents(&self, key: &Key, row: &Decoded, round: u8) -> Result<()> {
        let Some((ino, extents)) = row.extents() else { return Ok(()) };
        extents.iter().try_for_each(|Extent { offset, len, source, at }| {
            let (pack, frame, frame_len) = match source {
                Source::Inbox(blob) => (-1, *blob, 0),
                Source::Pack(frame) => (frame.pack.0.cast_signed(), frame.offset, frame.stored_len),
            };
            let is_old = key.kind() == kind::OLD;
            let values = (round, pack, frame, frame_len, at, len, offset.cast_signed(), ino, is_old, key);
            self.scratch.run("INSERT INTO extents VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", values).map(drop)
        })
    }

    pub(super) fn record_pack(&self, id: PackId) -> Result<()> {
        self.scratch.run("INSERT OR IGNORE INTO packs VALUES (?)", (id.0.cast_signed(),)).map(drop)
    }
}
