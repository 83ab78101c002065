//! The certificate authority's file, in which its key is sealed and its certificate is not.

use std::{
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::Context;
use base64::{Engine, engine::general_purpose::STANDARD as BASE64};

use crate::{
    host::{self, IfThere},
    model::Timestamp,
    state::Store,
    token::SealingKey,
    transport::Authority,
};

/// The key and the certificate share a file, so that a crash cannot leave one without the other.
pub const AUTHORITY_FILE: &str = "authority.pem";
const SEALED_START: &str = "-----BEGIN RACKBOOT SEALED KEY-----\n";
const SEALED_END: &str = "-----END RACKBOOT SEALED KEY-----\n";

pub struct AuthorityFile<'a> {
    path: PathBuf,
    key: &'a SealingKey,
}

impl<'a> AuthorityFile<'a> {
    pub fn new(state_dir: &Path, key: &'a SealingKey) -> Self {
        Self { path: state_dir.join(AUTHORITY_FILE), key }
    }

    pub fn of(store: &'a Store) -> anyhow::Result<Self> {
        Ok(Self::new(store.dir(), store.key().context("the secret key has not been read")?))
    }

    fn stored(&self) -> anyhow::Result<Option<String>> {
        match fs::read_to_string(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => read.map(Some).with_context(|| self.cannot("open")),
        }
    }

    fn cannot(&self, verb: &str) -> String {
        let path = self.path.display();
        format!(
            "cannot {verb} the certificate authority {path} (check its owner, or restore it from a backup)"
        )
    }

    /// `None` if another key sealed it. The first release left it in the clear.
    fn unseal(&self, stored: &str) -> Option<String> {
        let Some(rest) = stored.strip_prefix(SEALED_START) else { return Some(stored.into()) };
        let (sealed, certificate) = rest.split_once(SEALED_END)?;
        let key = self.key.open(AUTHORITY_FILE, &BASE64.decode(sealed.replace('\n', "")).ok()?)?;
        Some(String::from_utf8(key).ok()? + certificate)
    }

    /// Its key and its certificate, in PEM.
    pub fn read(&self) -> anyhow::Result<Option<String>> {
        let path = self.path.display();
        let unseal = |stored: String| {
            self.unseal(&stored).with_context(|| {
                format!("the secret key does not open the certificate authority {path}; check --secret-key-file")
            })
        };
        self.stored()?.map(unseal).transpose()
    }

    /// The text of a file that holds this key and certificate.
    pub fn sealed(&self, pem: &str) -> anyhow::Result<String> {
        let (key, certificate) = Authority::split(pem)?;
        let sealed = self.key.seal(AUTHORITY_FILE, host::random_bytes(), key.as_bytes());
        let sealed = sealed.context("cannot encrypt")?;
        let lines: String = sealed.chunks(48).map(|line| BASE64.encode(line) + "\n").collect();
        Ok([SEALED_START, &lines, SEALED_END, certificate].concat())
    }

    pub fn write(&self, pem: &str, if_there: IfThere) -> anyhow::Result<()> {
        let write =
            || anyhow::Ok(host::write_private(&self.path, self.sealed(pem)?.as_bytes(), if_there)?);
        write().with_context(|| self.cannot("write"))
    }

    /// The same, where the server must have made it.
    pub fn export(&self) -> anyhow::Result<String> {
        let path = self.path.display();
        self.read()?
            .with_context(|| format!("{path} is missing; start the server, which writes it"))
    }

    pub fn open(&self) -> anyhow::Result<Authority> {
        Authority::from_pem(&self.export()?).with_context(|| self.cannot("open"))
    }

    /// Another authority that is there is kept beside it.
    pub fn import(&self, pem: &str) -> anyhow::Result<()> {
        match self.stored()? {
            Some(own) if self.unseal(&own).as_deref() == Some(pem) => return Ok(()),
            // It is the same authority, under an earlier secret key.
            Some(own) if own.ends_with(Authority::split(pem)?.1) => {}
            Some(_) => self.set_aside("the database's authority replaces the file's")?,
            None => {}
        }
        self.write(pem, IfThere::Replace)
    }

    fn set_aside(&self, why: &str) -> anyhow::Result<()> {
        let aside = self.path.with_extension(format!("pem.before-{}", Timestamp::now().0));
        tracing::warn!("{why}, which is now {}", aside.display());
        fs::rename(&self.path, aside).with_context(|| self.cannot("move"))
    }

    /// For when the key that sealed it is lost.
    pub(super) fn discard_if_closed(&self) -> anyhow::Result<()> {
        match self.stored()?.filter(|stored| self.unseal(stored).is_none()) {
            Some(_) => self.set_aside("each agent must join again, and each client needs a new certificate, since nothing opens the authority"),
            None => Ok(()),
        }
    }

    /// Seals a key that is in the clear.
    pub(super) fn seal(&self) -> anyhow::Result<()> {
        let clear = self.stored()?.filter(|stored| !stored.starts_with(SEALED_START));
        let Some(pem) = clear else { return Ok(()) };
        // The way back to the first release needs it beside that release's database.
        if self.path.with_file_name("rackboot.db.schema-1").exists() {
            let copy = self.path.with_extension("pem.schema-1");
            host::write_private(&copy, pem.as_bytes(), IfThere::Keep)?;
        }
        self.write(&pem, IfThere::Replace)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_secret_key_opens_it_and_a_clear_one_is_sealed() {
        let dir = tempfile::tempdir().unwrap();
        let [key, other] = [b"one", b"two"].map(|material| SealingKey::derive(material).unwrap());
        let (file, pem) = (AuthorityFile::new(dir.path(), &key), Authority::generate().unwrap());
        fs::write(&file.path, &pem).unwrap();
        file.seal().unwrap();
        assert!(!fs::read_to_string(&file.path).unwrap().contains("PRIVATE KEY"));
        assert_eq!(file.export().unwrap(), pem);
        assert!(AuthorityFile::new(dir.path(), &other).open().is_err());
    }

    #[test]
    fn an_authority_that_cannot_be_read_is_not_overwritten() {
        let (dir, key) = (tempfile::tempdir().unwrap(), SealingKey::derive(b"one").unwrap());
        let file = AuthorityFile::new(dir.path(), &key);
        // Not even root can read a link to itself.
        std::os::unix::fs::symlink(AUTHORITY_FILE, &file.path).unwrap();
        assert!(file.import(&Authority::generate().unwrap()).is_err());
        assert!(file.path.is_symlink());
    }
}
