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
    client::{Client, v1::NoteCertificateRequest},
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
    /// Whether to overwrite files that are there.
    pub force: bool,
    pub secret_key_file: Option<&'a Path>,
}

impl Issue<'_> {
    /// `server` finds the one that runs on `state`, if any does. Returns the files of the authority,
    /// the certificate and its key.
    pub async fn run(
        self,
        state: &Path,
        server: impl Future<Output = anyhow::Result<Option<Client>>>,
        remark: fn(&'static str),
    ) -> anyhow::Result<[PathBuf; 3]> {
        let Self { name, role, out, days, force, secret_key_file } = self;
        require_directory("--state-path", state)
            .context("the authority is in a server's state, so start the server first")?;
        let (_, key) = secret_key(secret_key_file, state)
            .context("the server's authority is sealed, and is made when it first starts")?;
        let authority = AuthorityFile::new(state, &key).open()?;
        let identity = authority.issue_client(name, role, days)?;
        let paths = ["ca.crt", "client.crt", "client.key"].map(|file| out.join(file));
        if let Some(path) = paths.iter().find(|path| !force && path.exists()) {
            bail!("{} exists; pass another --out, or --force to overwrite it", path.display());
        }
        fs::create_dir_all(out).with_context(|| format!("cannot create {}", out.display()))?;
        if let Some(why) = record(server.await?, state, &identity.certificate).await? {
            remark(why);
        }
        let roots = authority.roots();
        let contents =
            [(&*roots, 0o644), (&identity.certificate, 0o644), (identity.key.expose(), 0o600)];
        for (path, (text, mode)) in paths.iter().zip(contents) {
            // A file that is there keeps its old mode, which may be too open for a key.
            let _ = fs::remove_file(path);
            let file = OpenOptions::new().write(true).create_new(true).mode(mode).open(path);
            file.and_then(|mut file| file.write_all(text.as_bytes()))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(paths)
    }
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
