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

pub fn has_password(machine: &Machine) -> bool {
    machine.bmc.as_ref().is_some_and(|bmc| bmc.password.is_some())
}

/// A machine's file with no password and no comment, as JSON, which is also YAML.
pub fn without_password(mut machine: Machine) -> Vec<u8> {
    machine.bmc.iter_mut().for_each(|bmc| bmc.password = None);
    serde_json::to_vec_pretty(&machine).unwrap_or_default()
}

/// Rewrites a file that holds a password. Returns its machine as it was.
pub fn take_password(path: &str, file: &mut LocalFile) -> Option<Machine> {
    let machine = machine_in(path, file).filter(has_password)?;
    file.contents = without_password(machine.clone()).into();
    Some(machine)
}
