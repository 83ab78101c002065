//! What a client's certificate says of it.

use anyhow::{Context, anyhow};
use ring::digest::{SHA256, digest};
use rustls::pki_types::{CertificateDer, pem::PemObject};

use crate::model::{ClientCertificate, Role, Timestamp};

/// Starts the organizational unit that names a role, so that no site's own unit is taken for one.
pub(super) const ROLE_PREFIX: &str = "rackboot:";

impl ClientCertificate {
    /// With no role it is an admin's, as matchbox's are. With several, it has the least.
    pub fn from_der(der: &[u8]) -> anyhow::Result<Self> {
        let (_, certificate) =
            x509_parser::parse_x509_certificate(der).context("the certificate does not parse")?;
        // Without its zeros, ASCII reads the same in each of X.509's string types.
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).replace('\0', "");
        let (subject, mut role) = (certificate.subject(), Role::Admin);
        for unit in subject.iter_organizational_unit() {
            if let Some(name) =
                text(unit.as_slice()).trim().to_lowercase().strip_prefix(ROLE_PREFIX)
            {
                role = role.min(name.trim().parse().map_err(|cause: String| anyhow!(cause))?);
            }
        }
        let expires = certificate.validity().not_after.timestamp();
        Ok(Self {
            key: hex::encode(digest(&SHA256, certificate.public_key().raw)),
            name: subject
                .iter_common_name()
                .next()
                .map(|it| text(it.as_slice()))
                .unwrap_or_default(),
            role,
            expires: Timestamp(expires.saturating_mul(1000)),
            revoked: None,
        })
    }

    pub fn from_pem(pem: &[u8]) -> anyhow::Result<Self> {
        let der = CertificateDer::from_pem_slice(pem);
        Self::from_der(
            &der.map_err(|_| anyhow!("that is not a PEM certificate; give a client.crt"))?,
        )
    }
}
