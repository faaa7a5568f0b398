//! Copying an object, or a range of one. Extents never pass between files, so the bytes are copied.

use std::ops::Range;
use std::sync::Arc;

use s3s::dto::{self, CopyObjectInput, CopyObjectResult, CopyPartResult, CopySource, UploadPartCopyInput};
use s3s::{S3Request, S3Result, s3_error};

use super::Gateway;
use super::conditions::{self, OF_SOURCE, Verdict};
use super::digests::Digests;
use super::etag::{Tag, size};
use super::get::Content;
use super::headers::Kept;
use super::keys::{Address, Object};
use super::patience::Copier;
use super::put::Draft;
use crate::error::Error;
use crate::filer::{Handle, Node, Txn};

/// An object that stays readable, even if its key is deleted or put anew.
struct Source {
    address: Address,
    object: Object,
    _open: Option<Handle>,
}

impl Gateway {
    fn source<T>(&self, request: &S3Request<T>, source: &CopySource) -> S3Result<Source> {
        let address = match source {
            CopySource::Bucket { bucket, key, version_id } if version_id.as_deref().is_none_or(|id| id == "null") => {
                Address::new(bucket.to_string(), key.to_string())?
            }
            _ => return Err(s3_error!(NotImplemented, "the source must be a bucket and a key, with no version")),
        };
        if !self.key_of(request.credentials.as_ref())?.reaches(&address.bucket)
            && !self.settings.is_public(&address.bucket)
        {
            return Err(s3_error!(AccessDenied, "the key is limited to other buckets than the source's"));
        }
        let open = |_: &mut Txn<'_>, node: &Node| (size(node) > 0).then(|| self.keep_open(node)).transpose();
        let (object, _open) = self.find(&address, open)?.ok_or(Error::NotFound)?;
        match conditions::judge(&request.headers, OF_SOURCE, &object) {
            Verdict::Proceed => Ok(Source { address, object, _open }),
            _ => Err(Error::Exists.into()),
        }
    }

    async fn fill(
        &self,
        draft: Draft,
        Source { address, object, .. }: &Source,
        range: Range<u64>,
    ) -> S3Result<(Draft, Tag)> {
        let mut copier = Copier::new(draft, Some(Digests::default()));
        copier.append(Content::new(&self.filer, &object.node, range)).await.map_err(|error| address.blame(error))?;
        Ok((copier.draft, Tag::whole(copier.digests.unwrap_or_default().verify(None)?.md5)))
    }

    pub(super) async fn copy(self: Arc<Self>, request: S3Request<CopyObjectInput>) -> S3Result<CopyObjectResult> {
        let input = &request.input;
        let source = self.source(&request, &input.copy_source)?;
        let target = self.target(Address::new(input.bucket.clone(), input.key.clone())?, &request.headers)?;
        let (object, is_itself) = (&source.object, source.address == target.address);
        let kept = match input.metadata_directive.as_ref().map(|directive| directive.as_str()) {
            Some("REPLACE") => Kept::from_request(&request.headers)?,
            None | Some("COPY") if !is_itself => object.kept.clone(),
            _ => {
                return Err(s3_error!(
                    InvalidRequest,
                    "the directive is COPY or REPLACE; for a copy onto itself, REPLACE"
                ));
            }
        };
        // Another name of the same file is another object, whose headers must stay.
        let (node, tag) = if is_itself && object.node.link_count() == 1 {
            target.expected.check(Some(&object.node))?;
            (self.relabel(&object.node, object.tag, &kept)?, object.tag)
        } else {
            let len = size(&object.node);
            let (draft, tag) = self.fill(target.draft(&self, len)?, &source, 0..len).await?;
            (target.commit(&self, draft, kept, tag)?, tag)
        };
        Ok(CopyObjectResult {
            e_tag: tag.dto(),
            last_modified: Some(conditions::modified(&node)),
            ..Default::default()
        })
    }

    pub(super) async fn copy_part(
        self: Arc<Self>,
        request: S3Request<UploadPartCopyInput>,
    ) -> S3Result<CopyPartResult> {
        let input = &request.input;
        let upload = self.upload(&input.bucket, &input.key, &input.upload_id)?;
        let source = self.source(&request, &input.copy_source)?;
        let len = size(&source.object.node);
        let range = match input.copy_source_range.as_deref().map(dto::Range::parse) {
            None => 0..len,
            Some(Ok(dto::Range::Int { first, last: Some(last) })) if last < len => first..last + 1,
            _ => return Err(s3_error!(InvalidArgument, "the range must be bytes=first-last, within {len} bytes")),
        };
        let draft = upload.draft(&self, input.part_number, range.end - range.start)?;
        let (draft, tag) = self.fill(draft, &source, range).await?;
        let node = upload.commit_part(&self, input.part_number, &draft, tag)?;
        Ok(CopyPartResult { e_tag: tag.dto(), last_modified: Some(conditions::modified(&node)), ..Default::default() })
    }
}
