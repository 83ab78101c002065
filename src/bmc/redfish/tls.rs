//! Which certificate a BMC may show: one signed by a known authority, or the one that is pinned.

use std::{path::Path, sync::Arc};

use ring::digest::{SHA256, digest};
use rustls::{
    ClientConfig, Error, RootCertStore,
    client::{WebPkiServerVerifier, danger::ServerCertVerifier},
    pki_types::{CertificateDer, pem::PemObject},
};

use crate::{
    bmc::Cause,
    model::BmcConfig,
    transport::{client_trusting, provider, system_roots},
};

/// Reads a SHA-256 fingerprint, with or without the colons that OpenSSL prints.
pub fn parse_pin(text: &str) -> Result<[u8; 32], Cause> {
    let digits = text.strip_prefix("sha256:").unwrap_or(text).replace(':', "");
    let pin = hex::decode(digits).ok().and_then(|bytes| bytes.try_into().ok());
    pin.ok_or_else(|| {
        Cause::Config(
            "tls_pin is not a SHA-256 fingerprint; write its 64 hexadecimal digits".into(),
        )
    })
}

pub async fn client_config(config: &BmcConfig) -> Result<Arc<ClientConfig>, Cause> {
    let pin = config.tls_pin.as_deref().map(parse_pin).transpose()?;
    let roots = if pin.is_none() {
        roots(config.tls_ca_file.as_deref()).await?
    } else {
        RootCertStore::empty()
    };
    // This fails only when there are no authorities, and then nothing is trusted.
    let authorities =
        WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build().ok();
    let builder = client_trusting(move |certificate, chain, name, now| {
        let fingerprint = digest(&SHA256, certificate);
        let why = match (pin, &authorities) {
            (Some(pin), _) if pin == fingerprint.as_ref() => return Ok(()),
            (Some(_), _) => "it is not the pinned one".to_owned(),
            (None, Some(known)) => {
                match known.verify_server_cert(certificate, chain, name, &[], now) {
                    Ok(_) => return Ok(()),
                    Err(error) => error.to_string(),
                }
            }
            (None, None) => "no authority is known".to_owned(),
        };
        Err(Error::General(format!(
            "its certificate is not trusted ({why}); if it is the BMC's own, set tls_pin: sha256:{}",
            hex::encode(fingerprint)
        )))
    });
    Ok(builder.map_err(|error| Cause::Other(error.to_string()))?.with_no_client_auth().into())
}

async fn roots(file: Option<&Path>) -> Result<RootCertStore, Cause> {
    let mut roots = RootCertStore::empty();
    if let Some(file) = file {
        let fault = |why: String| {
            Cause::Config(format!("tls_ca_file {}: {why}; check the file", file.display()))
        };
        let pem = tokio::fs::read(file).await.map_err(|error| fault(error.to_string()))?;
        if roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&pem).flatten()).0 == 0 {
            return Err(fault("it holds no PEM certificate".into()));
        }
    } else {
        let system = tokio::task::spawn_blocking(system_roots).await;
        roots.add_parsable_certificates(system.unwrap_or_default());
    }
    Ok(roots)
}
