//! `console`.

use std::io::{self, Write};

use anyhow::Context;
use serde_json::json;

use super::{Output, Server};
use crate::{
    client::{console::Viewer, v1::GetConsoleLogRequest},
    model::screen,
    terminal,
};

#[derive(clap::Args)]
#[command(after_help = "At the start of a line, ~. disconnects, ~B sends a break, and ~~ types ~.

Examples:
  rackboot console node1
  rackboot console node1 --log")]
pub struct Console {
    #[arg(value_name = "MAC|NAME")]
    name: String,
    /// Print what was recorded during the machine's latest provision, and exit
    #[arg(long)]
    log: bool,
    /// Take over the console from a Serial-over-LAN session that is not rackboot's
    #[arg(long, conflicts_with = "log")]
    force: bool,
}

impl Console {
    pub async fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        let client = server.connect().await?;
        if self.log {
            let log =
                client.fleet().get_console_log(GetConsoleLogRequest { name: self.name }).await?;
            let lines = screen::transcript(&log.get_ref().text);
            let text: String = lines.iter().flat_map(|line| [line, "\n"]).collect();
            return output
                .either(&json!({"text": text}), || io::stdout().write_all(text.as_bytes()));
        }
        // The terminal is put back on the way out, which a signal would otherwise skip.
        let signalled = terminal::signalled().context("cannot handle signals")?;
        let viewer =
            Viewer { name: &self.name, force: self.force, escape: b'~', json: output.json };
        tokio::select! {
            outcome = viewer.attach(&client) => outcome,
            _ = signalled => Ok(()),
        }
    }
}
