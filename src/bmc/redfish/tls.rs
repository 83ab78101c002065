//! Which certificate a BMC may show: one signed by a known authority, or the one that is pinned.

use std::{
    io,
    path::Path,
    sync::{Arc, OnceLock},
};

use rustls::{
    AlertDescription, ClientConfig, Error, PeerIncompatible, RootCertStore,
    client::{WebPkiServerVerifier, danger::ServerCertVerifier},
    pki_types::{CertificateDer, pem::PemObject},
};

use super::pinned::{check_key, check_pin, pin_of, untrusted};
use crate::{
    bmc::Cause,
    model::BmcConfig,
    transport::{client_trusting, provider, system_roots},
};

/// Reads a SHA-256 fingerprint, with or without the colons that OpenSSL prints.
pub fn parse_pin(text: &str) -> Result<[u8; 32], Cause> {
    let digits = text.strip_prefix("sha256:").unwrap_or(text).replace(':', "");
    let pin = hex::decode(digits).ok().and_then(|bytes| bytes.try_into().ok());
    pin.ok_or_else(|| {
        Cause::Config(
            "tls_pin is not a SHA-256 fingerprint; write its 64 hexadecimal digits".into(),
        )
    })
}

pub async fn client_config(config: &BmcConfig) -> Result<Arc<ClientConfig>, Cause> {
    let builder = match config.tls_pin.as_deref().map(parse_pin).transpose()? {
        Some(pin) => client_trusting(move |certificate, _, _, _| check_pin(certificate, pin)),
        None => {
            let roots = roots(config.tls_ca_file.as_deref()).await?;
            // This fails only when there are no authorities, and then nothing is trusted.
            let known =
                WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build();
            client_trusting(move |certificate, chain, name, now| {
                let known =
                    known.as_ref().map_err(|_| untrusted(certificate, "no authority is known"))?;
                let verdict = known.verify_server_cert(certificate, chain, name, &[], now);
                verdict.map(drop).map_err(|error| untrusted(certificate, &error.to_string()))
            })
        }
    };
    Ok(builder.map_err(|error| Cause::Other(error.to_string()))?.with_no_client_auth().into())
}

/// Takes any certificate, and notes its pin. No password may go over such a connection.
pub fn noting(pin: Arc<OnceLock<String>>) -> Result<Arc<ClientConfig>, Cause> {
    let builder = client_trusting(move |certificate, _, _, _| {
        pin.get_or_init(|| pin_of(certificate));
        check_key(certificate)
    });
    Ok(builder.map_err(|error| Cause::Other(error.to_string()))?.with_no_client_auth().into())
}

/// Why a handshake failed.
pub fn failure(error: &io::Error) -> Cause {
    use AlertDescription::{HandshakeFailure, InsufficientSecurity, ProtocolVersion};
    use PeerIncompatible::{ServerDoesNotSupportTls12Or13, ServerTlsVersionIsDisabledByOurConfig};
    let advice = "update its firmware, or use an ipmi:// address";
    let Some(error) = error.get_ref().and_then(|inner| inner.downcast_ref::<Error>()) else {
        return Cause::Unreachable(format!(
            "it hung up in the TLS handshake, as a BMC may when it is starting or has only old ciphers: {error}"
        ));
    };
    Cause::Other(match error {
        Error::General(verdict) => verdict.clone(),
        Error::AlertReceived(HandshakeFailure | InsufficientSecurity) => format!(
            "it shares no TLS cipher with rackboot, which needs ECDHE with AES-GCM or ChaCha20. Old BMCs offer only RSA key exchange or CBC; {advice}"
        ),
        Error::AlertReceived(ProtocolVersion)
        | Error::PeerIncompatible(
            ServerDoesNotSupportTls12Or13 | ServerTlsVersionIsDisabledByOurConfig,
        ) => format!("its TLS is older than 1.2; {advice}"),
        Error::InvalidMessage(_) => {
            "that port does not speak TLS; check the port, or use redfish+http://".into()
        }
        error => format!("TLS failed: {error}; {advice}"),
    })
}

async fn roots(file: Option<&Path>) -> Result<RootCertStore, Cause> {
    let mut roots = RootCertStore::empty();
    if let Some(file) = file {
        let fault = |why: String| {
            Cause::Config(format!("tls_ca_file {}: {why}; check the file", file.display()))
        };
        let pem = tokio::fs::read(file).await.map_err(|error| fault(error.to_string()))?;
        if roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&pem).flatten()).0 == 0 {
            return Err(fault("it holds no PEM certificate".into()));
        }
    } else {
        let system = tokio::task::spawn_blocking(system_roots).await;
        roots.add_parsable_certificates(system.unwrap_or_default());
    }
    Ok(roots)
}
