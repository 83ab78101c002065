use super::{GROUP, Lab, MAC, MACHINE, kernel_arguments};
use crate::support::{Data, assert_has};

/// Without `dsmode=net`, cloud-init 22.4 fetches the seed and then applies none of it.
const PROFILE: &str = "\
cloud_id: user.yaml.hbs
boot: {kernel: /assets/vmlinuz, args: [\"ds=nocloud;dsmode=net;s=${boot_url}/cloud-init/\"]}
";

/// `bootcmd` runs on every boot, and the other two once for each instance.
const USER_DATA: &str = "\
#cloud-config
bootcmd:
  - echo {{rackboot.token}} >/run/token
write_files:
  - {path: /etc/first-token, content: {{quote rackboot.token}} }
runcmd:
  - echo ran >>/etc/runs
";

#[test]
fn the_seed_is_applied_once_and_gives_a_token_on_every_boot() {
    Lab::run(|lab| {
        let files =
            [MACHINE, GROUP, ("profiles/os.yaml", PROFILE), ("cloud/user.yaml.hbs", USER_DATA)];
        let (server, machine) = (Data::with(&files).serve(&[]), lab.machine());

        let log = machine.cloud_init(&kernel_arguments(&server, MAC));
        // Each file that is missing would cost ten seconds of retries.
        assert!(!log.contains("(404"), "{log}");
        let first = machine.read("etc/first-token");
        assert_eq!(server.whoami(&first), Ok("node1".into()));
        assert_eq!(machine.read("etc/hostname"), "node1\n");

        machine.cloud_init(&kernel_arguments(&server, MAC));
        assert_eq!(server.whoami(&machine.read("run/token")), Ok("node1".into()));
        assert_eq!(server.whoami(&first), Err("superseded".into()));
        assert_eq!(machine.read("etc/first-token"), first);
        assert_eq!(machine.read("etc/runs"), "ran\n");
    });
}

#[test]
fn a_seed_by_mac_carries_jinja_and_vendor_data() {
    Lab::run(|lab| {
        let jinja = "## template: jinja\n#!/bin/sh\necho {{ v1.local_hostname }} >/etc/jinja\n";
        let data = Data::with(&[
            MACHINE,
            GROUP,
            ("profiles/os.yaml", "cloud_id: user\nrackboot: {vendor_data_id: vendor}\n"),
            ("cloud/user", jinja),
            ("cloud/vendor", "#!/bin/sh\necho {{.rackboot.token}} >/etc/token\n"),
        ]);
        let (server, machine) = (data.serve(&[]), lab.machine());
        let seed = server.url(&format!("/cloud-init/{MAC}/"));
        assert_has(
            &machine.cloud_init(&format!("ds=nocloud-net;s={seed}")),
            &["DataSourceNoCloudNet"],
        );
        assert_eq!(machine.read("etc/jinja"), "node1\n");
        assert_eq!(server.whoami(&machine.read("etc/token")), Ok("node1".into()));
    });
}
