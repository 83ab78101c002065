//! The server's own certificate authority.

use std::sync::Arc;

use anyhow::{Context, ensure};
use arc_swap::ArcSwap;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use time::{Duration, OffsetDateTime};

use super::client_certificate::ROLE_PREFIX;
use crate::{
    host,
    model::{Role, Sensitive},
};

const CERTIFICATE_START: &str = "-----BEGIN CERTIFICATE-----";
const AUTHORITY_DAYS: u32 = 30 * 365;
/// Browsers refuse one that lasts longer. It is made at each start, and each month.
const SERVER_DAYS: u32 = 397;

/// A certificate and its key, in PEM.
pub struct Identity {
    pub certificate: String,
    pub key: Sensitive,
}

/// What listeners read at each connection.
pub type LiveAuthority = Arc<ArcSwap<Authority>>;

/// As one text it is its key, the next authority's key, its certificates, and the next one's.
#[derive(Clone)]
pub struct Authority {
    key: Sensitive,
    /// The latest first. The others are from before a renewal, and agents may know only those.
    certificates: Vec<String>,
    /// The one that is to replace it. That already signs clients' certificates.
    next: Option<(Sensitive, String)>,
}

fn self_signed(key: &KeyPair) -> anyhow::Result<String> {
    let mut params = params("rackboot authority", AUTHORITY_DAYS);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    // The default follows from the key, and a renewal keeps that.
    params.serial_number = Some((u64::from_be_bytes(host::random_bytes()) >> 1).into());
    Ok(params.self_signed(key)?.pem())
}

fn issuer(key: &Sensitive, certificate: &str) -> anyhow::Result<Issuer<'static, KeyPair>> {
    Ok(Issuer::from_ca_cert_pem(certificate, KeyPair::from_pem(key.expose())?)?)
}

/// Its name and its public key, which are all that a certificate that it signed depends on.
fn subject(certificate: &str) -> Option<[Vec<u8>; 2]> {
    let der = CertificateDer::from_pem_slice(certificate.as_bytes()).ok()?;
    let (_, parsed) = x509_parser::parse_x509_certificate(&der).ok()?;
    Some([parsed.subject().as_raw().into(), parsed.public_key().raw.into()])
}

impl Authority {
    /// A new key and its certificate, in PEM.
    pub fn generate() -> anyhow::Result<String> {
        let key = KeyPair::generate()?;
        Ok(key.serialize_pem() + &self_signed(&key)?)
    }

    /// What is secret, and what is not.
    pub fn split(pem: &str) -> anyhow::Result<(&str, &str)> {
        Ok(pem.split_at(pem.find(CERTIFICATE_START).context("it holds no certificate")?))
    }

    pub fn from_pem(pem: &str) -> anyhow::Result<Self> {
        let blocks = pem
            .split("-----BEGIN ")
            .skip(1)
            .map(|rest| format!("-----BEGIN {}\n", rest.trim_end()));
        let (mut certificates, keys): (Vec<_>, Vec<_>) =
            blocks.partition(|block| block.starts_with(CERTIFICATE_START));
        let mut keys =
            keys.into_iter().filter(|block| block.contains("PRIVATE KEY")).map(Sensitive::from);
        let key = keys.next().context("it holds no key")?;
        let next = keys.next().and_then(|key| Some((key, certificates.pop()?)));
        issuer(&key, certificates.first().context("it holds no certificate")?)?;
        Ok(Self { key, certificates, next })
    }

    pub fn pem(&self) -> String {
        let next_key = self.next.as_ref().map_or("", |(key, _)| key.expose());
        [self.key.expose(), next_key, &self.roots()].concat()
    }

    pub fn certificate(&self) -> &str {
        &self.certificates[0]
    }

    pub fn certificates(&self) -> &[String] {
        &self.certificates
    }

    pub fn next_certificate(&self) -> Option<&str> {
        self.next.as_ref().map(|(_, certificate)| certificate.as_str())
    }

    /// All that the server and its clients trust, in PEM.
    pub fn roots(&self) -> String {
        self.certificates.concat() + self.next_certificate().unwrap_or_default()
    }

    /// Whether this is `earlier`, or what became of it.
    pub fn follows(&self, earlier: &Self) -> bool {
        let is_known = |own: &String| {
            own == earlier.certificate() || Some(own.as_str()) == earlier.next_certificate()
        };
        self.certificates.iter().any(is_known)
    }

    pub fn has_key_of(&self, other: &Self) -> bool {
        subject(self.certificate()) == subject(other.certificate())
    }

    pub fn with_certificate(&self, renewed: &str) -> anyhow::Result<Self> {
        ensure!(
            subject(renewed) == subject(self.certificate()),
            "rackboot did not make this authority; renew it with the tool that did, or run `rackboot cert replace-authority`"
        );
        Ok(Self {
            certificates: [&[renewed.to_owned()], &self.certificates[..]].concat(),
            ..self.clone()
        })
    }

    /// The same key, with a certificate that lasts from now.
    pub fn renewed(&self) -> anyhow::Result<Self> {
        self.with_certificate(&self_signed(&KeyPair::from_pem(self.key.expose())?)?)
    }

    pub fn with_next(&self) -> anyhow::Result<Self> {
        let key = KeyPair::generate()?;
        let new = (key.serialize_pem().into(), self_signed(&key)?);
        Ok(Self { next: self.next.clone().or(Some(new)), ..self.clone() })
    }

    pub fn successor(&self) -> anyhow::Result<Self> {
        let (key, certificate) = self.next.clone().context("there is no next authority")?;
        Ok(Self { key, certificates: vec![certificate], next: None })
    }

    /// `names` are host names and IP addresses.
    pub fn issue_server(&self, names: Vec<String>) -> anyhow::Result<Identity> {
        let mut params = params("rackboot", SERVER_DAYS);
        params.subject_alt_names = CertificateParams::new(names)?.subject_alt_names;
        issue(params, ExtendedKeyUsagePurpose::ServerAuth, &issuer(&self.key, self.certificate())?)
    }

    pub fn issue_client(&self, name: &str, role: Role, days: u32) -> anyhow::Result<Identity> {
        let mut params = params(name, days);
        params
            .distinguished_name
            .push(DnType::OrganizationalUnitName, format!("{ROLE_PREFIX}{role}"));
        let (key, certificate) = match &self.next {
            Some((key, certificate)) => (key, certificate.as_str()),
            None => (&self.key, self.certificate()),
        };
        issue(params, ExtendedKeyUsagePurpose::ClientAuth, &issuer(key, certificate)?)
    }
}

fn issue(
    mut params: CertificateParams,
    usage: ExtendedKeyUsagePurpose,
    issuer: &Issuer<'_, KeyPair>,
) -> anyhow::Result<Identity> {
    params.is_ca = IsCa::ExplicitNoCa;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![usage];
    params.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate()?;
    let certificate = params.signed_by(&key, issuer)?.pem();
    Ok(Identity { certificate, key: key.serialize_pem().into() })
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
