//! Uploads. Each gathers one part at a time in a nameless local file, and parts are in memory only while they are being
//! sent, a few for the whole root. A pack of one part is a plain `PUT`.
//!
//! The id of a multipart upload is kept in a *note*, an object of its own, from before the first part until the end. By
//! it, any process can abort an upload whose writer was killed.

use std::collections::VecDeque;
use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::Arc;

use object_store::ObjectStoreExt;
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::bucket::{Answer, Bucket, Client, Task};
use crate::error::{At, Error, Result};
use crate::packs::Upload;

/// S3 wants at least 5 MiB in every part but the last, and some stores want them all of one size.
const PART_BYTES: usize = 8 << 20;
const PARTS_IN_MEMORY: usize = 4;

/// What the uploads of one root share.
#[derive(Clone)]
pub struct Uploader {
    bucket: Arc<Bucket>,
    spool: PathBuf,
    slots: Arc<Semaphore>,
}

impl Uploader {
    pub fn new(bucket: Arc<Bucket>, spool: PathBuf) -> Self {
        Self { bucket, spool, slots: Arc::new(Semaphore::new(PARTS_IN_MEMORY)) }
    }

    pub fn begin(&self, pack: Path, note: Path) -> Result<Box<dyn Upload>> {
        let path = self.spool.join(format!("vastfs-upload-{:016x}", fastrand::u64(..)));
        let file = OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(&path);
        let file = file.and_then(|file| fs::remove_file(&path).map(|()| file)).map_err(|error| {
            let folder = self.spool.display();
            Error::Io(format!("cannot gather an upload in {folder}: {error}; set `spoolDirectory` in [data]"))
        })?;
        let (sending, sent) = Default::default();
        Ok(Box::new(Draft {
            shared: self.clone(),
            pack,
            note,
            file,
            gathered: 0,
            id: None,
            sending,
            sent,
            failure: None,
        }))
    }
}

struct Draft {
    shared: Uploader,
    pack: Path,
    note: Path,
    file: File,
    gathered: usize,
    /// Set while a multipart upload is open.
    id: Option<String>,
    sending: VecDeque<Task<PartId>>,
    sent: Vec<PartId>,
    /// Once a part is lost the pack can never be whole.
    failure: Option<Error>,
}

impl Draft {
    fn append(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            if self.gathered == PART_BYTES {
                self.send_part()?;
            }
            let (piece, rest) = bytes.split_at(bytes.len().min(PART_BYTES - self.gathered));
            self.file.write_all_at(piece, self.gathered as u64).at(&self.shared.spool)?;
            self.gathered += piece.len();
            bytes = rest;
        }
        Ok(())
    }

    /// Waits for room in memory, and moves what was gathered there.
    fn load(&mut self) -> Result<(Vec<u8>, OwnedSemaphorePermit)> {
        let slots = self.shared.slots.clone();
        // In an outage, each request ahead in the queue takes its whole time limit, so the wait has a limit of its own.
        let slot = self.shared.bucket.call((PARTS_IN_MEMORY * PART_BYTES) as u64, |_| async {
            Ok(slots.acquire_owned().await.expect("the semaphore is never closed"))
        })?;
        let mut part = vec![0; std::mem::take(&mut self.gathered)];
        self.file.read_exact_at(&mut part, 0).at(&self.shared.spool)?;
        Ok((part, slot))
    }

    fn open_multipart(&mut self) -> Result<String> {
        if let Some(id) = &self.id {
            return Ok(id.clone());
        }
        let (pack, note) = (self.pack.clone(), self.note.clone());
        let id = self.shared.bucket.call(0, |client| async move { client.quick.create_multipart(&pack).await })?;
        let text = self.id.insert(id.clone()).clone();
        self.shared.bucket.call(0, |client| async move { client.quick.put(&note, text.into()).await })?;
        Ok(id)
    }

    fn send_part(&mut self) -> Result<()> {
        let (id, pack) = (self.open_multipart()?, self.pack.clone());
        self.wait_until_sending(PARTS_IN_MEMORY - 1)?;
        let (number, (part, slot)) = (self.sent.len() + self.sending.len(), self.load()?);
        self.sending.push_back(self.shared.bucket.start(|client| async move {
            let _slot = slot;
            client.limit(part.len() as u64, client.patient.put_part(&pack, &id, number, part.into())).await
        }));
        Ok(())
    }

    fn wait_until_sending(&mut self, at_most: usize) -> Result<()> {
        for task in self.sending.drain(..self.sending.len().saturating_sub(at_most)) {
            self.sent.push(task.wait()?);
        }
        Ok(())
    }

    fn complete(&mut self) -> Result<()> {
        let (bucket, pack, note) = (self.shared.bucket.clone(), self.pack.clone(), self.note.clone());
        let Some(id) = self.id.clone() else {
            let (whole, _slot) = self.load()?;
            let len = whole.len() as u64;
            return bucket.call(len, |client| async move { client.patient.put(&pack, whole.into()).await.map(drop) });
        };
        self.send_part()?;
        self.wait_until_sending(0)?;
        let parts = std::mem::take(&mut self.sent);
        // The server may take a while to join the parts.
        bucket.call(PART_BYTES as u64, |client| async move {
            client.patient.complete_multipart(&pack, &id, parts).await
        })?;
        self.id = None;
        // A note that stays is harmless, and goes when the pack does.
        let _ = bucket.call(0, |client| async move { client.quick.delete(&note).await });
        Ok(())
    }

    fn unless_failed(&mut self, step: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if self.failure.is_none() {
            self.failure = step(self).err();
        }
        self.failure.clone().map_or(Ok(()), Err)
    }
}

impl Upload for Draft {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.unless_failed(|draft| draft.append(bytes))
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.unless_failed(Self::complete)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let Some(id) = self.id.take() else { return };
        // A part that arrives after the abort may be kept, and paid for.
        let sound = self.unless_failed(|draft| draft.wait_until_sending(0)).is_ok();
        let (pack, note) = (self.pack.clone(), self.note.clone());
        let task = self.shared.bucket.start(|client| async move {
            let aborted = client.limit(0, abort(&client, &pack, &note, id)).await;
            aborted.inspect_err(|error| log::warn!("an unfinished upload stays until its pack is deleted: {error}"))
        });
        if sound {
            let _ = task.wait();
        }
    }
}

pub async fn abort(client: &Client, pack: &Path, note: &Path, id: String) -> Answer<()> {
    match client.quick.abort_multipart(pack, &id).await {
        Ok(()) | Err(object_store::Error::NotFound { .. }) => client.quick.delete(note).await,
        Err(error) => Err(error),
    }
}
