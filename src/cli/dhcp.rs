//! `dhcp`: the state of our own server, and lines for somebody else's.

use std::net::Ipv4Addr;

use serde_json::json;

use super::{Output, Server, output};
use crate::{
    client::v1::GetNetworkStatusRequest,
    dhcp::snippet::{Product, Snippet},
    model::Loader,
    server::public_url,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show how full each pool is, and count DHCP and TFTP packets by outcome
    Status,
    /// Print config that makes another DHCP server send machines to rackboot; works without a running server
    Snippet(SnippetFlags),
}

#[derive(clap::Args)]
pub struct SnippetFlags {
    /// The DHCP server that your site runs
    product: Product,
    /// rackboot's address, as machines reach it
    #[arg(long, value_name = "IP", default_value = "192.0.2.1")]
    server: Ipv4Addr,
    /// rackboot's HTTP listener, as machines reach it [default: http://IP:8080]
    #[arg(long, env = "RACKBOOT_PUBLIC_URL", value_name = "URL", value_parser = public_url)]
    public_url: Option<String>,
    /// The boot loader: ipxe, ipxe-native, ipxe-shim, grub or file:PATH
    #[arg(long, default_value = "ipxe")]
    loader: Loader,
}

impl Command {
    pub async fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        match self {
            Self::Status => status(server, output).await,
            Self::Snippet(SnippetFlags { product, server, public_url, loader }) => {
                let snippet = Snippet { product, server, public_url, loader };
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
