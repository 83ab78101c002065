//! The routes that loaders follow, and how a machine is recognised on them.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use crate::support::{Data, Server, assert_has};

const UUID: &str = "00112233-4455-6677-8899-aabbccddeeff";
const SWAPPED: &str = "33221100-5544-7766-8899-aabbccddeeff";

/// Each group, named with its selector, boots a kernel of its own name.
fn catalog(groups: &[(&str, &str)]) -> Data {
    let data = Data::with(&[]);
    for (name, selector) in groups {
        data.write(
            &format!("groups/{name}.yaml"),
            format!("selector: {{{selector}}}\nprofile: {name}"),
        );
        data.write(&format!("profiles/{name}.yaml"), format!("boot: {{kernel: {name}}}"));
    }
    for number in 1..=2 {
        data.write(
            &format!("machines/node{number}.yaml"),
            format!("macs: ['02:00:00:00:00:0{number}']"),
        );
    }
    data
}

/// The kernel that a machine gets, or else the status.
fn kernel(server: &Server, number: u8, query: &str) -> String {
    let reply = server.get(&format!("/machine.ipxe?mac=02-00-00-00-00-0{number}&{query}"));
    let text = reply.text();
    let kernel = text.lines().find_map(|line| line.strip_prefix("kernel ")?.split(' ').next());
    kernel.map_or(reply.status.to_string(), String::from)
}

#[test]
fn a_uuid_matches_in_either_byte_order_and_a_new_one_is_only_a_warning() {
    let server = catalog(&[("board", &format!("uuid: {UUID}")), ("rest", "")]).serve(&[]);
    for uuid in [UUID, SWAPPED] {
        assert_eq!(kernel(&server, 1, &format!("uuid={uuid}")), "board");
        assert!(!server.cli(&["machine", "timeline", "node1"]).ok().contains("changed"));
    }
    assert_eq!(kernel(&server, 1, "uuid=00000000-0000-0000-0000-0cc47a000001"), "rest");
    assert_has(&server.logged("uuid has changed"), &["WARN", "node1"]);
}

#[test]
fn a_serial_number_in_hex_arrives_whole_whatever_it_holds() {
    let groups = [("odd", "serial: 'a+b;c&d%41'"), ("latin", "hostname: 'é'"), ("rest", "")];
    let server = catalog(&groups).serve(&[]);
    for (label, bytes, group) in [
        ("serial", &b"a+b;c&d%41"[..], "odd"),
        ("hostname", b"\xe9\0", "latin"),
        ("serial", b"two\nlines\xff", "rest"),
    ] {
        assert_eq!(kernel(&server, 1, &format!("{label}.hex={}", hex::encode(bytes))), group);
    }
}

#[test]
fn a_placeholder_or_a_shared_value_identifies_nobody() {
    let unset = "03000200-0400-0500-0006-000700080009";
    let groups = [
        ("uuid", &format!("uuid: {unset}")[..]),
        ("unset", "serial: Default string"),
        ("chassis", "serial: C1"),
        ("board", "serial: C1, board-serial: B2"),
    ];
    let server = catalog(&groups).serve(&[]);
    assert_eq!(kernel(&server, 1, &format!("uuid={unset}&serial=Default%20string")), "404");
    assert_eq!(kernel(&server, 1, "serial=C1&board-serial=B1"), "chassis");
    server.cli(&["machine", "timeline", "node1"]).ok();
    assert_eq!(kernel(&server, 2, "serial=C1"), "500");
    server.logged("node2 shares with node1");
    assert_eq!(kernel(&server, 2, "serial=C1&board-serial=B2"), "board");
    assert_has(&server.get("/start.ipxe").ok(), &["board-serial.hex=${board-serial:hexraw}"]);
}

#[test]
fn each_nic_is_tried_before_a_machine_counts_as_unknown() {
    let server = catalog(&[("own", "mac: '02:00:00:00:00:07'"), ("rest", "")]).serve(&[]);
    assert_eq!(kernel(&server, 5, "nics=020000000005,020000000006,,"), "rest");
    let script = server.get("/machine.ipxe?mac=02-00-00-00-00-05&nics=,020000000007").ok();
    assert_has(&script, &["kernel own BOOTIF=01-02-00-00-00-00-05"]);
}

#[test]
fn an_installed_machine_leaves_for_its_disk_in_the_way_that_its_label_says() {
    let data = catalog(&[]);
    data.write("groups/all.yaml", "selector: {}\nprofile: p\nrackboot: {auto_install: true}");
    data.write(
        "profiles/p.yaml",
        "boot: {kernel: k, args: ['${boot_url}']}\nrackboot: {install: true}",
    );
    let sanboot = "sanboot --no-describe --drive 0x80 || exit";
    let ways = [
        ("auto", format!("disk\niseq ${{platform}} efi && exit 1 ||\n{sanboot}\n")),
        ("exit", "disk\nexit 1\n".into()),
        ("sanboot", format!("disk\n{sanboot} 1\n")),
        ("404", String::new()),
    ];
    for (number, (way, _)) in ways.iter().enumerate() {
        let machine =
            format!("macs: ['02:00:00:00:01:0{number}']\nlabels: {{rackboot.local-boot: '{way}'}}");
        data.write(&format!("machines/{way}.yaml"), machine);
    }
    let server = data.serve(&[]).automatic();
    for (number, (way, ending)) in ways.iter().enumerate() {
        let script = || server.get(&format!("/machine.ipxe?mac=02-00-00-00-01-0{number}"));
        let install = script().ok();
        let ticket = install[install.find("/boot/").unwrap()..].lines().next().unwrap();
        server.request("POST", &format!("{ticket}/installed"), &[], "").ok();
        let next = script();
        assert_eq!(next.status, if *way == "404" { 404 } else { 200 });
        assert!(next.text().ends_with(ending), "{}", next.text());
    }
}

#[test]
fn a_label_with_a_wrong_value_is_a_fault_in_the_catalog() {
    let data = Data::with(&[(
        "machines/a.yaml",
        "macs: ['02:00:00:00:00:01']\nlabels: {rackboot.loader: pxelinux}",
    )]);
    let checked = data.cli(&["check"]);
    assert_eq!(checked.code, Some(1));
    assert_has(&(checked.stdout + &checked.stderr), &["a.yaml", "\"pxelinux\" is not a loader"]);
}

#[test]
fn content_length_is_spelled_as_grub_and_shim_need_it() {
    let server =
        Data::with(&[("assets/loaders/snponly.efi", "abc"), ("assets/k", "abc")]).serve(&[]);
    for line in [
        "HEAD /loaders/snponly.efi",
        "GET /loaders/snponly.efi",
        "GET /assets/k",
        "GET /start.ipxe",
    ] {
        let (mut stream, mut reply) =
            (TcpStream::connect(server.address("HTTP")).unwrap(), String::new());
        write!(stream, "{line} HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\n\r\n").unwrap();
        stream.read_to_string(&mut reply).unwrap();
        let length = if line.ends_with("ipxe") { "" } else { "3\r\n" };
        assert_has(&reply, &["HTTP/1.1 200", &format!("\r\nContent-Length: {length}")]);
    }
}
