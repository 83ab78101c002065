//! The key that seals secrets and every other key.

use std::{
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::authority::AuthorityFile;
use crate::{
    boot::{Refusal, Result},
    host::{self, IfThere},
    state::Store,
    token::SealingKey,
};

pub const SECRET_KEY_FILE: &str = "secret.key";
const LEAST_KEY_BYTES: usize = 16;

fn refuse_key(path: &Path, cause: &str) -> Refusal {
    Refusal::broken(format!("the secret key {} {cause}", path.display()))
}

pub(super) fn broken(error: anyhow::Error) -> Refusal {
    Refusal::broken(format!("{error:#}"))
}

/// `None` if there is no such file.
pub fn read_secret_key(path: &Path) -> Result<Option<SealingKey>> {
    let material = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.map_err(|error| {
            refuse_key(path, &format!("cannot be read: {error}; check --secret-key-file"))
        })?,
    };
    let key = Some(material.trim_ascii()).filter(|it| it.len() >= LEAST_KEY_BYTES);
    let short = || refuse_key(path, "is too short; fill it from `openssl rand -hex 32`");
    key.and_then(SealingKey::derive).map(Some).ok_or_else(short)
}

/// Where a new key waits while it replaces the one in `path`.
pub fn pending_key_path(path: &Path) -> PathBuf {
    path.with_added_extension("new")
}

/// The key in a file, which is made if it is absent.
pub fn secret_key_or_new(path: &Path) -> Result<SealingKey> {
    if let Some(key) = read_secret_key(path)? {
        return Ok(key);
    }
    let material = hex::encode(host::random_bytes::<32>()) + "\n";
    host::write_private(path, material.as_bytes(), IfThere::Keep).map_err(|error| {
        refuse_key(path, &format!("cannot be made: {error}; check --secret-key-file"))
    })?;
    read_secret_key(path)?.ok_or_else(|| refuse_key(path, "is missing"))
}

/// Gives a store its secret key, and seals what is in the clear. A key that does not open the state
/// is refused, or two keys' secrets would be mixed. With `discard`, what is sealed goes instead.
pub async fn unlock(store: &Store, file: Option<&Path>, discard: bool) -> Result<Arc<SealingKey>> {
    if let Some(key) = store.key() {
        return Ok(key.clone());
    }
    let path = file.map_or_else(|| store.dir().join(SECRET_KEY_FILE), Path::to_owned);
    let found = read_secret_key(&path)?;
    if !store.read(|tx| tx.opens_with(found.as_ref()))? {
        if let Ok(Some(new)) = read_secret_key(&pending_key_path(&path))
            && store.read(|tx| tx.opens_with(Some(&new)))?
        {
            return Err(refuse_key(
                &path,
                "was being replaced; run `rackboot secret rotate-key` again to finish",
            ));
        }
        let cause =
            if found.is_some() { "is not the one that sealed the secrets" } else { "is missing" };
        discard_sealed(store, refuse_key(&path, cause), discard).await?;
    }
    let key = Arc::new(secret_key_or_new(&path)?);
    let authority = AuthorityFile::new(store.dir(), &key);
    if discard {
        authority.discard_if_closed().map_err(broken)?;
    }
    if !store.read(|tx| tx.is_sealed())? {
        let own = key.clone();
        store.write(move |tx| tx.reseal(&own, &own)).await?;
    }
    authority.seal().map_err(broken)?;
    store.use_key(key.clone());
    Ok(key)
}

async fn discard_sealed(store: &Store, cause: Refusal, is_allowed: bool) -> Result<()> {
    let cure = if store.shared().is_some() { "copy it from another replica" } else { "restore it" };
    if !is_allowed {
        return Err(Refusal::broken(format!(
            "{cause}; {cure} or change --secret-key-file, or if it is lost, pass --discard-secrets"
        )));
    }
    let in_use = Refusal::broken(format!("{cause}, and a replica that has it is running; {cure}"));
    let discarded =
        store.write(|tx| if tx.replicas()? > 1 { Err(in_use) } else { Ok(tx.discard_sealed()?) });
    let count = discarded.await?;
    tracing::warn!(
        "{cause}, so {count} secrets and BMC passwords were discarded, with the keys of all tokens and tickets"
    );
    Ok(())
}
