//! Each inode's links against the names that lead to it.
//!
//! A link gives a directory but no name, so to show that a name is missing, the directory has to be searched. Each is
//! searched once, for all doubted inodes together. An inode's ctime rises with every change to its names, so if it is
//! the same before and after, the search has seen them all.

use std::collections::BTreeMap;

use super::lost::{names_among, shelter};
use super::survey::{Decoded, Topic};
use super::verdict::{Fault, checked_node};
use super::{Check, Finding, Problem, unless_damaged};
use crate::error::Result;
use crate::filer::rows::{self, Entry, Ino, Link, kind};
use crate::filer::{Node, Txn};
use crate::store::{Key, Row, Walk};

fn version(node: Option<&Node>) -> String {
    format!("{:?}", node.map(|node| (node.inode.generation, node.inode.ctime, &node.inode.links)))
}

/// The links that these names amount to, with those that the inode has already first and in their order.
fn links_of(names: &[(Key, Entry)], node: &Node) -> Result<Vec<Link>> {
    let mut counts = BTreeMap::new();
    for (key, _) in names {
        *counts.entry((rows::split_name(key)?.0, key.kind() == kind::HASHED_NAME)).or_insert(0) += 1;
    }
    let held = Vec::from_iter(node.inode.links.iter().filter_map(|link| counts.remove_entry(&(link.dir, link.hashed))));
    Ok(held.into_iter().chain(counts).map(|((dir, hashed), count)| Link { dir, hashed, count }).collect())
}

fn examine<'f>(txn: &mut Txn<'_>, ino: Ino, keys: &[Key]) -> Result<Option<Fault<'f>>> {
    let mut names = names_among(txn, keys, ino)?;
    let Some(mut node) = checked_node(txn, ino)? else {
        let finding = Finding::new(Problem::DanglingName, "the name leads to no inode").at(ino);
        return Ok(if names.is_empty() { None } else { finding.mend("remove the name", |txn| drop_names(txn, names)) });
    };
    if names.is_empty() {
        let is_orphan =
            node.inode.links.is_empty() && node.file().is_ok() && txn.get(&ino.key(kind::ORPHAN))?.is_some();
        let finding = Finding::new(Problem::Nameless, "no name leads to the inode").at(ino);
        return Ok(if is_orphan { None } else { finding.mend("move it to lost+found", |txn| shelter(txn, node)) });
    }
    if node.is_directory() && names.len() > 1 {
        let parent = node.parent().map(|link| link.dir);
        names.sort_by_key(|(key, _)| rows::split_name(key).ok().map(|(dir, _)| dir) != parent);
        let finding = Finding::new(Problem::WrongLinks, format!("the directory has {} names", names.len())).at(ino);
        return Ok(finding.mend("keep one", move |txn| drop_names(txn, names.split_off(1))));
    }
    let (links, kind) = (links_of(&names, &node)?, node.inode.kind());
    if links != node.inode.links {
        let text = format!("the inode's links do not match its names, of which there are {}", names.len());
        return Ok(Finding::new(Problem::WrongLinks, text).at(ino).mend("link it to its names", move |txn| {
            node.inode.links = links;
            node.mark_changed(txn.now);
            txn.save_quietly(&node);
            Ok(())
        }));
    }
    names.retain(|(_, entry)| entry.kind != kind);
    if names.is_empty() {
        return Ok(None);
    }
    let finding = Finding::new(Problem::WrongKind, "the name and the inode disagree on the type of the file").at(ino);
    Ok(finding.mend("take the inode's", move |txn| {
        for (key, _) in names {
            txn.set(key.clone(), Some(Entry { ino, kind }.encode(key.partition)));
        }
        Ok(())
    }))
}

/// Their directories are recounted by a later pass.
pub fn drop_names(txn: &mut Txn<'_>, names: Vec<(Key, Entry)>) -> Result<()> {
    names.into_iter().for_each(|(key, _)| txn.set(key, None));
    Ok(())
}

impl Check<'_> {
    pub(super) fn links(&self) -> Result<()> {
        // The names of the roots of stores are part of the layout.
        self.each_suspect(Topic::Links, |ino| match ino == Ino::root_of(ino.store()) {
            true => Ok(()),
            false => unless_damaged(self.doubt(ino)).map(drop),
        })?;
        self.scratch.each("SELECT dir, hashed FROM searches", (), |(dir, hashed): (Ino, bool)| {
            let gather = |page: &[Row]| self.gather(page, "SELECT ino, ?2, ?3, 0 FROM doubted WHERE ino = ?1");
            match hashed {
                true => self.walk(Walk::new(dir.store(), dir.hashed_prefix()), gather),
                false => self.rows_under(dir.key(kind::NAME), gather),
            }
        })?;
        self.scratch.each("SELECT ino, version FROM doubted", (), |(ino, before): (Ino, String)| {
            let keys = self.scratch.names_of(ino)?;
            self.judge(|txn| {
                let is_unchanged = version(txn.find_node(ino)?.as_ref()) == before;
                let fault = examine(txn, ino, &keys)?;
                if fault.is_some() && !is_unchanged {
                    self.pass_over();
                }
                Ok(fault.filter(|_| is_unchanged))
            })
        })
    }

    /// Unless the names at hand clear an inode, asks for its directories to be searched.
    fn doubt(&self, ino: Ino) -> Result<()> {
        let node = self.fresh_node(ino)?;
        let links = node.as_ref().map_or(&[][..], |node| &node.inode.links);
        // A hashed name is in its inode's partition unless it was renamed, and looking there is far cheaper than a walk.
        for link in links.iter().filter(|link| link.hashed) {
            let nearby = Key { partition: ino.partition(), row: link.dir.hashed_prefix() };
            self.rows_under(nearby, |page| self.gather(page, "VALUES (?, ?, ?, 0)"))?;
        }
        let keys = self.scratch.names_of(ino)?;
        let is_reported = node.is_none() && !self.scratch.is_first("missing", ino)?;
        if is_reported || self.filer.read_fresh(|txn| examine(txn, ino, &keys))?.is_none() {
            return Ok(());
        }
        self.scratch.run("INSERT INTO doubted VALUES (?, ?)", (ino, version(node.as_ref())))?;
        links.iter().try_for_each(|link| {
            self.scratch.run("INSERT OR IGNORE INTO searches VALUES (?, ?)", (link.dir, link.hashed)).map(drop)
        })
    }

    /// Adds name rows to those seen. `source` is the SQL that makes rows of an inode, a directory and a key.
    fn gather(&self, page: &[Row], source: &str) -> Result<()> {
        let sql = format!("INSERT INTO names {source}");
        for (key, value) in page {
            if let Ok(Decoded::Name(dir, entry)) = self.decode(key, value) {
                self.scratch.run(&sql, (entry.ino, dir, key))?;
            }
        }
        Ok(())
    }
}
