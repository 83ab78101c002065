//! `console`.

use std::io::{self, IsTerminal, Write};

use anyhow::Context;
use serde_json::json;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::{Output, Server};
use crate::{
    client::{
        Client,
        v1::{ConsoleRequest, GetConsoleLogRequest, console_response::Kind},
    },
    model::{screen, text::one_line},
    terminal::{self, Key, Keyboard, Mode},
};

#[derive(clap::Args)]
#[command(after_help = "At the start of a line, ~. leaves, ~B sends a break, and ~~ types ~.

Examples:
  rackboot console node1
  rackboot console node1 --log")]
pub struct Console {
    #[arg(value_name = "MAC|NAME")]
    name: String,
    /// Print what was recorded during the machine's latest provision, and exit
    #[arg(long)]
    log: bool,
    /// Take the console from a Serial-over-LAN login that is not the server's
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
        tokio::select! {
            outcome = self.attach(&client, output) => outcome,
            _ = signalled => Ok(()),
        }
    }

    async fn attach(self, client: &Client, output: &Output) -> anyhow::Result<()> {
        let (keys, requests) = mpsc::channel(16);
        keys.send(ConsoleRequest { name: self.name, force: self.force, ..Default::default() })
            .await?;
        let mut responses =
            client.fleet().console(ReceiverStream::new(requests)).await?.into_inner();
        let (mut keys, mut raw) = (Some(keys), None);
        while let Some(response) = responses.message().await? {
            let notice = match response.kind {
                Some(Kind::Text(text)) if output.json => {
                    writeln!(io::stdout(), "{}", json!({"text": String::from_utf8_lossy(&text)}))?;
                    continue;
                }
                Some(Kind::Text(text)) => {
                    io::stdout().write_all(&text).and_then(|()| io::stdout().flush())?;
                    continue;
                }
                Some(Kind::Connected(_)) => {
                    // Only now, so that piped keys are not dropped, and Ctrl-C ends a long wait.
                    if let Some(keys) = keys.take() {
                        raw = Some(Mode::raw());
                        tokio::spawn(type_into(keys));
                    }
                    if io::stdin().is_terminal() { "connected; ~. leaves" } else { "connected" }
                        .into()
                }
                Some(Kind::Notice(notice)) => notice,
                None => continue,
            };
            match output.json {
                true => writeln!(io::stdout(), "{}", json!({"notice": notice}))?,
                false => write!(io::stderr(), "\r\n[rackboot: {}]\r\n", one_line(&notice))?,
            }
        }
        drop(raw);
        Ok(())
    }
}

/// Returns when the user leaves, which ends the stream of requests.
async fn type_into(requests: mpsc::Sender<ConsoleRequest>) {
    let mut keyboard = Keyboard::new(b'~');
    loop {
        let request = match keyboard.next().await {
            Key::Text(keys) => ConsoleRequest { keys, ..Default::default() },
            Key::Break => ConsoleRequest { send_break: true, ..Default::default() },
            Key::Leave => return,
        };
        drop(requests.send(request).await);
    }
}
