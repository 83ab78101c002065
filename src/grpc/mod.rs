//! The gRPC services: matchbox's, and `rackboot.v1`.

mod agent;
mod allocations;
mod audit;
mod bmcs;
mod caller;
mod catalog;
mod fleet;
mod gate;
mod identity;
mod ipmi_relay;
mod json;
mod leases;
mod machines;
mod matchbox;
mod order_requests;
mod orders;
mod plans;
#[cfg(test)]
mod reference_tests;
mod rollouts;
mod rules;
mod server;
mod withholding;

use std::sync::Arc;

pub use agent::serve_agents;
pub use caller::Caller;
pub use json::JsonApi;
pub use server::{serve_control, serve_in_process, serve_tls};
use tonic::{Code, Response, Status, service::Routes};

use crate::{
    access::{Access, Sessions},
    boot::{Cause, Refusal, RefusalKind},
    catalog::Catalog,
    checks::Checker,
    console::Consoles,
    doctor::Doctor,
    identity::Identity,
    inventory::Inventory,
    keys::Keys,
    leases::Leases,
    metrics::Metrics,
    operations::Operations,
    proto::{self, rpcpb, v1},
    records::Records,
    secrets::Secrets,
    status,
    timeline::Timeline,
    transport::Shutdown,
};

/// An admin's import, which has room for 100,000 machines and their labels.
const MAX_IMPORT: usize = 64 << 20;

type Answer<T> = Result<Response<T>, Status>;

/// The parts that an operator's calls reach.
pub struct Api {
    pub access: Arc<Access>,
    pub catalog: Arc<Catalog>,
    pub checker: Arc<Checker>,
    pub consoles: Arc<Consoles>,
    pub identity: Arc<Identity>,
    pub inventory: Arc<Inventory>,
    pub keys: Arc<Keys>,
    pub leases: Arc<Leases>,
    pub metrics: Arc<Metrics>,
    pub operations: Arc<Operations>,
    pub records: Arc<Records>,
    pub secrets: Arc<Secrets>,
    pub sessions: Arc<Sessions>,
    pub shutdown: Shutdown,
    pub status: Arc<status::Status>,
    pub timeline: Arc<Timeline>,
    pub doctor: Doctor,
}

async fn routes(api: Arc<Api>) -> anyhow::Result<Routes> {
    let mut names = proto::service_names()?;
    // It has a listener of its own.
    names.retain(|name| name != v1::agent_server::SERVICE_NAME);
    let reflection = || {
        let listed =
            names.iter().map(String::as_str).chain([tonic_health::pb::health_server::SERVICE_NAME]);
        listed
            .fold(tonic_reflection::server::Builder::configure(), |all, name| {
                all.with_service_name(name)
            })
            .register_encoded_file_descriptor_set(proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let (health, health_service) = tonic_health::server::health_reporter();
    for name in &names {
        health.set_service_status(name, tonic_health::ServingStatus::Serving).await;
    }
    Ok(Routes::new(health_service)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .add_service(rpcpb::groups_server::GroupsServer::from_arc(api.clone()))
        .add_service(rpcpb::profiles_server::ProfilesServer::from_arc(api.clone()))
        .add_service(rpcpb::ignition_server::IgnitionServer::from_arc(api.clone()))
        .add_service(rpcpb::generic_server::GenericServer::from_arc(api.clone()))
        .add_service(rpcpb::select_server::SelectServer::from_arc(api.clone()))
        .add_service(v1::allocations_server::AllocationsServer::from_arc(api.clone()))
        .add_service(v1::bmcs_server::BmcsServer::from_arc(api.clone()))
        .add_service(v1::plans_server::PlansServer::from_arc(api.clone()))
        .add_service(v1::catalog_server::CatalogServer::from_arc(api.clone()))
        .add_service(v1::identity_server::IdentityServer::from_arc(api.clone()))
        .add_service(v1::secrets_server::SecretsServer::from_arc(api.clone()))
        .add_service(v1::fleet_server::FleetServer::from_arc(api.clone()))
        .add_service(v1::operations_server::OperationsServer::from_arc(api.clone()))
        .add_service(v1::orders_server::OrdersServer::from_arc(api.clone()))
        .add_service(v1::rollouts_server::RolloutsServer::from_arc(api.clone()))
        .add_service(v1::leases_server::LeasesServer::from_arc(api.clone()))
        .add_service(
            v1::machines_server::MachinesServer::from_arc(api.clone())
                .max_decoding_message_size(MAX_IMPORT),
        ))
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        let code = match refusal.kind {
            RefusalKind::Absent => Code::NotFound,
            RefusalKind::Invalid => Code::InvalidArgument,
            RefusalKind::Denied => Code::PermissionDenied,
            RefusalKind::Broken => Code::FailedPrecondition,
            RefusalKind::Unavailable => Code::Unavailable,
        };
        let mut status = Self::new(code, refusal.message);
        if refusal.cause == Some(Cause::NoMachine) {
            status.metadata_mut().insert(proto::NO_MACHINE, 1.into());
        }
        status
    }
}
