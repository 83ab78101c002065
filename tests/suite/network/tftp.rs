//! TFTP, with real clients and with the requests that firmware sent.

use std::{
    fs,
    net::{SocketAddr, UdpSocket},
    process::Command,
};

use super::{capture, count, packets, wait_for_count};
use crate::{
    rack::Rack,
    support::{Data, PATIENCE, Server, assert_has, have, run},
};

const PROBE: &str = "uefi-x64-ovmf-pxe_tftp-rrq-snponly.efi-tsize-probe";

fn data() -> Data {
    let data = Data::with(&[("assets/dir/file", "contents"), ("secret", "secret")]);
    data.write("assets/loaders/snponly.efi", [7; 5000]);
    data
}

fn serve(data: &Data, flags: &[&str]) -> Server {
    data.serve(&[&["--tftp-address=127.0.0.1:0", "--log-level=debug"], flags].concat())
}

fn request(name: &[u8]) -> Vec<u8> {
    [b"\0\x01", name, b"\0octet\0"].concat()
}

struct Client {
    socket: UdpSocket,
    server: SocketAddr,
}

impl Client {
    fn of(server: &Server) -> Self {
        Self::with(UdpSocket::bind("127.0.0.1:0").unwrap(), server.address("TFTP"))
    }

    fn with(socket: UdpSocket, server: SocketAddr) -> Self {
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self { socket, server }
    }

    fn send(&self, datagram: &[u8], to: SocketAddr) {
        self.socket.send_to(datagram, to).unwrap();
    }

    fn receive(&self) -> (Vec<u8>, SocketAddr) {
        let mut buffer = vec![0; 2000];
        let (length, from) = self.socket.recv_from(&mut buffer).unwrap();
        (buffer[..length].into(), from)
    }

    fn ask(&self, request: &[u8]) -> (Vec<u8>, SocketAddr) {
        self.send(request, self.server);
        self.receive()
    }

    /// Acknowledges the first block and each that follows. Returns the file, or an error's code.
    fn finish(&self, (mut datagram, from): (Vec<u8>, SocketAddr)) -> Result<Vec<u8>, u8> {
        let mut file = Vec::new();
        loop {
            if datagram[1] == 5 {
                return Err(datagram[3]);
            }
            if usize::from(datagram[3]) == file.len() / 512 + 1 {
                self.send(&[0, 4, 0, datagram[3]], from);
                file.extend(&datagram[4..]);
                if datagram.len() < 516 {
                    return Ok(file);
                }
            }
            let next = self.receive();
            assert_eq!(next.1, from, "a second transfer was started");
            datagram = next.0;
        }
    }
}

fn get(server: &Server, name: &[u8]) -> Result<String, u8> {
    let client = Client::of(server);
    client.finish(client.ask(&request(name))).map(|file| String::from_utf8(file).unwrap())
}

fn options(oack: &[u8]) -> String {
    String::from_utf8_lossy(oack.strip_prefix(&[0, 6]).unwrap()).replace('\0', " ")
}

#[test]
fn a_probe_for_the_size_is_neither_a_failure_nor_a_download() {
    let server = serve(&data(), &[]);
    let client = Client::of(&server);
    let (oack, from) = client.ask(&capture(PROBE));
    assert_eq!(options(&oack), "tsize 5000 blksize 1468 windowsize 4 ");
    client.send(&capture("uefi-x64-ovmf-pxe_tftp-error-abort"), from);
    wait_for_count(&server, "tftp", "ended_by_client", 1);
    assert_eq!(count(&server, "tftp", "sent"), 0);
    assert!(!server.log().contains("snponly.efi"));
}

#[test]
fn sigterm_lets_a_transfer_finish() {
    let mut server = serve(&data(), &[]);
    let client = Client::of(&server);
    let first = client.ask(&request(b"loaders/snponly.efi"));
    server.signal(nix::sys::signal::Signal::SIGTERM);
    server.logged("stopping, once");
    assert_eq!(client.finish(first), Ok(vec![7; 5000]));
    assert!(server.wait().success());
}

#[test]
fn a_generated_file_is_as_long_as_its_probe_said() {
    let server = serve(&crate::server::data(), &[]);
    let name = b"/rackboot/machine.cfg|52:54:00:00:00:01|x86_64|||board|";
    let (oack, _) = Client::of(&server).ask(&[&request(name)[..], b"tsize\x000\0"].concat());
    let config = get(&server, name).unwrap();
    assert_eq!(options(&oack), format!("tsize {} ", config.len()));
    assert_has(&config, &["linux '/assets/kernel' ", "/boot/"]);
    assert_eq!(get(&server, name).unwrap(), config);
}

#[test]
fn every_captured_request_is_accepted_or_told_at_once_that_there_is_no_such_file() {
    let data = data();
    let present =
        ["undionly.kpxe", "ipxe-arm64.efi", "shimx64.efi", "grubx64.efi", "vmlinuz", "initrd.img"];
    present.iter().for_each(|name| data.write(&format!("assets/{name}"), name));
    let server = serve(&data, &[]);
    let names = fs::read_dir(packets()).unwrap().map(|it| it.unwrap().file_name());
    let names: Vec<_> = names.map(|name| name.into_string().unwrap()).collect();
    let requests: Vec<_> = names.iter().filter(|name| name.contains("tftp-rrq")).collect();
    assert!(requests.len() > 20);
    for name in requests {
        let (reply, _) = Client::of(&server).ask(&capture(name.trim_end_matches(".hex")));
        let missing = [".lst", "revocations", "certificate"].iter().any(|it| name.contains(it));
        assert!(reply.starts_with(if missing { &[0, 5, 0, 1] } else { &[0, 6] }), "{name}");
    }
    assert_has(&server.logged("revocations_sku.efi"), &["DEBUG"]);
    assert!(!server.log().contains("WARN"), "{}", server.log());
}

#[test]
fn names_are_forgiven_and_none_leaves_the_root() {
    let server = serve(&data(), &[r"--tftp-alias=\xc2\n=dir/file"]);
    for name in [&b"/dir/file"[..], b"\\dir\\file", b"dir/file\xff", b"assets/dir/file", b"\xc2\n"]
    {
        assert_eq!(get(&server, name).unwrap(), "contents", "{}", name.escape_ascii());
    }
    let absolute = server.data.path("secret").into_os_string().into_encoded_bytes();
    for name in [&b"../secret"[..], b"dir\\..\\..\\secret", &absolute, b"dir", b"/", b"\xc3\n"] {
        assert_eq!(get(&server, name), Err(1), "{}", name.escape_ascii());
    }
    server.logged(r"asked for \xc3\n over TFTP");
    let (refusal, _) = Client::of(&server).ask(b"\0\x02dir/file\0octet\0");
    assert!(refusal.starts_with(&[0, 5, 0, 2]));
}

#[test]
fn ipxes_shim_finds_both_of_its_files_at_the_root() {
    let server = serve(&Data::with(&[("assets/loaders/ipxe.efi", "signed")]), &[]);
    assert_eq!(get(&server, b"ipxe.efi").unwrap(), "signed");
    let script = get(&server, b"autoexec.ipxe").unwrap();
    assert_has(&script, &["dhcp || ifconf", &server.url("/machine.ipxe?mac=${netX/mac:hexhyp}")]);
    assert_eq!(server.get("/loaders/autoexec.ipxe").ok(), script);
}

#[test]
fn a_repeated_request_shares_its_transfer_and_a_new_port_gets_its_own() {
    let server = serve(&data(), &[]);
    let (first, second) = (Client::of(&server), Client::of(&server));
    let started = first.ask(&request(b"snponly.efi"));
    assert_eq!(first.ask(&request(b"snponly.efi")), started);
    let other = second.ask(&request(b"snponly.efi"));
    assert_ne!(other.1, started.1);
    assert_eq!(first.finish(started).unwrap(), [7; 5000]);
    assert_eq!(second.finish(other).unwrap(), [7; 5000]);
}

#[test]
fn past_the_cap_a_client_waits_until_an_abandoned_transfer_has_expired() {
    let server = serve(&data(), &["--tftp-max-transfers=1"]);
    let (silent, waiting) = (Client::of(&server), Client::of(&server));
    silent.ask(&request(b"snponly.efi"));
    waiting.send(&request(b"dir/file"), waiting.server);
    server.logged("raise --tftp-max-transfers");
    wait_for_count(&server, "tftp", "never_answered", 1);
    silent.socket.set_nonblocking(true).unwrap();
    assert_eq!((0..9).filter(|_| silent.socket.recv(&mut [0; 4]).is_ok()).count(), 2);
    assert_eq!(get(&server, b"dir/file").unwrap(), "contents");
}

#[test]
fn a_client_that_keeps_asking_is_served_when_a_transfer_ends() {
    let server = serve(&data(), &["--tftp-max-transfers=1"]);
    let (first, second) = (Client::of(&server), Client::of(&server));
    let (_, from) = first.ask(&request(b"snponly.efi"));
    first.send(&[0, 4, 0, 1], from);
    second.send(&request(b"dir/file"), second.server);
    wait_for_count(&server, "tftp", "overloaded", 1);
    second.send(&request(b"dir/file"), second.server);
    first.send(&[0, 5, 0, 0, 0], from);
    assert_eq!(second.finish(second.receive()).unwrap(), b"contents");
}

#[test]
fn a_burst_from_one_address_waits_its_turn_and_need_not_ask_again() {
    let server = serve(&data(), &[]);
    let clients = Vec::from_iter((0..100).map(|_| Client::of(&server)));
    clients.iter().for_each(|client| client.send(&request(b"dir/file"), client.server));
    std::thread::scope(|scope| {
        for client in &clients {
            scope.spawn(|| assert_eq!(client.finish(client.receive()).unwrap(), b"contents"));
        }
    });
}

#[test]
fn one_address_cannot_take_every_transfer() {
    let server = serve(&data(), &["--tftp-max-transfers=130"]);
    let hold = |_| {
        let client = Client::of(&server);
        let (_, from) = client.ask(&request(b"snponly.efi"));
        client.send(&[0, 4, 0, 1], from);
        client.receive();
        client
    };
    let (_held, greedy) = (Vec::from_iter((0..65).map(hold)), Client::of(&server));
    greedy.send(&request(b"dir/file"), greedy.server);
    wait_for_count(&server, "tftp", "too_many_from_one", 1);
    let other = Client::with(UdpSocket::bind("127.0.0.2:0").unwrap(), greedy.server);
    assert_eq!(other.finish(other.ask(&request(b"dir/file"))).unwrap(), b"contents");
}

#[test]
fn flags_keep_replies_on_one_port_and_narrow_blocks_and_windows() {
    let flags = ["--tftp-single-port", "--tftp-max-block-size=1400", "--tftp-max-window=1"];
    let server = serve(&data(), &flags);
    assert_eq!(options(&Client::of(&server).ask(&capture(PROBE)).0), "tsize 5000 blksize 1400 ");
    let client = Client::of(&server);
    let first = client.ask(&request(b"snponly.efi"));
    assert_eq!(first.1, client.server);
    assert_eq!(client.finish(first).unwrap(), [7; 5000]);
}

#[test]
fn a_file_that_is_overwritten_on_its_way_is_not_delivered() {
    let data = data();
    data.write("assets/large", vec![1; 130 << 10]);
    let server = serve(&data, &[]);
    let client = Client::of(&server);
    let (_, from) = client.ask(&[&request(b"large")[..], b"tsize\x000\0"].concat());
    data.write("assets/large", "new");
    client.send(&[0, 4, 0, 0], from);
    server.logged("replace files by renaming");
    assert!((0..3).any(|_| client.receive().0[1] == 5));
}

#[test]
fn a_reply_comes_from_the_address_that_was_asked_in_blocks_that_fit_the_link() {
    let Some(rack) = Rack::for_sockets(&[]) else { return };
    rack.add_host("nic", &["10.77.0.5/24", "fd77::5/64"]);
    for words in ["link set rack mtu 1300", "address add 10.77.0.9/24 dev rack"] {
        run(rack.command("ip").args(words.split(' '))).ok();
    }
    for mode in ["--tftp-single-port=false", "--tftp-single-port"] {
        let _server = rack.serve(&data(), &["--tftp-address=:69", mode]);
        for (from, to, block) in
            [("0.0.0.0:0", "10.77.0.9:69", 1268), ("[::]:0", "[fd77::1]:69", 1248)]
        {
            let socket = rack.within("nic", || UdpSocket::bind(from).unwrap());
            let client = Client::with(socket, to.parse().unwrap());
            let (oack, from) = client.ask(&capture(PROBE));
            assert_eq!(from.ip(), client.server.ip());
            assert_has(&options(&oack), &[&format!("blksize {block} ")]);
        }
    }
}

/// Returns by how many bytes the server's peak memory grew.
fn real_clients_fetch(size: usize) -> usize {
    let (data, mut contents) = (data(), vec![0; size]);
    fastrand::Rng::with_seed(1).fill(&mut contents);
    data.write("assets/large", &contents);
    let server = serve(&data, &[]);
    let peak = || {
        let status = fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
        let kibibytes = status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap();
        kibibytes.parse::<usize>().unwrap() << 10
    };
    let (before, port) = (peak(), server.address("TFTP").port());
    for line in [
        format!("tftp -m binary 127.0.0.1 {port} -c get large"),
        format!(
            "atftp --option 'blksize 1024' --option 'windowsize 7' -g -r large 127.0.0.1 {port}"
        ),
        format!("curl -sSO --tftp-blksize 1468 tftp://127.0.0.1:{port}/large"),
    ] {
        let dir = tempfile::tempdir().unwrap();
        run(Command::new("sh").args(["-c", &line]).current_dir(&dir)).ok();
        assert!(fs::read(dir.path().join("large")).unwrap() == contents, "{line}");
    }
    peak() - before
}

const CLIENTS: [&str; 3] = ["atftp", "curl", "tftp"];

#[test]
fn real_clients_fetch_a_file_that_ends_on_a_block() {
    if have(&CLIENTS) {
        real_clients_fetch(1468 * 1024);
    }
}

mod full {
    use super::*;

    #[test]
    fn real_clients_fetch_100_megabytes_past_the_last_block_number() {
        if have(&CLIENTS) {
            assert!(real_clients_fetch(100_000_000) < 30_000_000);
        }
    }
}
