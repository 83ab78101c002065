//! Fetching what a publisher has signed.

use std::{fs::File, io::BufReader, path::Path};

use anyhow::{Context, anyhow, ensure};
use jiff::{Timestamp, civil::Date, tz::TimeZone};
use pgp::{composed::CleartextSignedMessage, packet::Signature};

use super::{openpgp, trust::Trust};
use crate::transport::fetch;

/// A signature that is published beside its file.
pub struct Detached {
    pub bytes: Vec<u8>,
    signatures: Vec<Signature>,
    /// The day on which the file's release was built, if that is known.
    built: Option<Date>,
}

/// As [`fetch::bytes`], with advice.
pub fn fetch(client: &ureq::Agent, url: &str) -> anyhow::Result<Vec<u8>> {
    fetch::bytes(client, url).map_err(advise)
}

fn advise(error: anyhow::Error) -> anyhow::Error {
    anyhow!("{error:#}; check the network, --version, --arch and --mirror")
}

impl Detached {
    pub fn fetch(client: &ureq::Agent, url: &str, built: Option<Date>) -> anyhow::Result<Self> {
        let bytes = fetch::if_present(client, url).map_err(advise)?.with_context(|| {
            format!(
                "the mirror is not signed, since {url} is missing; use one that has the publisher's \
                 signatures, or sign yours and name its key with --keyring"
            )
        })?;
        Ok(Self { signatures: openpgp::detached_signatures(&bytes), bytes, built })
    }

    pub fn verify_file(&self, trust: &mut Trust, name: &str, path: &Path) -> anyhow::Result<()> {
        let open = || File::open(path).map(|file| BufReader::with_capacity(1 << 20, file));
        let signed = trust.verify(name, &self.signatures, open)?;
        self.check_date(name, signed.at)
    }

    /// Such a signature names no release, but one that is older than the build is of an older one.
    fn check_date(&self, name: &str, signed: Timestamp) -> anyhow::Result<()> {
        let (signed, Some(built)) = (TimeZone::UTC.to_datetime(signed).date(), self.built) else {
            return Ok(());
        };
        // The builder's time zone is not known.
        ensure!(
            signed >= built.yesterday()?,
            "cannot trust {name}: it was signed on {signed}, before its release was built on {built}, \
             so it is of another release; use another mirror"
        );
        Ok(())
    }
}

/// A small text whose signature is at its URL with `ending` added.
pub fn text(
    client: &ureq::Agent,
    trust: &mut Trust,
    url: &str,
    ending: &str,
) -> anyhow::Result<String> {
    let bytes = fetch(client, url)?;
    let signature = Detached::fetch(client, &format!("{url}{ending}"), None)?;
    trust.verify(url, &signature.signatures, || Ok(&bytes[..]))?;
    String::from_utf8(bytes).with_context(|| format!("{url} is not text; use another mirror"))
}

/// The signed part of a clearsigned text, or `None` if the server has no such file.
pub fn clearsigned(
    client: &ureq::Agent,
    trust: &mut Trust,
    url: &str,
) -> anyhow::Result<Option<String>> {
    let Some(bytes) = fetch::if_present(client, url).map_err(advise)? else { return Ok(None) };
    let (message, _) = CleartextSignedMessage::from_armor(bytes.trim_ascii()).map_err(|_| {
        anyhow!(
            "cannot trust {url}: it is not one clearsigned text with nothing before or after it; use \
             another mirror, or sign yours and name its key with --keyring"
        )
    })?;
    let text = message.signed_text();
    trust.verify(url, message.signatures(), || Ok(text.as_bytes()))?;
    Ok(Some(text))
}
