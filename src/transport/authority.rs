//! The server's own certificate authority.

use anyhow::Context;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use time::{Duration, OffsetDateTime};

use super::client_certificate::ROLE_PREFIX;
use crate::model::{Role, Sensitive};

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
    /// A new key and its certificate, in PEM.
    pub fn generate() -> anyhow::Result<String> {
        let mut params = params("rackboot authority", AUTHORITY_DAYS);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let key = KeyPair::generate()?;
        Ok(key.serialize_pem() + &params.self_signed(&key)?.pem())
    }

    /// What is secret, and what is not.
    pub fn split(pem: &str) -> anyhow::Result<(&str, &str)> {
        Ok(pem.split_at(pem.find(CERTIFICATE_START).context("it holds no certificate")?))
    }

    pub fn from_pem(pem: &str) -> anyhow::Result<Self> {
        let (key, certificate) = Self::split(pem)?;
        let issuer = Issuer::from_ca_cert_pem(certificate, KeyPair::from_pem(key)?)?;
        Ok(Self { certificate: certificate.to_owned(), issuer })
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
