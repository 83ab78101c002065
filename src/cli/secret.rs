//! `secret`.

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
};

use anyhow::ensure;

use super::{Output, Server, catalog::read_input, database::KeyFile, output};
use crate::client::v1::{
    DeleteSecretRequest, ListSecretsRequest, PutSecretRequest, Scope, SecretInfo,
};
use crate::maintenance::rotation::{Rotated, Rotation};

#[derive(clap::Args)]
#[group(id = "scope", multiple = false)]
pub struct Whose {
    /// The machine that the secret belongs to
    #[arg(long, short, value_name = "MAC|NAME")]
    machine: Option<String>,
    /// The group whose machines get the secret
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
    /// Store or update a secret; agents receive it within seconds
    #[command(after_help = "Example:
  printf %s \"$KEY\" | rackboot secret put join_key --group workers --restart k3s-agent.service")]
    Put {
        #[arg(requires = "scope")]
        name: String,
        #[command(flatten)]
        whose: Whose,
        /// The file that holds the value, stored byte for byte; - is standard input
        #[arg(long, short, value_name = "FILE", default_value = "-")]
        file: PathBuf,
        /// A systemd unit to restart when the secret changes; '' for none [default: the secret's current unit]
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
    /// Re-encrypt the secrets and keys with a new secret key; stop the server, or every replica, first
    RotateKey(RotateKey),
}

#[derive(clap::Args)]
pub struct RotateKey {
    /// The new key's file; created if missing [default: generate a key, in the old key's file]
    #[arg(long, value_name = "FILE")]
    new_key_file: Option<PathBuf>,
    /// On a replica: the PostgreSQL URL
    #[arg(long, env = "RACKBOOT_DATABASE", hide_env_values = true, value_name = "URL")]
    database: Option<String>,
    #[command(flatten)]
    key: KeyFile,
}

impl RotateKey {
    async fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        let rotation = Rotation {
            state: &server.directories()?.state,
            database: self.database.as_deref(),
            key_file: self.key.secret_key_file.as_deref(),
            new_key_file: self.new_key_file.as_deref(),
        };
        let Rotated { key_file, old_key_file } = rotation.run().await?;
        let copy = if self.database.is_some() { "; copy it to each other replica" } else { "" };
        output.done(
            &serde_json::json!({"secret_key_file": key_file, "old_secret_key_file": old_key_file}),
            format_args!(
                "the secret key is now the one in {}{copy}. Only earlier backups need {}",
                key_file.display(),
                old_key_file.display()
            ),
        )
    }
}

impl Command {
    pub async fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        let secrets = async || anyhow::Ok(server.connect().await?.secrets());
        match self {
            Self::RotateKey(command) => command.run(server, output).await,
            Self::Put { name, whose, file, restart } => {
                let would_echo = file.as_os_str() == "-" && io::stdin().is_terminal();
                ensure!(!would_echo, "secret {name:?} needs a value; pipe it in, or pass --file");
                let request = PutSecretRequest {
                    scope: whose.scope(),
                    name,
                    value: read_input(&file)?,
                    restart,
                };
                let it = secrets().await?.put_secret(request).await?.into_inner();
                output.done(&it, format_args!("stored {} for {}", it.name, owner_of(&it)))
            }
            Self::List(whose) => {
                let all = secrets()
                    .await?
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
                let it = secrets().await?.delete_secret(request).await?.into_inner();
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
