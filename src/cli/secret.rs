//! `secret`.

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
};

use anyhow::ensure;

use super::{Output, Server, catalog::read_input, output};
use crate::client::v1::{
    DeleteSecretRequest, ListSecretsRequest, PutSecretRequest, Scope, SecretInfo,
};

#[derive(clap::Args)]
#[group(id = "scope", multiple = false)]
pub struct Whose {
    /// The machine that it is for
    #[arg(long, short, value_name = "MAC|NAME")]
    machine: Option<String>,
    /// The group whose machines it is for
    #[arg(long, short, value_name = "NAME")]
    group: Option<String>,
}

impl Whose {
    fn scope(self) -> Option<Scope> {
        let is_named = self.machine.is_some() || self.group.is_some();
        is_named.then(|| Scope {
            machine: self.machine.unwrap_or_default(),
            group: self.group.unwrap_or_default(),
        })
    }
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Store a secret, or change it in place; agents have it within seconds
    #[command(after_help = "Example:
  printf %s \"$KEY\" | rackboot secret put join_key --group workers --restart k3s-agent.service")]
    Put {
        #[arg(requires = "scope")]
        name: String,
        #[command(flatten)]
        whose: Whose,
        /// Holds the value, byte for byte; - is standard input
        #[arg(long, short, value_name = "FILE", default_value = "-")]
        file: PathBuf,
        /// A systemd unit to restart when it changes; '' for none [default: the one that it had]
        #[arg(long, value_name = "UNIT")]
        restart: Option<String>,
    },
    /// List secrets, without their values
    List(Whose),
    /// Delete a secret; agents remove its file
    Delete {
        #[arg(requires = "scope")]
        name: String,
        #[command(flatten)]
        whose: Whose,
    },
}

impl Command {
    pub async fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        let mut secrets = server.connect().await?.secrets();
        match self {
            Self::Put { name, whose, file, restart } => {
                let would_echo = file.as_os_str() == "-" && io::stdin().is_terminal();
                ensure!(!would_echo, "secret {name:?} needs a value; pipe it in, or pass --file");
                let request = PutSecretRequest {
                    scope: whose.scope(),
                    name,
                    value: read_input(&file)?,
                    restart,
                };
                let it = secrets.put_secret(request).await?.into_inner();
                output.done(&it, format_args!("stored {} for {}", it.name, owner_of(&it)))
            }
            Self::List(whose) => {
                let all = secrets
                    .list_secrets(ListSecretsRequest { scope: whose.scope() })
                    .await?
                    .into_inner()
                    .secrets;
                let row = |it: &SecretInfo| {
                    [owner_of(it), it.name.clone(), it.restart.clone(), it.changed.clone()]
                };
                output.either(&all, || {
                    output::table(["SCOPE", "NAME", "RESTARTS", "CHANGED"], all.iter().map(row))
                })
            }
            Self::Delete { name, whose } => {
                let request = DeleteSecretRequest { scope: whose.scope(), name: name.clone() };
                let it = secrets.delete_secret(request).await?.into_inner();
                output.done(
                    &it,
                    if it.existed {
                        format!("deleted {name}")
                    } else {
                        format!("{name} did not exist")
                    },
                )
            }
        }
    }
}

fn owner_of(secret: &SecretInfo) -> String {
    match secret.scope.clone().unwrap_or_default() {
        Scope { machine, .. } if !machine.is_empty() => format!("machine {machine}"),
        Scope { group, .. } => format!("group {group}"),
    }
}
