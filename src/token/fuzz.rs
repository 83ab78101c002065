//! Everything that is presented as a credential. Only what was issued may pass.

use std::sync::LazyLock;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use ring::signature::Ed25519KeyPair;

use super::{Claims, Keyring, Purpose, SealingKey, SigningKey, TicketKey};
use crate::{
    fuzz::{Target, messages, seed},
    model::Timestamp,
};

pub const TARGET: Target = Target { name: "tokens", run, seeds };

const SEED: [u8; 32] = [1; 32];
const NOW: Timestamp = Timestamp(1_500_000);

struct Issuer {
    ring: Keyring,
    tickets: TicketKey,
    sealing: SealingKey,
    /// The key of `ring`, to sign what `mint` would not.
    pair: Ed25519KeyPair,
    /// A token, a ticket, an enrolment credential and a sealed secret.
    issued: [Vec<u8>; 4],
}

static ISSUER: LazyLock<Issuer> = LazyLock::new(|| {
    let ring = Keyring { current: SigningKey::from_seed(&SEED).unwrap(), retired: Vec::new() };
    let (tickets, sealing) = (TicketKey::new(&SEED), SealingKey::derive(&SEED).unwrap());
    let issued = [
        ring.current.mint(&claims()).expose().into(),
        tickets.issue(Purpose::Config, "b007").expose().into(),
        tickets.credential(Purpose::Disk, 7, "b007").expose().into(),
        sealing.seal("node1", [7; 12], b"value").unwrap(),
    ];
    let pair = Ed25519KeyPair::from_seed_unchecked(&SEED).unwrap();
    Issuer { ring, tickets, sealing, pair, issued }
});

fn claims() -> Claims {
    let [iss, sub, aud, boot, agent] = ["i", "node1", "a", "b007", "default"].map(String::from);
    Claims { iss, sub, aud, iat: 1000, exp: 2000, boot, agent }
}

/// One message is a credential. Two are a header and claims, which get a true signature.
fn run(input: &[u8]) -> bool {
    let Issuer { ring, tickets, sealing, pair, issued } = &*ISSUER;
    match Vec::from_iter(messages(input).map(|it| it.1))[..] {
        [bytes] => {
            let text = String::from_utf8_lossy(bytes);
            let passed = [
                ring.verify(&text, NOW).is_ok(),
                tickets.check(Purpose::Config, &text).is_some(),
                tickets.check_credential(&text).is_some(),
                sealing.open("node1", bytes).is_some(),
            ];
            assert_eq!(passed, issued.each_ref().map(|it| it == bytes));
            passed.contains(&true)
        }
        [header, claims] => {
            let signed = [header, claims].map(|part| BASE64.encode(part)).join(".");
            let token = format!("{signed}.{}", BASE64.encode(pair.sign(signed.as_bytes())));
            let Ok(claims) = ring.verify(&token, NOW) else { return false };
            assert!(claims.exp > NOW.seconds());
            assert_eq!(ring.verify(ring.current.mint(&claims).expose(), NOW), Ok(claims));
            true
        }
        _ => false,
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let parts = ISSUER.issued[0].split(|byte| *byte == b'.').take(2);
    let unsigned = seed(parts.map(|part| (0, BASE64.decode(part).unwrap())));
    ISSUER.issued.iter().map(|it| seed([(0, it)])).chain([unsigned]).collect()
}
