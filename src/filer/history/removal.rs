//! Removing a name from the present, with all that is under it, one entry to a commit.

use crate::error::{Error, Result};
use crate::filer::rows::{Entry, Ino, Kind};
use crate::filer::{Filer, Scan};

/// How often a directory is emptied again because writers have added to it.
const MAX_ROUNDS: u32 = 8;

struct Doomed {
    dir: Ino,
    name: Vec<u8>,
    entry: Entry,
    /// For a directory that is being emptied.
    scan: Option<Scan>,
    rounds: u32,
}

/// Returns how many names it removed, or with `dry_run` would. A directory that the layout pins is only emptied.
pub fn remove_tree(filer: &Filer, dir: Ino, name: &[u8], entry: Entry, dry_run: bool) -> Result<u64> {
    let doomed = |dir, name, entry| Doomed { dir, name, entry, scan: None, rounds: 0 };
    let (mut stack, mut removed) = (vec![doomed(dir, name.to_vec(), entry)], 0);
    while let Some(top) = stack.last_mut() {
        let Entry { ino, kind } = top.entry;
        if kind == Kind::Directory {
            let page = match &mut top.scan {
                Some(scan) => scan.next_page(filer),
                None => Scan::new(filer, ino, (0, 1)).and_then(|scan| top.scan.insert(scan).next_page(filer)),
            };
            if let Some(page) = page.or_else(|error| if error == Error::Stale { Ok(None) } else { Err(error) })? {
                stack.extend(page.into_iter().map(|(name, entry)| doomed(ino, name, entry)));
                continue;
            }
        }
        match if dry_run { Ok(()) } else { top.remove(filer) } {
            Ok(()) => removed += 1,
            Err(Error::NotEmpty) if top.rounds < MAX_ROUNDS => {
                (top.scan, top.rounds) = (None, top.rounds + 1);
                continue;
            }
            Err(Error::NotFound | Error::Stale | Error::Pinned) => {}
            Err(error) => return Err(error),
        }
        stack.pop();
    }
    Ok(removed)
}

impl Doomed {
    fn remove(&self, filer: &Filer) -> Result<()> {
        filer.transact(|txn| match txn.slot(self.dir, &self.name)?.entry {
            Some(entry) if entry.kind == Kind::Directory => txn.rmdir(self.dir, &self.name).map(drop),
            _ => txn.unlink(self.dir, &self.name).map(drop),
        })
    }
}
