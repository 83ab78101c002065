//! TPM2_MakeCredential in software: a secret that only one TPM can recover, and only while it
//! holds one attestation key.

use aes::{Aes128, cipher::KeyIvInit};
use rand::{CryptoRng, RngCore};
use ring::hmac::{self, HMAC_SHA256, Key};
use rsa::Oaep;

use super::{AttestationKey, EndorsementKey};

/// The two arguments of TPM2_ActivateCredential, each without its length.
pub struct Challenge {
    pub credential_blob: Vec<u8>,
    pub encrypted_seed: Vec<u8>,
}

fn with_length(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u16).to_be_bytes(), bytes].concat()
}

/// KDFa, for no more than one block of SHA-256.
fn derive<const BYTES: usize>(seed: &[u8], label: &str, context: &[u8]) -> [u8; BYTES] {
    let (counter, bits) = (1u32.to_be_bytes(), (BYTES as u32 * 8).to_be_bytes());
    let input = [&counter, label.as_bytes(), &[0], context, &bits].concat();
    let block = hmac::sign(&Key::new(HMAC_SHA256, seed), &input);
    std::array::from_fn(|index| block.as_ref()[index])
}

impl Challenge {
    pub fn new(
        (endorsement, attestation): (&EndorsementKey, &AttestationKey),
        secret: &[u8; 32],
        random: &mut (impl RngCore + CryptoRng),
    ) -> Result<Self, rsa::Error> {
        let (mut seed, name) = ([0; 32], attestation.name());
        random.fill_bytes(&mut seed);
        let padding = Oaep::new_with_label::<sha2::Sha256, _>("IDENTITY\0");
        let encrypted_seed = endorsement.rsa.encrypt(random, padding, &seed)?;

        let (mut sealed, key) = (with_length(secret), derive::<16>(&seed, "STORAGE", &name));
        cfb_mode::Encryptor::<Aes128>::new(&key.into(), &[0; 16].into()).encrypt(&mut sealed);
        let key = Key::new(HMAC_SHA256, &derive::<32>(&seed, "INTEGRITY", &[]));
        let tag = hmac::sign(&key, &[&sealed[..], &name].concat());
        Ok(Self { credential_blob: [with_length(tag.as_ref()), sealed].concat(), encrypted_seed })
    }
}

/// The start of a machine that a proof is for, and the fingerprint of its agent's key.
type Claimant<'a> = (&'a str, &'a str);

fn statement((kernel_boot, fingerprint): Claimant<'_>) -> Vec<u8> {
    format!("{fingerprint} {kernel_boot}").into()
}

/// Shows that `secret` was recovered.
pub fn proof(secret: &[u8], claimant: Claimant<'_>) -> Vec<u8> {
    hmac::sign(&Key::new(HMAC_SHA256, secret), &statement(claimant)).as_ref().into()
}

pub fn is_proof(offered: &[u8], secret: &[u8], claimant: Claimant<'_>) -> bool {
    hmac::verify(&Key::new(HMAC_SHA256, secret), &statement(claimant), offered).is_ok()
}
