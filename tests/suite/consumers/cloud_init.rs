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

/// cloud-init applies the rest and says nothing, which is why rackboot serves it and warns.
#[test]
fn what_cloud_init_drops_is_what_the_timeline_names() {
    Lab::run(|lab| {
        let user_data = "\
#cloud-config
runcmd: [echo first >>/etc/runs]
write_files:
  - &file {path: /etc/lost, 'path': /etc/kept, content: merged}
  - {<<: *file, path: /etc/override}
\"runcmd\": [echo second >>/etc/runs]
";
        let vendor_data = "\
Content-Type: multipart/mixed; boundary=b
MIME-Version: 1.0

--b
Content-Type: text/jinja2

## template: jinja
#cloud-config
bootcmd: [echo first >>/etc/boots]
{% if v1.local_hostname %}
bootcmd: [echo second >>/etc/boots]
{% endif %}
--b--
";
        let data = Data::with(&[
            MACHINE,
            GROUP,
            ("profiles/os.yaml", "cloud_id: user\nrackboot: {vendor_data_id: vendor}\n"),
            ("cloud/user", user_data),
            ("cloud/vendor", vendor_data),
        ]);
        let (server, machine) = (data.serve(&[]), lab.machine());
        let seed = server.url(&format!("/cloud-init/{MAC}/"));
        machine.cloud_init(&format!("ds=nocloud-net;s={seed}"));
        assert_eq!(["etc/runs", "etc/boots"].map(|path| machine.read(path)), ["second\n"; 2]);
        assert_eq!(["etc/kept", "etc/override"].map(|path| machine.read(path)), ["merged"; 2]);
        assert!(!machine.path("etc/lost").exists());

        let timeline = server.cli(&["machine", "timeline", "node1"]).ok();
        let warnings = [
            "\"runcmd\" is given twice, on lines 2 and 6",
            "\"path\" is given twice, on line 4",
            "\"bootcmd\" is given twice, on lines 9 and 11",
        ];
        assert_has(&timeline, &warnings);
        assert!(!timeline.contains("line 5"), "{timeline}");
    });
}
