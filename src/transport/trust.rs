//! TLS clients that have their own rule for which certificate a server may show.

use std::{fmt, sync::Arc};

use rustls::{
    ClientConfig, ConfigBuilder, DEFAULT_VERSIONS, DigitallySignedStruct, Error, SignatureScheme,
    SupportedProtocolVersion,
    client::{
        WantsClientCert,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, UnixTime},
};

use super::provider;

type Rule = dyn Fn(&CertificateDer<'_>, &[CertificateDer<'_>], &ServerName<'_>, UnixTime) -> Result<(), Error>
    + Send
    + Sync;
type Builder = ConfigBuilder<ClientConfig, WantsClientCert>;

/// `rule` judges the server's certificate and the rest of its chain. That the server holds the
/// certificate's key is checked in any case.
pub fn client_trusting(
    rule: impl Fn(
        &CertificateDer<'_>,
        &[CertificateDer<'_>],
        &ServerName<'_>,
        UnixTime,
    ) -> Result<(), Error>
    + Send
    + Sync
    + 'static,
) -> Result<Builder, Error> {
    with_rule(DEFAULT_VERSIONS, Box::new(rule))
}

pub(super) fn with_rule(
    versions: &[&'static SupportedProtocolVersion],
    rule: Box<Rule>,
) -> Result<Builder, Error> {
    let verifier = Verifier(rule, provider().signature_verification_algorithms);
    let builder =
        ClientConfig::builder_with_provider(provider()).with_protocol_versions(versions)?;
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)))
}

struct Verifier(Box<Rule>, WebPkiSupportedAlgorithms);

impl fmt::Debug for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Verifier")
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.0(certificate, chain, name, now).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.1)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.1)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.1.supported_schemes()
    }
}
