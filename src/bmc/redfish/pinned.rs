//! A pinned certificate. Only its key is read, since older BMCs have one of X.509 version 1, which
//! the usual checks cannot parse.

use rustls::{
    CertificateError, DigitallySignedStruct, Error, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key},
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use x509_parser::{parse_x509_certificate, public_key::PublicKey, x509::SubjectPublicKeyInfo};

/// No signature by a shorter RSA key can be checked.
const LEAST_RSA_BITS: usize = 2048;

#[derive(Debug)]
pub struct Pinned {
    pub fingerprint: [u8; 32],
    pub algorithms: WebPkiSupportedAlgorithms,
}

pub fn fingerprint(certificate: &[u8]) -> ring::digest::Digest {
    ring::digest::digest(&ring::digest::SHA256, certificate)
}

pub fn untrusted(certificate: &[u8], why: &str) -> Error {
    Error::General(format!(
        "its certificate is not trusted ({why}); if it is the BMC's own, set tls_pin: sha256:{}",
        hex::encode(fingerprint(certificate))
    ))
}

fn key(certificate: &[u8]) -> Result<SubjectPublicKeyInfo<'_>, Error> {
    let (_, parsed) =
        parse_x509_certificate(certificate).map_err(|_| CertificateError::BadEncoding)?;
    Ok(parsed.tbs_certificate.subject_pki)
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if fingerprint(certificate).as_ref() != self.fingerprint {
            return Err(untrusted(certificate, "it is not the pinned one"));
        }
        match key(certificate)?.parsed() {
            Ok(PublicKey::RSA(key)) if key.key_size() < LEAST_RSA_BITS => {
                Err(Error::General(format!(
                    "its certificate has an RSA key of fewer than {LEAST_RSA_BITS} bits; give it a new certificate, or use an ipmi:// address"
                )))
            }
            _ => Ok(ServerCertVerified::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = key(certificate)?;
        let schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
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
        let key = key(certificate)?.raw.into();
        verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
