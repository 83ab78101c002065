//! Calling the rackboot server.

use std::{
    fmt,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use serde_json::Value;
use tonic::{Code, Response, Status, Streaming, transport::Channel};
use v1::{MachineResult, MachineStatus, Progress, Proposal, Targets, dry_run_request, progress};

pub(crate) use crate::v1;
use crate::{ledger::Ledger, private::Private, session::Session, value::Read};

/// How many of a failed order's last events its error shows.
const EVENTS_SHOWN: usize = 12;

/// One operation on one object.
pub struct Call {
    pub session: Arc<Session>,
    /// From the object's `timeouts`.
    pub limit: Duration,
    /// The one that the object was made with. State from before generations has none.
    pub generation: Option<u64>,
    pub last_note: u64,
    pub type_name: String,
    warnings: Mutex<Vec<Warning>>,
}

/// One sentence, and any more that there is to say.
pub struct Warning {
    pub summary: String,
    pub detail: String,
}

/// Declares a method that gives the client of one service. Lists may be of any length.
macro_rules! services {
    ($($method:ident: $client:ty,)*) => {
        impl Call {
            $(pub fn $method(&self) -> $client {
                <$client>::new(self.session.channel.clone()).max_decoding_message_size(usize::MAX)
            })*
        }
    };
}

services! {
    allocations: v1::allocations_client::AllocationsClient<Channel>,
    catalog: v1::catalog_client::CatalogClient<Channel>,
    fleet: v1::fleet_client::FleetClient<Channel>,
    identity: v1::identity_client::IdentityClient<Channel>,
    orders: v1::orders_client::OrdersClient<Channel>,
    plans: v1::plans_client::PlansClient<Channel>,
    rollouts: v1::rollouts_client::RolloutsClient<Channel>,
    machines: v1::machines_client::MachinesClient<Channel>,
    secrets: v1::secrets_client::SecretsClient<Channel>,
}

impl Call {
    pub fn new(session: Arc<Session>, type_name: &str, limit: Duration, private: &Private) -> Self {
        let (&Private { generation, last_note, .. }, type_name) = (private, type_name.into());
        Self { session, limit, generation, last_note, type_name, warnings: Mutex::default() }
    }

    pub fn ledger(&self) -> &Ledger {
        &self.session.ledger
    }

    pub fn seconds(&self) -> u32 {
        self.limit.as_secs().try_into().unwrap_or(u32::MAX)
    }

    pub fn warn(&self, summary: String) {
        self.explain(summary, String::new());
    }

    pub fn explain(&self, summary: String, detail: String) {
        self.warnings.lock().unwrap_or_else(|it| it.into_inner()).push(Warning { summary, detail });
    }

    pub fn into_warnings(self) -> Vec<Warning> {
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

    /// The machine that will have a name once this plan has declared or renamed it.
    pub async fn planned_machine(&self, name: &str) -> Result<Option<MachineStatus>> {
        match (self.machine(name).await?, self.ledger().present_name("machine", name)) {
            (None, Some(present)) => self.machine(&present).await,
            (found, _) => Ok(found),
        }
    }

    pub async fn machine_with_id(&self, id: &str) -> Result<Option<MachineStatus>> {
        let request = v1::GetMachineByIdRequest { id: id.into() };
        found(self.plans().get_machine_by_id(request).await)
    }

    /// What an order for one machine would do now.
    pub async fn dry_run(&self, order: dry_run_request::Order) -> Result<Proposal> {
        let reply = self.orders().dry_run(v1::DryRunRequest { order: Some(order) }).await?;
        Ok(reply.into_inner().proposals.pop().unwrap_or_default())
    }

    /// It is not `ok` if the machine has no BMC, or that does not answer.
    pub async fn power_status(&self, machine: &str) -> Result<MachineResult> {
        let (targets, action) = (target(machine), "status".into());
        result(
            self.fleet().power(v1::PowerRequest { targets, action, ..Default::default() }).await?,
        )
        .await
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

    pub fn has_bmc(&self) -> bool {
        self.machine.as_ref().is_some_and(|it| it.bmc.is_some())
    }

    /// It was released, and nothing has been put on it or ordered for it since.
    pub fn is_released(&self) -> bool {
        self.used && !self.in_service && self.operation.is_none()
    }

    pub fn live_provision(&self) -> Option<&v1::Operation> {
        self.operation.as_ref().filter(|live| live.kind == "provision")
    }

    pub fn owner(&self) -> &str {
        self.allocation.as_ref().map_or("", |it| &it.owner)
    }
}

/// A read of something that may hold a password, by a role that is not shown it.
#[derive(Debug)]
pub struct Withheld;

impl fmt::Display for Withheld {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("only an admin's certificate can read templates, metadata and hooks")
    }
}

impl std::error::Error for Withheld {}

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

/// A status with a source comes from the connection, and not from the server.
pub fn is_unreachable(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Status>().is_some_and(|it| std::error::Error::source(it).is_some())
}

pub fn describe(error: &anyhow::Error) -> String {
    match error.downcast_ref::<Status>() {
        Some(_) if is_unreachable(error) => format!(
            "cannot reach the rackboot server: {}; check the provider's endpoint and certificates, and the server's --rpc-address",
            error.root_cause()
        ),
        Some(status) if status.code() == Code::Unimplemented => {
            "the rackboot server is older than this provider; upgrade the server first".into()
        }
        Some(status) => status.message().to_owned(),
        None => format!("{error:#}"),
    }
}
