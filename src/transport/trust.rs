//! TLS clients that have their own rule for which certificate a server may show.
//!
//! The handshake reads only the certificate's key, since older BMCs and PostgreSQL's own recipe have
//! certificates of X.509 version 1, which the usual checks cannot parse.

use std::{fmt, sync::Arc};

use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DEFAULT_VERSIONS, DigitallySignedStruct, Error,
    SignatureScheme, SupportedProtocolVersion,
    client::{
        WantsClientCert,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key},
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use x509_parser::{parse_x509_certificate, x509::SubjectPublicKeyInfo};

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

pub fn public_key(certificate: &[u8]) -> Result<SubjectPublicKeyInfo<'_>, Error> {
    let (_, parsed) =
        parse_x509_certificate(certificate).map_err(|_| CertificateError::BadEncoding)?;
    Ok(parsed.tbs_certificate.subject_pki)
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
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(certificate)?;
        let schemes = self.1.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        // Under TLS 1.2, a scheme does not name the key's curve.
        let is_valid = schemes.flat_map(|(_, algorithms)| *algorithms).any(|algorithm| {
            let key = &key.subject_public_key.data;
            algorithm.verify_signature(key, message, signed.signature()).is_ok()
        });
        is_valid
            .then(HandshakeSignatureValid::assertion)
            .ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(certificate)?.raw.into();
        verify_tls13_signature_with_raw_key(message, &key, signed, &self.1)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.1.supported_schemes()
    }
}
