//! `fsck`: checks the rows of a volume against each other and against the packs, and mends them.
//!
//! One walk of the stores fills a scratch database on disk, in which rows that belong together meet. Since the volume
//! may change during the walk, what does not add up there is only a suspicion: it is reported once fresh rows confirm
//! it. Work that a killed process left unfinished is no damage. No repair discards bytes that can be read.

mod content;
mod counts;
mod cycles;
mod finding;
mod layout;
mod links;
mod lost;
mod names;
mod packs;
mod parts;
mod scratch;
mod survey;
mod verdict;

use std::cell::RefCell;

use indicatif::ProgressBar;

use crate::error::{Error, Result};
use crate::filer::{Filer, history};
pub use finding::{Finding, Problem, Status, Summary};
use scratch::Scratch;

/// One repair can uncover the need for another, as when a directory is made again and then has to be counted.
const MAX_REPAIR_PASSES: usize = 10;

#[derive(Debug, Clone, Copy, Default)]
pub struct Options {
    /// Also read every byte of every file, and of its history.
    pub data: bool,
    /// The volume must be open with `writes`, and with `allows_rollback` if a store may be older than the data root.
    pub repair: bool,
}

/// Checks a volume, and tells `report` of each finding as it is made.
pub fn run(
    filer: &Filer,
    options: Options,
    progress: &ProgressBar,
    report: &dyn Fn(&Finding) -> Result<()>,
) -> Result<Summary> {
    let (scratch, summary) = (Scratch::new()?, RefCell::default());
    let mut check = Check { filer, options, progress, report, scratch, summary, holds_back: options.repair };
    for _ in 0..if options.repair { MAX_REPAIR_PASSES } else { 0 } {
        if !check.tree()? {
            break;
        }
    }
    check.holds_back = false;
    if !options.repair || check.summary.borrow().damage > 0 {
        check.options.repair = false;
        check.tree()?;
        check.options = options;
    }
    check.history()?;
    check.content()?;
    // Last, so that nothing compacts a restored store before its losses have been named.
    check.identity()?;
    Ok(check.summary.into_inner())
}

/// Everything that a check finds, without mending any of it.
pub fn findings(filer: &Filer, data: bool) -> Result<Vec<Finding>> {
    let found = RefCell::new(Vec::new());
    run(filer, Options { data, repair: false }, &ProgressBar::hidden(), &|finding| {
        found.borrow_mut().push(finding.clone());
        Ok(())
    })?;
    Ok(found.into_inner())
}

struct Check<'a> {
    filer: &'a Filer,
    options: Options,
    progress: &'a ProgressBar,
    report: &'a dyn Fn(&Finding) -> Result<()>,
    scratch: Scratch,
    summary: RefCell<Summary>,
    /// Damage that is not mended is counted but not reported, since a later pass may mend it.
    holds_back: bool,
}

impl Check<'_> {
    /// One pass over the rows. True if it mended anything, in which case it has stopped short.
    fn tree(&mut self) -> Result<bool> {
        let mended = self.summary.borrow().mended;
        self.summary.replace(Summary { mended, ..Summary::default() });
        self.scratch = Scratch::new()?;
        self.survey()?;
        self.progress.set_message("comparing rows");
        self.names()?;
        self.parts()?;
        self.links()?;
        let has_mended = || self.summary.borrow().mended > mended;
        for stage in [Self::cycles, Self::layout, Self::counts] {
            if !has_mended() {
                stage(self)?;
            }
        }
        Ok(has_mended())
    }

    fn history(&self) -> Result<()> {
        let found = history::check(self.filer, false)?;
        let left =
            if self.options.repair && !found.is_empty() { Some(history::check(self.filer, true)?) } else { None };
        let purges = history::summary(self.filer)?.unfinished_purges;
        found.iter().try_for_each(|text| {
            let finding = Finding::new(Problem::History, text);
            if purges.iter().any(|path| text.ends_with(path)) {
                return self.tell(finding.note());
            }
            let finding = finding.mended_by("go by the list");
            self.conclude(finding, || Ok(left.as_ref().is_some_and(|left| !left.contains(text))))
        })
    }

    fn identity(&self) -> Result<()> {
        if !self.filer.is_rolled_back()? {
            return Ok(());
        }
        let finding = Finding::new(Problem::RolledBack, "a store is older than the data root, so nothing will mount");
        self.conclude(finding.mended_by("accept the loss of what came after it"), || {
            self.filer.accept_stores().map(|()| true)
        })
    }
}

/// `None` if the rows that were needed do not decode or lead nowhere, which is a finding of its own.
fn unless_damaged<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Damaged(_)) => Ok(None),
        other => other.map(Some),
    }
}
