//! `rackboot ipmi`, in ipmitool's own syntax and with its standard output.

mod boot;
mod chassis;
mod dcmi;
mod events;
mod fru;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod lan;
mod mc;
mod names;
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
    options::{Options, Password, Target},
    report::{Failure, Outcome, Report},
    words::Words,
};
use crate::terminal;
use crate::{
    bmc::{ipmi::Ipmi, read_secret, rmcp::Login},
    model::text::one_line,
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
        note(&format!("error: {message}"));
        ExitCode::FAILURE
    })
}

/// Says something on standard error, which scripts do not parse.
fn note(text: &str) {
    drop(writeln!(io::stderr(), "{}", one_line(text)));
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

/// What a command works with. The logins live here so that they are closed after a signal too.
struct Context {
    options: Options,
    ipmi: Option<Ipmi>,
    console: Option<crate::bmc::Console>,
}

impl Context {
    /// Logs in on first use, which each command puts after it has checked its arguments.
    async fn ipmi(&mut self) -> Result<&mut Ipmi, Failure> {
        let options = &self.options;
        let ipmi = match &mut self.ipmi {
            Some(ipmi) => return Ok(ipmi),
            empty => empty.insert(match &options.target {
                Target::Local(path) => Ipmi::local(path)?,
                Target::Remote { host, port } => {
                    let password = match &options.password {
                        Password::Given(bytes) => bytes.clone(),
                        Password::File(path) => read_secret(path, "password").await?.into(),
                        Password::Ask => terminal::ask_secret("Password: ").await?.into(),
                    };
                    Ipmi::remote(host, *port, Login { password, ..options.login.clone() })
                }
            }),
        };
        (ipmi.patience, ipmi.uefi_disk_selector) = (options.patience, options.uefi_disk_selector);
        ipmi.log_in().await?;
        if options.verbose {
            let suite = ipmi.suite().map(|suite| format!(" with cipher suite {}", suite.id));
            note(&format!("connected to {}{}", options.address(), suite.unwrap_or_default()));
        }
        Ok(ipmi)
    }
}
