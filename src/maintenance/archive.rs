//! What a backup holds, and where.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use anyhow::Context;

use crate::{
    catalog::{Kind, has_password, intended_kind, machine_in, without_password},
    host::{self, IfThere},
    keys::{AUTHORITY_FILE, SECRET_KEY_FILE},
    render::LocalFile,
    token::SealingKey,
};

pub const KEY_FILES: [&str; 2] = [AUTHORITY_FILE, SECRET_KEY_FILE];
/// The archive's two directories.
pub const CATALOG: &str = "catalog";
pub const STATE: &str = "state";
/// Under `STATE`, in a backup without the secret key: the machines' files that may hold a password.
pub const SEALED_FILES: &str = "machines.sealed";

pub fn parent_of(path: &Path) -> io::Result<PathBuf> {
    Ok(std::path::absolute(path)?.parent().ok_or(ErrorKind::InvalidInput)?.to_owned())
}

/// Takes the BMCs' passwords out of a catalog. Returns the files that may have held one, as they were.
pub fn take_passwords(files: &mut Vec<(String, LocalFile)>) -> BTreeMap<String, String> {
    let mut taken = BTreeMap::new();
    files.retain_mut(|(path, file)| {
        if intended_kind(path) != Some(Kind::Machine) {
            return true;
        }
        // Any comment may hold a password, and so may any part of a file that does not load.
        let machine = machine_in(path, file);
        if machine.as_ref().is_some_and(|it| !has_password(it)) && !file.contents.contains(&b'#') {
            return true;
        }
        taken.insert(path.clone(), hex::encode(&file.contents));
        let Some(machine) = machine else { return false };
        file.contents = without_password(machine).into();
        true
    });
    taken
}

pub fn seal_files(files: &BTreeMap<String, String>, key: &SealingKey) -> anyhow::Result<Vec<u8>> {
    key.seal(SEALED_FILES, host::random_bytes(), &serde_json::to_vec(files)?)
        .context("cannot encrypt")
}

/// Puts those files back in a catalog. Returns whether the key opened them.
pub fn unseal_files(sealed: &[u8], key: &SealingKey, catalog: &Path) -> anyhow::Result<bool> {
    let Some(json) = key.open(SEALED_FILES, sealed) else { return Ok(false) };
    for (path, contents) in serde_json::from_slice::<BTreeMap<String, String>>(&json)? {
        let is_inside = Path::new(&path)
            .components()
            .all(|part| matches!(part, std::path::Component::Normal(_)));
        anyhow::ensure!(is_inside, "it names the file {path:?}");
        let path = catalog.join(path);
        fs::create_dir_all(parent_of(&path)?)?;
        host::write_private(&path, &hex::decode(contents)?, IfThere::Replace)?;
    }
    Ok(true)
}
