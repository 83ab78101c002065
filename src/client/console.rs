//! This terminal, joined to a machine's serial console through the server.

use std::io::{self, IsTerminal, Write};

use serde_json::json;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::{
    Client,
    v1::{ConsoleRequest, console_response::Kind},
};
use crate::{
    model::text::one_line,
    terminal::{Key, Keyboard, Mode},
};

pub struct Viewer<'a> {
    pub name: &'a str,
    pub force: bool,
    pub escape: u8,
    pub json: bool,
}

impl Viewer<'_> {
    pub async fn attach(self, client: &Client) -> anyhow::Result<()> {
        let (keys, requests) = mpsc::channel(16);
        keys.send(ConsoleRequest {
            name: self.name.into(),
            force: self.force,
            ..Default::default()
        })
        .await?;
        let mut responses =
            client.fleet().console(ReceiverStream::new(requests)).await?.into_inner();
        let (mut keys, mut raw) = (Some(keys), None);
        while let Some(response) = responses.message().await? {
            let notice = match response.kind {
                Some(Kind::Text(text)) if self.json => {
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
                        tokio::spawn(type_into(keys, self.escape));
                    }
                    match io::stdin().is_terminal() {
                        true => format!("connected; {}. leaves", char::from(self.escape)),
                        false => "connected".into(),
                    }
                }
                Some(Kind::Notice(notice)) => notice,
                None => continue,
            };
            match self.json {
                true => writeln!(io::stdout(), "{}", json!({"notice": notice}))?,
                false => write!(io::stderr(), "\r\n[rackboot: {}]\r\n", one_line(&notice))?,
            }
        }
        drop(raw);
        Ok(())
    }
}

/// Returns when the user leaves, which ends the stream of requests.
async fn type_into(requests: mpsc::Sender<ConsoleRequest>, escape: u8) {
    let mut keyboard = Keyboard::new(escape);
    loop {
        let request = match keyboard.next().await {
            Key::Text(keys) => ConsoleRequest { keys, ..Default::default() },
            Key::Break => ConsoleRequest { send_break: true, ..Default::default() },
            Key::Leave => return,
        };
        drop(requests.send(request).await);
    }
}
