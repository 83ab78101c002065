//! The calls that the web page makes.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::http::{ADMIN_PORT, Connection};
use crate::{Options, network::RELAY, process::output, servers::rackboot_command};

pub struct Page {
    /// Its cookie, and its proof.
    headers: String,
    version: u64,
}

impl Page {
    pub async fn open(options: &Options) -> Result<Self> {
        let link: Value = serde_json::from_str(&output(&mut rackboot_command(options, &["ui"]))?)?;
        let code = link["link"].as_str().and_then(|url| url.split_once("#code="));
        let body = json!({"code": code.context("there is no link")?.1}).to_string();
        let mut connection = Connection::open(RELAY, ADMIN_PORT).await?;
        let reply = connection.post_and_close("/api/session", &body).await?;
        let (head, body) = reply.split_once("\r\n\r\n").context("the reply has no body")?;
        let cookie =
            head.lines().find_map(|line| line.strip_prefix("Set-Cookie: ")?.split(';').next());
        let session: Value = serde_json::from_str(body)?;
        let (cookie, proof) = cookie
            .zip(session["proof"].as_str())
            .with_context(|| format!("no session: {reply}"))?;
        Ok(Self {
            headers: format!("Cookie: {cookie}\r\nX-Rackboot-CSRF: {proof}\r\n"),
            version: 0,
        })
    }

    pub async fn get(&self, call: &str) -> Result<Value> {
        let mut connection = Connection::open(RELAY, ADMIN_PORT).await?.with_headers(&self.headers);
        Ok(serde_json::from_slice(connection.get(&format!("/api/{call}")).await?)?)
    }

    /// Asks for the board until nothing more is to come. Returns how many machines were sent.
    pub async fn catch_up(&mut self) -> Result<usize> {
        let mut sent = 0;
        loop {
            let changes = self.get(&format!("board?since={}", self.version)).await?;
            self.version = changes["version"].as_u64().context("the board has no version")?;
            sent += changes["machines"].as_array().map_or(0, Vec::len);
            if changes["behind"] == false {
                return Ok(sent);
            }
        }
    }
}
