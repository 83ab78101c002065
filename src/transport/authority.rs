//! The server's own certificate authority.

use std::{fs, io::ErrorKind, path::Path};

use anyhow::Context;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use time::{Duration, OffsetDateTime};

use super::client_certificate::ROLE_PREFIX;
use crate::{
    host::{self, IfThere},
    model::{Role, Sensitive, Timestamp},
};

/// The key and the certificate share a file, so that a crash cannot leave one without the other.
const FILE: &str = "authority.pem";
const CERTIFICATE_START: &str = "-----BEGIN CERTIFICATE-----";
const AUTHORITY_DAYS: u32 = 30 * 365;

/// A certificate and its key, in PEM.
pub struct Identity {
    pub certificate: String,
    pub key: Sensitive,
}

pub struct Authority {
    /// In PEM.
    pub certificate: String,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    /// Opens the authority in a state directory, and makes it if there is none.
    pub fn open(state_dir: &Path) -> anyhow::Result<Self> {
        let path = state_dir.join(FILE);
        let open = || {
            if !path.try_exists()? {
                create(&path)?;
            }
            let pem = fs::read_to_string(&path)?;
            let (key, certificate) =
                pem.split_at(pem.find(CERTIFICATE_START).context("it holds no certificate")?);
            let issuer = Issuer::from_ca_cert_pem(certificate, KeyPair::from_pem(key)?)?;
            anyhow::Ok(Self { certificate: certificate.to_owned(), issuer })
        };
        open().with_context(|| format!("cannot open the certificate authority {} (check its owner, or restore it from a backup)", path.display()))
    }

    /// Its key and its certificate, for another replica's [`Self::import`].
    pub fn export(state_dir: &Path) -> anyhow::Result<Vec<u8>> {
        Self::open(state_dir)?;
        Ok(fs::read(state_dir.join(FILE))?)
    }

    /// Another authority that is there is kept beside it.
    pub fn import(state_dir: &Path, pem: &[u8]) -> anyhow::Result<()> {
        let path = state_dir.join(FILE);
        let import = || match fs::read(&path) {
            Ok(own) if own == pem => Ok(()),
            Ok(_) => {
                let aside = format!("{FILE}.before-{}", Timestamp::now().0);
                tracing::warn!(
                    "the replicas' authority replaces this host's, which is now {aside}"
                );
                fs::rename(&path, state_dir.join(aside))?;
                host::write_private(&path, pem, IfThere::Replace)
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                host::write_private(&path, pem, IfThere::Replace)
            }
            Err(error) => Err(error),
        };
        import().with_context(|| {
            format!("cannot write the certificate authority {} (check its owner)", path.display())
        })
    }

    /// `names` are host names and IP addresses.
    pub fn issue_server(&self, names: Vec<String>) -> anyhow::Result<Identity> {
        let mut params = params("rackboot", AUTHORITY_DAYS);
        params.subject_alt_names = CertificateParams::new(names)?.subject_alt_names;
        self.issue(params, ExtendedKeyUsagePurpose::ServerAuth)
    }

    pub fn issue_client(&self, name: &str, role: Role, days: u32) -> anyhow::Result<Identity> {
        let mut params = params(name, days);
        params
            .distinguished_name
            .push(DnType::OrganizationalUnitName, format!("{ROLE_PREFIX}{role}"));
        self.issue(params, ExtendedKeyUsagePurpose::ClientAuth)
    }

    fn issue(
        &self,
        mut params: CertificateParams,
        usage: ExtendedKeyUsagePurpose,
    ) -> anyhow::Result<Identity> {
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![usage];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let certificate = params.signed_by(&key, &self.issuer)?.pem();
        Ok(Identity { certificate, key: key.serialize_pem().into() })
    }
}

fn params(name: &str, days: u32) -> CertificateParams {
    let now = OffsetDateTime::now_utc();
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    // A peer's clock may be behind, or set to local time.
    params.not_before = now - Duration::days(1);
    params.not_after = now + Duration::days(days.min(AUTHORITY_DAYS).into());
    params
}

fn create(path: &Path) -> anyhow::Result<()> {
    let mut params = params("rackboot authority", AUTHORITY_DAYS);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    let key = KeyPair::generate()?;
    let pem = key.serialize_pem() + &params.self_signed(&key)?.pem();
    Ok(host::write_private(path, pem.as_bytes(), IfThere::Keep)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_authority_that_cannot_be_read_is_not_overwritten() {
        let dir = tempfile::tempdir().unwrap();
        // Not even root can read a link to itself.
        std::os::unix::fs::symlink(FILE, dir.path().join(FILE)).unwrap();
        assert!(Authority::import(dir.path(), b"another").is_err());
        assert!(dir.path().join(FILE).is_symlink());
    }
}
