//! A pinned certificate, of which only the key is read.

use rustls::Error;
use x509_parser::public_key::PublicKey;

use crate::transport::public_key;

/// No signature by a shorter RSA key can be checked.
const LEAST_RSA_BITS: usize = 2048;

fn fingerprint(certificate: &[u8]) -> ring::digest::Digest {
    ring::digest::digest(&ring::digest::SHA256, certificate)
}

/// As `tls_pin` has it.
pub fn pin_of(certificate: &[u8]) -> String {
    format!("sha256:{}", hex::encode(fingerprint(certificate)))
}

pub fn untrusted(certificate: &[u8], why: &str) -> Error {
    Error::General(format!(
        "its certificate is not trusted ({why}); if it is the BMC's own, set tls_pin: {}",
        pin_of(certificate)
    ))
}

pub fn check_pin(certificate: &[u8], pin: [u8; 32]) -> Result<(), Error> {
    if fingerprint(certificate).as_ref() != pin {
        return Err(untrusted(certificate, "it is not the pinned one"));
    }
    check_key(certificate)
}

pub fn check_key(certificate: &[u8]) -> Result<(), Error> {
    match public_key(certificate)?.parsed() {
        Ok(PublicKey::RSA(key)) if key.key_size() < LEAST_RSA_BITS => Err(Error::General(format!(
            "its certificate has an RSA key of fewer than {LEAST_RSA_BITS} bits; give it a new certificate, or use an ipmi:// address"
        ))),
        _ => Ok(()),
    }
}
