//! Inode numbers for members whose directories may not have been committed yet. A pack lists its blobs' owners, so a
//! file needs its number before its content is written.
//!
//! It foresees the partition that the filer would choose. A wrong guess costs speed, and is otherwise harmless.

use std::collections::HashSet;

use crate::admin::transfer::member::{Content, Member};
use crate::error::Result;
use crate::filer::rows::Ino;
use crate::filer::{Filer, LARGE_FOLDER_ENTRIES, PARTITION_DEPTH};
use crate::settings::VolumePath;
use crate::store::Partition;

/// A directory on the way to the latest member.
#[derive(Clone, Copy)]
struct Step {
    /// The length of its path.
    len: usize,
    ino: Ino,
    /// It was there before, so its entries may be too.
    exists: bool,
    super_large: bool,
    /// The length of the path of the child of a super-large directory that it is, or is in, and how far below that it is.
    user: Option<(usize, usize)>,
}

pub struct Numbers<'a> {
    filer: &'a Filer,
    super_large: HashSet<VolumePath>,
    locations: Vec<VolumePath>,
    /// From the root down to `path`.
    steps: Vec<Step>,
    path: VolumePath,
    /// How many members the latest user has had.
    user_entries: i64,
}

impl<'a> Numbers<'a> {
    pub fn new(filer: &'a Filer) -> Self {
        let (volume, path) = (filer.state().volume.clone(), VolumePath::default());
        let super_large = HashSet::from_iter(volume.super_large);
        let root = Step { len: 0, ino: Ino::ROOT, exists: true, super_large: super_large.contains(&path), user: None };
        Self { filer, super_large, locations: volume.locations, steps: vec![root], path, user_entries: 0 }
    }

    /// A number for a member, and the length of its user's path, if it has a user.
    pub fn draw(&mut self, member: &Member) -> Result<(Ino, Option<usize>)> {
        let shared = self.path.names().zip(member.name.names()).take_while(|(a, b)| a == b).count();
        let depth = member.name.names().count();
        self.steps.truncate(shared.min(depth.saturating_sub(1)) + 1);
        self.path.clone_from(&member.name);
        for (i, name) in member.name.names().enumerate().skip(self.steps.len() - 1) {
            let step = self.step(self.steps[i], name, i + 1 < depth || member.is_directory())?;
            self.steps.push(step);
        }
        self.user_entries += 1;
        let last = &mut self.steps[depth];
        if let Content::Directory { super_large: true, .. } = member.content {
            last.super_large = true;
            self.super_large.insert(member.name.clone());
        }
        let (ino, user) = (last.ino, last.user.filter(|_| !last.super_large));
        Ok((ino, user.map(|(len, _)| len)))
    }

    fn step(&mut self, parent: Step, name: &[u8], is_directory: bool) -> Result<Step> {
        let len = parent.len + 1 + name.len();
        let prefix = |len: usize| VolumePath::parse(&self.path.as_bytes()[..len.max(1)]);
        let user = if parent.super_large { Some((len, 0)) } else { parent.user.map(|(len, depth)| (len, depth + 1)) };
        let path = is_directory.then(|| prefix(len)).transpose()?;
        let super_large = path.as_ref().is_some_and(|path| self.super_large.contains(path));
        if let Some(store) = self.locations.iter().position(|location| Some(location) == path.as_ref()) {
            return Ok(Step { len, ino: Ino::root_of(store as u8), exists: true, super_large, user: None });
        }
        // A user's directories are in the user's partition whether they exist or not, so they are not looked up.
        if is_directory
            && parent.exists
            && user.is_none()
            && let Some(node) = self.filer.read(|txn| txn.lookup(parent.ino, name))?.filter(|node| node.is_directory())
        {
            return Ok(Step { len, ino: node.ino, exists: true, super_large, user });
        }
        let stays =
            user.is_some_and(|(_, depth)| depth % PARTITION_DEPTH != 0) && self.user_entries < LARGE_FOLDER_ENTRIES;
        let partition = if parent.super_large {
            self.user_entries = 0;
            parent.ino.hashed_key(&prefix(parent.len)?, name).partition
        } else if is_directory && !stays {
            Partition { store: parent.ino.store(), hash: fastrand::u32(..) }
        } else {
            parent.ino.partition()
        };
        let ino = self.filer.read(|txn| Ok(txn.next_number(partition)))?;
        Ok(Step { len, ino, exists: false, super_large, user })
    }
}
