//! A client that sends what the agent of release 0.1.0 sends, and no more.

use std::{
    fs,
    sync::mpsc::{Receiver, channel},
    thread,
};

use prost::Message;
use rcgen::{CertificateParams, KeyPair};
use tonic::{
    Request, Status,
    client::Grpc,
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity},
};
use tonic_prost::ProstCodec;

use super::fixture::read;
use crate::support::Data;

#[derive(Clone, Message)]
struct CheckInRequest {
    #[prost(string, tag = "2")]
    kernel_boot_id: String,
    #[prost(string, tag = "3")]
    revision: String,
}

#[derive(Clone, Message)]
struct Assignment {
    #[prost(string, tag = "1")]
    revision: String,
    #[prost(message, optional, tag = "7")]
    order: Option<Order>,
}

#[derive(Clone, Message)]
pub struct Order {
    #[prost(string, tag = "1")]
    id: String,
    /// That agent shuts its machine down at any order where this is false.
    #[prost(bool, tag = "2")]
    pub delete: bool,
    /// That agent cannot see this.
    #[prost(string, tag = "3")]
    pub kind: String,
}

#[derive(Clone, Message)]
struct ReportRequest {
    #[prost(string, tag = "1")]
    kernel_boot_id: String,
    #[prost(message, optional, tag = "5")]
    order: Option<OrderResult>,
}

#[derive(Clone, Message)]
struct OrderResult {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(bool, tag = "2")]
    ok: bool,
}

async fn call<Reply: Message + Default + 'static>(
    channel: &Channel,
    method: &str,
    request: impl Message + 'static,
) -> Result<Reply, Status> {
    let mut client = Grpc::new(channel.clone());
    client.ready().await.map_err(|error| Status::from_error(error.into()))?;
    let path = format!("/rackboot.v1.Agent/{method}").parse().unwrap();
    Ok(client.unary(Request::new(request), path, ProstCodec::default()).await?.into_inner())
}

/// Checks in as node01 until the first error. Each order is passed on, and then reported as done.
pub fn start(data: &Data) -> Receiver<Order> {
    let key = read("key.pem");
    let certificate = CertificateParams::default().self_signed(&KeyPair::from_pem(&key).unwrap());
    let tls = ClientTlsConfig::new()
        .domain_name("rackboot")
        .ca_certificate(Certificate::from_pem(fs::read(data.path("state/authority.pem")).unwrap()))
        .identity(Identity::from_pem(certificate.unwrap().pem(), key));
    let (orders, received) = channel();
    let work = async move {
        let endpoint = Endpoint::from_static("https://127.0.0.1:8082").tls_config(tls).unwrap();
        let channel = endpoint.connect().await.unwrap();
        let kernel_boot_id = read("boot_id").trim().to_owned();
        let (mut request, mut last) =
            (CheckInRequest { kernel_boot_id, revision: String::new() }, String::new());
        loop {
            let assignment: Assignment = call(&channel, "CheckIn", request.clone()).await?;
            request.revision = assignment.revision;
            let Some(order) = assignment.order.filter(|order| order.id != last) else { continue };
            last.clone_from(&order.id);
            if orders.send(order).is_err() {
                return Ok::<_, Status>(());
            }
            let order = Some(OrderResult { id: last.clone(), ok: true });
            let report = ReportRequest { kernel_boot_id: request.kernel_boot_id.clone(), order };
            call::<()>(&channel, "Report", report).await?;
        }
    };
    thread::spawn(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        eprintln!("the released agent ended: {:?}", runtime.block_on(work));
    });
    received
}
