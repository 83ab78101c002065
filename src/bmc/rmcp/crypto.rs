//! Cipher suites and the keys of one login (sections 13.28 to 13.32).

use aes::{
    Aes128,
    cipher::{BlockModeDecrypt, BlockModeEncrypt, KeyIvInit, block_padding::NoPadding},
};
use ring::hmac;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Suite {
    pub id: u8,
    /// The authentication, integrity and confidentiality algorithms, as numbered on the wire.
    pub(super) algorithms: [u8; 3],
}

impl Suite {
    /// What is tried unasked, best first. Both sign and encrypt.
    pub const DEFAULTS: [Self; 2] =
        [Self { id: 17, algorithms: [3, 4, 1] }, Self { id: 3, algorithms: [1, 1, 1] }];

    pub fn from_id(id: u8) -> Result<Self, String> {
        let algorithms = match id {
            0 => [0, 0, 0],
            1 => [1, 0, 0],
            2 => [1, 1, 0],
            3 => [1, 1, 1],
            15 => [3, 0, 0],
            16 => [3, 4, 0],
            17 => [3, 4, 1],
            _ => {
                return Err(format!(
                    "cipher suite {id} is not supported; use 17, 3, 16, 15, 2, 1 or 0"
                ));
            }
        };
        Ok(Self { id, algorithms })
    }

    pub fn signs(self) -> bool {
        self.algorithms[1] != 0
    }

    pub fn encrypts(self) -> bool {
        self.algorithms[2] != 0
    }

    /// The suite's keyed hash. It is empty for suite 0.
    pub(super) fn mac(self, key: &[u8], parts: &[&[u8]]) -> Vec<u8> {
        let algorithm = match self.algorithms[0] {
            0 => return Vec::new(),
            1 => hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY,
            _ => hmac::HMAC_SHA256,
        };
        hmac::sign(&hmac::Key::new(algorithm, key), &parts.concat()).as_ref().to_vec()
    }

    /// How much of the hash a packet's signature, and the last handshake message, carry.
    pub(super) fn short_mac_len(self) -> usize {
        match self.algorithms[0] {
            0 => 0,
            1 => 12,
            _ => 16,
        }
    }
}

#[derive(Clone)]
pub struct Keys {
    pub suite: Suite,
    signing: Vec<u8>,
    cipher: [u8; 16],
}

impl Keys {
    pub fn derive(suite: Suite, integrity_key: &[u8]) -> Self {
        // The constants stay 20 bytes long under SHA-256 too.
        let second = suite.mac(integrity_key, &[&[2; 20]]);
        let cipher = second.first_chunk().copied().unwrap_or_default();
        Self { suite, signing: suite.mac(integrity_key, &[&[1; 20]]), cipher }
    }

    pub fn sign(&self, bytes: &[u8]) -> Vec<u8> {
        let mut mac = self.suite.mac(&self.signing, &[bytes]);
        mac.truncate(self.suite.short_mac_len());
        mac
    }

    pub fn encrypt(&self, iv: [u8; 16], plain: &[u8]) -> Vec<u8> {
        let pad = 15 - (plain.len() % 16) as u8;
        let mut body: Vec<u8> = plain.iter().copied().chain(1..=pad).chain([pad]).collect();
        let length = body.len();
        cbc::Encryptor::<Aes128>::new(&self.cipher.into(), &iv.into())
            .encrypt_padded::<NoPadding>(&mut body, length)
            .expect("the body was padded to whole blocks");
        [&iv[..], &body].concat()
    }

    pub fn decrypt(&self, payload: &[u8]) -> Option<Vec<u8>> {
        let (iv, body) = payload.split_first_chunk::<16>()?;
        let mut body = body.to_vec();
        cbc::Decryptor::<Aes128>::new(&self.cipher.into(), &(*iv).into())
            .decrypt_padded::<NoPadding>(&mut body)
            .ok()?;
        let pad = body.pop()?;
        body.truncate(body.len().checked_sub(pad.into())?);
        Some(body)
    }
}

/// Compares without stopping at the first difference, so that timing says nothing of a signature.
pub fn same(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len() && a.iter().zip(b).fold(0, |sum, (x, y)| sum | (x ^ y)) == 0
}
