//! TLS towards a server, with the host's root certificates.

use crate::Host;
use prx_core::blocking::run_on_thread;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

/// Set only by a load without errors, so that a transient one such as `EMFILE` does not last.
static HOST_ROOTS: OnceLock<RootCertStore> = OnceLock::new();

/// The host's root certificates, and the first error in loading them.
fn load_host_roots() -> (RootCertStore, Option<String>) {
    let loaded = rustls_native_certs::load_native_certs();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(loaded.certs);
    match loaded.errors.first() {
        Some(error) => (roots, Some(error.to_string())),
        None => (HOST_ROOTS.get_or_init(|| roots).clone(), None),
    }
}

/// A file of certificates that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("cannot use {path:?} as ca_file: {cause}; name a file of PEM certificates")]
pub struct BadCaFile {
    /// The file.
    pub path: PathBuf,
    /// What is wrong with it.
    pub cause: String,
}

/// Reads a file of one or more PEM certificates.
pub fn read_ca_file(path: &Path) -> Result<Vec<CertificateDer<'static>>, BadCaFile> {
    let bad = |cause: &dyn std::fmt::Display| BadCaFile { path: path.into(), cause: cause.to_string() };
    let text = std::fs::read_to_string(path).map_err(|error| bad(&error))?;
    let certificates = CertificateDer::pem_slice_iter(text.trim_start_matches('\u{feff}').as_bytes());
    let certificates = certificates.collect::<Result<Vec<_>, _>>().map_err(|error| bad(&error))?;
    if certificates.is_empty() { Err(bad(&"it holds no certificate")) } else { Ok(certificates) }
}

pub(crate) async fn handshake<S: AsyncRead + AsyncWrite + Unpin>(
    stream: S,
    host: &Host,
    extra_roots: &[CertificateDer<'static>],
) -> io::Result<TlsStream<S>> {
    let (mut roots, load_error) = match HOST_ROOTS.get() {
        Some(roots) => (roots.clone(), None),
        None => run_on_thread("load the root certificates", load_host_roots).await?,
    };
    roots.add_parsable_certificates(extra_roots.iter().cloned());
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but is far lighter to build than aws-lc")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let name = match host {
        Host::Name(name) => ServerName::try_from(name.clone()).map_err(io::Error::other)?,
        Host::Address(address) => ServerName::from(*address),
    };
    TlsConnector::from(Arc::new(config)).connect(name, stream).await.map_err(|error| match load_error {
        Some(cause) => io::Error::other(format!("{error} (not all of the host's root certificates loaded: {cause})")),
        None => error,
    })
}
