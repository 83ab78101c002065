//! Servers that a user has saved, each with its address and a certificate.

use std::{
    fs,
    io::{ErrorKind, Read},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, anyhow, ensure};
use serde::{Deserialize, Serialize};

use super::Credentials;
use crate::{
    host::{IfThere, write_private},
    model::{ClientCertificate, text},
};

/// Far more than two authorities, a certificate and a key.
const MOST_BYTES: u64 = 1 << 20;
/// Holds the name of the context in use.
const CURRENT: &str = "current";

/// All that a command needs to reach one server.
#[derive(Clone, Serialize, Deserialize)]
pub struct Context {
    /// `HOST:PORT`.
    pub endpoint: String,
    #[serde(flatten)]
    pub credentials: Credentials,
}

impl Context {
    /// No error quotes the file, which holds a key.
    pub fn read(source: impl Read) -> anyhow::Result<Self> {
        let mut bytes = Vec::new();
        source.take(MOST_BYTES).read_to_end(&mut bytes)?;
        let text = text::decode(&bytes).ok();
        let context = text.and_then(|text| serde_json::from_str::<Self>(&text).ok());
        let is_whole = |it: &Self| {
            it.certificate().is_some() && it.credentials.key.expose().contains("PRIVATE KEY")
        };
        context.filter(is_whole).context(
            "it is not a context, or is damaged; on the server, write one with `rackboot cert issue NAME --context-file FILE`",
        )
    }

    pub fn write(&self, path: &Path) -> anyhow::Result<()> {
        write_private(path, &serde_json::to_vec_pretty(self)?, IfThere::Replace)
            .with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn certificate(&self) -> Option<ClientCertificate> {
        ClientCertificate::from_pem(self.credentials.certificate.as_bytes()).ok()
    }
}

/// The directory of this user's contexts.
pub struct Contexts(PathBuf);

impl Contexts {
    pub fn of_user() -> anyhow::Result<Self> {
        let base = crate::host::user_directory("XDG_CONFIG_HOME", ".config");
        Ok(Self(base.context("contexts are kept under HOME; set it")?.join("rackboot/contexts")))
    }

    fn path(&self, name: &str) -> anyhow::Result<PathBuf> {
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        ensure!(
            is_plain && name.len() <= 200 && name.starts_with(|c: char| c.is_ascii_alphanumeric()),
            "{name:?} cannot name a context; use letters, digits, dots and hyphens, as in lab-1"
        );
        Ok(self.0.join(format!("{name}.json")))
    }

    pub fn names(&self) -> anyhow::Result<Vec<String>> {
        let entries = match fs::read_dir(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.with_context(|| format!("cannot read {}", self.0.display()))?,
        };
        let files = entries.flatten().flat_map(|entry| entry.file_name().into_string());
        let mut names =
            Vec::from_iter(files.filter_map(|it| Some(it.strip_suffix(".json")?.to_owned())));
        names.sort();
        Ok(names)
    }

    fn existing(&self, name: &str) -> anyhow::Result<PathBuf> {
        Some(self.path(name)?).filter(|path| path.exists()).ok_or_else(|| {
            anyhow!("there is no context named {name:?}; see `rackboot context list`, and choose one with `rackboot context use`")
        })
    }

    pub fn get(&self, name: &str) -> anyhow::Result<Context> {
        let path = self.existing(name)?;
        let read = fs::File::open(&path).map_err(Into::into).and_then(Context::read);
        read.with_context(|| format!("cannot use {}", path.display()))
    }

    pub fn add(&self, name: &str, context: &Context, replace: bool) -> anyhow::Result<()> {
        let path = self.path(name)?;
        ensure!(
            replace || !path.exists(),
            "the context {name:?} exists; pass another --name, or --force to replace it"
        );
        (fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.0))
            .with_context(|| format!("cannot create {}", self.0.display()))?;
        context.write(&path)
    }

    /// No other context takes its place, since commands would then go to another rack.
    pub fn remove(&self, name: &str) -> anyhow::Result<()> {
        let path = self.existing(name)?;
        if self.current().as_deref() == Some(name) {
            self.set_current(None)?;
        }
        fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))
    }

    pub fn current(&self) -> Option<String> {
        let name = fs::read_to_string(self.0.join(CURRENT)).ok()?;
        Some(name.trim().to_owned()).filter(|name| !name.is_empty())
    }

    pub fn set_current(&self, name: Option<&str>) -> anyhow::Result<()> {
        name.map(|name| self.get(name)).transpose()?;
        if self.current().as_deref() == name {
            return Ok(());
        }
        let (path, line) = (self.0.join(CURRENT), format!("{}\n", name.unwrap_or_default()));
        write_private(&path, line.as_bytes(), IfThere::Replace)
            .with_context(|| format!("cannot write {}", path.display()))
    }
}
