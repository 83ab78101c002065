//! Everything that is presented as a credential. Only what was issued may pass.

use std::sync::LazyLock;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};

use super::{
    Claims, KeptKey, Keyring, Purpose, SealingKey, TicketKey, jwt::sample_claims, key::sample, mint,
};
use crate::{
    fuzz::{Target, messages, seed},
    model::{Algorithm, Timestamp},
};

pub const TARGET: Target = Target { name: "tokens", run, seeds };

const SEED: [u8; 32] = [1; 32];
const NOW: Timestamp = Timestamp(1_500_000);

struct Issuer {
    ring: Keyring,
    tickets: TicketKey,
    sealing: SealingKey,
    /// One of each algorithm.
    tokens: [String; 3],
    /// A ticket, an enrolment credential and a sealed secret.
    issued: [Vec<u8>; 3],
}

static ISSUER: LazyLock<Issuer> = LazyLock::new(|| {
    let keys =
        Algorithm::ALL.map(|algorithm| KeptKey { key: sample(algorithm, 1).into(), retired: None });
    let tokens =
        keys.each_ref().map(|kept| mint(&kept.key, &sample_claims()).unwrap().expose().into());
    let (tickets, sealing) = (TicketKey::new(&SEED), SealingKey::derive(&SEED).unwrap());
    let issued = [
        tickets.issue(Purpose::Config, "b007").expose().into(),
        tickets.credential(Purpose::Disk, 7, "b007").expose().into(),
        sealing.seal("node1", [7; 12], b"value").unwrap(),
    ];
    Issuer { ring: Keyring::new(keys.into()), tickets, sealing, tokens, issued }
});

/// One message is a credential. Two are a header and claims, which get a true signature from the
/// key that the first one's tag chooses.
fn run(input: &[u8]) -> bool {
    let Issuer { ring, tickets, sealing, tokens, issued } = &*ISSUER;
    match Vec::from_iter(messages(input))[..] {
        [(_, bytes)] => {
            let text = String::from_utf8_lossy(bytes);
            let verified = ring.verify(&text, NOW).ok();
            assert_eq!(verified.is_some(), tokens.iter().any(|token| *token == text));
            let said = Claims::unverified(&text);
            assert!(verified.is_none() || verified == said);
            let passed = [
                tickets.check(Purpose::Config, &text).is_some(),
                tickets.check_credential(&text).is_some(),
                sealing.open("node1", bytes).is_some(),
            ];
            assert_eq!(passed, issued.each_ref().map(|genuine| genuine == bytes));
            verified.is_some() || passed.contains(&true)
        }
        [(tag, header), (_, claims)] => {
            let key = ring.current(Algorithm::ALL[usize::from(tag) % 3]).unwrap();
            let signed = [header, claims].map(|part| BASE64.encode(part)).join(".");
            let token = format!("{signed}.{}", BASE64.encode(key.sign(signed.as_bytes()).unwrap()));
            let Ok(claims) = ring.verify(&token, NOW) else { return false };
            assert!(claims.exp > NOW.seconds());
            assert_eq!(ring.verify(mint(key, &claims).unwrap().expose(), NOW), Ok(claims));
            true
        }
        _ => false,
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let unsigned = |(tag, token): (u8, &String)| {
        seed(token.split('.').take(2).map(|part| (tag, BASE64.decode(part).unwrap())))
    };
    let tokens = ISSUER.tokens.iter().map(String::as_bytes);
    let whole = tokens.chain(ISSUER.issued.iter().map(Vec::as_slice));
    whole.map(|bytes| seed([(0, bytes)])).chain((0..).zip(&ISSUER.tokens).map(unsigned)).collect()
}
