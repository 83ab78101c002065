//! The gRPC services: matchbox's, and `rackboot.v1`.

mod agent;
mod allocations;
mod catalog;
mod fleet;
mod gate;
mod identity;
mod leases;
mod machines;
mod matchbox;
mod operations;
mod order_requests;
mod orders;
#[cfg(test)]
mod reference_tests;
mod rules;
mod server;

use std::sync::Arc;

pub use agent::serve_agents;
pub use server::{Caller, serve_control, serve_in_process, serve_tls};
use tonic::{Code, Response, Status, service::Routes};

use crate::{
    boot::{Refusal, RefusalKind},
    proto::{self, rpcpb, v1},
    service::Service,
};

type Answer<T> = Result<Response<T>, Status>;

/// Every service is a view of the same operations.
#[derive(Clone)]
struct Api(Arc<Service>);

async fn routes(service: Arc<Service>) -> anyhow::Result<Routes> {
    let api = Api(service);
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
        .add_service(rpcpb::groups_server::GroupsServer::new(api.clone()))
        .add_service(rpcpb::profiles_server::ProfilesServer::new(api.clone()))
        .add_service(rpcpb::ignition_server::IgnitionServer::new(api.clone()))
        .add_service(rpcpb::generic_server::GenericServer::new(api.clone()))
        .add_service(rpcpb::select_server::SelectServer::new(api.clone()))
        .add_service(v1::allocations_server::AllocationsServer::new(api.clone()))
        .add_service(v1::catalog_server::CatalogServer::new(api.clone()))
        .add_service(v1::identity_server::IdentityServer::new(api.clone()))
        .add_service(v1::secrets_server::SecretsServer::new(api.clone()))
        .add_service(v1::fleet_server::FleetServer::new(api.clone()))
        .add_service(v1::operations_server::OperationsServer::new(api.clone()))
        .add_service(v1::orders_server::OrdersServer::new(api.clone()))
        .add_service(v1::leases_server::LeasesServer::new(api.clone()))
        .add_service(v1::machines_server::MachinesServer::new(api.clone())))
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
        Self::new(code, refusal.message)
    }
}
