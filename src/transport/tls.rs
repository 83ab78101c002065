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

use super::{Authority, LiveAuthority, expired::EvenIfExpired};
use crate::model::Timestamp;

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// A certificate of the server's own authority is made anew this often.
const REISSUE_SECONDS: i64 = 30 * 24 * 3600;

pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// With these roots, every client must show a certificate.
    pub client_roots: Option<PathBuf>,
}

impl TlsFiles {
    fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.certificate, &self.key].into_iter().chain(&self.client_roots)
    }

    fn stamp(&self) -> String {
        let stamp =
            |path| fs::metadata(path).ok().map(|it| (it.ino(), it.ctime(), it.ctime_nsec()));
        format!("{:?}", Vec::from_iter(self.paths().map(stamp)))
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

type Source<T> = Box<dyn Fn() -> T + Send + Sync>;

pub struct TlsServer {
    name: String,
    /// Changes when `load` would give something else.
    stamp: Source<String>,
    load: Source<anyhow::Result<Arc<ServerConfig>>>,
    current: Mutex<(String, Arc<ServerConfig>)>,
}

impl TlsServer {
    fn new(
        name: String,
        stamp: Source<String>,
        load: Source<anyhow::Result<Arc<ServerConfig>>>,
    ) -> anyhow::Result<Self> {
        Ok(Self { current: Mutex::new((stamp(), load()?)), name, stamp, load })
    }

    pub fn from_files(files: TlsFiles) -> anyhow::Result<Self> {
        let (name, files) = (files.certificate.display().to_string(), Arc::new(files));
        let watched = files.clone();
        Self::new(name, Box::new(move || watched.stamp()), Box::new(move || files.load()))
    }

    /// With a certificate for `names`. If `is_mutual`, every client must show one from `authority`.
    pub fn from_authority(
        authority: &LiveAuthority,
        names: Vec<String>,
        is_mutual: bool,
    ) -> anyhow::Result<Self> {
        Self::following(authority, move |authority| {
            let (identity, roots) = (authority.issue_server(names.clone())?, authority.roots());
            let (certificate, key) =
                (identity.certificate.as_bytes(), identity.key.expose().as_bytes());
            configure(certificate, key, is_mutual.then_some(roots.as_bytes()))
        })
    }

    pub(super) fn following(
        authority: &LiveAuthority,
        configure: impl Fn(&Authority) -> anyhow::Result<Arc<ServerConfig>> + Send + Sync + 'static,
    ) -> anyhow::Result<Self> {
        let (watched, authority) = (authority.clone(), authority.clone());
        let stamp = move || {
            format!("{} {}", Timestamp::now().seconds() / REISSUE_SECONDS, watched.load().roots())
        };
        Self::new(
            "the server's own certificate".into(),
            Box::new(stamp),
            Box::new(move || configure(&authority.load())),
        )
    }

    pub async fn accept(&self, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        timeout(HANDSHAKE_TIME, TlsAcceptor::from(self.config()).accept(stream)).await?
    }

    fn config(&self) -> Arc<ServerConfig> {
        let mut current = self.current.lock();
        let stamp = (self.stamp)();
        if stamp != current.0 {
            current.0 = stamp;
            match (self.load)() {
                Ok(config) => {
                    tracing::info!("reloaded {}", self.name);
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
