//! The Terraform and OpenTofu provider for rackboot.

mod api;
mod apply;
mod data;
mod generations;
mod hardware;
mod ledger;
mod plan;
mod plugin;
mod private;
mod replacements;
mod resource;
mod resources;
mod schema;
mod session;
mod turns;
mod v1;
mod value;

use std::{env, process::ExitCode};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    if env::var_os("TF_PLUGIN_MAGIC_COOKIE").is_none() {
        eprintln!("This is a plugin, which Terraform or OpenTofu runs; see docs/terraform.md.");
        return ExitCode::FAILURE;
    }
    match plugin::serve().await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("terraform-provider-rackboot: {error:#}");
            ExitCode::FAILURE
        }
    }
}
