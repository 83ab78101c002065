//! `rackboot ipmi`, in ipmitool's own syntax and with its standard output.

mod boot;
mod chassis;
mod context;
mod dcmi;
mod fru;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod lan;
mod mc;
mod options;
mod process_list;
mod raw;
mod report;
mod sel;
mod sensors;
mod sol;
mod user;
mod words;

use std::{
    ffi::OsString,
    io::{self, Write},
    process::ExitCode,
};

use self::{
    context::Context,
    options::Options,
    report::{Failure, Outcome, Report},
    words::Words,
};
use crate::{
    bmc::ipmi::names,
    terminal::{self, note},
};

pub const HELP: &str = include_str!("help.txt");

/// Runs the arguments that follow `rackboot ipmi` or `ipmitool`.
pub fn main(args: Vec<OsString>) -> ExitCode {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = match (Options::parse(args), runtime) {
        (Ok(options), Ok(runtime)) => {
            if !options.hidden.is_empty() {
                process_list::hide(&options.hidden);
            }
            let outcome = runtime.block_on(run(options));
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

async fn run(options: Options) -> Result<ExitCode, String> {
    let signalled =
        terminal::signalled().map_err(|error| format!("cannot handle signals: {error}"))?;
    let words = options.words.clone();
    let mut context = Context { options, ipmi: None, console: None };
    let finished = tokio::select! {
        outcome = dispatch(&mut context, Words::new(&words)) => Ok(outcome),
        status = signalled => Err(status),
    };
    if let Some(console) = context.console.take() {
        console.close().await;
    }
    if let Some(ipmi) = &mut context.ipmi {
        ipmi.close().await;
    }
    let report = match finished {
        Err(status) => return Ok(ExitCode::from(status)),
        Ok(Ok(report)) => report,
        Ok(Err(Failure::Usage(message))) => return Err(message),
        Ok(Err(Failure::Help)) => Report::plain(HELP),
        Ok(Err(Failure::Bmc(cause))) => {
            return Err(cause.at(&context.options.address()).to_string());
        }
    };
    let text = match report.json {
        Some(json) if context.options.json => format!("{json:#}\n"),
        _ => report.text,
    };
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("cannot write: {error}"))
        }
        _ => Ok(if report.failed { ExitCode::FAILURE } else { ExitCode::SUCCESS }),
    }
}

async fn dispatch(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    if cx.options.version {
        return Ok(Report::plain(&format!(
            "rackboot ipmi version {}\n",
            env!("CARGO_PKG_VERSION")
        )));
    }
    let commands = [
        "power", "chassis", "mc", "bmc", "lan", "user", "channel", "sdr", "sensor", "sel", "fru",
        "dcmi", "sol", "raw",
    ];
    match words.keyword(&commands)? {
        "power" => chassis::power(cx, words).await,
        "chassis" => chassis::run(cx, words).await,
        "mc" | "bmc" => mc::run(cx, words).await,
        "lan" => lan::run(cx, words).await,
        "user" => user::run(cx, words).await,
        "channel" => user::channel::run(cx, words).await,
        "sdr" => sensors::sdr(cx, words).await,
        "sensor" => sensors::sensor(cx, words).await,
        "sel" => sel::run(cx, words).await,
        "fru" => fru::run(cx, words).await,
        "dcmi" => dcmi::run(cx, words).await,
        "sol" => sol::run(cx, words).await,
        _ => raw::run(cx, words).await,
    }
}
