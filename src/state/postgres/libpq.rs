//! Certificates that libpq takes and the web's rules do not: those of X.509 version 1, one that is
//! its own authority, and one that names its host only as its common name.

use std::net::IpAddr;

use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use x509_parser::{
    certificate::X509Certificate,
    extensions::{GeneralName, ParsedExtension},
    oid_registry::{OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA},
    parse_x509_certificate,
    x509::X509Version,
};

/// Of the certificates that a server sends after its own, so many are looked at.
const INTERMEDIATES: usize = 4;

fn parse(der: &[u8]) -> Option<X509Certificate<'_>> {
    parse_x509_certificate(der).ok().map(|(_, parsed)| parsed)
}

/// Whether it is in date, and has no restriction that is not checked here.
fn is_usable(certificate: &X509Certificate<'_>, now: UnixTime) -> bool {
    let dates = certificate.validity();
    let allows = |extension: &x509_parser::extensions::X509Extension<'_>| match extension
        .parsed_extension()
    {
        ParsedExtension::ExtendedKeyUsage(usage) => usage.server_auth,
        ParsedExtension::NameConstraints(_) => false,
        ParsedExtension::BasicConstraints(_)
        | ParsedExtension::KeyUsage(_)
        | ParsedExtension::SubjectAlternativeName(_) => true,
        _ => !extension.critical,
    };
    (dates.not_before.timestamp()..=dates.not_after.timestamp()).contains(&(now.as_secs() as i64))
        && certificate.extensions().iter().all(allows)
}

/// `below` is how many authorities stand between it and the server's certificate.
fn may_issue(issuer: &X509Certificate<'_>, below: usize) -> bool {
    let constraints = issuer.basic_constraints().ok().flatten().map(|found| found.value);
    constraints.is_some_and(|limit| {
        limit.ca && limit.path_len_constraint.is_none_or(|most| below <= most as usize)
    }) && issuer
        .key_usage()
        .is_ok_and(|usage| usage.is_none_or(|usage| usage.value.key_cert_sign()))
}

fn has_signed(issuer: &X509Certificate<'_>, certificate: &X509Certificate<'_>) -> bool {
    issuer.subject().as_raw() == certificate.issuer().as_raw()
        && ![OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA]
            .contains(&certificate.signature_algorithm.algorithm)
        && certificate.verify_signature(Some(issuer.public_key())).is_ok()
}

pub fn is_trusted(
    certificate: &CertificateDer<'_>,
    chain: &[CertificateDer<'_>],
    roots: &[CertificateDer<'_>],
    now: UnixTime,
) -> bool {
    let usable = |der| parse(der).filter(|parsed| is_usable(parsed, now));
    let Some(own) = usable(&certificate[..]) else { return false };
    if roots.iter().any(|root| root[..] == certificate[..]) {
        return true;
    }
    let roots: Vec<_> = roots.iter().filter_map(|root| usable(&root[..])).collect();
    let chain: Vec<_> =
        chain.iter().take(INTERMEDIATES).filter_map(|link| usable(&link[..])).collect();
    let mut last = &own;
    for below in 0..=chain.len() {
        let is_authority = |root: &X509Certificate<'_>| {
            may_issue(root, below) || root.version() == X509Version::V1
        };
        if roots.iter().any(|root| is_authority(root) && has_signed(root, last)) {
            return true;
        }
        match chain.iter().find(|link| may_issue(link, below) && has_signed(link, last)) {
            Some(link) => last = link,
            None => return false,
        }
    }
    false
}

/// The common name counts unless an alternative name is of the host's own kind.
pub fn names_host(certificate: &CertificateDer<'_>, host: &ServerName<'_>) -> bool {
    let Some(parsed) = parse(certificate) else { return false };
    let Ok(alternatives) = parsed.subject_alternative_name() else { return false };
    let (text, mut has_own_kind) = (host.to_str().to_ascii_lowercase(), false);
    let address = text.parse::<IpAddr>().ok();
    let matches = |name: &str| match name.to_ascii_lowercase() {
        name if name == text => true,
        name => {
            address.is_none()
                && name
                    .strip_prefix("*.")
                    .is_some_and(|rest| text.split_once('.').is_some_and(|(_, own)| own == rest))
        }
    };
    for name in alternatives.iter().flat_map(|found| &found.value.general_names) {
        match (name, address) {
            (GeneralName::DNSName(name), _) if matches(name) => return true,
            (GeneralName::IPAddress(bytes), Some(IpAddr::V4(own))) if **bytes == own.octets() => {
                return true;
            }
            (GeneralName::IPAddress(bytes), Some(IpAddr::V6(own))) if **bytes == own.octets() => {
                return true;
            }
            (GeneralName::DNSName(_), None) | (GeneralName::IPAddress(_), Some(_)) => {
                has_own_kind = true
            }
            _ => {}
        }
    }
    let common = parsed.subject().iter_common_name().next().and_then(|name| name.as_str().ok());
    !has_own_kind && common.is_some_and(matches)
}
