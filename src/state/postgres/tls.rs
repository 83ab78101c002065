//! TLS to PostgreSQL, with libpq's meaning of each `sslmode`.

use std::{fs, path::Path, sync::Arc};

use anyhow::{Context, ensure};
use rustls::{
    CertificateError, RootCertStore,
    client::{verify_server_cert_signed_by_trust_anchor, verify_server_name},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::ParsedCertificate,
    sign::{CertifiedKey, SingleCertAndKey},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{
    libpq,
    url::{Tls, Verify},
};
use crate::transport::{client_trusting, provider, system_roots};

fn certificates(file: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let pem = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    let all: Vec<_> = CertificateDer::pem_slice_iter(&pem).flatten().collect();
    ensure!(!all.is_empty(), "{} holds no PEM certificate", file.display());
    Ok(all)
}

/// It reads the files each time, so that they can be renewed while the server runs.
pub fn connector(tls: &Tls) -> anyhow::Result<MakeRustlsConnect> {
    let (mut roots, verify) = (RootCertStore::empty(), tls.verify);
    let trusted = match &tls.roots {
        _ if verify == Verify::Nothing => Vec::new(),
        Some(file) => certificates(file)?,
        None => system_roots(),
    };
    roots.add_parsable_certificates(trusted.iter().cloned());
    let algorithms = provider().signature_verification_algorithms.all;
    let builder = client_trusting(move |certificate, chain, name, now| {
        if verify == Verify::Nothing {
            return Ok(());
        }
        let parsed = ParsedCertificate::try_from(certificate);
        let verdict = match &parsed {
            Ok(parsed) => {
                verify_server_cert_signed_by_trust_anchor(parsed, &roots, chain, now, algorithms)
            }
            Err(_) => Err(CertificateError::UnknownIssuer.into()),
        };
        if verdict.is_err() && !libpq::is_trusted(certificate, chain, &trusted, now) {
            return verdict;
        }
        match parsed {
            _ if verify == Verify::Authority || libpq::names_host(certificate, name) => Ok(()),
            Ok(parsed) => verify_server_name(&parsed, name),
            Err(_) => Err(CertificateError::NotValidForName.into()),
        }
    })?;
    let config = match tls.certificate.as_ref().zip(tls.key.as_ref()) {
        None => builder.with_no_client_auth(),
        Some((certificate, key)) => {
            let private = PrivateKeyDer::from_pem_file(key).ok();
            let private = private.with_context(|| {
                format!("cannot read an unencrypted key from {}", key.display())
            })?;
            // The usual way parses the certificate, and refuses one of version 1.
            let signer = provider().key_provider.load_private_key(private)?;
            let own = SingleCertAndKey::from(CertifiedKey::new(certificates(certificate)?, signer));
            builder.with_client_cert_resolver(Arc::new(own))
        }
    };
    Ok(MakeRustlsConnect::new(config))
}
