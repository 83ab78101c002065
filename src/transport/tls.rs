//! TLS for listeners, from files that may be replaced while the server runs.

use std::{fs, io, os::unix::fs::MetadataExt, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, anyhow, ensure};
use parking_lot::Mutex;
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use super::{Identity, expired::EvenIfExpired};

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// With these roots, every client must show a certificate.
    pub client_roots: Option<PathBuf>,
}

/// Changes when one of the files does.
type Stamp = Vec<Option<(u64, i64, i64)>>;

impl TlsFiles {
    fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.certificate, &self.key].into_iter().chain(&self.client_roots)
    }

    fn stamp(&self) -> Stamp {
        let stamp =
            |path| fs::metadata(path).ok().map(|it| (it.ino(), it.ctime(), it.ctime_nsec()));
        self.paths().map(stamp).collect()
    }

    fn load(&self) -> anyhow::Result<Arc<ServerConfig>> {
        let read = |path: &PathBuf| {
            fs::read(path).with_context(|| format!("cannot read {}", path.display()))
        };
        let (certificate, key) = (read(&self.certificate)?, read(&self.key)?);
        let roots = self.client_roots.as_ref().map(read).transpose()?;
        configure(&certificate, &key, roots.as_deref()).with_context(|| {
            let paths: Vec<_> = self.paths().map(|path| path.display().to_string()).collect();
            format!("cannot set up TLS from {}", paths.join(", "))
        })
    }
}

pub struct TlsServer {
    files: Option<TlsFiles>,
    current: Mutex<(Stamp, Arc<ServerConfig>)>,
}

impl TlsServer {
    pub fn from_files(files: TlsFiles) -> anyhow::Result<Self> {
        Ok(Self { current: Mutex::new((files.stamp(), files.load()?)), files: Some(files) })
    }

    /// Requires of every client a certificate from `authority`.
    pub fn from_identity(identity: &Identity, authority: &str) -> anyhow::Result<Self> {
        let (certificate, key) =
            (identity.certificate.as_bytes(), identity.key.expose().as_bytes());
        let config = configure(certificate, key, Some(authority.as_bytes()))?;
        Ok(Self::fixed(config))
    }

    pub(super) fn fixed(config: Arc<ServerConfig>) -> Self {
        Self { files: None, current: Mutex::new((Stamp::new(), config)) }
    }

    pub async fn accept(&self, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        timeout(HANDSHAKE_TIME, TlsAcceptor::from(self.config()).accept(stream)).await?
    }

    fn config(&self) -> Arc<ServerConfig> {
        let mut current = self.current.lock();
        if let Some(files) = &self.files
            && let stamp = files.stamp()
            && stamp != current.0
        {
            current.0 = stamp;
            match files.load() {
                Ok(config) => {
                    tracing::info!("reloaded {}", files.certificate.display());
                    current.1 = config;
                }
                // Between the writing of a certificate and of its key, the two do not match.
                Err(error) => tracing::error!("{error:#}; the earlier certificate stays in use"),
            }
        }
        current.1.clone()
    }
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds with cc alone")]
pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// The authorities that this host trusts, or those that `SSL_CERT_FILE` and `SSL_CERT_DIR` name.
/// It reads them each time, and blocks.
pub fn system_roots() -> Vec<CertificateDer<'static>> {
    let found = rustls_native_certs::load_native_certs();
    if let Some(error) = found.errors.first().filter(|_| found.certs.is_empty()) {
        tracing::warn!("no certificate authority is trusted: {error}");
    }
    found.certs
}

fn certificates(pem: &[u8], what: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let all: Vec<_> = CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>()?;
    ensure!(!all.is_empty(), "the {what} file holds no PEM certificate");
    Ok(all)
}

fn configure(
    certificate: &[u8],
    key: &[u8],
    client_roots: Option<&[u8]>,
) -> anyhow::Result<Arc<ServerConfig>> {
    let builder =
        ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let builder = match client_roots {
        None => builder.with_no_client_auth(),
        Some(pem) => {
            let mut roots = RootCertStore::empty();
            certificates(pem, "CA")?.into_iter().try_for_each(|root| roots.add(root))?;
            let verifier =
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).build()?;
            builder.with_client_cert_verifier(Arc::new(EvenIfExpired(verifier)))
        }
    };
    let key = PrivateKeyDer::from_pem_slice(key)
        .map_err(|_| anyhow!("the key file holds no unencrypted PEM key"))?;
    let mut config = builder.with_single_cert(certificates(certificate, "certificate")?, key)?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config))
}
