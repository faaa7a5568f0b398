//! `lost+found`, at the top of each store: where a repair puts what has no other place.

use super::{Check, Finding, Problem, unless_damaged};
use crate::error::{Error, Result};
use crate::filer::rows::{self, Entry, Ino, kind};
use crate::filer::{New, Node, Slot, Txn};
use crate::store::{Commit, Key, Outcome};

/// A free name in `lost+found`, which only its owner may enter, since it holds files of any user.
fn free_name(txn: &mut Txn<'_>, store: u8, stem: &str) -> Result<(Slot, String)> {
    let dir = txn.create_missing(Ino::root_of(store), b"lost+found", &New::directory(0o700))?.ino;
    let (mut name, mut taken) = (stem.to_owned(), 0);
    loop {
        let slot = txn.slot(dir, name.as_bytes())?;
        if slot.entry.is_none() {
            return Ok((slot, name));
        }
        taken += 1;
        name = format!("{stem}.{taken}");
    }
}

/// Gives an inode one name, in place of all its links. The directories that it leaves are recounted by a later pass.
pub fn rehome(txn: &mut Txn<'_>, mut node: Node, slot: &Slot) -> Result<()> {
    node.inode.links.clear();
    txn.save_quietly(&node);
    txn.set_entry(slot, Some(Entry { ino: node.ino, kind: node.inode.kind() }))?;
    txn.relink(node.ino, None, Some(slot.link())).map(drop)
}

pub fn shelter(txn: &mut Txn<'_>, mut node: Node) -> Result<()> {
    let (slot, _) = free_name(txn, node.ino.store(), &format!("#{}", node.ino))?;
    if let Ok(dir) = node.directory_mut() {
        dir.pinned &= dir.placement.path().is_some();
    }
    rehome(txn, node, &slot)
}

/// Those of `keys` that name `ino`, with their entries. The commit depends on all of them.
pub fn names_among(txn: &mut Txn<'_>, keys: &[Key], ino: Ino) -> Result<Vec<(Key, Entry)>> {
    txn.preload(keys)?;
    let mut names = Vec::new();
    for key in keys {
        let entry = txn.get(key)?.map(|body| Entry::decode(&body, key.partition)).transpose()?;
        names.extend(entry.filter(|entry| entry.ino == ino).map(|entry| (key.clone(), entry)));
    }
    Ok(names)
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Check<'_> {
    pub(super) fn undecodable(&self, key: &Key) -> Result<()> {
        let Some(value) = self.filer.store.get_one(key)? else { return Ok(()) };
        if unless_damaged(self.decode(key, &value))?.is_some() {
            return Ok(());
        }
        let label = format!("row-{:08x}-{:.128}", key.partition.hash, hex(&key.row));
        let finding = Finding::new(Problem::UndecodableRow, format!("{label} does not decode"));
        let finding = match (key.kind(), Ino::of(key)) {
            (kind::HASHED_NAME | kind::NAME, _) => match rows::split_name(key) {
                Ok(_) => finding.at_path(self.scratch.path_of_name(key)?),
                Err(_) => finding,
            },
            (kind::INODE | kind::SPAN | kind::XATTR, Ok(ino)) => finding.at(ino),
            _ => finding,
        };
        self.conclude(finding.mended_by("move its bytes to lost+found"), || {
            let keep = |txn: &mut Txn<'_>| {
                txn.admitted = true;
                let (slot, name) = free_name(txn, key.partition.store, &label)?;
                let file = txn.create(slot.dir, name.as_bytes(), &New::file(0o600))?;
                txn.edit(file.ino, |edit| edit.write(0, &value))
            };
            // The way to lost+found may lead through this very row.
            if let Err(error) = self.filer.transact(keep) {
                if !matches!(error, Error::Damaged(_) | Error::Stale) {
                    return Err(error);
                }
                log::warn!("lost+found cannot be reached, so here is what {label} held: {}", hex(&value));
            }
            let (checks, writes) = (vec![(key.clone(), Some(value.clone()))], vec![(key.clone(), None)]);
            let outcome = self.filer.store.commit_one(&Commit { checks, writes, urgent: true })?;
            self.filer.forget_cached_rows();
            Ok(outcome == Outcome::Applied)
        })
    }
}
