//! A key that signs tokens, of any of the three algorithms.
//!
//! Each of them signs deterministically, ES256 by RFC 6979, so the same claims always give the same
//! token. That is how a retry gets the same bytes though no token is stored.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use p256::{
    ecdsa::{self, signature::Signer},
    pkcs8::{DecodePrivateKey, EncodePrivateKey},
};
use rand::{CryptoRng, Rng};
use ring::{
    digest::{SHA256, digest},
    rand::SystemRandom,
    rsa::PublicKeyComponents,
    signature::{self, Ed25519KeyPair, KeyPair, RsaKeyPair, UnparsedPublicKey},
};
use serde_json::{Value, json};

use crate::model::Algorithm;

const ED25519_SEED_BYTES: usize = 32;
const RSA_BITS: usize = 2048;

enum Pair {
    Ed25519(Ed25519KeyPair),
    /// Not ring's, whose signatures are random.
    P256(ecdsa::SigningKey),
    Rsa(RsaKeyPair),
}

impl Pair {
    fn public_key(&self) -> Vec<u8> {
        match self {
            Self::Ed25519(pair) => pair.public_key().as_ref().into(),
            Self::P256(key) => key.verifying_key().to_encoded_point(false).as_bytes().into(),
            Self::Rsa(pair) => pair.public().as_ref().into(),
        }
    }

    /// The members that RFC 7638 hashes, in its order.
    fn members(&self) -> Vec<(&'static str, String)> {
        let public = self.public_key();
        match self {
            Self::Ed25519(_) => {
                vec![("crv", "Ed25519".into()), ("kty", "OKP".into()), ("x", BASE64.encode(public))]
            }
            Self::P256(_) => {
                let [x, y] = [&public[1..33], &public[33..]].map(|half| BASE64.encode(half));
                vec![("crv", "P-256".into()), ("kty", "EC".into()), ("x", x), ("y", y)]
            }
            Self::Rsa(pair) => {
                let PublicKeyComponents::<Vec<u8>> { n, e } = pair.public().into();
                vec![("e", BASE64.encode(e)), ("kty", "RSA".into()), ("n", BASE64.encode(n))]
            }
        }
    }
}

pub struct SigningKey {
    /// The key's RFC 7638 thumbprint.
    pub id: String,
    pair: Pair,
}

impl SigningKey {
    /// A new key, as it is stored: a seed for Ed25519, and otherwise PKCS #8. RSA takes a while.
    pub fn generate(algorithm: Algorithm, random: &mut (impl Rng + CryptoRng)) -> Option<Vec<u8>> {
        let document = match algorithm {
            Algorithm::EdDsa => return Some(random.r#gen::<[u8; ED25519_SEED_BYTES]>().into()),
            Algorithm::Es256 => p256::SecretKey::random(random).to_pkcs8_der(),
            // This crate's arithmetic is not constant in time, so it makes the key and ring uses it.
            Algorithm::Rs256 => rsa::RsaPrivateKey::new(random, RSA_BITS).ok()?.to_pkcs8_der(),
        };
        Some(document.ok()?.as_bytes().into())
    }

    pub fn from_stored(stored: &[u8]) -> Option<Self> {
        let pair = if stored.len() == ED25519_SEED_BYTES {
            Pair::Ed25519(Ed25519KeyPair::from_seed_unchecked(stored).ok()?)
        } else if let Ok(key) = p256::SecretKey::from_pkcs8_der(stored) {
            Pair::P256(key.into())
        } else {
            Pair::Rsa(RsaKeyPair::from_pkcs8(stored).ok()?)
        };
        let members =
            pair.members().into_iter().map(|(name, value)| format!(r#""{name}":"{value}""#));
        let canonical = format!("{{{}}}", Vec::from_iter(members).join(","));
        Some(Self { id: BASE64.encode(digest(&SHA256, canonical.as_bytes())), pair })
    }

    pub fn algorithm(&self) -> Algorithm {
        match self.pair {
            Pair::Ed25519(_) => Algorithm::EdDsa,
            Pair::P256(_) => Algorithm::Es256,
            Pair::Rsa(_) => Algorithm::Rs256,
        }
    }

    /// The public half, as a JSON Web Key.
    pub fn jwk(&self) -> Value {
        let mut jwk = Value::from_iter(self.pair.members());
        jwk["alg"] = json!(self.algorithm());
        jwk["use"] = "sig".into();
        jwk["kid"] = self.id.as_str().into();
        jwk
    }

    pub(super) fn sign(&self, message: &[u8]) -> Option<Vec<u8>> {
        match &self.pair {
            Pair::Ed25519(pair) => Some(pair.sign(message).as_ref().into()),
            Pair::P256(key) => {
                let signature: ecdsa::Signature = key.try_sign(message).ok()?;
                Some(signature.to_bytes().to_vec())
            }
            Pair::Rsa(pair) => {
                // This padding draws no random bytes.
                let (padding, unused) = (&signature::RSA_PKCS1_SHA256, SystemRandom::new());
                let mut signature = vec![0; pair.public().modulus_len()];
                pair.sign(padding, &unused, message, &mut signature).ok()?;
                Some(signature)
            }
        }
    }

    pub(super) fn has_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        let scheme: &dyn signature::VerificationAlgorithm = match self.pair {
            Pair::Ed25519(_) => &signature::ED25519,
            Pair::P256(_) => &signature::ECDSA_P256_SHA256_FIXED,
            Pair::Rsa(_) => &signature::RSA_PKCS1_2048_8192_SHA256,
        };
        UnparsedPublicKey::new(scheme, self.pair.public_key()).verify(message, signature).is_ok()
    }
}

/// The same key for the same number.
#[cfg(any(test, fuzzing))]
pub fn sample(algorithm: Algorithm, number: u64) -> SigningKey {
    let mut random: rand::rngs::StdRng = rand::SeedableRng::seed_from_u64(number);
    SigningKey::from_stored(&SigningKey::generate(algorithm, &mut random).unwrap()).unwrap()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_key_id_is_the_thumbprint_that_rfc_8037_gives() {
        let seed = BASE64.decode("nWGxne_9WmC6hEr0kuwsxERJxWl7MmkZcDusAxyuf2A").unwrap();
        let id = SigningKey::from_stored(&seed).unwrap().id;
        assert_eq!(id, "kPrK_qmxVWaYVA9wwBF6Iuo3vVzz7TxHCTwXBygrS4k");
    }

    #[test]
    fn es256_gives_the_signature_that_rfc_6979_gives() {
        let scalar = "c9afa9d845ba75166b5c215767b1d6934e50c3db36e89b127b8a622b120f6721";
        let key = p256::SecretKey::from_slice(&hex::decode(scalar).unwrap()).unwrap();
        let key = SigningKey::from_stored(key.to_pkcs8_der().unwrap().as_bytes()).unwrap();
        assert_eq!(
            hex::encode(key.sign(b"sample").unwrap()),
            "efd48b2aacb6a8fd1140dd9cd45e81d69d2c877b56aaf991c34d0ea84eaf3716\
             f7cb1c942d657c41d436c7a1b6e29f65f3e900dbb9aff4064dc4ab2f843acda8"
        );
    }

    #[test]
    fn a_damaged_key_is_none() {
        let stored = SigningKey::generate(Algorithm::Es256, &mut rand::thread_rng()).unwrap();
        for end in [0, 31, 33, stored.len() - 1] {
            assert!(SigningKey::from_stored(&stored[..end]).is_none(), "{end}");
        }
    }
}
