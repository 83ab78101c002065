//! Guests with disks and real systemd, on the virtual rack.

mod full {
    use std::{fs::File, os::unix::fs::symlink, process::Command};

    use serde_json::{Value, json};

    use crate::{
        rack::{Hardware, Rack},
        support::{Data, assert_has, grpc::RPC, run},
        terraform::{Tofu, cli, leftovers},
    };

    const PEERS: [&str; 6] =
        ["cpio", "ipmi_sim", "mcopy", "qemu-system-x86_64", "sfdisk", "syslinux"];

    /// A guest is ready once the Coder example's unit has handed its token to its init script.
    const SITE: &str = r#"
variable "nodes" { type = map(object({ mac = string, ip = string, bmc = string })) }
resource "rackboot_profile" "os" {
  name           = "os"
  kernel         = "/assets/disk/vmlinuz"
  initrd         = ["/assets/disk/initrd.img"]
  args           = split(" ", "rdinit=/installer install=$${boot_url} console=ttyS0 quiet cryptomgr.notests mitigations=off no_timer_check norandmaps")
  install        = true
  agent          = true
  generic_config = "first for {{.rackboot.machine}}"
  hook {
    on              = "start"
    timeout_seconds = 600
    run             = <<-END
      echo core:x:500:500::/tmp:/bin/sh >>/etc/passwd
      echo ${filebase64("../coder/pool/coder-agent.service")} | base64 -d >/etc/systemd/system/coder-agent.service
      systemctl daemon-reload && systemctl start coder-agent.service || exit
      until [ "$(cat /tmp/seen)" = "500 the-token" ]; do sleep 1; done
    END
  }
  hook {
    on              = "stop"
    timeout_seconds = 330
    run             = "systemctl stop coder-agent.service && echo rack: stopped=$(cat /tmp/seen) >/dev/console"
  }
}
resource "rackboot_group" "all" {
  name    = "all"
  profile = rackboot_profile.os.name
}
resource "rackboot_secret" "coder" {
  for_each = {
    coder_token = "the-token"
    coder_init  = "trap 'sleep 2; echo gently >/tmp/seen; exit' TERM; echo $(id -u) $(cat $CODER_AGENT_TOKEN_FILE) >/tmp/seen; while sleep 1; do :; done"
  }
  group = rackboot_group.all.name
  name  = each.key
  value = each.value
}
resource "rackboot_machine" "node" {
  for_each = var.nodes
  name     = each.key
  macs     = [each.value.mac]
  ip       = each.value.ip
  bmc {
    address  = each.value.bmc
    username = "admin"
    password = "secret"
  }
}
resource "rackboot_provision" "node" {
  for_each   = var.nodes
  depends_on = [rackboot_secret.coder]
  machine    = rackboot_machine.node[each.key].name
  until      = "ready"
  timeouts { create = "20m" }
}
output "nodes" { value = rackboot_provision.node }
"#;

    #[test]
    fn an_apply_takes_two_guests_from_off_to_ready() {
        let Some(rack) = Rack::new(&PEERS) else { return };
        let image = run(&mut Command::new("tests/rack/disk")).ok();
        let data = Data::with(&[("assets/index.html", "")]);
        symlink(image.trim_end(), data.path("assets/disk")).unwrap();
        let dhcp =
            ["--dhcp=server", "--dhcp-interface=rack", "--dhcp-range=10.77.0.100-10.77.0.199", RPC];
        let server = rack.serve(&data, &dhcp);
        let Some(mut tofu) = Tofu::new(&server) else { return };
        tofu.under(&rack.command("env"));
        let guests = [1, 2].map(|number| {
            let disk = rack.dir().join(format!("disk{number}.img"));
            File::create(&disk).unwrap().set_len(1 << 30).unwrap();
            rack.guest(
                number,
                &Hardware { disk: Some(disk), qemu: vec!["-m", "512"], ..Hardware::default() },
            )
        });
        let nodes = (11..).zip(&guests).map(|(host, it)| {
            (&it.name, json!({"mac": it.mac, "ip": format!("10.77.0.{host}"), "bmc": it.bmc}))
        });
        tofu.write("main.tf", SITE);
        tofu.set(json!({"nodes": Value::from_iter(nodes)}));

        tofu.apply([8, 0, 0]);
        let nodes = tofu.output("nodes");
        for (name, address) in [("node1", "10.77.0.11"), ("node2", "10.77.0.12")] {
            let it = &nodes[name];
            assert!(
                it["ready"] == true && it["status"] == "installed" && it["addresses"][0] == address,
                "{it}"
            );
        }
        // A starved guest may make its key after the provider has stopped waiting for it.
        crate::support::wait_for("their host keys", crate::support::PATIENCE, || {
            (server.cli(&["machine", "known-hosts"]).stdout.lines().count() == 2).then_some(())
        });
        tofu.apply([0, 0, 0]);
        assert_has(&tofu.output("nodes")["node2"]["host_keys"].to_string(), &["ssh-ed25519 "]);
        tofu.assert_settled();

        tofu.edit("first for", "second for");
        tofu.apply([0, 1, 0]);
        assert_eq!(cli(&server, "render node2 --config generic"), "second for node2");

        tofu.run("state rm rackboot_provision.node rackboot_machine.node").ok();
        for (kind, name) in
            ["machine", "provision"].iter().flat_map(|it| [(it, "node1"), (it, "node2")])
        {
            tofu.run(&format!("import rackboot_{kind}.node[\"{name}\"] {name}")).ok();
        }
        tofu.apply([0, 4, 0]);
        tofu.assert_settled();
        assert_eq!(
            cli(&server, "machine timeline node1").matches("asked for a provision").count(),
            1
        );

        tofu.destroy();
        guests.iter().for_each(|it| {
            assert_has(&it.console(), &["rack: stopped=gently", "reboot: Power down"])
        });
        assert_eq!(leftovers(&server), [""; 0]);
    }
}
