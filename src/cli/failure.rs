//! How a command fails: its message, and its exit status.

use std::{
    ffi::OsString,
    io::{self, Write},
    process::ExitCode,
};

use serde_json::json;

use super::output::{self, Reported};
use crate::client::{Unreachable, describe, is_unknown_machine};

/// A command line that parses, and still makes no sense.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

/// Each is its exit status.
#[derive(Clone, Copy)]
enum Failure {
    Failed = 1,
    Usage = 2,
    UnknownMachine = 3,
    Unreachable = 4,
}

impl Failure {
    fn of(error: &anyhow::Error) -> Self {
        match error.downcast_ref::<tonic::Status>() {
            Some(status) if is_unknown_machine(status) => Self::UnknownMachine,
            _ if error.is::<Unreachable>() => Self::Unreachable,
            _ if error.is::<Usage>() => Self::Usage,
            _ => Self::Failed,
        }
    }

    /// On standard error, since standard output may hold the command's results already.
    fn as_json(self, message: &str) {
        let code = match self {
            Self::Failed => "failed",
            Self::Usage => "usage",
            Self::UnknownMachine => "unknown_machine",
            Self::Unreachable => "unreachable",
        };
        let error = json!({"error": {"code": code, "message": message, "status": self as u8}});
        let _ = writeln!(io::stderr(), "{error}");
    }
}

pub fn report(error: &anyhow::Error, json: bool) -> ExitCode {
    let failure = Failure::of(error);
    let is_closed_pipe =
        error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe);
    match json {
        _ if is_closed_pipe || error.is::<Reported>() => {}
        true => failure.as_json(&describe(error)),
        false => output::note(format_args!("rackboot: {}", describe(error))),
    }
    (failure as u8).into()
}

/// For a command line that does not parse, or asks for help.
pub fn report_usage(error: &clap::Error, args: &[OsString]) -> ExitCode {
    let json = args.iter().take_while(|word| *word != "--").any(|word| word == "--json");
    if !json || !error.use_stderr() {
        error.exit();
    }
    Failure::Usage.as_json(error.to_string().trim_start_matches("error: ").trim_end());
    (Failure::Usage as u8).into()
}
