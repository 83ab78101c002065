//! Ed25519 JSON Web Tokens (RFC 7519, RFC 8037).

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use ring::{
    digest::{SHA256, digest},
    signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::Rejection;
use crate::model::{Sensitive, Timestamp};

/// Servers that share state may disagree about the time by this many seconds.
const CLOCK_SKEW: i64 = 60;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claims {
    pub iss: String,
    /// The machine's name.
    pub sub: String,
    pub aud: String,
    pub iat: i64,
    pub exp: i64,
    pub boot: String,
    pub agent: String,
}

pub struct SigningKey {
    /// The key's RFC 7638 thumbprint.
    pub id: String,
    pair: Ed25519KeyPair,
}

impl SigningKey {
    pub fn from_seed(seed: &[u8]) -> Option<Self> {
        let pair = Ed25519KeyPair::from_seed_unchecked(seed).ok()?;
        let x = BASE64.encode(pair.public_key());
        let canonical = format!(r#"{{"crv":"Ed25519","kty":"OKP","x":"{x}"}}"#);
        Some(Self { id: BASE64.encode(digest(&SHA256, canonical.as_bytes())), pair })
    }

    /// Ed25519 is deterministic, so the same claims always give the same token. That is how a
    /// retry gets the same bytes though no token is stored.
    pub fn mint(&self, claims: &Claims) -> Sensitive {
        let header = json!({"alg": "EdDSA", "kid": self.id, "typ": "JWT"});
        let signed = [header, json!(claims)].map(|part| BASE64.encode(part.to_string())).join(".");
        format!("{signed}.{}", BASE64.encode(self.pair.sign(signed.as_bytes()))).into()
    }
}

/// Every key that may have signed a live token.
pub struct Keyring {
    pub current: SigningKey,
    pub retired: Vec<SigningKey>,
}

impl Keyring {
    fn keys(&self) -> impl Iterator<Item = &SigningKey> {
        [&self.current].into_iter().chain(&self.retired)
    }

    pub fn get(&self, id: &str) -> Option<&SigningKey> {
        self.keys().find(|key| key.id == id)
    }

    /// The public keys, as a JSON Web Key Set.
    pub fn jwks(&self) -> Value {
        let jwk = |key: &SigningKey| {
            let x = BASE64.encode(key.pair.public_key());
            json!({"kty": "OKP", "crv": "Ed25519", "alg": "EdDSA", "use": "sig", "kid": key.id, "x": x})
        };
        json!({"keys": self.keys().map(jwk).collect::<Vec<_>>()})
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
        // The header's `alg` is never read: there is one algorithm.
        #[derive(Deserialize)]
        struct Header {
            kid: String,
        }
        let (signed, signature) = token.rsplit_once('.')?;
        let (header, claims) = signed.split_once('.')?;
        let key = self.get(&decode::<Header>(header)?.kid)?;
        let public = UnparsedPublicKey::new(&ED25519, key.pair.public_key());
        public.verify(signed.as_bytes(), &BASE64.decode(signature).ok()?).ok()?;
        decode(claims)
    }
}

fn decode<T: DeserializeOwned>(part: &str) -> Option<T> {
    serde_json::from_slice(&BASE64.decode(part).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(byte: u8) -> SigningKey {
        SigningKey::from_seed(&[byte; 32]).unwrap()
    }

    fn claims() -> Claims {
        let [iss, sub, aud, boot, agent] = ["i", "node1", "a", "b", "default"].map(String::from);
        Claims { iss, sub, aud, iat: 1000, exp: 2000, boot, agent }
    }

    #[test]
    fn the_key_id_is_the_thumbprint_that_rfc_8037_gives() {
        let seed = BASE64.decode("nWGxne_9WmC6hEr0kuwsxERJxWl7MmkZcDusAxyuf2A").unwrap();
        let id = SigningKey::from_seed(&seed).unwrap().id;
        assert_eq!(id, "kPrK_qmxVWaYVA9wwBF6Iuo3vVzz7TxHCTwXBygrS4k");
    }

    #[test]
    fn a_token_holds_only_between_its_dates() {
        let ring = Keyring { current: key(2), retired: vec![key(1)] };
        let token = key(1).mint(&claims());
        let at = |seconds: i64| ring.verify(token.expose(), Timestamp(seconds * 1000));
        assert_eq!(at(939), Err(Rejection::TooEarly));
        assert_eq!(at(940), Ok(claims()));
        assert_eq!(at(1999), Ok(claims()));
        assert_eq!(at(2000), Err(Rejection::Expired));
    }

    proptest::proptest! {
        #[test]
        fn no_edit_of_a_token_is_valid(at: proptest::sample::Index, cut in 0..3usize, put in "[-_.=A-Za-z0-9é ]{0,2}") {
            let ring = Keyring { current: key(1), retired: vec![] };
            let token = key(1).mint(&claims());
            let (mut edited, at) = (token.expose().to_owned(), at.index(token.expose().len() + 1));
            edited.replace_range(at..edited.len().min(at + cut), &put);
            assert_eq!(ring.verify(&edited, Timestamp(1_500_000)).is_ok(), edited == token.expose());
        }
    }

    #[test]
    fn altered_and_foreign_tokens_are_invalid() {
        let ring = Keyring { current: key(1), retired: vec![] };
        let token = key(1).mint(&claims());
        let other = key(1).mint(&Claims { sub: "node2".into(), ..claims() });
        let [parts, other] = [&token, &other].map(|it| it.expose().split('.').collect::<Vec<_>>());
        let forged = [
            key(2).mint(&claims()).expose().to_owned(),
            [parts[0], other[1], parts[2]].join("."),
            [parts[0], parts[1], ""].join("."),
            String::new(),
        ];
        for token in forged {
            assert_eq!(ring.verify(&token, Timestamp(1_500_000)), Err(Rejection::Invalid));
        }
    }
}
