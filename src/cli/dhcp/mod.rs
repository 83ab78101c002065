//! `dhcp`: the state of our own server, and lines for somebody else's.

mod snippet;

use serde_json::json;

use snippet::Snippet;

use super::{Output, Server, output};
use crate::client::v1::GetNetworkStatusRequest;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show how full each pool is, and what became of each DHCP and TFTP datagram
    Status,
    /// Print the lines that make another DHCP server send machines here; it needs no server
    Snippet(Snippet),
}

impl Command {
    pub async fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        match self {
            Self::Status => status(server, output).await,
            Self::Snippet(snippet) => {
                let lines = snippet.lines()?;
                if snippet.server.is_documentation() {
                    output::note(format_args!(
                        "note: {} is an example; pass --server with rackboot's address",
                        snippet.server
                    ));
                }
                output.either(&json!({"lines": lines}), || lines.iter().try_for_each(output::line))
            }
        }
    }
}

async fn status(server: &Server, output: &Output) -> anyhow::Result<()> {
    let mut client = server.connect().await?.leases();
    let status = client.get_network_status(GetNetworkStatusRequest {}).await?.into_inner();
    output.either(&status, || {
        if !status.pools.is_empty() {
            let pools = status
                .pools
                .iter()
                .map(|it| [it.network.clone(), it.held.to_string(), it.size.to_string()]);
            output::table(["SUBNET", "HELD", "POOL"], pools)?;
            output::line("")?;
        }
        let counters = status
            .counters
            .iter()
            .map(|it| [it.protocol.clone(), it.event.clone(), it.count.to_string()]);
        output::table(["PROTOCOL", "EVENT", "COUNT"], counters)
    })
}
