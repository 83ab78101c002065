//! `cert`. Issuing works on the state directory, and so needs no certificate itself.

use std::{fs, path::PathBuf};

use anyhow::{Context, ensure};
use serde_json::json;

use super::{Output, Server, database::KeyFile, fleet::list, output};
use crate::{
    client::v1::{
        Certificate, Certificates, ListCertificatesRequest, RenewAuthorityRequest,
        ReplaceAuthorityRequest, RevokeCertificateRequest,
    },
    maintenance::certificates,
    model::{ClientCertificate, Role},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write ca.crt, client.crt and client.key for a gRPC client such as Terraform, or one context file for a remote CLI
    Issue(Issue),
    /// List the client certificates that were issued here, or have connected
    List,
    /// Revoke a certificate's key permanently, on open connections too
    #[command(after_help = "Examples:
  rackboot cert revoke laptop
  rackboot cert revoke --file old/client.crt")]
    Revoke {
        /// A certificate's id, or a name to revoke every certificate of that name
        #[arg(required_unless_present = "file")]
        name: Option<String>,
        /// The certificate's file, if the server has never seen the certificate
        #[arg(long, value_name = "FILE", conflicts_with = "name")]
        file: Option<PathBuf>,
    },
    /// Renew the server's CA for thirty years, with the same key; agents and clients keep working
    RenewAuthority,
    /// Create a new CA and announce it to agents; `cert issue` uses the new CA from then on
    ReplaceAuthority {
        /// Switch to the new CA and drop the old, once every agent and client is ready
        #[arg(long)]
        finish: bool,
        /// Finish even if some agents or clients are not ready, which locks them out
        #[arg(long, requires = "finish")]
        force: bool,
    },
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rackboot cert issue terraform --out terraform/
  rackboot cert issue night-shift --role operator --days 30
  rackboot cert issue laptop --context-file laptop.json")]
pub struct Issue {
    /// Who the certificate is for; the audit log shows this name beside each change
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    name: String,
    /// admin, operator (power, provision, console) or read-only
    #[arg(long, default_value = "admin")]
    role: Role,
    /// Where to write the three files
    #[arg(long, short, value_name = "DIR", default_value = ".")]
    out: PathBuf,
    /// Instead, write one file for `rackboot context add`, pointing at --endpoint or else the server's own address
    #[arg(long, value_name = "FILE", conflicts_with = "out")]
    context_file: Option<PathBuf>,
    /// How long the certificate is valid
    #[arg(long, default_value_t = 365, value_parser = clap::value_parser!(u32).range(1..))]
    days: u32,
    /// Overwrite existing files
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    key: KeyFile,
}

impl Command {
    pub async fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        let reply = match self {
            Self::Issue(issue) => return issue.run(server, output).await,
            Self::RenewAuthority => {
                let reply = server
                    .connect()
                    .await?
                    .identity()
                    .renew_authority(RenewAuthorityRequest {})
                    .await?;
                return output.done(reply.get_ref(), format_args!("renewed the authority"));
            }
            Self::ReplaceAuthority { finish, force } => {
                return replace_authority(
                    ReplaceAuthorityRequest { finish, force },
                    server,
                    output,
                )
                .await;
            }
            Self::List => {
                server
                    .connect()
                    .await?
                    .operations()
                    .list_certificates(ListCertificatesRequest {})
                    .await
            }
            Self::Revoke { name, file } => {
                let read = |path: PathBuf| {
                    fs::read(&path).with_context(|| format!("cannot read {}", path.display()))
                };
                let pem = file.map(read).transpose()?.unwrap_or_default();
                let request = RevokeCertificateRequest { name: name.unwrap_or_default(), pem };
                server.connect().await?.operations().revoke_certificate(request).await
            }
        };
        let Certificates { certificates } = reply?.into_inner();
        let row = |Certificate { id, name, role, expires, revoked }| {
            [id.chars().take(ClientCertificate::ID_DIGITS).collect(), name, role, expires, revoked]
        };
        let heading = ["ID", "NAME", "ROLE", "EXPIRES", "REVOKED"];
        output
            .either(&certificates, || output::table(heading, certificates.iter().cloned().map(row)))
    }
}

async fn replace_authority(
    request: ReplaceAuthorityRequest,
    server: &Server,
    output: &Output,
) -> anyhow::Result<()> {
    let reply = server.connect().await?.identity().replace_authority(request).await?.into_inner();
    let cures = match reply.finished {
        true => ["must join again", "need a new certificate"],
        false => [
            "must be online and upgraded, to learn of it",
            "need a new certificate from `rackboot cert issue`, or `cert revoke`",
        ],
    };
    let groups = [("the agents of", &reply.machines), ("the clients", &reply.clients)]
        .into_iter()
        .zip(cures);
    let left: String = groups
        .filter(|((_, names), _)| !names.is_empty())
        .map(|((who, names), cure)| format!("; {who} {} {cure}", list(names)))
        .collect();
    ensure!(reply.finished || !request.finish, "the old authority stays for now{left}");
    let said = match reply.finished {
        true => "the new authority has taken over",
        false => {
            "the next authority is made, and takes over at `rackboot cert replace-authority --finish`"
        }
    };
    output.done(&reply, format_args!("{said}{left}"))
}

impl Issue {
    async fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        let Self { name, role, out, context_file, days, force, key } = self;
        let issue = certificates::Issue {
            name: &name,
            role,
            days,
            out: &out,
            context_file: context_file.as_deref(),
            endpoint: server.given_endpoint()?,
            force,
            secret_key_file: key.secret_key_file.as_deref(),
        };
        let (paths, endpoint) =
            issue.run(&server.state_path(), server.find_local(), output::note).await?;
        let (mut files, wrote) =
            match &Vec::from_iter(paths.iter().map(|it| it.display().to_string()))[..] {
                [ca, certificate, key] => (
                    json!({"ca_file": ca, "cert_file": certificate, "key_file": key}),
                    format!("{ca}, {certificate} and {key}"),
                ),
                one => (json!({"context_file": one.concat()}), one.concat()),
            };
        files["endpoint"] = json!(endpoint);
        let at = endpoint.map(|endpoint| format!(" at {endpoint}")).unwrap_or_default();
        let next = match context_file {
            Some(_) => ". It holds a key, so send it privately, for `rackboot context add FILE`",
            None => "",
        };
        output
            .done(&files, format_args!("wrote {wrote}, valid for {days} days as {role}{at}{next}"))
    }
}
