//! `machine provision`.

use super::Output;
use crate::client::{Client, v1::ProvisionRequest};

#[derive(clap::Args)]
pub struct Provision {
    #[arg(value_name = "MAC|NAME")]
    name: String,
    /// Show each stage as it happens, until the machine has fetched its config
    #[arg(long)]
    wait: bool,
    /// Wait for this stage instead, such as token or install
    #[arg(long, value_name = "STAGE")]
    until: Option<String>,
    /// How long to wait
    #[arg(long, value_name = "SECONDS", default_value_t = 1800)]
    timeout: u32,
}

impl Provision {
    pub async fn run(self, client: &Client, output: &Output) -> anyhow::Result<()> {
        let Self { name, wait, until, timeout } = self;
        let request = ProvisionRequest {
            name,
            wait,
            until: until.unwrap_or_default(),
            timeout_seconds: timeout,
        };
        let mut events = client.machines().provision(request).await?.into_inner();
        while let Some(event) = events.message().await? {
            output.event(&event)?;
        }
        Ok(())
    }
}
