//! Arguments and output.

mod ipmi;

use std::{env, ffi::OsString, path::Path, process::ExitCode};

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    let args: Vec<OsString> = env::args_os().collect();
    let program = args.first().and_then(|path| Path::new(path).file_name());
    if program.is_some_and(|name| name == "ipmitool") {
        return ipmi::main(args[1..].to_vec());
    }
    if args.get(1).is_some_and(|word| word == "ipmi") {
        return ipmi::main(args[2..].to_vec());
    }
    ExitCode::FAILURE
}
