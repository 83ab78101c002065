//! Checks that a config is the one for its machine, and that its token is sound and new.

use std::{cell::RefCell, collections::HashSet};

use anyhow::{Context, Result, ensure};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use ring::signature::{ED25519, UnparsedPublicKey};
use serde_json::Value;

use crate::{catalog, load::http};

/// The key that a server publishes, and the boots that its tokens have named.
pub struct Tokens {
    key: Vec<u8>,
    boots: RefCell<HashSet<String>>,
}

impl Tokens {
    pub async fn of_server() -> Result<Self> {
        let keys: Value = serde_json::from_slice(&http::fetch("/.well-known/jwks.json").await?)?;
        let key = BASE64.decode(keys["keys"][0]["x"].as_str().context("there is no key")?)?;
        Ok(Self { key, boots: RefCell::default() })
    }

    fn check(&self, token: &str, mac: &str) -> Result<()> {
        let (signed, signature) = token.rsplit_once('.').context("there is no token")?;
        let key = UnparsedPublicKey::new(&ED25519, &self.key);
        ensure!(key.verify(signed.as_bytes(), &BASE64.decode(signature)?).is_ok(), "a bad token");
        let claims = BASE64.decode(signed.split_once('.').context("there are no claims")?.1)?;
        let claims: Value = serde_json::from_slice(&claims)?;
        ensure!(claims["sub"] == mac, "{mac} has the token of {}", claims["sub"]);
        let boot = claims["boot"].as_str().context("the token names no boot")?;
        ensure!(self.boots.borrow_mut().insert(boot.into()), "two tokens name boot {boot}");
        Ok(())
    }
}

/// A variable of the config's first unit. `name` ends with `=`.
pub fn setting<'a>(config: &'a Value, name: &str) -> Option<&'a str> {
    let unit = config["systemd"]["units"][0]["contents"].as_str()?;
    unit.lines().find_map(|it| it.strip_prefix("Environment=")?.strip_prefix(name))
}

/// Servers may encode a file's contents as they like, so this reads the rest.
pub fn check(body: &[u8], machine: u32, group: u32, tokens: Option<&Tokens>) -> Result<()> {
    let config: Value = serde_json::from_slice(body)?;
    let count = |list: &Value| list.as_array().map_or(0, Vec::len);
    let (units, files) = (&config["systemd"]["units"], &config["storage"]["files"]);
    ensure!(config["ignition"]["version"] == "3.4.0", "the config has the wrong version");
    ensure!((count(units), count(files)) == (6, 7), "the config lacks units or files");
    let hostname = format!("data:,node-S{machine}.example.com");
    ensure!(files[0]["contents"]["source"] == hostname.as_str(), "the host name is wrong");
    let setting = |name| setting(&config, name).unwrap_or_default();
    let mac = catalog::mac_text(machine, ":");
    ensure!(setting("MAC=") == mac, "{mac} has the config of {}", setting("MAC="));
    ensure!(setting("CLUSTER=") == format!("cluster-{group}"), "{mac} has the wrong group");
    tokens.map_or(Ok(()), |tokens| tokens.check(setting("TOKEN="), &mac))
}
