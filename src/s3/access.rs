//! Who may do what. s3s has checked the signature by now; this adds the checks of it that s3s lacks, and refuses every
//! request that asks for something that would otherwise be ignored.

use std::borrow::Cow;
use std::sync::Arc;

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue, Method, Uri};
use s3s::access::{S3Access, S3AccessContext};
use s3s::auth::{Credentials, S3Auth, SecretKey};
use s3s::{S3Result, s3_error};

use super::Gateway;
use super::front::{Exchange, query, text};
use super::settings::{HOW_TO_ADD_A_KEY, Key};

const MAX_PRESIGNED_SECONDS: u64 = 7 * 86_400;

const READS: [&str; 9] = [
    "GetObject",
    "HeadObject",
    "ListObjects",
    "ListObjectsV2",
    "ListBuckets",
    "HeadBucket",
    "GetBucketLocation",
    "ListParts",
    "ListMultipartUploads",
];
const WRITES: [&str; 11] = [
    "PutObject",
    "CopyObject",
    "DeleteObject",
    "DeleteObjects",
    "CreateBucket",
    "DeleteBucket",
    "CreateMultipartUpload",
    "UploadPart",
    "UploadPartCopy",
    "CompleteMultipartUpload",
    "AbortMultipartUpload",
];

/// How the names of headers begin, after `x-amz-`, that ask for a missing feature; with the values that ask for nothing.
const MISSING_FEATURES: [(&str, &[&str]); 14] = [
    ("acl", &["private", "bucket-owner-full-control"]),
    ("grant-", &[]),
    ("server-side-encryption", &[]),
    ("copy-source-server-side-encryption", &[]),
    ("object-lock-", &[]),
    ("bucket-object-lock-enabled", &["false", "False"]),
    ("storage-class", &["STANDARD"]),
    ("tagging", &["", "COPY", "REPLACE"]),
    ("website-redirect-location", &[]),
    ("write-offset-bytes", &[]),
    ("if-match-", &[]),
    ("rename-source", &[]),
    ("checksum-xxhash", &[]),
    ("checksum-sha512", &[]),
];

pub struct Access(pub Arc<Gateway>);

#[async_trait::async_trait]
impl S3Auth for Access {
    async fn get_secret_key(&self, access_key: &str) -> S3Result<SecretKey> {
        match self.0.settings.key(access_key) {
            Some(key) => Ok(key.secret_key.0.as_str().into()),
            None if self.0.settings.keys.is_empty() => {
                Err(s3_error!(InvalidAccessKeyId, "the gateway has no keys; {HOW_TO_ADD_A_KEY}"))
            }
            None => Err(s3_error!(InvalidAccessKeyId, "the access key is not among the gateway's keys")),
        }
    }
}

#[async_trait::async_trait]
impl S3Access for Access {
    async fn check(&self, request: &mut S3AccessContext<'_>) -> S3Result<()> {
        let operation = request.s3_op().name();
        let bucket = request.s3_path().get_bucket_name();
        let reads_public = matches!(operation, "GetObject" | "HeadObject")
            && bucket.is_some_and(|bucket| self.0.settings.is_public(bucket));
        if request.credentials().is_some() {
            check_signature_scope(request.headers(), request.uri())?;
            let key = self.0.key_of(request.credentials())?;
            if !reads_public && bucket.is_some_and(|bucket| !key.reaches(bucket)) {
                return Err(s3_error!(AccessDenied, "the key is limited to other buckets"));
            }
            if key.read_only && WRITES.contains(&operation) {
                return Err(s3_error!(AccessDenied, "the key is limited to reading"));
            }
        } else if !reads_public && self.0.settings.keys.is_empty() {
            return Err(s3_error!(AccessDenied, "the gateway has no keys; {HOW_TO_ADD_A_KEY}"));
        } else if !reads_public || query(request.uri()).any(|(name, _)| name.starts_with("response-")) {
            return Err(s3_error!(AccessDenied, "only a plain GET or HEAD in a public bucket needs no signature"));
        }
        let Some(&known) = READS.iter().chain(&WRITES).find(|&&known| known == operation) else {
            return Err(s3_error!(NotImplemented, "{operation} is not implemented"));
        };
        Exchange::of(request.extensions_mut()).operation.get_or_init(|| known);
        check_features(request.method(), request.headers(), request.uri())
    }
}

impl Gateway {
    pub(super) fn key_of(&self, credentials: Option<&Credentials>) -> S3Result<&Key> {
        credentials.and_then(|given| self.settings.key(&given.access_key)).ok_or_else(|| s3_error!(AccessDenied))
    }
}

/// A signature must be made for S3, last a week at most, and cover the host and every header that has an effect of its
/// own. Otherwise whoever holds a presigned PUT could add `x-amz-copy-source` to it.
fn check_signature_scope(headers: &HeaderMap, uri: &Uri) -> S3Result<()> {
    let parameter = |wanted: &str| query(uri).find(|(name, _)| name == wanted).map(|(_, value)| value);
    let (credential, signed) = if parameter("X-Amz-Signature").is_some() {
        if parameter("X-Amz-Expires").and_then(|text| text.parse().ok()).is_none_or(|n: u64| n > MAX_PRESIGNED_SECONDS)
        {
            return Err(s3_error!(AuthorizationQueryParametersError, "X-Amz-Expires must be 604800 (a week) or less"));
        }
        (parameter("X-Amz-Credential"), parameter("X-Amz-SignedHeaders"))
    } else {
        let fields = text(headers, AUTHORIZATION).unwrap_or_default().split([' ', ',']);
        let field = |name| fields.clone().find_map(|field| field.strip_prefix(name)).map(Cow::from);
        (field("Credential="), field("SignedHeaders="))
    };
    if !credential.is_some_and(|scope| scope.ends_with("/s3/aws4_request")) {
        return Err(s3_error!(AuthorizationHeaderMalformed, "the signature must be made for the service s3"));
    }
    // s3s leaves such a value out of what it checks, even if the header is among the signed ones.
    let is_unchecked = |value: &HeaderValue| str::from_utf8(value.as_bytes()).is_err();
    if let Some((name, _)) =
        headers.iter().find(|(name, value)| name.as_str().starts_with("x-amz-") && is_unchecked(value))
    {
        return Err(s3_error!(InvalidArgument, "the header {name} is not UTF-8, so the signature cannot cover it"));
    }
    let signed = signed.unwrap_or_default();
    let names = headers.keys().map(|name| name.as_str());
    let mut needed = names.filter(|name| name.starts_with("x-amz-") && *name != "x-amz-content-sha256").chain(["host"]);
    match needed.find(|name| !signed.split(';').any(|covered| covered == *name)) {
        Some(name) => Err(s3_error!(AccessDenied, "the signature does not cover the header {name}")),
        None => Ok(()),
    }
}

fn asks_for_missing_feature(name: &str, value: &[u8]) -> bool {
    name.strip_prefix("x-amz-").is_some_and(|name| {
        let feature = MISSING_FEATURES.iter().find(|(start, _)| name.starts_with(start));
        feature.is_some_and(|(_, harmless)| !harmless.iter().any(|harmless| harmless.as_bytes() == value))
    })
}

fn check_features(method: &Method, headers: &HeaderMap, uri: &Uri) -> S3Result<()> {
    if let Some((name, _)) =
        headers.iter().find(|(name, value)| asks_for_missing_feature(name.as_str(), value.as_bytes()))
    {
        return Err(s3_error!(NotImplemented, "what the header {name} asks for is not implemented"));
    }
    // s3s takes a request with a parameter that it does not know for a plain one, which must not change anything.
    let is_missing = |name: &str, value: &str| match name {
        "versionid" => value != "null",
        "partnumber" => method != Method::PUT,
        _ if method.is_safe() => false,
        "x-id" | "uploadid" | "uploads" | "delete" => false,
        _ => {
            !name.starts_with("x-amz-")
                || name.starts_with("x-amz-meta-")
                || name.starts_with("x-amz-copy-source")
                || asks_for_missing_feature(name, value.as_bytes())
        }
    };
    match query(uri).find(|(name, value)| is_missing(&name.to_ascii_lowercase(), value)) {
        Some((name, _)) => Err(s3_error!(NotImplemented, "the parameter {name:?} is not implemented")),
        None => Ok(()),
    }
}
