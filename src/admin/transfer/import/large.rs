//! Files that go in the way a mount writes them: into an inode with no name, which gets one when it is whole. If the
//! import ends before that, the inode is reaped.

use super::commit::Committer;
use super::place::{Placer, Planned};
use crate::admin::transfer::member::{self, Content, Member};
use crate::error::{Error, Result};
use crate::filer::rows::{CHUNK_BYTES, Source};
use crate::filer::{New, Position, Txn};

impl Committer<'_> {
    /// `read` fills a buffer with the bytes at an offset in the file.
    pub fn commit_large(&mut self, member: &Member, mut read: impl FnMut(u64, &mut [u8]) -> Result<()>) -> Result<()> {
        let (filer, terms, about) = (self.filer, self.terms, |error: Error| error.about(&member.name));
        let Content::File { size, regions } = &member.content else { return Err(about(Error::Unsupported)) };
        let parent =
            |txn: &mut Txn<'_>| Placer::new(txn, terms, false, &[]).parent_of(&member.name)?.ok_or(Error::IsDirectory);
        let begin = |txn: &mut Txn<'_>| {
            let (dir, _) = parent(txn)?;
            let node = txn.create_unnamed(dir, &New::file(0o600))?;
            Ok((filer.hold(node.ino, node.inode.generation), node))
        };
        let (handle, node) = filer.transact(begin).map_err(about)?;
        let mut buffer = vec![0; CHUNK_BYTES as usize];
        for piece in member::pieces(regions, CHUNK_BYTES) {
            let bytes = &mut buffer[..(piece.end - piece.start) as usize];
            read(piece.start, bytes)?;
            handle.write(Position::At(piece.start), bytes, false).map_err(about)?;
        }
        handle.flush().map_err(about)?;
        let name = |txn: &mut Txn<'_>| {
            let (dir, name) = parent(txn)?;
            txn.edit(node.ino, |edit| edit.resize(*size))?;
            let mut placer = Placer::new(txn, terms, false, &[]);
            placer.link(node.ino, dir, name)?;
            placer.dress(&node, member).map(|()| placer.replaced)
        };
        self.counts.replaced += filer.transact(name).map_err(about)?;
        self.counts.add(member);
        Ok(())
    }

    /// Copies the content of a file that cannot have the number that it was packed under.
    pub fn commit_renumbered(&mut self, planned: &Planned) -> Result<()> {
        let (filer, mut extents) = (self.filer, planned.extents.iter());
        self.commit_large(&planned.member, |_, buffer| {
            let Some((Source::Pack(frame), at)) = extents.next().map(|extent| (extent.source, extent.at as usize))
            else {
                return Err(Error::PastEnd);
            };
            buffer.copy_from_slice(filer.packs.read(frame)?.get(at..at + buffer.len()).ok_or(Error::PastEnd)?);
            Ok(())
        })
    }
}
