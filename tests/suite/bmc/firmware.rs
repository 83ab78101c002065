//! Learning whether a machine is BIOS or UEFI, from captured DHCP requests.

use serde_json::json;

use super::{board::Board, site::Site, until};
use crate::{
    network::{capture, wire::Nic},
    rack::Rack,
};

const BIOS: u8 = 0;
const UEFI: u8 = 7;

#[test]
fn an_unknown_board_is_not_asked_for_bios_and_a_forced_mode_is_not_learnt() {
    let Some(rack) = Rack::for_sockets(&[]) else { return };
    let (nic, board) = (Nic::new(&rack), rack.within("server", Board::start));
    let data = Site::data([]);
    let machine = json!({"macs": ["52:54:00:12:34:56"], "bmc": board.peer.config(json!({}))});
    data.write("machines/node1.json", machine.to_string());
    ["undionly.kpxe", "snponly.efi"]
        .iter()
        .for_each(|name| data.write(&format!("assets/loaders/{name}"), name));
    let dhcp = ["--dhcp=server", "--dhcp-interface=rack", "--dhcp-range=10.77.0.157-10.77.0.157"];
    let site = Site(rack.serve(&data, &dhcp));
    let boot = |architecture| {
        let leases = || site.timeline("node1").matches("leased").count();
        site.run("power on node1").ok();
        let before = leases();
        for step in ["discover", "request"] {
            let mut datagram = capture(&format!("uefi-x64-ovmf-pxe_dhcp-{step}"));
            let option = datagram.windows(4).position(|bytes| bytes == [93, 2, 0, UEFI]).unwrap();
            datagram[option + 3] = architecture;
            nic.ask(&datagram, 67);
        }
        until("the request to be noted", || leases() > before);
        site.run("power off node1").ok();
        site.0.machine("node1")["boot_mode"].as_str().unwrap_or_default().to_owned()
    };
    let flags = |args: &str| {
        site.run(&format!("bootdev {args} node1")).ok();
        board.state().boot_options[&5][0]
    };
    assert_eq!((flags("pxe --persistent"), boot(UEFI), boot(UEFI)), (0xe0, "".into(), "".into()));
    assert_eq!((flags("pxe"), boot(UEFI)), (0xa0, "".into()));
    // That override is spent.
    assert_eq!(boot(UEFI), "uefi");
    // A board that ignores the mode that it was asked for shows its own.
    assert_eq!((flags("pxe"), boot(BIOS), flags("pxe")), (0xa0, "bios".into(), 0x80));
}
