//! The server's own certificate authority.

use std::{
    fs,
    io::{ErrorKind, Write},
    path::Path,
};

use anyhow::Context;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use time::{Duration, OffsetDateTime};

use super::client_certificate::ROLE_PREFIX;
use crate::model::{Role, Sensitive};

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
                create(state_dir, &path)?;
            }
            let pem = fs::read_to_string(&path)?;
            let (key, certificate) =
                pem.split_at(pem.find(CERTIFICATE_START).context("it holds no certificate")?);
            let issuer = Issuer::from_ca_cert_pem(certificate, KeyPair::from_pem(key)?)?;
            anyhow::Ok(Self { certificate: certificate.to_owned(), issuer })
        };
        open().with_context(|| format!("cannot open the certificate authority {}", path.display()))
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

fn create(dir: &Path, path: &Path) -> anyhow::Result<()> {
    let mut params = params("rackboot authority", AUTHORITY_DAYS);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    let key = KeyPair::generate()?;
    let mut file = tempfile::NamedTempFile::new_in(dir)?;
    file.write_all((key.serialize_pem() + &params.self_signed(&key)?.pem()).as_bytes())?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(path) {
        // Another process made one first, and that is the one to use.
        Err(failed) if failed.error.kind() != ErrorKind::AlreadyExists => Err(failed.error.into()),
        _ => Ok(fs::File::open(dir)?.sync_all()?),
    }
}
