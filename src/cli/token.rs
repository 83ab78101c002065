//! `token`.

use std::{
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::Context;

use super::{Output, Server, output};
use crate::{
    client::v1::{ExportKeysRequest, NamedAgent, RevokeTokensRequest, RotateKeyRequest},
    token::issuer::{DISCOVERY_PATH, JWKS_PATH, is_https},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Revoke all of a machine's tokens and its agent's key, and have the agent delete its tokens and secrets
    Revoke {
        #[arg(value_name = "MAC|NAME")]
        name: String,
        /// Keep the agent enrolled, so that it gets new tokens at once
        #[arg(long)]
        keep_key: bool,
    },
    /// Replace the token signing keys; existing tokens stay valid until they expire
    RotateKey {
        /// Instead, replace the key for tickets, enrolment tokens and join tokens; the old key is accepted for two days
        #[arg(long)]
        tickets: bool,
        /// With --tickets: refuse the old key at once, which breaks every boot and install in progress
        #[arg(long, requires = "tickets")]
        now: bool,
    },
    /// Write the OpenID discovery document and the public keys, for a verifier that cannot reach the server
    ExportKeys {
        /// Where to write .well-known/; serve this directory at the issuer's URL
        dir: PathBuf,
    },
}

impl Command {
    pub async fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        let mut identity = server.connect().await?.identity();
        match self {
            Self::Revoke { name, keep_key } => {
                let it = identity
                    .revoke_tokens(RevokeTokensRequest { name: name.clone(), keep_key })
                    .await?;
                let what = if keep_key { "the tokens" } else { "the tokens and the key" };
                let revoked = it.get_ref();
                let secrets = match (revoked.has_revoked_agent, revoked.agent_emptied) {
                    _ if keep_key => "its secrets stay on it",
                    (_, true) => "its agent has deleted its tokens and secrets",
                    (true, false) => {
                        "its agent did not answer, so its secrets stay on it until the agent calls or the machine restarts"
                    }
                    (false, false) => "it has no agent to delete any secret that it holds",
                };
                output.done(revoked, format_args!("revoked {what} of {name}; {secrets}"))
            }
            Self::RotateKey { tickets, now } => {
                let request = RotateKeyRequest { tickets, at_once: now };
                let reply = identity.rotate_key(request).await?.into_inner();
                let said = match (tickets, now) {
                    (false, _) => format!("the signing key is now {}", reply.key_id),
                    (true, false) => format!(
                        "replaced the ticket key; what the old one issued holds until {}",
                        reply.old_tickets_until
                    ),
                    (true, true) => {
                        "replaced the ticket key; nothing that the old one issued holds".into()
                    }
                };
                output.done(&reply, said)
            }
            Self::ExportKeys { dir } => {
                let export = identity.export_keys(ExportKeysRequest {}).await?.into_inner();
                let files = [(JWKS_PATH, &export.jwks), (DISCOVERY_PATH, &export.discovery)]
                    .map(|(name, text)| (dir.join(name), text));
                for (path, text) in &files {
                    publish(path, text)
                        .with_context(|| format!("cannot write {}", path.display()))?;
                }
                let issuer = &export.issuer;
                if !is_https(issuer) {
                    output::note(
                        "the issuer is not an HTTPS URL, which Kubernetes and AWS need; serve with --issuer",
                    );
                }
                output.done(
                    &serde_json::json!({"issuer": issuer, "files": files.map(|(path, _)| path.display().to_string())}),
                    format_args!("wrote two files; serve {} at {issuer}", dir.display()),
                )
            }
        }
    }
}

/// Replaces a file whole, since a web server may be reading it.
fn publish(path: &Path, text: &str) -> io::Result<()> {
    let dir = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    fs::create_dir_all(dir)?;
    let mut file = tempfile::NamedTempFile::new_in(dir)?;
    file.write_all(text.as_bytes())?;
    file.as_file().set_permissions(Permissions::from_mode(0o644))?;
    Ok(file.persist(path).map(drop)?)
}

/// `NAME[,audience=AUDIENCE][,algorithm=ALGORITHM]`. The server judges the values.
pub fn parse_agent(text: &str) -> Result<NamedAgent, &'static str> {
    let mut parts = text.split(',');
    let name = parts.next().unwrap_or_default().into();
    let mut agent = NamedAgent { name, ..NamedAgent::default() };
    for part in parts {
        match part.split_once('=').filter(|(_, value)| !value.is_empty()) {
            Some(("audience", value)) if agent.audience.is_empty() => agent.audience = value.into(),
            Some(("algorithm", value)) if agent.algorithm.is_empty() => {
                agent.algorithm = value.into()
            }
            _ => return Err("write it as NAME, or as NAME,audience=AUDIENCE,algorithm=ALGORITHM"),
        }
    }
    Ok(agent)
}
