//! TLS between an agent and the server. The agent knows the authority by its hash, and the server
//! knows the agent by its key. Neither needs the other's name, or a true clock.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use rcgen::{CertificateParams, KeyPair};
use ring::digest::{SHA256, digest};
use rustls::{
    ClientConfig, DigitallySignedStruct, DistinguishedName, Error, RootCertStore, ServerConfig,
    SignatureScheme,
    client::{danger::HandshakeSignatureValid, verify_server_cert_signed_by_trust_anchor},
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, PrivateKeyDer, UnixTime, pem::PemObject},
    server::{
        ParsedCertificate,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
    version::TLS13,
};
use x509_parser::parse_x509_certificate;

use super::{Authority, LiveAuthority, TlsServer, tls::provider, trust::with_rule};
use crate::model::Sensitive;

fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}

/// The SHA-256 of a certificate's public key.
pub fn key_fingerprint(certificate: &[u8]) -> Option<String> {
    Some(sha256(parse_x509_certificate(certificate).ok()?.1.public_key().raw))
}

/// In PEM.
pub fn new_agent_key() -> anyhow::Result<Sensitive> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ED25519)?.serialize_pem().into())
}

/// What an agent knows an authority's certificate by.
pub fn pin(certificate: &str) -> Option<String> {
    CertificateDer::from_pem_slice(certificate.as_bytes()).ok().map(|der| sha256(&der))
}

/// The server's side.
pub fn for_agents(authority: &LiveAuthority) -> anyhow::Result<TlsServer> {
    TlsServer::following(authority, configure)
}

fn configure(authority: &Authority) -> anyhow::Result<Arc<ServerConfig>> {
    let identity = authority.issue_server(vec!["rackboot".into()])?;
    let chain = [&identity.certificate].into_iter().chain(authority.certificates());
    let chain = chain
        .map(|pem| CertificateDer::from_pem_slice(pem.as_bytes()))
        .collect::<Result<_, _>>()?;
    // TLS 1.3 with no early data, so that nothing recorded can be played again.
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&TLS13])?
        .with_client_cert_verifier(Arc::new(AnyKey(provider().signature_verification_algorithms)))
        .with_single_cert(
            chain,
            PrivateKeyDer::from_pem_slice(identity.key.expose().as_bytes())?,
        )?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    config.send_tls13_tickets = 0;
    Ok(config.into())
}

fn self_signed(key: &Sensitive) -> anyhow::Result<(KeyPair, CertificateDer<'static>)> {
    let key = KeyPair::from_pem(key.expose()).ok().context("it holds no private key")?;
    let certificate = CertificateParams::default().self_signed(&key)?.der().clone();
    Ok((key, certificate))
}

/// What the server knows an agent's key by.
pub fn own_fingerprint(key: &Sensitive) -> anyhow::Result<String> {
    key_fingerprint(&self_signed(key)?.1).context("it has no public key")
}

/// The agent's side.
pub fn as_agent(key: &Sensitive, pins: &[String]) -> anyhow::Result<Arc<ClientConfig>> {
    let (key, certificate) = self_signed(key)?;
    let pins = pins.to_owned();
    let builder = with_rule(
        &[&TLS13],
        Box::new(move |theirs, chain, _, _| check_server(&pins, theirs, chain)),
    )?;
    let mut config = builder.with_client_auth_cert(
        vec![certificate],
        PrivateKeyDer::Pkcs8(key.serialize_der().into()),
    )?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(config.into())
}

/// Whether the chain holds a pinned authority, and that signed the certificate.
fn check_server(
    pins: &[String],
    certificate: &CertificateDer<'_>,
    chain: &[CertificateDer<'_>],
) -> Result<(), Error> {
    let foreign = || Error::General("its authority is not the one that this agent knows".into());
    let mut roots = RootCertStore::empty();
    roots
        .add(chain.iter().find(|root| pins.contains(&sha256(root))).ok_or_else(foreign)?.clone())?;
    // A machine's clock may be years off before it has reached a time server.
    let issued =
        parse_x509_certificate(certificate).map_err(|_| foreign())?.1.validity().not_before;
    let then = UnixTime::since_unix_epoch(Duration::from_secs(issued.timestamp().unsigned_abs()));
    let (parsed, algorithms) =
        (ParsedCertificate::try_from(certificate)?, provider().signature_verification_algorithms);
    verify_server_cert_signed_by_trust_anchor(&parsed, &roots, &[], then, algorithms.all)
}

/// Any key may knock, if its holder proves it. What it gets depends on whether it is enrolled.
#[derive(Debug)]
struct AnyKey(WebPkiSupportedAlgorithms);

impl ClientCertVerifier for AnyKey {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(Error::General("only TLS 1.3 is spoken".into()))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
