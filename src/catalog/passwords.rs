//! Taking a BMC's password out of a machine's file, for a place that must not hold it.

use super::{Key, Kind, Parsed, parse};
use crate::{model::Machine, render::LocalFile};

/// The machine that a file declares, if it loads.
pub fn machine_in(path: &str, file: &LocalFile) -> Option<Machine> {
    let key = Key::of_path(path).filter(|key| key.kind == Kind::Machine)?;
    match parse(&key, path, &file.contents) {
        Ok((Parsed::Machine(machine), _)) => Some(machine),
        _ => None,
    }
}

/// Rewrites a file that holds a password, as JSON, which is also YAML. Returns its machine as it was.
pub fn take_password(path: &str, file: &mut LocalFile) -> Option<Machine> {
    let machine = machine_in(path, file)?;
    let mut without = machine.clone();
    without.bmc.as_mut()?.password.take()?;
    file.contents = serde_json::to_vec_pretty(&without).unwrap_or_default().into();
    Some(machine)
}
