//! `rackboot ipmi`, in ipmitool's own syntax and with its standard output.

mod boot;
mod cache;
mod channel;
mod chassis;
mod commands;
mod context;
mod dcmi;
mod files;
mod fru;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod lan;
mod mailbox;
mod makers;
mod mc;
mod options;
mod process_list;
mod raw;
mod report;
mod script;
mod sel;
mod sensors;
mod session;
mod sol;
mod user;
mod words;

use std::{ffi::OsString, process::ExitCode};

use self::{
    context::{Connect, Context},
    options::Options,
    report::{Failure, Outcome, Report},
    words::Words,
};
use crate::{
    bmc::ipmi::names,
    terminal::{self, note},
};

pub use context::HELP;

/// Runs the arguments that follow `rackboot ipmi` or `ipmitool`.
pub fn main(args: Vec<OsString>, connect: Connect) -> ExitCode {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = match (Options::parse(args), runtime) {
        (Ok(options), Ok(runtime)) => {
            if !options.hidden.is_empty() {
                process_list::hide(&options.hidden);
            }
            let outcome = runtime.block_on(run(options, connect));
            // A name lookup or a prompt that was interrupted must not hold the exit up.
            runtime.shutdown_background();
            outcome
        }
        (Err(message), _) => Err(message),
        (_, Err(error)) => Err(format!("cannot start: {error}")),
    };
    outcome.unwrap_or_else(|message| {
        note(format_args!("error: {message}"));
        ExitCode::FAILURE
    })
}

async fn run(options: Options, connect: Connect) -> Result<ExitCode, String> {
    let signalled =
        terminal::signalled().map_err(|error| format!("cannot handle signals: {error}"))?;
    let words = options.words.clone();
    let mut context = Context { connect: Some(connect), ..Context::new(options) };
    let command = async {
        if context.options.version {
            let version = env!("CARGO_PKG_VERSION");
            return Ok(Report::plain(&format!("rackboot ipmi version {version}\n")));
        }
        script::dispatch(&mut context, Words::new(&words), 0).await
    };
    let finished = tokio::select! {
        outcome = command => Ok(outcome),
        status = signalled => Err(status),
    };
    context.close().await;
    Ok(match finished {
        Err(status) => ExitCode::from(status),
        Ok(outcome) => ExitCode::from(u8::from(!context.show(outcome)?)),
    })
}
