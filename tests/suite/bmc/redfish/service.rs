//! A Redfish service with one system, whose answers a test can overrule.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
    thread,
};

use parking_lot::Mutex;
use serde_json::{Value, json};

pub const SYSTEM: &str = "/redfish/v1/Systems/1";
const HEADERS: [&str; 3] = ["Location", "X-Auth-Token", "WWW-Authenticate"];

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub path: String,
    /// By lower-case name.
    pub headers: HashMap<String, String>,
    pub body: Value,
}

pub struct State {
    pub system: Value,
    pub etag: &'static str,
    pub requests: Vec<Request>,
    pub connections: usize,
    /// After so many it hangs up, unannounced. With 0, it says that it will after each.
    pub requests_a_connection: usize,
    /// Gives a status and a body in place of the usual answer. Status 0 runs the request, and
    /// hangs up without answering. What a body has of `HEADERS` is also sent as headers.
    pub overrule: fn(&Request, &mut Value) -> Option<(u16, Value)>,
}

pub struct Service {
    pub address: String,
    pub state: Arc<Mutex<State>>,
}

impl Service {
    pub fn start(overrule: fn(&Request, &mut Value) -> Option<(u16, Value)>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("redfish+http://{}", listener.local_addr().unwrap());
        let boot = json!({"BootSourceOverrideTarget": "None", "BootSourceOverrideEnabled": "Disabled", "BootSourceOverrideMode": "UEFI"});
        let system = json!({"PowerState": "Off", "Boot": boot});
        let state = Arc::new(Mutex::new(State {
            system,
            etag: "W/\"7\"",
            requests: Vec::new(),
            connections: 0,
            requests_a_connection: 0,
            overrule,
        }));
        let shared = state.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = shared.clone();
                state.lock().connections += 1;
                thread::spawn(move || serve(stream, &state));
            }
        });
        Self { address, state }
    }

    pub fn requests(&self, method: &str) -> Vec<Request> {
        self.state.lock().requests.iter().filter(|it| it.method == method).cloned().collect()
    }
}

fn read(stream: &TcpStream) -> Option<Request> {
    let mut reader = BufReader::new(stream);
    let head: Vec<_> =
        reader.by_ref().lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
    let mut words = head.first()?.split(' ').map(String::from);
    let headers = head.iter().filter_map(|line| line.split_once(": "));
    let headers: HashMap<_, _> =
        headers.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
    let mut body = vec![0; headers.get("content-length").map_or(0, |it| it.parse().unwrap())];
    reader.read_exact(&mut body).ok()?;
    let body = serde_json::from_slice(&body).unwrap_or_default();
    Some(Request { method: words.next()?, path: words.next()?, headers, body })
}

fn serve(mut stream: TcpStream, state: &Mutex<State>) {
    // A web server turns a TLS handshake away at its first byte.
    let mut first = [0; 4096];
    if stream.peek(&mut first).is_ok() && first[0] == 0x16 {
        drop(stream.read(&mut first));
        return drop(stream.write_all(b"HTTP/1.1 400 -\r\n\r\n"));
    }
    let most = state.lock().requests_a_connection;
    (0..most.max(1))
        .try_for_each(|_| reply(&stream, state, if most == 0 { "close" } else { "keep-alive" }));
}

fn reply(mut stream: &TcpStream, state: &Mutex<State>, connection: &str) -> Option<()> {
    let request = read(stream)?;
    let State { system, etag, requests, overrule, .. } = &mut *state.lock();
    requests.push(request.clone());
    let (status, body) = overrule(&request, system).unwrap_or_else(|| answer(&request, system));
    if status == 0 {
        answer(&request, system);
        return None;
    }
    let header = |name| body[name].as_str().map(|value| format!("{name}: {value}\r\n"));
    let more: String = HEADERS.into_iter().filter_map(header).collect();
    let (etag, body) = (body["ETag"].as_str().unwrap_or(etag), body.to_string());
    let headers = format!(
        "ETag: {etag}\r\n{more}Connection: {connection}\r\nContent-Length: {}\r\n",
        body.len()
    );
    stream.write_all(format!("HTTP/1.1 {status} -\r\n{headers}\r\n{body}").as_bytes()).ok()
}

fn answer(request: &Request, system: &mut Value) -> (u16, Value) {
    match (request.method.as_str(), request.path.as_str()) {
        // That is admin:password.
        _ if !request.headers.contains_key("x-auth-token")
            && request
                .headers
                .get("authorization")
                .is_none_or(|given| given != "Basic YWRtaW46cGFzc3dvcmQ=") =>
        {
            return (401, json!({}));
        }
        ("GET", "/redfish/v1/Systems") => {
            return (200, json!({"Members": [{"@odata.id": SYSTEM}]}));
        }
        ("GET", SYSTEM) => return (200, system.clone()),
        // As on Supermicro, a field that is left out is reset.
        ("PATCH", SYSTEM) => {
            let reset = json!({"BootSourceOverrideEnabled": "Disabled", "BootSourceOverrideMode": "Legacy"});
            system["Boot"] = super::with(reset, request.body["Boot"].clone());
        }
        ("POST", "/redfish/v1/Systems/1/Actions/ComputerSystem.Reset") => {
            system["PowerState"] =
                if request.body["ResetType"] == "On" { "On" } else { "Off" }.into();
        }
        _ => return (404, json!({})),
    }
    (200, json!({}))
}
