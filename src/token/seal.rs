//! Encrypting secrets at rest.

use ring::{
    aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    hkdf::{HKDF_SHA256, Salt},
};

pub struct SealingKey(LessSafeKey);

impl SealingKey {
    pub fn derive(material: &[u8]) -> Option<Self> {
        let secret = Salt::new(HKDF_SHA256, b"rackboot secrets").extract(material);
        let key = secret.expand(&[], &CHACHA20_POLY1305).ok()?;
        Some(Self(LessSafeKey::new(UnboundKey::from(key))))
    }

    /// `place` says whose secret it is, so that one moved to another row does not open. `nonce`
    /// must be random.
    pub fn seal(&self, place: &str, nonce: [u8; NONCE_LEN], value: &[u8]) -> Option<Vec<u8>> {
        let (mut sealed, unique) = (value.to_vec(), Nonce::assume_unique_for_key(nonce));
        self.0.seal_in_place_append_tag(unique, Aad::from(place), &mut sealed).ok()?;
        Some([&nonce[..], &sealed].concat())
    }

    pub fn open(&self, place: &str, sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, rest) = sealed.split_first_chunk()?;
        let (nonce, mut rest) = (Nonce::assume_unique_for_key(*nonce), rest.to_vec());
        Some(self.0.open_in_place(nonce, Aad::from(place), &mut rest).ok()?.to_vec())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_opens_only_whole_in_its_place_and_with_its_key() {
        let [key, other] = [b"one", b"two"].map(|it| SealingKey::derive(it).unwrap());
        let sealed = key.seal("here", [7; NONCE_LEN], b"value").unwrap();
        assert_eq!(key.open("here", &sealed).unwrap(), b"value");
        assert_eq!(key.open("there", &sealed), None);
        assert_eq!(other.open("here", &sealed), None);
        assert!((0..sealed.len()).all(|end| key.open("here", &sealed[..end]).is_none()));
    }
}
