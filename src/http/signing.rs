//! Detached OpenPGP signatures of what we serve.

use std::{fs, path::Path};

use anyhow::{Context, anyhow};
use pgp::{
    composed::{ArmorOptions, Deserializable, DetachedSignature, SignedSecretKey},
    crypto::hash::HashAlgorithm,
    packet::SecretKey,
    ser::Serialize,
    types::Password,
};

pub struct Signer {
    key: SecretKey,
}

impl Signer {
    /// Takes the first primary key of a binary or armoured ring, and unlocks it once.
    pub fn open(path: &Path, passphrase: &str) -> anyhow::Result<Self> {
        let open = || {
            let bytes = fs::read(path)?;
            let ring = SignedSecretKey::from_reader_many(&bytes[..]).ok();
            let first = ring.and_then(|(mut keys, _)| keys.next()?.ok());
            let mut key = first
                .context("it holds no secret key; make it with `gpg --export-secret-keys`")?
                .primary_key;
            key.remove_password(&passphrase.into()).map_err(|_| {
                anyhow!("the passphrase does not unlock it; set RACKBOOT_PASSPHRASE or MATCHBOX_PASSPHRASE")
            })?;
            let signer = Self { key };
            signer.sign(b"", false).context("its primary key cannot sign")?;
            anyhow::Ok(signer)
        };
        open().with_context(|| format!("cannot use the key ring {}", path.display()))
    }

    /// A text signature, as matchbox makes. It blocks.
    pub fn sign(&self, data: &[u8], armoured: bool) -> anyhow::Result<Vec<u8>> {
        let hash = pgp::types::SigningKey::hash_alg(&self.key);
        let hash = if hash.digest_size() > Some(32) { hash } else { HashAlgorithm::Sha256 };
        let signature = DetachedSignature::sign_text_data(
            rand::rngs::OsRng,
            &self.key,
            &Password::empty(),
            hash,
            data,
        )?;
        if armoured {
            Ok(signature.to_armored_string(ArmorOptions::default())?.trim_end().into())
        } else {
            Ok(signature.to_bytes()?)
        }
    }
}
