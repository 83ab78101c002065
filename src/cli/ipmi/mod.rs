//! `rackboot ipmi`, in ipmitool's own syntax.

use std::{ffi::OsString, process::ExitCode};

/// Runs the arguments that follow `rackboot ipmi` or `ipmitool`.
pub fn main(_args: Vec<OsString>) -> ExitCode {
    ExitCode::FAILURE
}
