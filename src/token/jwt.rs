//! JSON Web Tokens (RFC 7519), and the keys that may have signed one.

use std::sync::Arc;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{Rejection, key::SigningKey};
use crate::model::{Algorithm, Labels, Sensitive, Timestamp};

/// Servers that share state may disagree about the time by this many seconds.
const CLOCK_SKEW: i64 = 60;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claims {
    pub iss: String,
    /// The machine's name.
    pub sub: String,
    pub aud: Audiences,
    pub iat: i64,
    pub exp: i64,
    pub boot: String,
    pub agent: String,
    /// A token of the first release has none of these three.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    #[serde(default)]
    pub labels: Labels,
}

impl Claims {
    pub const NAMES: [&str; 10] =
        ["iss", "sub", "aud", "iat", "exp", "boot", "agent", "machine_id", "group", "labels"];

    /// What a token says, whoever signed it. It is for the token's holder, and not for a verifier.
    pub fn unverified(token: &str) -> Option<Self> {
        decode(token.split('.').nth(1)?)
    }
}

/// One audience is written as text, which is all that some verifiers read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Audiences {
    One(String),
    Several(Vec<String>),
}

impl Audiences {
    pub fn as_slice(&self) -> &[String] {
        match self {
            Self::One(audience) => std::slice::from_ref(audience),
            Self::Several(audiences) => audiences,
        }
    }
}

impl From<Vec<String>> for Audiences {
    fn from(audiences: Vec<String>) -> Self {
        <[String; 1]>::try_from(audiences).map_or_else(Self::Several, |[one]| Self::One(one))
    }
}

pub fn mint(key: &SigningKey, claims: &Claims) -> Option<Sensitive> {
    let header = json!({"alg": key.algorithm(), "kid": key.id, "typ": "JWT"});
    let signed = [header, json!(claims)].map(|part| BASE64.encode(part.to_string())).join(".");
    Some(format!("{signed}.{}", BASE64.encode(key.sign(signed.as_bytes())?)).into())
}

pub struct KeptKey {
    pub key: Arc<SigningKey>,
    /// A rotation retires the key of every algorithm at one time, and no two rotations share one.
    pub retired: Option<Timestamp>,
}

/// Every key that may have signed a live token.
#[derive(Default)]
pub struct Keyring(Vec<KeptKey>);

impl Keyring {
    /// The newest come first, and among those Ed25519.
    pub fn new(mut keys: Vec<KeptKey>) -> Self {
        keys.sort_by_key(|kept| (kept.retired.map(std::cmp::Reverse), kept.key.algorithm()));
        Self(keys)
    }

    fn kept(&self, id: &str) -> Option<&KeptKey> {
        self.0.iter().find(|kept| kept.key.id == id)
    }

    pub fn get(&self, id: &str) -> Option<&Arc<SigningKey>> {
        self.kept(id).map(|kept| &kept.key)
    }

    pub fn current(&self, algorithm: Algorithm) -> Option<&Arc<SigningKey>> {
        let mut current = self.0.iter().filter(|kept| kept.retired.is_none());
        current.find(|kept| kept.key.algorithm() == algorithm).map(|kept| &kept.key)
    }

    /// The first key of an algorithm that was current while the key `id` was, or afterwards. No
    /// later rotation changes the answer.
    pub fn alongside(&self, id: &str, algorithm: Algorithm) -> Option<&Arc<SigningKey>> {
        let retired = self.kept(id).and_then(|kept| kept.retired);
        let since = self.0.iter().filter(|kept| retired.is_some() && kept.retired >= retired);
        let first = since.rev().find(|kept| kept.key.algorithm() == algorithm);
        first.map(|kept| &kept.key).or_else(|| self.current(algorithm))
    }

    pub fn has_retired_keys(&self) -> bool {
        self.0.iter().any(|kept| kept.retired.is_some())
    }

    /// The public keys, as a JSON Web Key Set.
    pub fn jwks(&self) -> Value {
        json!({"keys": Vec::from_iter(self.0.iter().map(|kept| kept.key.jwk()))})
    }

    /// Checks the signature and the dates. Whether the boot still counts is for the caller.
    pub fn verify(&self, token: &str, now: Timestamp) -> Result<Claims, Rejection> {
        let claims = self.signed_claims(token).ok_or(Rejection::Invalid)?;
        match now.seconds() {
            now if now >= claims.exp => Err(Rejection::Expired),
            now if now + CLOCK_SKEW < claims.iat => Err(Rejection::TooEarly),
            _ => Ok(claims),
        }
    }

    fn signed_claims(&self, token: &str) -> Option<Claims> {
        // The header's `alg` is never read: each key has one algorithm.
        #[derive(Deserialize)]
        struct Header {
            kid: String,
        }
        let (signed, signature) = token.rsplit_once('.')?;
        let (header, claims) = signed.split_once('.')?;
        let key = self.get(&decode::<Header>(header)?.kid)?;
        key.has_signed(signed.as_bytes(), &BASE64.decode(signature).ok()?)
            .then(|| decode(claims))?
    }
}

fn decode<T: DeserializeOwned>(part: &str) -> Option<T> {
    serde_json::from_slice(&BASE64.decode(part).ok()?).ok()
}

#[cfg(any(test, fuzzing))]
pub fn sample_claims() -> Claims {
    let [iss, sub, boot, agent] = ["i", "node1", "b007", "default"].map(String::from);
    let (aud, labels) = (vec!["a".into(), "b".into()].into(), [("rack".into(), "7".into())].into());
    let (machine_id, group) = (Some("1".into()), Some("workers".into()));
    Claims { iss, sub, aud, iat: 1000, exp: 2000, boot, agent, machine_id, group, labels }
}

#[cfg(test)]
mod tests {
    use std::sync::LazyLock;

    use super::{super::key::sample, *};
    use crate::model::Algorithm::*;

    const NOW: Timestamp = Timestamp(1_500_000);

    /// Each entry is an algorithm, a key's number, and when it was retired.
    fn ring(keys: &[(Algorithm, u64, Option<i64>)]) -> Keyring {
        let kept = |&(algorithm, number, retired): &(_, _, Option<i64>)| KeptKey {
            key: sample(algorithm, number).into(),
            retired: retired.map(Timestamp),
        };
        Keyring::new(keys.iter().map(kept).collect())
    }

    static RING: LazyLock<Keyring> =
        LazyLock::new(|| ring(&Algorithm::ALL.map(|one| (one, 1, None))));
    static TOKENS: LazyLock<[String; 3]> =
        LazyLock::new(|| Algorithm::ALL.map(|one| token(RING.current(one).unwrap())));

    fn token(key: &SigningKey) -> String {
        mint(key, &sample_claims()).unwrap().expose().into()
    }

    #[test]
    fn a_token_holds_only_between_its_dates() {
        let ring = ring(&[(EdDsa, 2, None), (EdDsa, 1, Some(1))]);
        let token = token(&sample(EdDsa, 1));
        let at = |seconds: i64| ring.verify(&token, Timestamp(seconds * 1000));
        assert_eq!(at(939), Err(Rejection::TooEarly));
        assert_eq!(at(940), Ok(sample_claims()));
        assert_eq!(at(1999), Ok(sample_claims()));
        assert_eq!(at(2000), Err(Rejection::Expired));
    }

    #[test]
    fn a_boot_keeps_its_key_of_each_algorithm_through_any_rotations() {
        let ring = ring(&[
            (EdDsa, 1, Some(10)),
            (EdDsa, 2, Some(20)),
            (Es256, 2, Some(20)),
            (EdDsa, 3, Some(30)),
            (Es256, 3, Some(30)),
            (Es256, 4, None),
            (EdDsa, 4, None),
        ]);
        // The first boot began before there was any ES256 key, and the last one's key is forgotten.
        for (boot, ed25519, p256) in [(1, 1, 2), (2, 2, 2), (3, 3, 3), (4, 4, 4), (9, 4, 4)] {
            let id = sample(EdDsa, boot).id;
            assert_eq!(ring.alongside(&id, EdDsa).unwrap().id, sample(EdDsa, ed25519).id);
            assert_eq!(ring.alongside(&id, Es256).unwrap().id, sample(Es256, p256).id);
            assert!(ring.alongside(&id, Rs256).is_none());
        }
        assert_eq!(ring.jwks()["keys"][0]["kid"], sample(EdDsa, 4).id);
    }

    proptest::proptest! {
        #[test]
        fn no_edit_of_a_token_is_valid(
            which in 0..3usize,
            at: proptest::sample::Index,
            cut in 0..3usize,
            put in "[-_.=A-Za-z0-9é ]{0,2}",
        ) {
            let token = &TOKENS[which];
            let (mut edited, at) = (token.clone(), at.index(token.len() + 1));
            edited.replace_range(at..edited.len().min(at + cut), &put);
            assert_eq!(RING.verify(&edited, NOW).is_ok(), edited == *token);
        }
    }

    #[test]
    fn altered_and_foreign_tokens_are_invalid() {
        for (algorithm, genuine) in Algorithm::ALL.into_iter().zip(&*TOKENS) {
            let key = RING.current(algorithm).unwrap();
            assert_eq!(token(key), *genuine, "a retry gets the same bytes");
            assert_eq!(RING.verify(genuine, NOW), Ok(sample_claims()));
            let parts = Vec::from_iter(genuine.split('.'));
            let other = json!(Claims { sub: "node2".into(), ..sample_claims() }).to_string();
            let unsigned = json!({"alg": "none", "kid": key.id}).to_string();
            let forged = [
                token(&sample(algorithm, 2)),
                [parts[0], &BASE64.encode(other), parts[2]].join("."),
                [&BASE64.encode(unsigned), parts[1], ""].join("."),
                [parts[0], parts[1], ""].join("."),
                String::new(),
            ];
            for token in forged {
                assert_eq!(RING.verify(&token, NOW), Err(Rejection::Invalid));
            }
        }
    }
}
