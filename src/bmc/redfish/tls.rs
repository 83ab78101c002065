//! Which certificate a BMC may show: one signed by a known authority, or the one that is pinned.

use std::{path::Path, sync::Arc};

use ring::digest::{SHA256, digest};
use rustls::{
    ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
};

use crate::{
    bmc::Cause,
    model::BmcConfig,
    transport::{SYSTEM_BUNDLES, provider},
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
    let provider = provider();
    let pin = config.tls_pin.as_deref().map(parse_pin).transpose()?;
    let roots = if pin.is_none() {
        roots(config.tls_ca_file.as_deref()).await?
    } else {
        RootCertStore::empty()
    };
    // This fails only when there are no authorities, and then nothing is trusted.
    let authorities =
        WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build().ok();
    let verifier =
        Verifier { pin, authorities, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| Cause::Other(error.to_string()))?;
    Ok(builder
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth()
        .into())
}

async fn roots(file: Option<&Path>) -> Result<RootCertStore, Cause> {
    let mut roots = RootCertStore::empty();
    let mut add = |pem: Vec<u8>| {
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&pem).flatten()).0
    };
    if let Some(file) = file {
        let fault = |why: String| {
            Cause::Config(format!("tls_ca_file {}: {why}; check the file", file.display()))
        };
        if add(tokio::fs::read(file).await.map_err(|error| fault(error.to_string()))?) == 0 {
            return Err(fault("it holds no PEM certificate".into()));
        }
    } else {
        for bundle in SYSTEM_BUNDLES {
            add(tokio::fs::read(bundle).await.unwrap_or_default());
        }
    }
    Ok(roots)
}

#[derive(Debug)]
struct Verifier {
    pin: Option<[u8; 32]>,
    authorities: Option<Arc<WebPkiServerVerifier>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let fingerprint = digest(&SHA256, certificate);
        let why = match (self.pin, &self.authorities) {
            (Some(pin), _) if pin == fingerprint.as_ref() => {
                return Ok(ServerCertVerified::assertion());
            }
            (Some(_), _) => "it is not the pinned one".to_owned(),
            (None, Some(known)) => {
                match known.verify_server_cert(certificate, intermediates, name, ocsp, now) {
                    Ok(verified) => return Ok(verified),
                    Err(error) => error.to_string(),
                }
            }
            (None, None) => "no authority is known".to_owned(),
        };
        Err(Error::General(format!(
            "its certificate is not trusted ({why}); if it is the BMC's own, set tls_pin: sha256:{}",
            hex::encode(fingerprint)
        )))
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
