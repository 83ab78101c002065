//! Issuing a client's certificate from the state directory, which needs no certificate itself.

use std::{
    fs::{self, OpenOptions},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};

use super::directories::secret_key;
use crate::{
    access::Actor,
    client::{
        self, Client, Credentials,
        v1::{GetEndpointRequest, NoteCertificateRequest},
    },
    host::require_directory,
    keys::AuthorityFile,
    model::{AuditEntry, AuditResult, ClientCertificate, Role, Timestamp},
    state::{StateDir, StateError, Store},
};

pub struct Issue<'a> {
    pub name: &'a str,
    pub role: Role,
    pub days: u32,
    pub out: &'a Path,
    /// One file that holds it all, in place of the three in `out`.
    pub context_file: Option<&'a Path>,
    /// Where its holder reaches the server. By default, the server is asked.
    pub endpoint: Option<&'a str>,
    /// Whether to overwrite files that are there.
    pub force: bool,
    pub secret_key_file: Option<&'a Path>,
}

impl Issue<'_> {
    /// `server` finds the one that runs on `state`, if any does. Returns the files, as those of the
    /// authority, the certificate and its key or as the one context, and the endpoint if it is known.
    pub async fn run(
        self,
        state: &Path,
        server: impl Future<Output = anyhow::Result<Option<Client>>>,
        remark: fn(&'static str),
    ) -> anyhow::Result<(Vec<PathBuf>, Option<String>)> {
        let Self { name, role, out, context_file, endpoint, days, force, secret_key_file } = self;
        require_directory("--state-path", state)
            .context("the authority is in a server's state, so run this on the server's host, and start the server first")?;
        let (_, key) = secret_key(secret_key_file, state)
            .context("the server's authority is sealed, and is made when it first starts")?;
        let authority = AuthorityFile::new(state, &key).open()?;
        let identity = authority.issue_client(name, role, days)?;
        let paths = match context_file {
            Some(file) => vec![file.to_owned()],
            None => ["ca.crt", "client.crt", "client.key"].map(|file| out.join(file)).into(),
        };
        if let Some(path) = paths.iter().find(|path| !force && path.exists()) {
            let flag = if context_file.is_some() { "--context-file" } else { "--out" };
            bail!("{} exists; pass another {flag}, or --force to overwrite it", path.display());
        }
        let server = server.await?;
        let endpoint = match (endpoint, &server) {
            (None, Some(client)) => endpoint_of(client).await,
            (given, _) => given.map(String::from),
        };
        if context_file.is_some() && endpoint.is_none() {
            bail!(
                "no server with an --rpc-address is running here; start one, or pass --endpoint HOST:PORT for the file to name"
            );
        }
        let dir = context_file.map_or(Some(out), Path::parent).unwrap_or(out);
        fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
        if let Some(why) = record(server, state, &identity.certificate).await? {
            remark(why);
        }
        let roots = authority.roots();
        if let Some((file, address)) = context_file.zip(endpoint.clone()) {
            let (ca, certificate) = (roots.to_string(), identity.certificate.clone());
            let credentials = Credentials { ca, certificate, key: identity.key.clone() };
            client::contexts::Context { endpoint: address, credentials }.write(file)?;
            return Ok((paths, endpoint));
        }
        let contents =
            [(&*roots, 0o644), (&identity.certificate, 0o644), (identity.key.expose(), 0o600)];
        for (path, (text, mode)) in paths.iter().zip(contents) {
            // A file that is there keeps its old mode, which may be too open for a key.
            let _ = fs::remove_file(path);
            let file = OpenOptions::new().write(true).create_new(true).mode(mode).open(path);
            file.and_then(|mut file| file.write_all(text.as_bytes()))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok((paths, endpoint))
    }
}

/// A server of an earlier release cannot say.
async fn endpoint_of(client: &Client) -> Option<String> {
    let reply = client.operations().get_endpoint(GetEndpointRequest {}).await.ok()?;
    Some(reply.into_inner().endpoint).filter(|endpoint| !endpoint.is_empty())
}

/// Puts a certificate in the list and the audit log: through the server, or with none, directly.
/// Returns why not, if that has to wait.
async fn record(
    server: Option<Client>,
    state: &Path,
    pem: &str,
) -> anyhow::Result<Option<&'static str>> {
    if let Some(client) = server {
        client.operations().note_certificate(NoteCertificateRequest { pem: pem.into() }).await?;
        return Ok(None);
    }
    let store = match StateDir::lock(state) {
        Ok(dir) if StateDir::is_replica(dir.path()) => {
            return Ok(Some(
                "this replica is not running, so it will list this certificate once it is used",
            ));
        }
        Err(StateError::Locked(_)) => {
            return Ok(Some(
                "the server has no control socket, so it will list this certificate once it is used",
            ));
        }
        locked => Store::open(locked?)?,
    };
    let (certificate, now) = (ClientCertificate::from_pem(pem.as_bytes())?, Timestamp::now());
    let (who, what) =
        (Actor::local(nix::unistd::Uid::current()).to_string(), certificate.to_string());
    let entry = AuditEntry::new(now, &who, ClientCertificate::ISSUE, &what, AuditResult::Done);
    store
        .write(move |tx| tx.add_audit(&entry).and_then(|_| tx.put_certificate(&certificate, now)))
        .await?;
    Ok(None)
}
