//! Whether a key of a keyring made a signature, and was fit to.

use std::io::{self, Read};

use jiff::Timestamp;
use pgp::{
    armor::Dearmor,
    crypto::hash::HashAlgorithm,
    packet::{Packet, PacketParser, PublicKey, PublicSubkey, Signature, SignatureType, UserId},
    ser::Serialize,
    types::{ExpirationDuration, KeyDetails, PublicParams, Tag, VerifyingKey},
};

/// Each may cost a pass over a large file.
const MOST_SIGNATURES: usize = 16;
const MOST_PACKETS: usize = 20_000;
const LEAST_RSA_BYTES: usize = 2048 / 8;
const LEAST_DIGEST_BYTES: usize = 224 / 8;

/// Why one signature does not count. A key is named by its fingerprint.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("it is signed by the unknown key {0}")]
    UnknownKey(String),
    #[error("it is not what the key {0} signed")]
    Mismatch(String),
    #[error("its key {0} is revoked")]
    RevokedKey(String),
    #[error("its key {0} expired on {date}", date = .1.strftime("%F"))]
    ExpiredKey(String, Timestamp),
    #[error("its signature expired on {}", .0.strftime("%F"))]
    ExpiredSignature(Timestamp),
    #[error("its key {0} is not certified for signing")]
    NotForSigning(String),
    #[error("its key {0} is too weak")]
    WeakKey(String),
    #[error("its signature uses the weak digest {0}")]
    WeakDigest(HashAlgorithm),
    #[error("it cannot be read: {0}")]
    Unreadable(#[from] io::Error),
}

/// A signature that counts.
#[derive(Clone)]
pub struct Signed {
    /// The fingerprint of the primary key.
    pub key: String,
    pub at: Timestamp,
}

/// The packets of a binary file, or of each armoured block of a text. What cannot be read is left out.
fn packets(bytes: &[u8]) -> Vec<Packet> {
    let parse =
        |binary: &[u8]| Vec::from_iter(PacketParser::new(binary).take(MOST_PACKETS).flatten());
    if bytes.first().is_some_and(|tag| tag & 0x80 != 0) {
        return parse(bytes);
    }
    let (text, mut binary) = (String::from_utf8_lossy(bytes), Vec::new());
    for block in text.split("-----BEGIN PGP ").skip(1) {
        let (block, before) = (format!("-----BEGIN PGP {block}"), binary.len());
        if Dearmor::new(block.as_bytes()).read_to_end(&mut binary).is_err() {
            binary.truncate(before);
        }
    }
    parse(&binary)
}

pub fn detached_signatures(bytes: &[u8]) -> Vec<Signature> {
    packets(bytes).into_iter().filter_map(|packet| packet.try_into().ok()).collect()
}

/// Only its signature ties a packet to a primary key, never its place in a file. So two copies of a
/// key merge, and a revocation in either counts.
#[derive(Default)]
pub struct Keyring {
    primaries: Vec<PublicKey>,
    direct: Vec<Signature>,
    certifications: Vec<(UserId, Signature)>,
    bindings: Vec<(PublicSubkey, Signature)>,
}

impl Keyring {
    /// Adds the keys whose fingerprints are `wanted`, and returns how many there were.
    pub fn add(&mut self, bytes: &[u8], wanted: impl Fn(&str) -> bool) -> usize {
        let (mut user, mut subkey, mut count) = (None, None, 0);
        for packet in packets(bytes) {
            match packet {
                Packet::PublicKey(key) if wanted(&fingerprint(&key)) => {
                    count += 1;
                    if !self.primaries.contains(&key) {
                        self.primaries.push(key);
                    }
                }
                Packet::UserId(id) => user = Some(id),
                Packet::PublicSubkey(key) => subkey = Some(key),
                Packet::Signature(signature) => match signature.typ() {
                    Some(SignatureType::Key | SignatureType::KeyRevocation) => {
                        self.direct.push(signature);
                    }
                    Some(SignatureType::SubkeyBinding | SignatureType::SubkeyRevocation) => {
                        self.bindings.extend(subkey.clone().map(|key| (key, signature)));
                    }
                    Some(SignatureType::CertRevocation) => {}
                    _ => self.certifications.extend(user.clone().map(|id| (id, signature))),
                },
                _ => {}
            }
        }
        count
    }

    /// One good signature is enough, since a publisher signs with its old and its new keys at once.
    pub fn verify<R: Read>(
        &self,
        signatures: &[Signature],
        open: impl Fn() -> io::Result<R>,
    ) -> Result<Signed, Vec<Fault>> {
        let mut faults = Vec::new();
        for signature in signatures.iter().take(MOST_SIGNATURES) {
            match self.verify_one(signature, &open) {
                Ok(signed) => return Ok(signed),
                Err(fault) => faults.push(fault),
            }
        }
        Err(faults)
    }

    fn verify_one<R: Read>(
        &self,
        signature: &Signature,
        open: impl Fn() -> io::Result<R>,
    ) -> Result<Signed, Fault> {
        let signed_by =
            |primary| Signed { key: fingerprint(primary), at: time(signature.created()) };
        if let Some(primary) = self.primaries.iter().find(|key| is_issuer(*key, signature)) {
            let flags = self.self_signature(primary)?.key_flags();
            // A key with no flags at all may do anything.
            if flags.certify() && !flags.sign() {
                return Err(Fault::NotForSigning(fingerprint(primary)));
            }
            return check(signature, primary, open()?).map(|()| signed_by(primary));
        }
        let named = || self.bindings.iter().filter(|(subkey, _)| is_issuer(subkey, signature));
        for primary in &self.primaries {
            let bound = Vec::from_iter(named().filter(|(subkey, binding)| {
                is_issuer(primary, binding)
                    && binding.verify_subkey_binding(primary, subkey).is_ok()
            }));
            let Some((subkey, latest)) =
                bound.iter().max_by_key(|(_, binding)| time(binding.created()))
            else {
                continue;
            };
            self.self_signature(primary)?;
            if bound
                .iter()
                .any(|(_, binding)| binding.typ() == Some(SignatureType::SubkeyRevocation))
            {
                return Err(Fault::RevokedKey(fingerprint(subkey)));
            }
            // Without the subkey's own consent, any key could claim another's signatures.
            let consents = latest
                .embedded_signature()
                .is_some_and(|back| back.verify_primary_key_binding(subkey, primary).is_ok());
            if !latest.key_flags().sign() || !consents {
                return Err(Fault::NotForSigning(fingerprint(subkey)));
            }
            check_key(subkey, latest)?;
            return check(signature, subkey, open()?).map(|()| signed_by(primary));
        }
        let by_fingerprint = signature.issuer_fingerprint().first().map(hex::encode_upper);
        let by_id = || signature.issuer_key_id().first().map(hex::encode_upper);
        Err(Fault::UnknownKey(by_fingerprint.or_else(by_id).unwrap_or("with no name".into())))
    }

    /// What a primary key last said of itself, if it is still in force.
    fn self_signature(&self, primary: &PublicKey) -> Result<&Signature, Fault> {
        let (revocations, direct): (Vec<_>, Vec<_>) = (self.direct.iter())
            .filter(|signature| signature.verify_key(primary).is_ok())
            .partition(|signature| signature.typ() == Some(SignatureType::KeyRevocation));
        if !revocations.is_empty() {
            return Err(Fault::RevokedKey(fingerprint(primary)));
        }
        let certifications = self.certifications.iter().filter_map(|(user, signature)| {
            let is_own = is_issuer(primary, signature)
                && signature.verify_certification(primary, Tag::UserId, user).is_ok();
            is_own.then_some(signature)
        });
        // GnuPG puts the expiry on the user's certification, and only revokers on a direct signature.
        let latest = (certifications.max_by_key(|signature| time(signature.created())))
            .or_else(|| direct.into_iter().max_by_key(|signature| time(signature.created())))
            .ok_or_else(|| Fault::NotForSigning(fingerprint(primary)))?;
        check_key(primary, latest).map(|()| latest)
    }
}

fn fingerprint(key: &impl KeyDetails) -> String {
    hex::encode_upper(key.fingerprint())
}

fn is_issuer(key: &impl KeyDetails, signature: &Signature) -> bool {
    signature.issuer_fingerprint().contains(&&key.fingerprint())
        || signature.issuer_key_id().contains(&&key.legacy_key_id())
}

fn time(time: Option<pgp::types::Timestamp>) -> Timestamp {
    Timestamp::from_second(time.map_or(0, |time| time.as_secs().into())).unwrap_or_default()
}

/// The end of a lifetime, if that has passed.
fn expiry(start: Timestamp, lifetime: Option<ExpirationDuration>) -> Option<Timestamp> {
    let end = Timestamp::from_second(start.as_second() + i64::from(lifetime?.as_secs()?)).ok()?;
    (end <= Timestamp::now()).then_some(end)
}

/// A key must be in force now, because whoever stole an old one could date a signature as they liked.
fn check_key(key: &impl KeyDetails, certified: &Signature) -> Result<(), Fault> {
    let is_weak = match key.public_params() {
        PublicParams::RSA(params) => params.write_len() < LEAST_RSA_BYTES,
        params => matches!(params, PublicParams::DSA(_)),
    };
    if is_weak {
        return Err(Fault::WeakKey(fingerprint(key)));
    }
    let expired = expiry(time(Some(key.created_at())), certified.key_expiration_time())
        .or_else(|| expiry(time(certified.created()), certified.signature_expiration_time()));
    expired.map_or(Ok(()), |end| Err(Fault::ExpiredKey(fingerprint(key), end)))
}

fn check(signature: &Signature, key: &impl VerifyingKey, data: impl Read) -> Result<(), Fault> {
    let is_weak = |digest: &HashAlgorithm| digest.digest_size() < Some(LEAST_DIGEST_BYTES);
    if let Some(digest) = signature.hash_alg().filter(is_weak) {
        return Err(Fault::WeakDigest(digest));
    }
    signature.verify(key, data).map_err(|_| Fault::Mismatch(fingerprint(key)))?;
    let expired = expiry(time(signature.created()), signature.signature_expiration_time());
    expired.map_or(Ok(()), |end| Err(Fault::ExpiredSignature(end)))
}
