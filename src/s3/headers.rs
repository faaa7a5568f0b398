//! The headers that are kept with an object, as the `name: value` lines of one extended attribute.

use http::header::{CONTENT_ENCODING, HeaderMap, HeaderName, HeaderValue};
use s3s::{S3Result, s3_error};

use crate::error::Result;
use crate::filer::rows::Ino;
use crate::filer::{Node, Txn, XattrMode};

const ATTRIBUTE: &[u8] = b"user.s3.headers";
const STANDARD: [&str; 6] =
    ["content-type", "content-encoding", "content-language", "content-disposition", "cache-control", "expires"];
const USER_PREFIX: &str = "x-amz-meta-";
const MAX_USER_BYTES: usize = 2 << 10;

#[derive(Debug, Clone, Default)]
pub struct Kept(Vec<u8>);

pub fn is_standard(name: &HeaderName) -> bool {
    STANDARD.contains(&name.as_str())
}

fn is_kept(name: &HeaderName) -> bool {
    is_standard(name) || name.as_str().starts_with(USER_PREFIX)
}

impl Kept {
    pub fn from_request(headers: &HeaderMap) -> S3Result<Self> {
        let (mut lines, mut user_bytes) = (Vec::new(), 0);
        for (name, value) in headers.iter().filter(|(name, _)| is_kept(name)) {
            let mut value = value.as_bytes().to_vec();
            if name == CONTENT_ENCODING {
                // That one tells how the body travelled, not what the object is.
                let codings = value.split(|&byte| byte == b',').filter(|coding| coding.trim_ascii() != b"aws-chunked");
                value = Vec::from_iter(codings).join(&b',');
                if value.is_empty() {
                    continue;
                }
            }
            user_bytes += name.as_str().strip_prefix(USER_PREFIX).map_or(0, |name| name.len() + value.len());
            lines.extend([name.as_str().as_bytes(), b": ", value.trim_ascii(), b"\n"].concat());
        }
        if user_bytes > MAX_USER_BYTES {
            return Err(s3_error!(MetadataTooLarge, "the x-amz-meta- headers come to over 2 KiB"));
        }
        Ok(Self(lines))
    }

    pub fn read(txn: &mut Txn<'_>, node: &Node) -> Result<Self> {
        Ok(Self(txn.xattr(node, ATTRIBUTE)?.unwrap_or_default()))
    }

    pub fn write(&self, txn: &mut Txn<'_>, node: &Node) -> Result<()> {
        if !self.0.is_empty() || node.has_xattr(ATTRIBUTE) {
            txn.set_xattr(node.ino, ATTRIBUTE, Some(&self.0[..]).filter(|lines| !lines.is_empty()), XattrMode::Any)?;
        }
        Ok(())
    }

    pub fn clear(txn: &mut Txn<'_>, ino: Ino) -> Result<()> {
        let node = txn.node(ino)?;
        Self::default().write(txn, &node)
    }

    /// Anyone on a mount can set the attribute, so lines that a request could not have stored are left out.
    pub fn to_response(&self) -> HeaderMap {
        let parse = |line: &[u8]| {
            let (name, value) = line.split_at(line.iter().position(|&byte| byte == b':')?);
            let name = HeaderName::from_bytes(name).ok().filter(is_kept)?;
            Some((name, HeaderValue::from_bytes(value[1..].trim_ascii()).ok()?))
        };
        self.0.split(|&byte| byte == b'\n').filter_map(parse).collect()
    }
}
