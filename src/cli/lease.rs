//! `lease`.

use super::{Output, Server, output};
use crate::client::v1::{Lease, ListLeasesRequest};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the current leases
    List {
        /// Include leases that have expired or were released
        #[arg(long)]
        all: bool,
    },
}

impl Command {
    pub async fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        let Self::List { all } = self;
        let mut client = server.connect().await?.leases();
        let leases = client.list_leases(ListLeasesRequest { all }).await?.into_inner().leases;
        let row = |Lease { address, mac, machine, hostname, state, expires }| {
            [address, mac, machine, hostname, state, expires]
        };
        let heading = ["ADDRESS", "MAC", "MACHINE", "HOSTNAME", "STATE", "EXPIRES"];
        output.either(&leases, || output::table(heading, leases.iter().cloned().map(row)))
    }
}
