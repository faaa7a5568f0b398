//! The inbox, and the packer that empties it into packs.
//!
//! Only the packer deletes inbox rows, in the commit that repoints every extent that uses them. Two processes may pack
//! the same row: the commit of one fails, and its copy is garbage.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::rows::{self, Ino, Source, kind};
use super::{Claim, Filer};
use crate::error::{Error, Result};
use crate::packs::{Frame, Owner};
use crate::store::Key;

/// A row weighs its length and this, so that the number of rows is bounded too.
const ROW_WEIGHT: usize = 1024;
/// The packer sets to work when the oldest row is this old, if not before.
const PACK_AFTER: Duration = Duration::from_secs(10);
/// The longest that a writer waits for room.
const MAX_WAIT: Duration = Duration::from_secs(30);
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// One trip to the store.
const BATCH_WEIGHT: usize = 2 << 20;
const BATCH_ROWS: usize = 128;

/// The weights at which the packer sets to work, at which a pack ends, and at which writers wait.
struct Limits {
    pack_at: usize,
    pack: usize,
    full: usize,
}

/// Writers keep so close to the packer that most rows are gone before the embedded store has merged them.
const LOCAL: Limits = Limits { pack_at: 8 << 20, pack: 8 << 20, full: 24 << 20 };
/// Each pack costs round trips, which writers should not have to wait for.
const NETWORK: Limits = Limits { pack_at: 16 << 20, pack: 64 << 20, full: 128 << 20 };

#[derive(Default)]
struct Queue {
    rows: VecDeque<(Key, usize)>,
    /// Of `rows`, and of those being packed.
    weight: usize,
    waiting_since: Option<Instant>,
    failure: Option<Error>,
}

/// The inbox rows that this process has written and is yet to pack.
pub(super) struct Inbox {
    limits: Limits,
    queue: Mutex<Queue>,
    filled: Condvar,
    emptied: Condvar,
    packing: Mutex<()>,
}

impl Inbox {
    pub fn new(is_local: bool) -> Self {
        let (queue, filled, emptied, packing) = Default::default();
        Self { limits: if is_local { LOCAL } else { NETWORK }, queue, filled, emptied, packing }
    }

    pub fn add(&self, rows: Vec<(Key, usize)>) {
        if rows.is_empty() {
            return;
        }
        let mut queue = self.queue.lock();
        queue.weight += rows.iter().map(|(_, len)| len + ROW_WEIGHT).sum::<usize>();
        queue.rows.extend(rows);
        if queue.waiting_since.is_none() || queue.weight >= self.limits.pack_at {
            queue.waiting_since.get_or_insert_with(Instant::now);
            self.filled.notify_one();
        }
    }

    /// Holds a writer back while the inbox is full.
    pub fn wait_for_room(&self) -> Result<()> {
        let mut queue = self.queue.lock();
        if queue.weight >= self.limits.full {
            let is_full =
                |queue: &mut Queue| queue.weight >= self.limits.full && !matches!(queue.failure, Some(Error::Full(_)));
            self.emptied.wait_while_for(&mut queue, is_full, MAX_WAIT);
        }
        match &queue.failure {
            _ if queue.weight < self.limits.full => Ok(()),
            Some(failure) => Err(failure.clone()),
            None => Err(Error::Io("the inbox has been full for 30 seconds, since the data root is too slow".into())),
        }
    }

    pub fn wake(&self) {
        let _queue = self.queue.lock();
        self.filled.notify_all();
    }
}

/// The inbox rows of one owner.
struct Group {
    owner: Owner,
    keys: Vec<Key>,
    weight: usize,
    /// The blobs that extents were last seen to use.
    used: HashSet<u32>,
    packed: HashMap<u32, (Frame, usize)>,
}

fn batches(mut groups: &mut [Group]) -> impl Iterator<Item = &mut [Group]> {
    std::iter::from_fn(move || {
        let (mut len, mut weight) = (0, 0);
        while len < groups.len().min(BATCH_ROWS) && weight < BATCH_WEIGHT {
            weight += groups[len].weight;
            len += 1;
        }
        groups.split_off_mut(..len).filter(|batch| !batch.is_empty())
    })
}

impl Filer {
    /// The rows and bytes that this process has yet to pack.
    pub fn inbox_size(&self) -> (usize, usize) {
        let queue = self.inbox.queue.lock();
        (queue.rows.len(), queue.weight.saturating_sub(queue.rows.len() * ROW_WEIGHT))
    }

    pub(super) fn run_packer(&self) {
        let inbox = &self.inbox;
        while !self.is_stopping() {
            let mut queue = inbox.queue.lock();
            match queue.waiting_since {
                _ if self.is_stopping() => {}
                None => inbox.filled.wait(&mut queue),
                Some(since) if queue.weight < inbox.limits.pack_at && since.elapsed() < PACK_AFTER => {
                    inbox.filled.wait_until(&mut queue, since + PACK_AFTER);
                }
                Some(_) => {
                    let failed_before = queue.failure.clone();
                    drop(queue);
                    if let Err(error) = self.pack_some() {
                        if failed_before.is_none() {
                            log::warn!("packing the inbox, to be tried again: {error}");
                        }
                        self.pause(RETRY_AFTER);
                    }
                }
            }
        }
    }

    /// Packs all that this process has put in the inbox so far.
    pub fn drain_inbox(&self) -> Result<()> {
        let mut left = self.inbox.queue.lock().weight;
        loop {
            let packed = self.pack_some()?;
            left = left.saturating_sub(packed);
            if packed == 0 || left == 0 {
                return Ok(());
            }
        }
    }

    /// Packs every inbox row of the volume, whichever process wrote it.
    pub fn adopt_inbox(&self) -> Result<()> {
        // The lengths are unknown, so they are taken to be middling.
        self.each_tracked(kind::INBOX, |keys| self.pack(Vec::from_iter(keys.into_iter().map(|key| (key, 32 << 10)))))
    }

    /// Returns the weight that it packed.
    fn pack_some(&self) -> Result<usize> {
        let inbox = &self.inbox;
        let _packing = inbox.packing.lock();
        let mut queue = inbox.queue.lock();
        let (mut rows, mut weight) = (Vec::new(), 0);
        while let Some(row) = queue.rows.pop_front_if(|_| weight < inbox.limits.pack) {
            weight += row.1 + ROW_WEIGHT;
            rows.push(row);
        }
        drop(queue);
        let result = self.pack(rows.clone());
        let mut queue = inbox.queue.lock();
        match &result {
            Ok(()) => {
                queue.weight -= weight;
                queue.waiting_since = (!queue.rows.is_empty()).then(Instant::now);
            }
            // At the back, so that rows whose files have been deleted get their turn, and make room.
            Err(_) => queue.rows.extend(rows),
        }
        queue.failure = result.clone().err();
        inbox.emptied.notify_all();
        result.map(|()| weight)
    }

    fn pack(&self, mut rows: Vec<(Key, usize)>) -> Result<()> {
        rows.sort_unstable();
        let mut groups: Vec<Group> = Vec::new();
        for (key, len) in rows {
            let owner = Owner { ino: Ino::of(&key)?.0, span: rows::split_span(&key)?.0 };
            let group = match groups.last_mut().filter(|group| group.owner == owner && group.keys.len() < BATCH_ROWS) {
                Some(group) => group,
                None => groups.push_mut(Group {
                    owner,
                    keys: Vec::new(),
                    weight: 0,
                    used: HashSet::new(),
                    packed: HashMap::new(),
                }),
            };
            group.keys.push(key);
            group.weight += len;
        }
        let mut long = self.take_long_histories(&mut groups)?;
        // Rows that nothing uses go first, since that takes no room.
        for batch in batches(&mut groups) {
            self.find_used(batch)?;
        }
        let (mut groups, unused): (Vec<_>, Vec<_>) = groups.into_iter().partition(|group| !group.used.is_empty());
        let mut missed = Vec::new();
        for batch in unused.chunks(BATCH_ROWS) {
            missed.extend(self.release(batch, None)?.1);
        }
        if !groups.is_empty() || !long.is_empty() {
            let mut claim = self.claim_pack()?;
            batches(&mut groups).chain(batches(&mut long)).try_for_each(|batch| self.copy(batch, &mut claim))?;
            claim.finish()?;
            let mut live_bytes = 0;
            for batch in batches(&mut groups) {
                let (repointed, left) = self.release(batch, Some(&mut claim))?;
                live_bytes += repointed;
                missed.extend(left);
            }
            for groups in long.chunk_by(|a, b| a.owner == b.owner) {
                live_bytes += self.release_in_pages(groups, &mut claim)?;
            }
            let dead_bytes = claim.row.content_bytes.saturating_sub(live_bytes);
            claim.seal(self, dead_bytes);
        }
        self.inbox.add(missed.into_iter().map(|key| (key, 0)).collect());
        Ok(())
    }

    /// Takes out the groups whose owners have many versions. All their rows count as used, which saves a pass over those.
    fn take_long_histories(&self, groups: &mut Vec<Group>) -> Result<Vec<Group>> {
        let owners = Vec::from_iter(groups.chunk_by(|a, b| a.owner == b.owner).map(|groups| groups[0].owner));
        let mut long = HashSet::<&Owner>::new();
        for batch in owners.chunks(BATCH_ROWS) {
            long.extend(batch.iter().zip(self.have_long_history(batch)?).filter_map(|(owner, is)| is.then_some(owner)));
        }
        let mut taken = Vec::from_iter(groups.extract_if(.., |group| long.contains(&group.owner)));
        for group in &mut taken {
            group.used = group.keys.iter().map(|key| Ok(rows::split_span(key)?.1)).collect::<Result<_>>()?;
        }
        Ok(taken)
    }

    /// Like [`release`](Self::release), for all the groups of one owner, each row of which was packed or is gone.
    fn release_in_pages(&self, groups: &[Group], claim: &mut Claim) -> Result<u64> {
        let packed = HashMap::<_, _>::from_iter(groups.iter().flat_map(|group| &group.packed));
        claim.repoint_in_pages(self, groups[0].owner, |extent| {
            if let Source::Inbox(blob) = extent.source
                && let Some((frame, _)) = packed.get(&blob)
            {
                extent.source = Source::Pack(*frame);
            }
        })?;
        for group in groups {
            self.transact(|txn| {
                txn.urgent = true;
                group.keys.iter().for_each(|key| txn.set(key.clone(), None));
                Ok(())
            })?;
        }
        Ok(packed.values().map(|(_, len)| *len as u64).sum())
    }

    fn find_used(&self, batch: &mut [Group]) -> Result<()> {
        self.read(|txn| {
            txn.preload_nodes(batch.iter().map(|group| Ino(group.owner.ino)))?;
            batch.iter_mut().try_for_each(|group| {
                txn.visit_extents(group.owner, &mut |extent| {
                    if let Source::Inbox(blob) = extent.source {
                        group.used.insert(blob);
                    }
                })
            })
        })
    }

    fn copy(&self, batch: &mut [Group], claim: &mut Claim) -> Result<()> {
        let mut wanted = Vec::new();
        for (i, group) in batch.iter().enumerate() {
            for key in &group.keys {
                let blob = rows::split_span(key)?.1;
                wanted.extend(group.used.contains(&blob).then(|| ((i, blob), key.clone())));
            }
        }
        let (blobs, keys): (Vec<_>, Vec<_>) = wanted.into_iter().unzip();
        for ((i, blob), content) in blobs.into_iter().zip(self.store.get(&keys)?) {
            let Group { owner, packed, .. } = &mut batch[i];
            if let (Some(content), Some(writer)) = (content, &mut claim.writer) {
                packed.insert(blob, (writer.add(&content, *owner)?, content.len()));
            }
        }
        Ok(())
    }

    /// Repoints extents at what was packed, and deletes the rows that no extent uses after that. Returns the bytes that
    /// were repointed, and the rows that turned out to be in use and are still there.
    fn release(&self, batch: &[Group], claim: Option<&mut Claim>) -> Result<(u64, Vec<Key>)> {
        let work = |txn: &mut super::Txn<'_>, group: &Group| {
            txn.urgent = true;
            let (mut live_bytes, mut kept) = (0, HashSet::new());
            txn.visit_extents(group.owner, &mut |extent| {
                let Source::Inbox(blob) = extent.source else { return };
                match group.packed.get(&blob) {
                    Some((frame, len)) => {
                        extent.source = Source::Pack(*frame);
                        live_bytes += u64::from(extent.len).min(*len as u64);
                    }
                    None => _ = kept.insert(blob),
                }
            })?;
            let mut missed = Vec::new();
            for key in &group.keys {
                if !kept.contains(&rows::split_span(key)?.1) {
                    txn.set(key.clone(), None);
                } else if txn.peek(key)?.is_some() {
                    missed.push(key.clone());
                }
            }
            Ok((live_bytes, missed))
        };
        let warm = |txn: &mut super::Txn<'_>| txn.preload_nodes(batch.iter().map(|group| Ino(group.owner.ino)));
        self.read(warm)?;
        let results = match claim {
            Some(claim) => claim.commit_each(self, batch, work),
            None => self.transact_each(batch, || Ok(()), work),
        };
        let (bytes, missed): (Vec<u64>, Vec<_>) = results.into_iter().collect::<Result<_>>()?;
        Ok((bytes.iter().sum(), missed.concat()))
    }
}
