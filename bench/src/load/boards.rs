//! A hall of boards behind Redfish, which take their time to switch and to test themselves.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    net::{IpAddr, Ipv4Addr},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, bail};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
    task::spawn_local,
    time::{Instant, sleep},
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{ServerConfig, crypto, pki_types::PrivateKeyDer},
};

use super::http::{Connection, PORT};
use crate::{catalog, network::hall_address};

/// What a change of power takes.
pub const SWITCH: Duration = Duration::from_secs(4);
/// From power on to the request for a script.
pub const SELF_TEST: Duration = Duration::from_secs(6);
const SYSTEM: &str = "/redfish/v1/Systems/1";
/// The first of the machines' own addresses, which follow their BMCs'.
const HOSTS: u32 = 100_000;

struct Board {
    is_on: bool,
    boot: Value,
}

#[derive(Default)]
pub struct Boards {
    pub pin: String,
    boards: RefCell<HashMap<u32, Board>>,
    pub connections: Cell<u32>,
    pub requests: Cell<u32>,
    /// When each order to switch on came.
    pub starts: RefCell<Vec<Instant>>,
    pub booted: Cell<u32>,
}

pub fn host_address(machine: u32) -> Ipv4Addr {
    hall_address(HOSTS + machine)
}

impl Boards {
    /// Machine N's BMC is at the hall's address N. They answer until the row ends.
    pub fn open() -> Result<Rc<Self>> {
        let made = rcgen::generate_simple_self_signed(["bmc".into()])?;
        let hash = digest(&SHA256, made.cert.der());
        let pin = hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
        #[expect(deprecated, reason = "it lacks post-quantum key exchange, as BMCs do")]
        let provider = crypto::ring::default_provider();
        let config = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth();
        let tls =
            TlsAcceptor::from(Arc::new(config.with_single_cert(vec![made.cert.into()], key)?));
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind((Ipv4Addr::UNSPECIFIED, 443).into())?;
        let (listener, hall) = (socket.listen(4096)?, Rc::new(Self { pin, ..Self::default() }));
        let served = hall.clone();
        spawn_local(async move {
            while let Ok((stream, _)) = listener.accept().await {
                spawn_local(served.clone().serve(stream, tls.clone()));
            }
        });
        Ok(hall)
    }

    /// Every machine is on again, and nothing has been counted.
    pub fn reset(&self) {
        self.boards.take();
        self.starts.take();
        [&self.connections, &self.requests, &self.booted].iter().for_each(|count| count.set(0));
    }

    async fn serve(self: Rc<Self>, stream: TcpStream, tls: TlsAcceptor) -> Result<()> {
        let IpAddr::V4(address) = stream.local_addr()?.ip() else { bail!("it is not IPv4") };
        let machine = address.to_bits() - hall_address(0).to_bits();
        self.connections.update(|count| count + 1);
        stream.set_nodelay(true)?;
        let (mut stream, mut bytes) = (tls.accept(stream).await?, Vec::new());
        while stream.read_buf(&mut bytes).await? > 0 {
            let mut headers = [httparse::EMPTY_HEADER; 16];
            let mut head = httparse::Request::new(&mut headers);
            let httparse::Status::Complete(end) = head.parse(&bytes)? else { continue };
            let body = match head.method {
                Some("GET") => Value::Null,
                _ if let Ok(body) = serde_json::from_slice(&bytes[end..]) => body,
                _ => continue,
            };
            let reply = self.answer(machine, head.path.unwrap_or_default(), &body).to_string();
            let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", reply.len());
            stream.write_all((head + &reply).as_bytes()).await?;
            bytes.clear();
        }
        Ok(())
    }

    fn answer(self: &Rc<Self>, machine: u32, path: &str, body: &Value) -> Value {
        self.requests.update(|count| count + 1);
        let mut boards = self.boards.borrow_mut();
        let board = boards.entry(machine).or_insert(Board { is_on: true, boot: json!({}) });
        if let Some(reset) = body["ResetType"].as_str() {
            self.starts.borrow_mut().extend((reset == "On").then(Instant::now));
            spawn_local(self.clone().switch(machine, reset == "On"));
        } else if body["Boot"].is_object() {
            board.boot = body["Boot"].clone();
        }
        match path {
            SYSTEM => {
                json!({"PowerState": if board.is_on { "On" } else { "Off" }, "Boot": board.boot})
            }
            _ => json!({"Members": [{"@odata.id": SYSTEM}]}),
        }
    }

    async fn switch(self: Rc<Self>, machine: u32, is_on: bool) -> Result<()> {
        sleep(SWITCH).await;
        let from_network = self.boards.borrow_mut().get_mut(&machine).is_some_and(|board| {
            board.is_on = is_on;
            is_on && board.boot["BootSourceOverrideTarget"] == "Pxe"
        });
        if from_network {
            sleep(SELF_TEST).await;
            let path = format!("/ipxe?mac={}", catalog::mac_text(machine, "-"));
            let mut connection = Connection::open(host_address(machine), PORT).await?;
            let has_kernel = str::from_utf8(connection.get(&path).await?)?.contains("kernel");
            self.booted.update(|count| count + u32::from(has_kernel));
        }
        Ok(())
    }
}
