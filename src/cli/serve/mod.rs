//! `serve`.

mod sources;

use std::{
    ffi::OsString,
    io::{self, Write},
    process::ExitCode,
};

use clap::CommandFactory;
use sources::{Gathered, Usage};
pub use sources::{Persona, gather};

use super::{logging, output};
use crate::server::{self, Flags, LogFormat};

/// Its flags, for the manual.
pub fn command() -> clap::Command {
    Flags::command()
}

pub fn main(persona: Persona, args: &[OsString]) -> anyhow::Result<ExitCode> {
    let Gathered { flags, config, ignored } = match gather(persona, args) {
        Err(error) if error.is::<Usage>() => {
            output::note(format_args!("rackboot: {error}"));
            return Ok(ExitCode::from(2));
        }
        gathered => gathered?,
    };
    if flags.version {
        output::line(concat!("rackboot ", env!("CARGO_PKG_VERSION")))?;
    } else if flags.help {
        let help = Flags::command().render_long_help();
        let as_in_go = persona == Persona::Matchbox || !args.iter().any(|arg| arg == "--help");
        if as_in_go { write!(io::stderr(), "{help}") } else { write!(io::stdout(), "{help}") }?;
    } else {
        logging::start(flags.log_level, flags.log_format);
        if let Some(word) = ignored.first() {
            tracing::warn!("{word:?} is not a flag, so it and all that follows it are ignored");
        }
        let served = server::run(&flags, config.as_ref());
        if let (Err(error), LogFormat::Json) = (&served, flags.log_format) {
            tracing::error!("{error:#}");
            return Ok(ExitCode::FAILURE);
        }
        served?;
    }
    Ok(ExitCode::SUCCESS)
}
