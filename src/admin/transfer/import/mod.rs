//! Import. The caller's thread reads members and writes their content into a pack. Every so often it finishes the pack,
//! and a second thread commits that window of members while the next is read.
//!
//! Each member appears with all its content and attributes in one commit, and replaces what was there in the same one.

mod commit;
mod large;
mod numbers;
mod place;
mod rehearsal;

use std::sync::Arc;
use std::thread::{Scope, ScopedJoinHandle};

use super::member::{self, Content, Counts, Member, Source};
use crate::error::{Error, Result};
use crate::filer::rows::CHUNK_BYTES;
use crate::filer::{Claim, Filer, MAX_FILE_BYTES, New};
use crate::settings::VolumePath;
use commit::Committer;
use numbers::Numbers;
use place::Planned;
pub use rehearsal::rehearse;

/// A window ends when its members take this much memory, or its pack this much space.
const WINDOW_MEMORY_BYTES: usize = 16 << 20;
const WINDOW_PACK_BYTES: u64 = 256 << 20;
/// A file with more data or more regions than this has too many extents for one commit.
const WINDOW_FILE_BYTES: u64 = 64 << 20;
const WINDOW_FILE_REGIONS: usize = 64;

#[derive(Default)]
struct Window {
    members: Vec<Planned>,
    weight: usize,
    claim: Option<Claim>,
}

struct Importer<'scope, 'env> {
    filer: &'env Arc<Filer>,
    top: &'env VolumePath,
    scope: &'scope Scope<'scope, 'env>,
    numbers: Numbers<'env>,
    window: Window,
    /// The committer is either here or at work.
    idle: Option<Committer<'env>>,
    working: Option<ScopedJoinHandle<'scope, (Committer<'env>, Result<()>)>>,
    buffer: Vec<u8>,
}

/// Puts the members of `source` below `top`. What it imported is durable when it returns, also after an error, which
/// says how much that is. `progress` hears how many entries were read.
pub fn import(filer: &Arc<Filer>, top: &VolumePath, source: &mut dyn Source, progress: impl Fn(u64)) -> Result<Counts> {
    check_top(filer, top)?;
    let (counts, outcome) = std::thread::scope(|scope| {
        let mut importer = Importer {
            filer,
            top,
            scope,
            numbers: Numbers::new(filer),
            window: Window::default(),
            idle: Some(Committer::new(filer)),
            working: None,
            buffer: vec![0; CHUNK_BYTES as usize],
        };
        let read = importer.read_all(source, progress);
        // The members before a fault in the source are whole.
        let committed = importer.hand_over().and(importer.wait().map(drop));
        (importer.idle.map(|committer| committer.counts).unwrap_or_default(), committed.and(read))
    });
    let made = || filer.make_directories(top, &New::directory(0o755)).map(drop).map_err(|error| error.about(top));
    match outcome.and_then(|()| made()).and(filer.store.sync()) {
        Ok(()) => Ok(counts),
        Err(error) => Err(Error::Refused(format!("{error}; imported {counts} so far"))),
    }
}

/// The top of an archive is a directory, which must not take the place of a file that was named by mistake.
fn check_top(filer: &Filer, top: &VolumePath) -> Result<()> {
    match filer.read(|txn| txn.resolve(top)?.directory().map(drop)) {
        Err(Error::NotFound) => Ok(()),
        found => found.map_err(|error| error.about(top)),
    }
}

/// Where a member goes. Refuses one that cannot go anywhere.
fn destination(top: &VolumePath, member: &Member) -> Result<VolumePath> {
    let path = top.append(&member.name);
    match member.content {
        Content::File { size, .. } if size > MAX_FILE_BYTES => Err(Error::TooLarge.about(path)),
        _ if member.name.is_root() && !member.is_directory() => {
            Err(Error::Refused(format!("{path}: an entry that is no directory has no name")))
        }
        _ => Ok(path),
    }
}

impl<'env> Importer<'_, 'env> {
    fn read_all(&mut self, source: &mut dyn Source, progress: impl Fn(u64)) -> Result<()> {
        let mut entries = 0;
        while let Some(mut member) = source.next_member()? {
            member.name = destination(self.top, &member)?;
            if let Content::HardLink(target) = &mut member.content {
                *target = self.top.append(target);
            }
            if member.data_bytes() > WINDOW_FILE_BYTES || member.regions().len() > WINDOW_FILE_REGIONS {
                self.hand_over()?;
                self.wait()?.commit_large(&member, |offset, buffer| source.read(offset, buffer))?;
            } else {
                self.stage(member, source)?;
            }
            entries += 1;
            progress(entries);
        }
        Ok(())
    }

    fn stage(&mut self, member: Member, source: &mut dyn Source) -> Result<()> {
        let (number, user_len) = self.numbers.draw(&member).map_err(|error| error.about(&member.name))?;
        let mut extents = Vec::new();
        for piece in member::pieces(member.regions(), CHUNK_BYTES) {
            let bytes = &mut self.buffer[..(piece.end - piece.start) as usize];
            source.read(piece.start, bytes)?;
            let claim = match &mut self.window.claim {
                Some(claim) => claim,
                none => none.insert(self.filer.claim_pack()?),
            };
            // A pack that failed is of no more use, and so are the members that point at it.
            let added = claim.add(number, piece.start, bytes);
            extents.reserve_exact(1);
            extents.push(added.inspect_err(|_| self.window = Window::default())?);
        }
        self.window.weight += member.weight() + size_of_val(&extents[..]) + size_of::<Planned>();
        self.window.members.push(Planned { member, number, user_len, extents });
        let pack_bytes = self.window.claim.as_ref().map_or(0, Claim::size);
        if self.window.weight >= WINDOW_MEMORY_BYTES || pack_bytes >= WINDOW_PACK_BYTES {
            self.hand_over()?;
        }
        Ok(())
    }

    /// Starts to commit the window, once the one before is done.
    fn hand_over(&mut self) -> Result<()> {
        let Window { members, mut claim, .. } = std::mem::take(&mut self.window);
        if members.is_empty() {
            return Ok(());
        }
        claim.as_mut().map(Claim::finish).transpose()?;
        self.wait()?;
        self.working = self.idle.take().map(|mut committer| {
            self.scope.spawn(move || {
                let outcome = committer.commit_window(&members, claim);
                (committer, outcome)
            })
        });
        Ok(())
    }

    fn wait(&mut self) -> Result<&mut Committer<'env>> {
        if let Some(thread) = self.working.take() {
            let (committer, outcome) = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            self.idle = Some(committer);
            outcome?;
        }
        Ok(self.idle.as_mut().expect("a committer that is not at work"))
    }
}
