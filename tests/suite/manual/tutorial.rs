//! Runs the tutorial as it is written, with simulated boards and a scratch directory for the root.
//!
//! The package and the download of Flatcar have tests of their own.

use std::{env, fs, net::Ipv4Addr, path::Path, process::Command, thread};

use parking_lot::Mutex;

use super::blocks;
use crate::{
    bmc::board::Board,
    identity::Node,
    reliability::clients::{self, Nic, ask, in_own_network, ticket_of},
    support::{Data, PATIENCE, RACKBOOT, Server, assert_has, http, run, wait_for},
};

const HTTP: &str = "192.0.2.1:8080";

/// What a server does from its power-on: DHCP, the installer, and then its disk.
fn play_server(board: &Board, number: u8, nic: &Mutex<Nic>) -> Node {
    board.wait("the power", |it| it.on);
    let mac = [0x0c, 0xc4, 0x7a, 0, 0, number];
    let address = wait_for("a lease", PATIENCE, || {
        let nic = nic.lock();
        let offer = nic.discover(mac, None)?;
        nic.request(mac, &offer)?.then(|| offer.yiaddr())
    });
    assert_eq!(address, Ipv4Addr::new(192, 0, 2, 10 + number));
    clients::shell(&format!("ip address add {address} dev lo"));
    let connect = || http::connect_from(address, HTTP.parse().unwrap());
    let get = |target: &str| http::exchange(connect(), "GET", target, &[], "").ok();
    let script = get(&format!("/ipxe?mac={}", hex::encode(mac)));
    let boot = ticket_of(&script).unwrap().trim_end_matches("/ignition");
    assert_has(&get(&format!("{boot}/ignition")), &[&format!("{boot}/generic")]);
    assert_has(&get(&format!("{boot}/generic")), &["flatcar-install -d", "choose_disk"]);
    let disk = get(&format!("{boot}/disk-ignition"));
    assert_has(&disk, &["you@example.com", r#""name":"core""#]);
    ask(HTTP, "POST", &format!("{boot}/installed"), "").unwrap();
    Node::boot(&disk)
}

fn follow_it() {
    let (data, nic) = (Data::with(&[]), Mutex::new(Nic::plug_into("eth1", "192.0.2.1/24")));
    let boards = [(); 3].map(|()| Board::start());
    let page = fs::read_to_string("docs/tutorial.md").unwrap();
    let mut page = page[page.find("## 2.").unwrap()..]
        .replace("/var/lib/rackboot", data.path("").to_str().unwrap())
        .replace("/etc/rackboot/", "")
        .replace("runuser -u rackboot -- ", "");
    for (number, board) in (1..).zip(&boards) {
        board.state().users[1].name = b"ADMIN".into();
        let bmc = board.peer.config(serde_json::json!({}));
        let bmc = ["address", "password"].map(|key| bmc[key].as_str().unwrap()).join(",");
        page = page.replace(&format!("192.0.2.11{number},PASSWORD{number}"), &bmc);
    }
    let path = format!(
        "{}:{}",
        Path::new(RACKBOOT).parent().unwrap().display(),
        env::var("PATH").unwrap()
    );
    let shell = |line: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("exec {line}")]).current_dir(data.scratch(""));
        shell.env("PATH", &path).env("RACKBOOT_DATA_PATH", data.path(""));
        shell
    };

    let (mut server, mut nodes, mut printed) = (None, Vec::new(), String::new());
    for block in blocks(&page) {
        if let Some(file) = block[0].strip_prefix("# ") {
            fs::write(data.scratch(file), block[1..].join("\n") + "\n").unwrap();
            continue;
        }
        for line in &block {
            match &line[..] {
                "rackboot assets fetch flatcar" => {
                    for end in
                        ["pxe.vmlinuz", "pxe_image.cpio.gz", "image.bin.bz2", "image.bin.bz2.sig"]
                    {
                        data.write(
                            &format!("assets/flatcar/current/flatcar_production_{end}"),
                            end,
                        );
                    }
                }
                "systemctl restart rackboot" => {
                    server =
                        Some(Server::spawn(&data, shell("rackboot serve --config rackboot.yaml")));
                }
                _ if line.contains("--until ready") => thread::scope(|scope| {
                    assert!(boards.iter().all(|it| it.state().power_log.is_empty()));
                    let nic = &nic;
                    let play =
                        |(number, board)| scope.spawn(move || play_server(board, number, nic));
                    let players: Vec<_> = (1..).zip(&boards).map(play).collect();
                    run(&mut shell(line)).ok();
                    nodes.extend(players.into_iter().map(|it| it.join().unwrap()));
                }),
                _ => printed += &run(&mut shell(line)).ok(),
            }
        }
    }

    let server = server.unwrap();
    assert_eq!(nodes.len(), 3);
    for (number, node) in (1..).zip(&nodes) {
        assert!(
            ask(HTTP, "GET", "/v1/whoami", &node.token())
                .unwrap()
                .contains(&format!("node{number}"))
        );
        assert_eq!(server.machine(&format!("node{number}"))["lifecycle"], "installed");
    }
    assert_has(&printed, &["on its only fixed disk", "enrolled key", "http://127.0.0.1:8090/"]);
}

#[test]
fn it_leads_to_three_installed_servers() {
    in_own_network(follow_it);
}
