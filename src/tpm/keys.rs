//! The public areas of a TPM's two keys. Each has one accepted encoding, its template's, so the
//! bytes that are hashed and the key that is used cannot differ.

use ring::digest::{SHA256, digest};
use rsa::{BigUint, RsaPublicKey};

const ALG_SHA256: [u8; 2] = [0x00, 0x0b];
const MODULUS_BYTES: usize = 256;
const COORDINATE_BYTES: usize = 32;

/// Template L-1 of the TCG's EK Credential Profile, up to the modulus.
#[rustfmt::skip]
const ENDORSEMENT: &[u8] = &[
    0x00, 0x01, 0x00, 0x0b, // RSA, named with SHA-256
    // fixedTPM, fixedParent, sensitiveDataOrigin, adminWithPolicy, restricted, decrypt
    0x00, 0x03, 0x00, 0xb2,
    // The digest of PolicySecret(TPM_RH_ENDORSEMENT)
    0x00, 0x20,
    0x83, 0x71, 0x97, 0x67, 0x44, 0x84, 0xb3, 0xf8, 0x1a, 0x90, 0xcc, 0x8d, 0x46, 0xa5, 0xd7, 0x24,
    0xfd, 0x52, 0xd7, 0x6e, 0x06, 0x52, 0x0b, 0x64, 0xf2, 0xa1, 0xda, 0x1b, 0x33, 0x14, 0x69, 0xaa,
    0x00, 0x06, 0x00, 0x80, 0x00, 0x43, // AES-128 in CFB mode
    0x00, 0x10, // no scheme
    0x08, 0x00, 0x00, 0x00, 0x00, 0x00, // 2048 bits, and the default exponent
    0x01, 0x00, // the length of the modulus
];

/// A restricted signing key, up to its point. A TPM makes one on a curve in a moment.
#[rustfmt::skip]
const ATTESTATION: &[u8] = &[
    0x00, 0x23, 0x00, 0x0b, // ECC, named with SHA-256
    // fixedTPM, fixedParent, sensitiveDataOrigin, userWithAuth, noDA, restricted, sign
    0x00, 0x05, 0x04, 0x72,
    0x00, 0x00, // no policy
    0x00, 0x10, // no cipher
    0x00, 0x18, 0x00, 0x0b, // ECDSA with SHA-256
    0x00, 0x03, // NIST P-256
    0x00, 0x10, // no KDF
];

/// The key that a TPM derives from the seed that it was made with.
#[derive(Clone, Debug)]
pub struct EndorsementKey {
    area: Vec<u8>,
    pub(super) rsa: RsaPublicKey,
}

impl EndorsementKey {
    pub(super) fn template() -> Vec<u8> {
        [ENDORSEMENT, &[0; MODULUS_BYTES]].concat()
    }

    /// From a TPMT_PUBLIC.
    pub fn parse(area: &[u8]) -> Option<Self> {
        let modulus = area.strip_prefix(ENDORSEMENT)?;
        if modulus.len() != MODULUS_BYTES || modulus[0] < 0x80 {
            return None;
        }
        let rsa = RsaPublicKey::new(BigUint::from_bytes_be(modulus), 65537u32.into()).ok()?;
        Some(Self { area: area.into(), rsa })
    }

    pub fn area(&self) -> &[u8] {
        &self.area
    }

    /// The SHA-256 of its public area, which `tpm2_readpublic` shows as its name, after `000b`.
    pub fn fingerprint(&self) -> String {
        hex::encode(digest(&SHA256, &self.area))
    }
}

/// A key that the TPM has just made, and to which a challenge is tied.
#[derive(Clone, Debug)]
pub struct AttestationKey(Vec<u8>);

impl AttestationKey {
    pub(super) fn template() -> Vec<u8> {
        [ATTESTATION, &[0; 4]].concat()
    }

    /// From a TPMT_PUBLIC.
    pub fn parse(area: &[u8]) -> Option<Self> {
        let rest = after_coordinate(after_coordinate(area.strip_prefix(ATTESTATION)?)?)?;
        rest.is_empty().then(|| Self(area.into()))
    }

    pub fn area(&self) -> &[u8] {
        &self.0
    }

    /// Computed from the area whose attributes were checked, and never taken from the agent.
    pub(super) fn name(&self) -> Vec<u8> {
        [&ALG_SHA256, digest(&SHA256, &self.0).as_ref()].concat()
    }
}

/// Early TPMs leave out a coordinate's leading zeros.
fn after_coordinate(bytes: &[u8]) -> Option<&[u8]> {
    let (length, rest) = bytes.split_first_chunk()?;
    let length = usize::from(u16::from_be_bytes(*length));
    rest.get(length..).filter(|_| (1..=COORDINATE_BYTES).contains(&length))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tpm::fuzz::{attestation_area, endorsement_area};

    #[test]
    fn no_bit_of_a_template_may_differ_and_nothing_may_follow_a_key() {
        type Accepts = fn(&[u8]) -> bool;
        let kinds: [(_, _, Accepts); 2] = [
            (endorsement_area(), ENDORSEMENT, |area| EndorsementKey::parse(area).is_some()),
            (attestation_area(), ATTESTATION, |area| AttestationKey::parse(area).is_some()),
        ];
        for (area, template, accepts) in kinds {
            assert!(accepts(&area));
            for bit in 0..template.len() * 8 {
                let mut other = area.clone();
                other[bit / 8] ^= 1 << (bit % 8);
                assert!(!accepts(&other), "bit {bit}");
            }
            assert!((0..area.len()).all(|length| !accepts(&area[..length])));
            assert!(!accepts(&[&area[..], &[0]].concat()));
        }
    }

    #[test]
    fn a_modulus_that_is_short_or_even_is_no_key() {
        for (first, last) in [(0x00, 0x01), (0x7f, 0x01), (0xc0, 0x02)] {
            let area = [ENDORSEMENT, &[first], &[7; MODULUS_BYTES - 2], &[last]].concat();
            assert!(EndorsementKey::parse(&area).is_none(), "{first} {last}");
        }
    }
}
