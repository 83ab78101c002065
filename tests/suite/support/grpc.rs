//! Python's grpcio, as a client of matchbox's services.

use std::{
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{ChildStdout, Command, Stdio},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use super::{Process, Server, python};

/// The flag that turns gRPC on.
pub const RPC: &str = "--rpc-address=127.0.0.1:0";

pub struct Grpc {
    process: Process,
    answers: BufReader<ChildStdout>,
}

pub fn have_grpcio() -> bool {
    python("grpc, grpc_health, grpc_reflection").is_some()
}

impl Grpc {
    /// With a certificate from the server's own authority.
    pub fn to(server: &Server) -> Self {
        let dir = server.data.scratch("client");
        server.cli(&["cert", "issue", "terraform", "--force", "--out", dir.to_str().unwrap()]).ok();
        Self::with_certificates(server, &dir)
    }

    pub fn with_certificates(server: &Server, dir: &Path) -> Self {
        let mut command = Command::new(python("sys").unwrap());
        command
            .arg("tests/clients/matchbox_client.py")
            .arg(server.address("gRPC").to_string())
            .arg(dir);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { answers: BufReader::new(child.stdout.take().unwrap()), process: Process(child) }
    }

    /// The reply, or the status as `CODE: message`.
    pub fn call(&mut self, call: &str, request: Value) -> Result<Value, String> {
        let line = format!("{}\n", json!({"call": call, "request": request}));
        self.process.0.stdin.as_mut().unwrap().write_all(line.as_bytes()).unwrap();
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        let mut answer: Value = serde_json::from_str(&line).expect("the client answers");
        match answer["code"].as_str().unwrap() {
            "OK" => Ok(answer["reply"].take()),
            code => Err(format!("{code}: {}", answer["message"].as_str().unwrap())),
        }
    }

    #[track_caller]
    pub fn ok(&mut self, call: &str, request: Value) -> Value {
        self.call(call, request).unwrap()
    }
}

pub fn bytes(bytes: impl AsRef<[u8]>) -> String {
    STANDARD.encode(bytes)
}

/// A map, as the list of pairs that it is on the wire.
pub fn pairs(pairs: &[(&str, &str)]) -> Value {
    pairs.iter().map(|(key, value)| json!({"key": key, "value": value})).collect()
}
