//! `agent token`, which hands a machine's token to the program that it is for.

use std::{env, fs, io::ErrorKind, path::Path};

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};

use super::{Output, output};
use crate::{
    model::{DEFAULT_AGENT, Identifier, Timestamp},
    token::Claims,
};

/// The versions of the exec plugin's protocol. Their answers differ only in this name.
const EXEC_VERSIONS: [&str; 2] =
    ["client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"];

#[derive(clap::Args)]
#[command(after_help = "Example:
  rackboot agent token kubelet --format kubernetes")]
pub struct Token {
    /// The named agent whose token to print
    #[arg(default_value = DEFAULT_AGENT, value_parser = |name: &str| Identifier::try_from(name.to_owned()))]
    name: Identifier,
    /// text prints the bare token; kubernetes prints it for a kubeconfig exec plugin
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Kubernetes,
}

impl Token {
    pub fn run(self, run_dir: &Path, output: &Output) -> anyhow::Result<()> {
        let name = self.name.as_str();
        let token = read(&run_dir.join("tokens"), name)?;
        let claims = Claims::unverified(&token).with_context(|| {
            format!("the file of the token {name:?} holds no token; restart rackboot-agent.service")
        })?;
        let expires = jiff::Timestamp::from_second(claims.exp)?.to_string();
        ensure!(
            Timestamp::now().seconds() < claims.exp,
            "the token {name:?} expired at {expires}; see why the agent has no newer one with \
             `journalctl -u rackboot-agent`, and check this machine's clock"
        );
        match self.format {
            Format::Text => output.done(&json!({"token": token, "expires": expires}), &token),
            Format::Kubernetes => Ok(output::line(json!({
                "apiVersion": exec_version(),
                "kind": "ExecCredential",
                "status": {"token": token, "expirationTimestamp": expires},
            }))?),
        }
    }
}

fn read(dir: &Path, name: &str) -> anyhow::Result<String> {
    let path = dir.join(name);
    let error = match fs::read_to_string(&path) {
        Ok(token) => return Ok(token.trim().into()),
        Err(error) => error,
    };
    if error.kind() != ErrorKind::NotFound {
        bail!("cannot read {}: {error}; run as root", path.display());
    }
    let files = fs::read_dir(dir).into_iter().flatten().flatten();
    let mut names = Vec::from_iter(files.flat_map(|file| file.file_name().into_string()));
    names.retain(|name| !name.starts_with('.'));
    names.sort();
    ensure!(
        !names.is_empty(),
        "{} holds no token, since the agent has not checked in; see `journalctl -u rackboot-agent`",
        dir.display()
    );
    bail!(
        "this machine has no token {name:?}, only {}; add the name to `agents` in its group",
        names.join(", ")
    )
}

/// A client takes only the version that its kubeconfig names, and says which that is.
fn exec_version() -> &'static str {
    let asked = env::var("KUBERNETES_EXEC_INFO").unwrap_or_default();
    let asked: Value = serde_json::from_str(&asked).unwrap_or_default();
    EXEC_VERSIONS
        .into_iter()
        .find(|version| asked["apiVersion"] == *version)
        .unwrap_or(EXEC_VERSIONS[0])
}
