//! TLS towards the servers of a store: whom to trust, and how to prove who we are.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

use crate::error::{At, Error, Result};

/// With no `ca_file`, the system's authorities are trusted. An `identity` is a certificate and its key. Errors name the
/// `table` of settings.
pub fn config(table: &str, ca_file: Option<&Path>, identity: Option<(&Path, &Path)>) -> Result<Arc<ClientConfig>> {
    let bad = |key: &str, why: &dyn Display| Error::Refused(format!("`{key}` in [{table}]: {why}"));
    let authorities = match ca_file {
        Some(path) => read_pem(path).map_err(|error| bad("caFile", &error))?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = RootCertStore::empty();
    if roots.add_parsable_certificates(authorities).0 == 0 {
        return Err(bad("caFile", &"no authority is trusted; name a file of certificates in PEM form"));
    }
    let builder = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().map_err(|error| bad("tls", &error))?;
    let builder = builder.with_root_certificates(roots);
    let Some((certificate, key)) = identity else { return Ok(Arc::new(builder.with_no_client_auth())) };
    let chain = read_pem::<CertificateDer<'_>>(certificate).map_err(|error| bad("certFile", &error))?;
    let key = read_pem::<PrivateKeyDer<'_>>(key).map_err(|error| bad("keyFile", &error))?.swap_remove(0);
    builder.with_client_auth_cert(chain, key).map(Arc::new).map_err(|error| bad("keyFile", &error))
}

/// At least one item. The parser's own error could quote a line of a key.
fn read_pem<T: PemObject>(path: &Path) -> Result<Vec<T>> {
    let items = T::pem_slice_iter(&std::fs::read(path).at(path)?).collect::<Result<Vec<_>, _>>();
    items.ok().filter(|items| !items.is_empty()).ok_or_else(|| {
        Error::Refused(format!("{} is not a PEM file of that kind; give certificates and keys as PEM", path.display()))
    })
}
