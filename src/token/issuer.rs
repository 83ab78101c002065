//! The issuer: which URL it is, and what OpenID Connect Discovery says of it.

use serde_json::{Value, json};
use url::{Host, Url};

use super::jwt::Claims;
use crate::model::Algorithm;

pub const DISCOVERY_PATH: &str = ".well-known/openid-configuration";
pub const JWKS_PATH: &str = ".well-known/jwks.json";

/// The provider's metadata, for keys that are served under `keys_url`.
pub fn discovery(issuer: &str, keys_url: &str) -> Value {
    json!({
        "issuer": issuer,
        "jwks_uri": format!("{keys_url}/{JWKS_PATH}"),
        // The standard requires one, though nobody signs in here.
        "authorization_endpoint": format!("{issuer}/v1/authorize"),
        "response_types_supported": ["id_token"],
        "grant_types_supported": ["implicit"],
        "scopes_supported": ["openid"],
        "subject_types_supported": ["public"],
        // Verifiers read this once, so it also names those that no agent uses yet.
        "id_token_signing_alg_values_supported": Algorithm::ALL,
        "claims_supported": Claims::NAMES,
    })
}

pub fn is_https(url: &str) -> bool {
    Url::parse(url).is_ok_and(|url| url.scheme() == "https")
}

/// Whether a kept issuer gives way to the server's URL. One on loopback does, since no verifier
/// elsewhere can have relied on it, unless all that changed is the port that the server listens on.
pub fn gives_way(kept: &str, server_url: &str, is_public_url: bool) -> bool {
    let (Ok(kept), Ok(server)) = (Url::parse(kept), Url::parse(server_url)) else { return false };
    let is_local = match kept.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback(),
        None => false,
    };
    is_local && (is_public_url || (kept.scheme(), kept.host()) != (server.scheme(), server.host()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_issuer_on_loopback_gives_way() {
        for (kept, server, is_public_url, expected) in [
            ("http://127.0.0.1:8080", "http://boot.test:8080", false, true),
            ("http://127.0.1.1:8080", "https://boot.test", true, true),
            ("http://[::1]:8080", "http://192.0.2.1:8080", false, true),
            ("http://LOCALHOST", "http://192.0.2.1:8080", false, true),
            ("http://127.0.0.1:8080", "https://127.0.0.1:8080", false, true),
            ("http://127.0.0.1:8080", "http://127.0.0.1:9090", true, true),
            ("http://127.0.0.1:8080", "http://127.0.0.1:9090", false, false),
            ("http://boot.test:8080", "http://127.0.0.1:8080", false, false),
            ("http://127.0.0.1.test", "http://boot.test", true, false),
        ] {
            assert_eq!(gives_way(kept, server, is_public_url), expected, "{kept} to {server}");
        }
    }
}
