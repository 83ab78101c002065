//! The provider's settings, and what all calls of one plan or one apply share.

use std::{env, fs, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;
use tokio::sync::{Mutex, OnceCell};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

use crate::{
    ledger::Ledger,
    schema::{
        Field,
        Kind::{Count, Text},
        Role::Optional,
    },
    value::Read,
};

const CONNECT_TIME: Duration = Duration::from_secs(15);
/// So that a wait of half an hour notices a server that has gone.
const PING_INTERVAL: Duration = Duration::from_secs(30);

pub struct Session {
    pub channel: Channel,
    /// The name in its certificate.
    pub client: String,
    pub max_unavailable: usize,
    pub ledger: Ledger,
    /// Held by the reinstall that is next.
    pub turn: Mutex<()>,
    pub has_group_secrets: OnceCell<bool>,
    /// Those of `replacements`, as they were at the first refresh.
    pub notes: OnceCell<Vec<crate::v1::Generation>>,
}

pub fn settings() -> Vec<Field> {
    vec![
        Optional.field("endpoint", Text, "HOST:PORT of the server's gRPC. Or RACKBOOT_ENDPOINT."),
        Optional.field("ca", Text, "PEM. Or the file in RACKBOOT_CLIENT_CA_FILE."),
        Optional.field("client_cert", Text, "PEM. Or the file in RACKBOOT_CLIENT_CERT_FILE."),
        Optional
            .field("client_key", Text, "PEM. Or the file in RACKBOOT_CLIENT_KEY_FILE.")
            .sensitive(),
        Optional.field(
            "max_unavailable",
            Count,
            "How many machines may be down at once for a reinstall. 1 unless set.",
        ),
    ]
}

/// There is none until a month before the end. After the end, the server refuses and says why.
fn expiry_warning(name: &str, pem: &str) -> Option<String> {
    let (_, block) = x509_parser::pem::parse_x509_pem(pem.as_bytes()).ok()?;
    let validity = block.parse_x509().ok()?.validity().clone();
    (validity.time_to_expiration()?.whole_days() < 30).then(|| {
        let end = validity.not_after;
        format!("the provider's {name} expires on {end}; get a new one from `rackboot cert issue`")
    })
}

fn subject(pem: &str) -> Option<String> {
    let (_, block) = x509_parser::pem::parse_x509_pem(pem.as_bytes()).ok()?;
    let certificate = block.parse_x509().ok()?;
    Some(certificate.subject().iter_common_name().next()?.as_str().ok()?.into())
}

/// It connects at the first call, and again whenever the connection is lost.
pub fn open(settings: &Value, warnings: &mut Vec<String>) -> Result<Session> {
    let setting = |name: &str, variable: &str| {
        ensure!(!settings[name].is_unknown(), "the provider's {name} is not known until apply");
        if let Some(text) = settings[name].as_str() {
            return Ok(text.to_owned());
        }
        let given = env::var(variable)
            .map_err(|_| anyhow!("the provider has no {name}; set it, or {variable}"))?;
        if !variable.ends_with("_FILE") {
            return Ok(given);
        }
        fs::read_to_string(&given).with_context(|| format!("cannot read {given} ({variable})"))
    };
    let mut pem = |name, variable| {
        let text = setting(name, variable)?;
        ensure!(text.contains("-----BEGIN"), "the provider's {name} is not PEM; use file(PATH)");
        warnings.extend(expiry_warning(name, &text));
        Ok(text)
    };
    let endpoint = setting("endpoint", "RACKBOOT_ENDPOINT")?;
    let target =
        Endpoint::from_shared(format!("https://{}", endpoint.trim_start_matches("https://")));
    let target = target.ok().filter(|it| it.uri().port().is_some());
    let target = target.with_context(|| format!("the endpoint {endpoint:?} is not HOST:PORT"))?;
    let ca = Certificate::from_pem(pem("ca", "RACKBOOT_CLIENT_CA_FILE")?);
    let certificate = pem("client_cert", "RACKBOOT_CLIENT_CERT_FILE")?;
    let tls = ClientTlsConfig::new()
        .domain_name(target.uri().host().unwrap_or_default().trim_matches(['[', ']']))
        .ca_certificate(ca)
        .identity(Identity::from_pem(&certificate, pem("client_key", "RACKBOOT_CLIENT_KEY_FILE")?))
        .timeout(CONNECT_TIME);
    let target = target.tls_config(tls).context("the provider's certificates cannot be used")?;
    let target = target.connect_timeout(CONNECT_TIME).http2_keep_alive_interval(PING_INTERVAL);
    Ok(Session {
        channel: target.connect_lazy(),
        client: subject(&certificate).unwrap_or_default(),
        max_unavailable: settings["max_unavailable"].count().max(1) as usize,
        ledger: Ledger::default(),
        turn: Mutex::default(),
        has_group_secrets: OnceCell::new(),
        notes: OnceCell::new(),
    })
}
