//! Whose signatures count, and where their keys come from.

use std::{
    collections::VecDeque,
    fs,
    io::{self, Read},
    path::PathBuf,
};

use anyhow::{Context, anyhow, ensure};
use pgp::packet::Signature;

use super::openpgp::{Fault, Keyring, Signed};
use crate::transport::fetch;

const KEY_SERVER: &str = "https://keyserver.ubuntu.com";

/// Whom to trust in place of the publisher's keys, and where to find them.
pub struct KeyOptions {
    pub keyring: Vec<PathBuf>,
    pub fingerprint: Option<String>,
    pub key_server: Option<String>,
}

/// The root of a site. A password would be in every message, and in the process list.
pub fn site(flag: &str, url: &str) -> anyhow::Result<String> {
    let is_plain = url::Url::parse(url).is_ok_and(|url| url.password().is_none());
    ensure!(is_plain, "give {flag} as a URL with no password");
    Ok(url.trim_end_matches('/').into())
}

/// How a publisher's keys are known.
pub struct PublisherKeys {
    /// Where packages put them. Every key there counts.
    keyrings: Vec<String>,
    /// Of primary keys. No other key that is fetched counts.
    fingerprints: Vec<&'static str>,
    urls: &'static [&'static str],
}

impl PublisherKeys {
    /// The archive's automatic keys of 13, 12 and 11. Each also signs the release after its own.
    pub fn debian() -> Self {
        Self {
            keyrings: vec!["/usr/share/keyrings/debian-archive-keyring.gpg".into()],
            fingerprints: vec![
                "04B54C3CDCA79751B16BC6B5225629DF75B188BD",
                "B8B80B5B623EAB6AD8775C45B7C5D7D6350947F8",
                "1F89983E0081FDE018F3CC9673A4F27B8DD47936",
            ],
            urls: &[],
        }
    }

    /// The CD image key of 2012.
    pub fn ubuntu() -> Self {
        Self {
            keyrings: vec!["/usr/share/keyrings/ubuntu-archive-keyring.gpg".into()],
            fingerprints: vec!["843938DF228D22F7B3742BC0D94AA3F0EFE21092"],
            urls: &[],
        }
    }

    /// The key that flatcar-install holds. Its signing subkeys come and go.
    pub fn flatcar() -> Self {
        Self {
            keyrings: Vec::new(),
            fingerprints: vec!["F88CFEDEFF29A5B4D9523864E25D9AED0593B34A"],
            urls: &[
                "https://www.flatcar.org/security/image-signing-key/Flatcar_Image_Signing_Key.asc",
            ],
        }
    }

    /// Each release of Fedora has a key of its own, and no other's counts.
    pub fn fedora(release: u32) -> Self {
        let fingerprint = match release {
            42 => Some("B0F4950458F69E1150C6C5EDC8AC4916105EF944"),
            43 => Some("C6E7F081CF80E13146676E88829B606631645531"),
            44 => Some("36F612DCF27F7D1A48A835E4DBFCF71C6D9F90A6"),
            45 => Some("4F50A6114CD5C6976A7F1179655A4B02F577861E"),
            46 => Some("D924B10D3E810DABDD8B56B596E7E91491211FCE"),
            47 => Some("B2E766FA50CA6FA2D5ED06FC09D879E09488FB64"),
            _ => None,
        };
        let dirs = [
            "/etc/pki/rpm-gpg",
            "/usr/share/pki/rpm-gpg",
            "/usr/share/distribution-gpg-keys/fedora",
        ];
        Self {
            keyrings: dirs.map(|dir| format!("{dir}/RPM-GPG-KEY-fedora-{release}-primary")).into(),
            fingerprints: Vec::from_iter(fingerprint),
            urls: &["https://fedoraproject.org/fedora.gpg"],
        }
    }
}

pub struct Trust {
    client: ureq::Agent,
    keyring: Keyring,
    fingerprints: Vec<String>,
    /// Where a key may still be fetched. None is asked while the keys at hand will do.
    urls: VecDeque<String>,
    failed_fetches: Vec<String>,
    /// The latest signature that counted.
    pub signed: Option<Signed>,
}

impl Trust {
    pub fn new(
        client: &ureq::Agent,
        options: &KeyOptions,
        publisher: PublisherKeys,
    ) -> anyhow::Result<Self> {
        let (mut keyring, mut fingerprints, mut urls) = <(Keyring, Vec<_>, VecDeque<_>)>::default();
        for path in &options.keyring {
            let name = path.display();
            let bytes =
                fs::read(path).with_context(|| format!("cannot read the keyring {name}"))?;
            ensure!(
                keyring.add(&bytes, |_| true) > 0,
                "the keyring {name} holds no public key; make it with `gpg --export`"
            );
        }
        if options.keyring.is_empty() {
            let chosen = options.fingerprint.as_deref();
            for bytes in publisher.keyrings.iter().flat_map(fs::read) {
                keyring.add(&bytes, |key| chosen.is_none_or(|chosen| chosen == key));
            }
            let pinned = chosen.map_or(publisher.fingerprints, |chosen| vec![chosen]);
            fingerprints.extend(pinned.into_iter().map(String::from));
        }
        if options.key_server.is_none() && !fingerprints.is_empty() {
            urls.extend(publisher.urls.iter().map(ToString::to_string));
        }
        let server = site("--key-server", options.key_server.as_deref().unwrap_or(KEY_SERVER))?;
        let lookup = |key| format!("{server}/pks/lookup?op=get&options=mr&search=0x{key}");
        urls.extend(fingerprints.iter().map(lookup));
        let client = client.clone();
        Ok(Self { client, keyring, fingerprints, urls, failed_fetches: Vec::new(), signed: None })
    }

    /// `name` is what a message calls the data, which `open` reads from its start.
    pub fn verify<R: Read>(
        &mut self,
        name: &str,
        signatures: &[Signature],
        open: impl Fn() -> io::Result<R>,
    ) -> anyhow::Result<Signed> {
        loop {
            let faults = match self.keyring.verify(signatures, &open) {
                Ok(signed) => return Ok(self.signed.insert(signed).clone()),
                Err(faults) => faults,
            };
            let is_altered = faults.iter().any(|fault| matches!(fault, Fault::Mismatch(_)));
            if is_altered || !faults.iter().any(is_unknown) || !self.fetch_key() {
                return Err(anyhow!("cannot trust {name}: {}", self.explain(&faults)));
            }
        }
    }

    /// Returns whether a pinned key came.
    fn fetch_key(&mut self) -> bool {
        while let Some(url) = self.urls.pop_front() {
            let is_pinned = |key: &str| self.fingerprints.iter().any(|pinned| pinned == key);
            match fetch::bytes(&self.client, &url) {
                Ok(bytes) if self.keyring.add(&bytes, is_pinned) > 0 => return true,
                Ok(_) => self.failed_fetches.push(format!("{url} holds no pinned key")),
                Err(error) => self.failed_fetches.push(format!("{error:#}")),
            }
        }
        false
    }

    fn explain(&self, faults: &[Fault]) -> String {
        let Some(fault) = faults.iter().min_by_key(|fault| is_unknown(fault)) else {
            return "its signature is not an OpenPGP signature; use another mirror".into();
        };
        let advice = match fault {
            Fault::UnknownKey(_) => {
                "if you know that key to be right, name a file that holds it with --keyring"
            }
            Fault::Mismatch(_) => {
                "it was damaged or altered, so try again later, or use another mirror"
            }
            Fault::ExpiredKey(..) | Fault::ExpiredSignature(_) => {
                "check this host's clock, then fetch a newer release, or name the renewed key with --keyring"
            }
            Fault::RevokedKey(_) => "fetch a newer release, or use another mirror",
            Fault::NotForSigning(_) | Fault::WeakKey(_) | Fault::WeakDigest(_) => {
                "have it signed with SHA-256 or better, by a signing key of Ed25519 or of RSA with 2048 bits or more"
            }
            Fault::Unreadable(_) => "check the assets directory",
        };
        match self.failed_fetches.first().filter(|_| is_unknown(fault)) {
            Some(failure) => format!("{fault} ({failure}); {advice}"),
            None => format!("{fault}; {advice}"),
        }
    }
}

fn is_unknown(fault: &Fault) -> bool {
    matches!(fault, Fault::UnknownKey(_))
}
