//! HTTP/1.1, with connections kept alive.

use std::{
    cell::Cell,
    net::Ipv4Addr,
    rc::Rc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
    time::timeout,
};

use super::together;
use crate::network::{RELAY, SERVER};

pub const PORT: u16 = 8080;
pub const ADMIN_PORT: u16 = 8090;
const HEADERS: &str = "Host: 10.0.0.1\r\nUser-Agent: iPXE\r\n";
/// Beyond its period, how long a load may take before the server is taken to hang.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Connection {
    stream: TcpStream,
    /// What has arrived of the body.
    body: Vec<u8>,
    headers: String,
}

impl Connection {
    pub async fn open(from: Ipv4Addr, port: u16) -> Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((from, 0).into())?;
        let stream = socket.connect((SERVER, port).into()).await?;
        Ok(Self { stream, body: Vec::with_capacity(8192), headers: HEADERS.into() })
    }

    pub fn with_token(self, token: &str) -> Self {
        self.with_headers(&format!("Authorization: Bearer {token}\r\n"))
    }

    pub fn with_headers(self, more: &str) -> Self {
        Self { headers: format!("{HEADERS}{more}"), ..self }
    }

    /// Returns the whole reply.
    pub async fn post_and_close(&mut self, path: &str, body: &str) -> Result<String> {
        let more = format!("Connection: close\r\nContent-Length: {}\r\n", body.len());
        let request = format!("POST {path} HTTP/1.1\r\n{HEADERS}{more}\r\n{body}");
        self.stream.write_all(request.as_bytes()).await?;
        let mut reply = String::new();
        self.stream.read_to_string(&mut reply).await?;
        Ok(reply)
    }

    /// Asks, and reads the head of a 200. Returns the body's length, unless it comes in chunks.
    pub async fn begin(&mut self, path: &str) -> Result<Option<usize>> {
        let request = ["GET ", path, " HTTP/1.1\r\n", &self.headers, "\r\n"];
        self.stream.write_all(request.concat().as_bytes()).await?;
        self.body.clear();
        loop {
            self.read_more().await?;
            let mut headers = [httparse::EMPTY_HEADER; 16];
            let mut head = httparse::Response::new(&mut headers);
            let httparse::Status::Complete(end) = head.parse(&self.body)? else { continue };
            ensure!(head.code == Some(200), "{path}: status {}", head.code.unwrap_or(0));
            let length =
                head.headers.iter().find(|it| it.name.eq_ignore_ascii_case("content-length"));
            let length = length.and_then(|it| str::from_utf8(it.value).ok()?.parse().ok());
            self.body.drain(..end);
            return Ok(length);
        }
    }

    async fn read_more(&mut self) -> Result<()> {
        ensure!(self.stream.read_buf(&mut self.body).await? > 0, "the server hung up");
        Ok(())
    }

    pub async fn get(&mut self, path: &str) -> Result<&[u8]> {
        match self.begin(path).await? {
            Some(length) => {
                while self.body.len() < length {
                    self.read_more().await?;
                }
            }
            None => self.join_chunks().await?,
        }
        Ok(&self.body)
    }

    async fn join_chunks(&mut self) -> Result<()> {
        let (mut joined, mut at) = (Vec::new(), 0);
        loop {
            let Ok(parsed) = httparse::parse_chunk_size(&self.body[at..]) else {
                bail!("a chunk has no size")
            };
            match parsed {
                httparse::Status::Complete((head, size))
                    if self.body.len() >= at + head + size as usize + 2 =>
                {
                    if size == 0 {
                        self.body = joined;
                        return Ok(());
                    }
                    joined.extend(&self.body[at + head..][..size as usize]);
                    at += head + size as usize + 2;
                }
                _ => self.read_more().await?,
            }
        }
    }

    /// After `begin`, compares the body with `expected` until either ends. Returns how much came.
    pub async fn compare(&mut self, expected: &[u8]) -> Result<usize> {
        let mut seen = 0;
        self.body.reserve(256 << 10);
        loop {
            ensure!(expected[seen..].starts_with(&self.body), "wrong bytes after {seen}");
            seen += self.body.len();
            self.body.clear();
            if seen == expected.len() || self.read_more().await.is_err() {
                return Ok(seen);
            }
        }
    }
}

pub async fn fetch(path: &str) -> Result<Vec<u8>> {
    fetch_from(PORT, path).await
}

pub async fn fetch_from(port: u16, path: &str) -> Result<Vec<u8>> {
    let fetch = async { Ok(Connection::open(RELAY, port).await?.get(path).await?.to_vec()) };
    timeout(PATIENCE, fetch).await?
}

#[derive(Clone, Copy)]
pub enum Until {
    Count(u32),
    Elapsed(Duration),
}

/// Keeps `connections` busy. Requests are numbered from 0. Returns how many were answered.
pub async fn hammer(
    connections: u32,
    until: Until,
    path: impl Fn(u32) -> Rc<str> + 'static,
    check: impl Fn(u32, &[u8]) -> Result<()> + 'static,
) -> Result<f64> {
    let (shared, began) = (Rc::new((Cell::new(0), path, check)), Instant::now());
    let client = |_| {
        let shared = shared.clone();
        async move {
            let (next, path, check) = &*shared;
            let (mut connection, mut answered) = (Connection::open(RELAY, PORT).await?, 0.0);
            while match until {
                Until::Count(count) => next.get() < count,
                Until::Elapsed(period) => began.elapsed() < period,
            } {
                let number = next.replace(next.get() + 1);
                let path = path(number);
                check(number, connection.get(&path).await?).with_context(|| path.to_string())?;
                answered += 1.0;
            }
            Ok(answered)
        }
    };
    let period = if let Until::Elapsed(period) = until { period } else { Duration::ZERO };
    timeout(period + PATIENCE, together((0..connections).map(client))).await?
}
