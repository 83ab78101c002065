//! The log, on standard error.

use std::{
    fmt::Write,
    io::{self, IsTerminal},
};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

use super::output;
use crate::{model::text::one_line, server::LogFormat};

/// A timeline's message already says these, so only JSON repeats them.
const FOR_PROGRAMS: [&str; 3] = ["machine", "stage", "outcome"];

struct OneLine<W>(W);

impl<W: Write> Write for OneLine<W> {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0.write_str(&one_line(text))
    }
}

pub fn start(level: LevelFilter, format: LogFormat) {
    // Libraries log what they send and receive, credentials included, at their lower levels.
    let filter =
        Targets::new().with_target("rackboot", level).with_default(level.min(LevelFilter::ERROR));
    let lines = fmt::layer().with_writer(io::stderr).with_target(false).log_internal_errors(false);
    let lines = match format {
        LogFormat::Json => {
            std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
            lines.json().flatten_event(true).with_current_span(false).with_span_list(false).boxed()
        }
        LogFormat::Text => {
            let fields = fmt::format::debug_fn(|out, field, value| {
                match field.name() {
                    "message" => {}
                    name if FOR_PROGRAMS.contains(&name) => return Ok(()),
                    name => write!(out, " {name}=")?,
                }
                write!(OneLine(out), "{value:?}")
            });
            lines
                .with_ansi(output::wants_colour(io::stderr().is_terminal()))
                .fmt_fields(fields)
                .boxed()
        }
    };
    tracing_subscriber::registry().with(lines).with(filter).init();
}
