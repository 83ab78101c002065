//! Calling the rackboot server.

use std::{env, fs, sync::Mutex, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;
use tonic::{
    Code, Response, Status, Streaming,
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity},
};
use v1::{MachineResult, MachineStatus, Progress, Targets, progress};

use crate::{
    schema::{Field, Kind::Text, Role::Optional},
    value::Read,
};

pub mod v1 {
    tonic::include_proto!("rackboot.v1");
}

const CONNECT_TIME: Duration = Duration::from_secs(15);
/// So that a wait of half an hour notices a server that has gone.
const PING_INTERVAL: Duration = Duration::from_secs(30);
/// How many of a failed order's last events its error shows.
const EVENTS_SHOWN: usize = 12;

pub fn settings() -> Vec<Field> {
    vec![
        Optional.field("endpoint", Text, "HOST:PORT of the server's gRPC. Or RACKBOOT_ENDPOINT."),
        Optional.field("ca", Text, "PEM. Or the file in RACKBOOT_CLIENT_CA_FILE."),
        Optional.field("client_cert", Text, "PEM. Or the file in RACKBOOT_CLIENT_CERT_FILE."),
        Optional
            .field("client_key", Text, "PEM. Or the file in RACKBOOT_CLIENT_KEY_FILE.")
            .sensitive(),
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

/// It connects at the first call, and again whenever the connection is lost.
pub fn channel(settings: &Value, warnings: &mut Vec<String>) -> Result<Channel> {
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
    let tls = ClientTlsConfig::new()
        .domain_name(target.uri().host().unwrap_or_default().trim_matches(['[', ']']))
        .ca_certificate(Certificate::from_pem(pem("ca", "RACKBOOT_CLIENT_CA_FILE")?))
        .identity(Identity::from_pem(
            pem("client_cert", "RACKBOOT_CLIENT_CERT_FILE")?,
            pem("client_key", "RACKBOOT_CLIENT_KEY_FILE")?,
        ))
        .timeout(CONNECT_TIME);
    let target = target.tls_config(tls).context("the provider's certificates cannot be used")?;
    Ok(target.connect_timeout(CONNECT_TIME).http2_keep_alive_interval(PING_INTERVAL).connect_lazy())
}

/// One operation on one object.
pub struct Call {
    channel: Channel,
    /// From the object's `timeouts`.
    pub limit: Duration,
    warnings: Mutex<Vec<String>>,
}

/// Declares a method that gives the client of one service. Lists may be of any length.
macro_rules! services {
    ($($method:ident: $client:ty,)*) => {
        impl Call {
            $(pub fn $method(&self) -> $client {
                <$client>::new(self.channel.clone()).max_decoding_message_size(usize::MAX)
            })*
        }
    };
}

services! {
    allocations: v1::allocations_client::AllocationsClient<Channel>,
    catalog: v1::catalog_client::CatalogClient<Channel>,
    fleet: v1::fleet_client::FleetClient<Channel>,
    machines: v1::machines_client::MachinesClient<Channel>,
    secrets: v1::secrets_client::SecretsClient<Channel>,
}

impl Call {
    pub fn new(channel: Channel, limit: Duration) -> Self {
        Self { channel, limit, warnings: Mutex::default() }
    }

    pub fn seconds(&self) -> u32 {
        self.limit.as_secs().try_into().unwrap_or(u32::MAX)
    }

    pub fn warn(&self, warning: String) {
        self.warnings.lock().unwrap_or_else(|it| it.into_inner()).push(warning);
    }

    pub fn into_warnings(self) -> Vec<String> {
        self.warnings.into_inner().unwrap_or_else(|it| it.into_inner())
    }

    pub async fn machine(&self, name: &str) -> Result<Option<MachineStatus>> {
        found(self.machines().get_machine(v1::GetMachineRequest { name: name.into() }).await)
    }

    pub async fn existing_machine(&self, name: &str) -> Result<MachineStatus> {
        Ok(self
            .machines()
            .get_machine(v1::GetMachineRequest { name: name.into() })
            .await?
            .into_inner())
    }

    /// Whether the object's `machine` is there, and still belongs to its `owner` if it names one.
    pub async fn holds(&self, object: &Value) -> Result<bool> {
        let status = self.machine(&object["machine"].text()).await?;
        Ok(status.is_some_and(|it| object["owner"].is_null() || object["owner"] == it.owner()))
    }

    pub async fn must_hold(&self, object: &Value) -> Result<()> {
        let (machine, owner) = (&object["machine"], &object["owner"]);
        ensure!(
            owner.is_null() || self.holds(object).await?,
            "machine {machine} is not allocated to {owner}; plan again"
        );
        Ok(())
    }
}

impl MachineStatus {
    pub fn name(&self) -> &str {
        self.machine.as_ref().map_or("", |it| &it.name)
    }

    pub fn owner(&self) -> &str {
        self.allocation.as_ref().map_or("", |it| &it.owner)
    }
}

/// Only the server's own word that a thing is absent counts as that.
pub fn found<T>(reply: Result<Response<T>, Status>) -> Result<Option<T>> {
    match reply {
        Ok(reply) => Ok(Some(reply.into_inner())),
        Err(status) if status.code() == Code::NotFound => Ok(None),
        Err(status) => Err(status.into()),
    }
}

pub fn target(name: &str) -> Option<Targets> {
    Some(Targets { names: vec![name.into()], ..Targets::default() })
}

/// The result of an order for one machine. That of a failure ends with what led up to it.
pub async fn result(reply: Response<Streaming<Progress>>) -> Result<MachineResult> {
    let (mut progress, mut events) = (reply.into_inner(), Vec::new());
    while let Some(Progress { kind }) = progress.message().await? {
        match kind {
            Some(progress::Kind::Event(it)) => {
                events.push(format!("\n  {}  {}: {}", it.time, it.stage, it.detail));
            }
            Some(progress::Kind::Result(mut result)) => {
                if !result.ok && !events.is_empty() {
                    let last = events[events.len().saturating_sub(EVENTS_SHOWN)..].concat();
                    result.detail += &format!("\n\nIts timeline:{last}");
                }
                return Ok(result);
            }
            None => {}
        }
    }
    bail!("the server gave no result; see its log")
}

pub async fn success(reply: Response<Streaming<Progress>>) -> Result<MachineResult> {
    let result = result(reply).await?;
    ensure!(result.ok, "{}", result.detail);
    Ok(result)
}

pub fn describe(error: &anyhow::Error) -> String {
    match error.downcast_ref::<Status>() {
        // A status with a source comes from the connection, and not from the server.
        Some(status) if std::error::Error::source(status).is_some() => format!(
            "cannot reach the rackboot server: {}; check the provider's endpoint and certificates, and the server's --rpc-address",
            error.root_cause()
        ),
        Some(status) => status.message().to_owned(),
        None => format!("{error:#}"),
    }
}
