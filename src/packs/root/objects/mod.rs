//! A data root in S3 or a store like it. Under its prefix lie `volume-id`, `packs/ID.pack`, and `uploads/ID` for each
//! multipart upload that is open.

mod ahead;
mod bucket;
mod settings;
mod upload;

use std::sync::Arc;

use bytes::Bytes;
use object_store::ObjectStoreExt;
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path;

use super::{DataRoot, Space, Upload};
use crate::error::{Error, Result};
use crate::packs::{PackId, damaged};
use ahead::ReadAhead;
use bucket::{Answer, Bucket, Client};
pub use settings::Settings;
use upload::Uploader;

pub struct Objects {
    bucket: Arc<Bucket>,
    prefix: Path,
    ahead: ReadAhead,
    uploader: Uploader,
}

impl Objects {
    pub fn open(settings: &Settings) -> Result<Self> {
        let bucket = Arc::new(Bucket::new(settings)?);
        let uploader = Uploader::new(bucket.clone(), settings.spool.clone());
        Ok(Self { bucket, prefix: settings.prefix.clone(), ahead: ReadAhead::new(), uploader })
    }

    fn packs(&self) -> Path {
        self.prefix.clone().join("packs")
    }

    fn path(&self, pack: PackId) -> Path {
        self.packs().join(pack.file_name())
    }

    fn note(&self, pack: PackId) -> Path {
        self.prefix.clone().join("uploads").join(pack.to_string())
    }

    fn marker(&self) -> Path {
        self.prefix.clone().join("volume-id")
    }

    /// One ranged request: what the pack has of the range, and its size.
    fn read_directly(&self, path: Path, range: std::ops::Range<u64>) -> Result<Option<(Bytes, u64)>> {
        self.bucket.call(range.end - range.start, |client| async move {
            let answer = client.unless_absent(&path, || client.read(&path, range.clone())).await;
            // A range that begins past the end is refused, with an error like any other.
            if answer.is_err()
                && let Ok(Ok(object)) = tokio::time::timeout(client.stall, client.quick.head(&path)).await
                && object.size <= range.start
            {
                return Ok(Some((Bytes::new(), object.size)));
            }
            answer
        })
    }
}

impl DataRoot for Objects {
    fn create(&self, pack: PackId) -> Result<Box<dyn Upload>> {
        self.uploader.begin(self.path(pack), self.note(pack))
    }

    fn read(&self, pack: PackId, offset: u64, len: usize) -> Result<Bytes> {
        let gone = || Error::PackGone(pack.to_string());
        if len == 0 {
            return self.size(pack)?.map(|_| Bytes::new()).ok_or_else(gone);
        }
        let (path, range) = (self.path(pack), offset..offset + len as u64);
        if let Some(bytes) = self.ahead.read(&self.bucket, &path, &range) {
            return Ok(bytes);
        }
        let (bytes, size) = self.read_directly(path.clone(), range.clone())?.ok_or_else(gone)?;
        if bytes.len() != len {
            return Err(damaged(pack, format!("it ends before byte {}", size.max(offset))));
        }
        self.ahead.note(&path, size, &range);
        // A copy, since a cached frame would otherwise keep the connection's whole buffer alive.
        Ok(Bytes::copy_from_slice(&bytes))
    }

    fn size(&self, pack: PackId) -> Result<Option<u64>> {
        let path = self.path(pack);
        let object =
            self.bucket.call(0, |client| async move { client.unless_absent(&path, || client.quick.head(&path)).await });
        Ok(object?.map(|object| object.size))
    }

    fn delete(&self, pack: PackId) -> Result<()> {
        let (path, note) = (self.path(pack), self.note(pack));
        let deleted = self.bucket.call(0, |client| async move {
            if let Some(id) = read_text(&client, &note).await? {
                upload::abort(&client, &path, &note, id).await?;
            }
            client.unless_absent(&path, || client.quick.delete(&path)).await.map(drop)
        });
        self.ahead.forget(&self.path(pack));
        deleted
    }

    fn list(&self, visit: &mut dyn FnMut(PackId) -> Result<()>) -> Result<()> {
        let mut page_token = None;
        loop {
            let folder = format!("{}/", self.packs());
            let options = PaginatedListOptions { page_token, delimiter: Some("/".into()), ..Default::default() };
            let page = self
                .bucket
                .call(0, |client| async move { client.quick.list_paginated(Some(&folder), options).await })?;
            let names = page.result.objects.iter().filter_map(|object| object.location.filename());
            names.filter_map(PackId::from_file_name).try_for_each(&mut *visit)?;
            page_token = page.page_token;
            if page_token.is_none() {
                return Ok(());
            }
        }
    }

    fn read_marker(&self) -> Result<Option<String>> {
        let path = self.marker();
        self.bucket.call(0, |client| async move { read_text(&client, &path).await })
    }

    fn write_marker(&self, text: &str) -> Result<()> {
        let (path, text) = (self.marker(), text.to_owned());
        self.bucket.call(0, |client| async move { client.quick.put(&path, text.into()).await.map(drop) })
    }

    fn space(&self) -> Result<Option<Space>> {
        Ok(None)
    }

    fn release(&self) {
        self.ahead.forget_idle();
    }
}

async fn read_text(client: &Client, path: &Path) -> Answer<Option<String>> {
    let bytes = client.unless_absent(path, || async { client.quick.get(path).await?.bytes().await }).await?;
    Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).into()))
}
