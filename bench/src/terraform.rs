//! OpenTofu, with the provider that was built beside rackboot.

use std::{fs, os::unix::fs::symlink, path::PathBuf, process::Command};

use anyhow::Result;

use crate::{
    Options,
    network::SERVER,
    process::output,
    servers::{RPC_PORT, rackboot_command},
};

const PROVIDER: &str = "terraform-provider-rackboot";

pub struct Tofu(PathBuf);

impl Tofu {
    pub fn is_there(options: &Options) -> bool {
        options.rackboot.with_file_name(PROVIDER).is_file()
            && output(Command::new("tofu").arg("version")).is_ok()
    }

    /// A root module with no state, and a certificate of the running server's.
    pub fn new(options: &Options, resources: &str) -> Result<Self> {
        let dir = options.work.join("tofu");
        let _ = fs::remove_dir_all(&dir);
        fs::create_dir_all(&dir)?;
        symlink(options.rackboot.with_file_name(PROVIDER), dir.join(PROVIDER))?;
        let overrides = format!("dev_overrides {{\n\"rackboot/rackboot\" = {dir:?}\n}}");
        fs::write(dir.join("tofurc"), format!("provider_installation {{\n{overrides}\n}}\n"))?;
        output(
            rackboot_command(options, &["cert", "issue", "terraform", "--out"])
                .arg(dir.join("client")),
        )?;
        let require = r#"rackboot = { source = "rackboot/rackboot" }"#;
        let require = format!("terraform {{\nrequired_providers {{\n{require}\n}}\n}}\n");
        fs::write(dir.join("main.tf"), require + resources)?;
        Ok(Self(dir))
    }

    /// It runs on the load's core.
    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new("tofu");
        command.current_dir(&self.0).args(words).arg("-no-color");
        command.env("TF_CLI_CONFIG_FILE", self.0.join("tofurc"));
        command.env("RACKBOOT_ENDPOINT", format!("{SERVER}:{RPC_PORT}"));
        for (name, file) in [("CA", "ca.crt"), ("CERT", "client.crt"), ("KEY", "client.key")] {
            command.env(format!("RACKBOOT_CLIENT_{name}_FILE"), self.0.join("client").join(file));
        }
        command
    }
}
