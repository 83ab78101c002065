//! `cert`. Issuing works on the state directory, and so needs no certificate itself.

use std::{
    fs::{self, OpenOptions},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
};

use anyhow::{Context, bail};
use serde_json::json;

use super::{Output, Server, connect::require_directory, output};
use crate::{
    client::v1::{
        Certificate, Certificates, ListCertificatesRequest, NoteCertificateRequest,
        RevokeCertificateRequest,
    },
    model::{AuditEntry, AuditResult, ClientCertificate, Role, Timestamp},
    service::Actor,
    state::{StateDir, StateError, Store},
    transport::Authority,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write ca.crt, client.crt and client.key for a gRPC client such as Terraform
    Issue(Issue),
    /// List the client certificates that were issued here, or have connected
    List,
    /// Refuse a certificate's key for good, on open connections too
    #[command(after_help = "Examples:
  rackboot cert revoke laptop
  rackboot cert revoke --file old/client.crt")]
    Revoke {
        /// Every certificate of this name, or the one with this id
        #[arg(required_unless_present = "file")]
        name: Option<String>,
        /// The certificate itself, for one that the server has never seen
        #[arg(long, value_name = "FILE", conflicts_with = "name")]
        file: Option<PathBuf>,
    },
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rackboot cert issue terraform --out terraform/
  rackboot cert issue night-shift --role operator --days 30")]
pub struct Issue {
    /// Who it is for; the audit log shows this name beside each change
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    name: String,
    /// admin, operator (power, provision, console) or read-only
    #[arg(long, default_value = "admin")]
    role: Role,
    /// Where to write the three files
    #[arg(long, short, value_name = "DIR", default_value = ".")]
    out: PathBuf,
    /// How long it is valid
    #[arg(long, default_value_t = 365, value_parser = clap::value_parser!(u32).range(1..))]
    days: u32,
    /// Overwrite files that are there
    #[arg(long)]
    force: bool,
}

impl Command {
    pub async fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        let reply = match self {
            Self::Issue(issue) => return issue.run(server, output).await,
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

/// Puts a certificate in the list and the audit log: through the server, or with none, directly.
async fn note(server: &Server, pem: &str) -> anyhow::Result<()> {
    if let Some(client) = server.find_local().await? {
        client.operations().note_certificate(NoteCertificateRequest { pem: pem.into() }).await?;
        return Ok(());
    }
    let store = match StateDir::lock(&server.state_path()) {
        Ok(dir) if StateDir::is_replica(dir.path()) => {
            output::note(
                "this replica is not running, so it will list this certificate once it is used",
            );
            return Ok(());
        }
        Err(StateError::Locked(_)) => {
            output::note(
                "the server has no control socket, so it will list this certificate once it is used",
            );
            return Ok(());
        }
        locked => Store::open(locked?)?,
    };
    let (certificate, now) = (ClientCertificate::from_pem(pem.as_bytes())?, Timestamp::now());
    let (who, what) =
        (Actor::local(nix::unistd::Uid::current()).to_string(), certificate.to_string());
    let entry = AuditEntry::new(now, &who, ClientCertificate::ISSUE, &what, AuditResult::Done);
    Ok(store
        .write(move |tx| tx.add_audit(&entry).and_then(|_| tx.put_certificate(&certificate, now)))
        .await?)
}

impl Issue {
    async fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        let Self { name, role, out, days, force } = self;
        let state = server.state_path();
        require_directory("--state-path", &state)
            .context("the authority is in a server's state, so start the server first")?;
        let authority = Authority::open(&state)?;
        let identity = authority.issue_client(&name, role, days)?;
        let paths = ["ca.crt", "client.crt", "client.key"].map(|file| out.join(file));
        if let Some(path) = paths.iter().find(|path| !force && path.exists()) {
            bail!("{} exists; pass another --out, or --force to overwrite it", path.display());
        }
        fs::create_dir_all(&out).with_context(|| format!("cannot create {}", out.display()))?;
        note(server, &identity.certificate).await?;
        let contents = [
            (&*authority.certificate, 0o644),
            (&identity.certificate, 0o644),
            (identity.key.expose(), 0o600),
        ];
        for (path, (text, mode)) in paths.iter().zip(contents) {
            // A file that is there keeps its old mode, which may be too open for a key.
            let _ = fs::remove_file(path);
            let file = OpenOptions::new().write(true).create_new(true).mode(mode).open(path);
            file.and_then(|mut file| file.write_all(text.as_bytes()))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        let [ca, certificate, key] = paths.map(|path| path.display().to_string());
        let files = json!({"ca_file": ca, "cert_file": certificate, "key_file": key});
        output.done(
            &files,
            format_args!("wrote {ca}, {certificate} and {key}, valid for {days} days as {role}"),
        )
    }
}
