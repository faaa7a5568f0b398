//! What one writer did, as the series of trees that it passed through, and the verdict on a tree found after a fault.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

/// Each path with its content, or with `None` for a directory.
pub type Tree = BTreeMap<PathBuf, Option<Arc<Vec<u8>>>>;

/// Reads what exists of `roots`, and all below them.
pub fn read_tree(point: &Path, roots: &[PathBuf]) -> Result<Tree, String> {
    let (mut tree, mut waiting) = (Tree::new(), roots.to_vec());
    while let Some(path) = waiting.pop() {
        let full = point.join(&path);
        let mut read = || {
            match full.metadata() {
                Err(error) if error.kind() == io::ErrorKind::NotFound && roots.contains(&path) => {}
                Ok(found) if found.is_file() => _ = tree.insert(path.clone(), Some(fs::read(&full)?.into())),
                found => {
                    found?;
                    tree.insert(path.clone(), None);
                    for entry in full.read_dir()? {
                        waiting.push(path.join(entry?.file_name()));
                    }
                }
            }
            io::Result::Ok(())
        };
        read().map_err(|error| format!("{} is unreadable: {error}", path.display()))?;
    }
    Ok(tree)
}

pub struct Record {
    pub description: String,
    pub after: Tree,
    /// A file that the step writes from some offset to its end. Until the step is over, it may stop anywhere between.
    pub growing: Option<(PathBuf, usize)>,
}

impl Record {
    fn is_partly_done_in(&self, found: &Tree) -> bool {
        let Some((path, from)) = &self.growing else { return false };
        let (Some(Some(part)), Some(whole)) = (found.get(path), &self.after[path]) else { return false };
        let others_match = found.keys().eq(self.after.keys())
            && found.iter().all(|(other, content)| other == path || *content == self.after[other]);
        others_match && part.len() >= *from && whole.starts_with(part)
    }
}

/// The first record is the tree that the writer began with.
pub struct Journal {
    pub records: Vec<Record>,
    /// The last step that was acknowledged.
    pub acknowledged: usize,
    /// The last step that was acknowledged as durable.
    pub synced: usize,
    pub is_before_fault: bool,
}

impl Journal {
    pub fn starting_with(tree: Tree) -> Self {
        Self {
            records: vec![Record { description: "start".into(), after: tree, growing: None }],
            acknowledged: 0,
            synced: 0,
            is_before_fault: true,
        }
    }

    pub fn begun(&self) -> usize {
        self.records.len() - 1
    }

    /// `found` must hold the first of `steps` whole, with all before it, and nothing from after the last.
    pub fn check(&self, found: &Tree, steps: RangeInclusive<usize>) -> Result<(), String> {
        let records = &self.records[steps.clone()];
        if records.iter().any(|record| record.after == *found)
            || records[1..].iter().any(|record| record.is_partly_done_in(found))
        {
            return Ok(());
        }
        let size = |tree: &Tree, path| tree.get(path).map(|content| content.as_ref().map(|bytes| bytes.len()));
        let expected = &records[0].after;
        let paths = expected.keys().chain(found.keys().filter(|path| !expected.contains_key(*path)));
        let differences = paths.filter(|path| expected.get(*path) != found.get(*path));
        let differences = differences
            .map(|path| format!("{path:?}: {:?} expected, {:?} found", size(expected, path), size(found, path)));
        let history =
            self.records.iter().enumerate().map(|(number, record)| format!("{number}: {}", record.description));
        Err(format!(
            "the tree is that of none of steps {steps:?}. Against the first:\n{}\nThe steps:\n{}",
            Vec::from_iter(differences).join("\n"),
            Vec::from_iter(history).join("\n")
        ))
    }
}
