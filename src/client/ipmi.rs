//! IPMI requests that the server sends, with a machine's stored login.

use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use super::{
    Client,
    v1::{IpmiHop, IpmiReply, IpmiRequest, IpmiResponse, ipmi_response::Kind},
};
use crate::bmc::{
    Cause,
    ipmi::{Ipmi, Relay},
    rmcp::{Reply, Request},
};

struct ServerRelay {
    requests: mpsc::Sender<IpmiRequest>,
    responses: Streaming<IpmiResponse>,
}

/// Also returns the BMC's address.
pub async fn open(client: &Client, machine: &str) -> Result<(Ipmi, String), Status> {
    let (requests, receiver) = mpsc::channel(1);
    drop(requests.send(IpmiRequest { name: machine.into(), ..Default::default() }).await);
    let mut responses = client.bmcs().relay_ipmi(ReceiverStream::new(receiver)).await?.into_inner();
    let Some(IpmiResponse { kind: Some(Kind::Login(login)) }) = responses.message().await? else {
        return Err(Status::unavailable("the server ended the call; try again"));
    };
    let mut ipmi = Ipmi::through(ServerRelay { requests, responses });
    ipmi.uefi_disk_selector = login.uefi_disk_selector.map(|selector| selector as u8);
    Ok((ipmi, login.address))
}

impl Relay for ServerRelay {
    async fn send(&mut self, request: Request) -> Result<Reply, Cause> {
        let Request { netfn, lun, command, data, route, .. } = request;
        let hops = route
            .iter()
            .map(|it| IpmiHop { channel: it.channel.into(), address: it.address.into() });
        let [netfn, lun, command] = [netfn, lun, command].map(u32::from);
        let request =
            IpmiRequest { name: String::new(), netfn, lun, command, data, route: hops.collect() };
        drop(self.requests.send(request).await);
        let lost = |why: &str| {
            Cause::Other(format!(
                "the server's answer did not come ({why}); the command may have run, so check before you retry"
            ))
        };
        let response = self.responses.message().await.map_err(|status| lost(status.message()))?;
        match response.and_then(|response| response.kind) {
            Some(Kind::Reply(IpmiReply { code, data })) => Ok(Reply { code: code as u8, data }),
            Some(Kind::Unanswered(_)) => Err(Cause::NoAnswer),
            Some(Kind::Unconfirmed(_)) => Err(Cause::Unconfirmed),
            Some(Kind::Failure(why)) => Err(Cause::Other(why)),
            Some(Kind::Login(_)) | None => Err(lost("it ended the call")),
        }
    }

    /// The server ends its stream once it has logged out.
    async fn close(mut self) {
        drop(self.requests);
        drop(self.responses.message().await);
    }
}
