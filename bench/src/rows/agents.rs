//! What a group's secrets cost the server while its agents wait.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{
    Options, catalog,
    process::{Process, output},
    report,
    servers::{Server::Rackboot, rackboot_command},
};

const AGENTS: u32 = 200;
const SECRETS: usize = 4;
const SECRET_BYTES: usize = 250_000;

pub async fn run(options: &Options) -> Result<()> {
    report::heading("200 agents, whose group has 1 MB of secrets");
    let (data, homes) = (catalog::plain(options, "agents")?, options.work.join("agents-homes"));
    for machine in 0..AGENTS {
        let file = json!({"macs": [catalog::mac_text(machine, ":")]});
        fs::write(data.join(format!("machines/node{machine}.json")), file.to_string())?;
    }
    fs::create_dir_all(&homes)?;
    // The agents' only program, so that none can reach this host's systemd.
    fs::write(homes.join("systemctl"), "#!/bin/sh\necho running\n")?;
    fs::set_permissions(homes.join("systemctl"), PermissionsExt::from_mode(0o755))?;
    let mut server = Rackboot.start(options, &data).await?;
    let mut agents = Vec::new();
    for machine in 0..AGENTS {
        agents.push(join(options, &homes, machine)?);
    }
    let all_have = |file: &str| {
        (0..AGENTS).all(|machine| homes.join(format!("node{machine}/run/{file}")).exists())
    };
    server.until(async || all_have("tokens/default")).await?;
    server.settle().await?;
    let before = server.resident_mib()?;

    fs::write(homes.join("value"), vec![b's'; SECRET_BYTES])?;
    for name in (0..SECRETS).map(|number| format!("secret{number}")) {
        let mut put = rackboot_command(options, &["secret", "put", &name, "--group", "all"]);
        output(put.arg("--file").arg(homes.join("value")))?;
        server.until(async || all_have(&format!("secrets/{name}"))).await?;
    }
    server.settle().await?;
    let added = server.resident_mib()? - before;
    println!("{:<32} {before:>7.0} MiB, and {added:.0} more with the secrets", "rackboot");
    let copies = added * f64::from(1 << 20) / (SECRETS * SECRET_BYTES) as f64;
    report::at_most("copies of them for each agent", copies / f64::from(AGENTS), 0.1);
    Ok(())
}

fn join(options: &Options, homes: &Path, machine: u32) -> Result<Process> {
    let name = format!("node{machine}");
    let home = homes.join(&name);
    fs::create_dir_all(&home)?;
    let said = output(&mut rackboot_command(options, &["machine", "join-token", &name]))?;
    let said: Value = serde_json::from_str(&said)?;
    let agent = || {
        let mut command = Command::new(&options.rackboot);
        command.current_dir(&home).env("PATH", homes).arg("agent");
        command.args(["--config=agent.json", "--key=key.pem", "--run-dir=run", "--ssh-dir=ssh"]);
        command.args(["--tpm=no-tpm", "--secrets-on-disk"]);
        command
    };
    output(agent().args([
        "join",
        said["token"].as_str().context("there is no token")?,
        "--no-unit",
    ]))?;
    Process::spawn(&mut agent(), &home.join("log"))
}
