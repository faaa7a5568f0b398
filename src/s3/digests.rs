//! Checking a body against `Content-MD5` and the `x-amz-checksum-*` of its headers or trailers.

use http::{HeaderMap, HeaderValue};
use md5::{Digest, Md5};
use s3s::checksum::ChecksumHasher;
use s3s::{S3Result, s3_error};

use super::front::text;

const CHECKSUMS: [&str; 5] = [
    "x-amz-checksum-crc32",
    "x-amz-checksum-crc32c",
    "x-amz-checksum-crc64nvme",
    "x-amz-checksum-sha1",
    "x-amz-checksum-sha256",
];

/// The default expects nothing.
#[derive(Default)]
pub struct Digests {
    md5: Md5,
    expected_md5: Option<Vec<u8>>,
    hasher: Box<ChecksumHasher>,
    /// Those that were given as headers. Any other that is being computed must come in a trailer.
    expected: HeaderMap,
}

pub struct Verified {
    pub md5: [u8; 16],
    /// The checksums, as the headers that confirm them.
    pub headers: HeaderMap,
}

impl Digests {
    pub fn expected_by(headers: &HeaderMap) -> S3Result<Self> {
        let decode = |value: &HeaderValue| {
            let md5 = base64_simd::STANDARD.decode_to_vec(value).ok().filter(|md5| md5.len() == 16);
            md5.ok_or_else(|| s3_error!(InvalidDigest, "Content-MD5 is not 16 bytes in base64"))
        };
        let expected_md5 = headers.get("content-md5").or(headers.get("x-amz-checksum-md5")).map(decode).transpose()?;
        Ok(Self { expected_md5, ..Self::of_checksums(headers)? })
    }

    /// Leaves `Content-MD5` aside.
    pub fn of_checksums(headers: &HeaderMap) -> S3Result<Self> {
        let trailer = text(headers, "x-amz-trailer").map(|name| name.trim().to_ascii_lowercase());
        if trailer.as_deref().is_some_and(|name| !CHECKSUMS.contains(&name)) {
            return Err(s3_error!(NotImplemented, "the trailer must be one of {}", CHECKSUMS.join(", ")));
        }
        let mut expected = HeaderMap::new();
        let [crc32, crc32c, crc64nvme, sha1, sha256] = CHECKSUMS.map(|name| {
            headers.get(name).inspect(|value| _ = expected.insert(name, (*value).clone())).is_some()
                || trailer.as_deref() == Some(name)
        });
        let hasher = Box::new(ChecksumHasher {
            crc32: crc32.then(Default::default),
            crc32c: crc32c.then(Default::default),
            crc64nvme: crc64nvme.then(Default::default),
            sha1: sha1.then(Default::default),
            sha256: sha256.then(Default::default),
        });
        Ok(Self { md5: Md5::new(), expected_md5: None, hasher, expected })
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.md5.update(bytes);
        self.hasher.update(bytes);
    }

    pub fn verify(self, trailers: Option<HeaderMap>) -> S3Result<Verified> {
        let md5: [u8; 16] = self.md5.finalize().into();
        if self.expected_md5.is_some_and(|expected| expected != md5) {
            return Err(s3_error!(BadDigest, "the body does not match Content-MD5"));
        }
        let sums = self.hasher.finalize();
        let sums = [
            sums.checksum_crc32,
            sums.checksum_crc32c,
            sums.checksum_crc64nvme,
            sums.checksum_sha1,
            sums.checksum_sha256,
        ];
        let (mut headers, trailers) = (self.expected, trailers.unwrap_or_default());
        for (name, sum) in CHECKSUMS.into_iter().zip(sums).filter_map(|(name, sum)| Some((name, sum?))) {
            let given = Vec::from_iter([&headers, &trailers].into_iter().filter_map(|given| given.get(name).cloned()));
            match given.first() {
                Some(first) if given.iter().all(|value| *value == sum) => headers.insert(name, first.clone()),
                _ => return Err(s3_error!(BadDigest, "the body does not match {name}, or that never came")),
            };
        }
        Ok(Verified { md5, headers })
    }
}
