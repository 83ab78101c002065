//! Prometheus's view.

use super::site;
use crate::{
    bmc::{board::Board, site::mac},
    support::{PATIENCE, assert_has, http, wait_for},
};

/// The metrics after a little of everything.
fn scrape() -> String {
    let boards = [Board::start()];
    let site = site(&boards, &["--tftp-address=127.0.0.1:0"]);
    site.run("power on node01").ok();
    site.0.get(&site.boot(1)).ok();
    site.0.get("/node01");
    site.run("machine show node02").fails_with(&["node02"]);
    let stranger = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    stranger.set_read_timeout(Some(PATIENCE)).unwrap();
    stranger.send_to(b"\0\x01absent\0octet\0", site.0.address("TFTP")).unwrap();
    stranger.recv(&mut [0; 600]).unwrap();
    site.0.data.write("groups/broken.json", "{");
    wait_for("the fault and the datagram to count", PATIENCE, || {
        let text = http::request(site.0.address("the web page"), "GET", "/metrics", &[], "").ok();
        let late =
            ["rackboot_catalog_file_faults{severity=\"error\"} 1\n", "protocol=\"tftp\"} 1\n"];
        late.iter().all(|line| text.contains(line)).then_some(text)
    })
}

#[test]
fn they_count_what_happened_and_name_no_machine() {
    let text = scrape();
    let lines = [
        "rackboot_events_total{outcome=\"done\",stage=\"config\"} 1\n",
        "rackboot_events_total{outcome=\"failed\",stage=\"config\"} 0\n",
        "rackboot_http_requests_total{code=\"200\",route=\"boot\"} 1\n",
        "rackboot_http_requests_total{code=\"404\",route=\"other\"} 1\n",
        "rackboot_http_response_seconds_count{route=\"ipxe\"} 1\n",
        "rackboot_grpc_calls_total{code=\"NotFound\",method=\"rackboot.v1.Machines/GetMachine\"} 1\n",
        "rackboot_machine_tasks_total{outcome=\"done\",task=\"power\"} 1\n",
        "rackboot_machines{lifecycle=\"discovered\"} 1\n",
        "rackboot_catalog_objects{kind=\"machine\"} 1\n",
        "rackboot_state_up 1\n",
    ];
    assert_has(&text, &lines);
    assert!(!["node0", &mac(1), "127.0.0.1"].iter().any(|word| text.contains(word)), "{text}");
}

mod full {
    use std::{fs, process::Command};

    use crate::support::{Data, have, run};

    #[test]
    fn promtool_finds_no_fault() {
        if !have(&["apt-get"]) {
            return;
        }
        let (promtool, data) =
            (run(&mut Command::new("tests/consumers/promtool")).ok(), Data::with(&[]));
        let check = |text: &str| {
            data.write("metrics", text);
            let input = fs::File::open(data.path("metrics")).unwrap();
            run(Command::new(promtool.trim()).args(["check", "metrics"]).stdin(input))
        };
        let text = super::scrape();
        check(&text).ok();
        assert_ne!(check(&text.replace("events_total", "events")).code, Some(0));
    }
}
