//! Deleting objects. The commit that takes the last key from under a prefix takes its directories too.

use http::{HeaderMap, HeaderValue};
use s3s::dto::{self, DeleteObjectsInput, DeleteObjectsOutput, DeletedObject, ObjectIdentifier};
use s3s::{S3Error, S3Result, s3_error};

use super::Gateway;
use super::conditions::Expected;
use super::errors::in_bucket;
use super::headers::Kept;
use super::keys::Address;
use crate::error::Result;
use crate::filer::{CONTENT_TAG, Node, Txn, XattrMode};

const MAX_KEYS: usize = 1000;

/// A directory that was put as a key stays, and so does one that someone has given a quota.
fn is_spent(node: &Node) -> bool {
    !node.has_xattr(CONTENT_TAG)
        && node.directory().is_ok_and(|dir| dir.children == 0 && !dir.pinned && !dir.quota.is_set())
}

impl Gateway {
    fn remove(&self, txn: &mut Txn<'_>, address: &Address, expected: Expected) -> Result<()> {
        let (trail, names) = (self.trail(txn, address)?, Vec::from_iter(address.names()));
        // An absent key is then absent when the commit is made, and not only in the cache.
        txn.slot(trail.deepest().ino, names[trail.depth])?;
        trail.next.iter().try_for_each(|node| txn.node(node.ino).map(drop))?;
        expected.check(trail.object(address))?;
        let Some(object) = trail.object(address) else { return Ok(()) };
        let mut chain = Vec::from_iter(trail.directories.iter().map(|node| node.ino));
        if address.is_folder() {
            txn.urgent = true;
            Kept::clear(txn, object.ino)?;
            txn.set_xattr(object.ino, CONTENT_TAG, None, XattrMode::Any)?;
            chain.push(object.ino);
        } else {
            txn.unlink(trail.deepest().ino, names[names.len() - 1])?;
        }
        for (pair, name) in chain.windows(2).zip(names).rev() {
            if !is_spent(&txn.peek_node(pair[1])?) {
                break;
            }
            if txn.slot(pair[0], name)?.entry.is_some_and(|entry| entry.ino == pair[1]) {
                txn.rmdir(pair[0], name)?;
            }
        }
        Ok(())
    }

    /// The caller syncs.
    pub(super) fn delete(&self, address: &Address, conditions: &HeaderMap) -> S3Result<()> {
        let expected = self.expectation(address, conditions)?;
        // A transaction starts from the cache, which this brings up to date beside other writers.
        self.filer.read(|txn| self.trail(txn, address)).map_err(in_bucket)?;
        self.filer.transact(|txn| self.remove(txn, address, expected)).map_err(|error| in_bucket(address.blame(error)))
    }

    fn delete_listed(&self, bucket: &str, object: &ObjectIdentifier) -> S3Result<()> {
        let has_version = object.version_id.as_deref().is_some_and(|id| id != "null");
        if has_version || object.size.is_some() || object.last_modified_time.is_some() {
            return Err(s3_error!(NotImplemented, "only a key and an ETag can pick an object"));
        }
        let condition = object.e_tag.as_ref().map(|tag| HeaderValue::try_from(tag.value())).transpose();
        let condition = condition.map_err(|_| s3_error!(InvalidArgument, "the ETag is malformed"))?;
        let conditions = HeaderMap::from_iter(condition.map(|tag| (http::header::IF_MATCH, tag)));
        self.delete(&Address::new(bucket.into(), object.key.clone())?, &conditions)
    }

    pub(super) fn delete_many(&self, input: DeleteObjectsInput) -> S3Result<DeleteObjectsOutput> {
        if input.delete.objects.len() > MAX_KEYS {
            return Err(s3_error!(MalformedXML, "one request deletes {MAX_KEYS} keys at most"));
        }
        self.require_bucket(&input.bucket)?;
        let (mut deleted, mut errors) = (Vec::new(), Vec::new());
        for object in input.delete.objects {
            match self.delete_listed(&input.bucket, &object) {
                Ok(()) if input.delete.quiet == Some(true) => {}
                Ok(()) => deleted.push(DeletedObject { key: Some(object.key), ..Default::default() }),
                // Each further key would wait for the same store.
                Err(error) if error.status_code() == Some(http::StatusCode::SERVICE_UNAVAILABLE) => return Err(error),
                Err(error) => errors.push(failure(object.key, &error)),
            }
        }
        self.filer.store.sync()?;
        Ok(DeleteObjectsOutput { deleted: Some(deleted), errors: Some(errors), ..Default::default() })
    }
}

fn failure(key: String, error: &S3Error) -> dto::Error {
    let (code, message) = (Some(error.code().as_str().into()), error.message().map(Into::into));
    dto::Error { key: Some(key), code, message, version_id: None }
}
