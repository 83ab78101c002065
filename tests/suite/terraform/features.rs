//! Write-only values, checks in the plan, rollouts, and the rest that a block can set or read.

mod full {
    use std::fs;

    use serde_json::json;

    use crate::{
        disks::played::{self, Ramdisk},
        support::{PATIENCE, assert_has, wait_for},
        terraform::{
            CATALOG, Tofu, cli,
            cluster::{Cluster, End, Run},
            metal::Harm,
            serve,
        },
    };

    #[test]
    fn a_write_only_value_is_in_no_plan_or_state_and_changes_with_its_version() {
        let Some(mut cluster) = Cluster::declared(1) else { return };
        let (tofu, ephemeral) = (&cluster.tofu, "variable \"NAME\" {\nephemeral = true\n}\n");
        let variables = ["key", "password"].map(|name| ephemeral.replace("NAME", name)).concat();
        tofu.write("main.tf", &(cluster.site.text() + &variables));
        tofu.edit("value = \"shared\"", "value_wo = var.key");
        tofu.edit("password = \"password\"", "password_wo = var.password\npassword_wo_version = 1");
        cluster.metals[0].board.state().users[1].password = b"first-login".to_vec();
        tofu.set(json!({"key": "first-key", "password": "first-login"}));
        tofu.fails("plan", &["set value_wo_version beside value_wo"]);
        tofu.edit("var.key", "var.key\nvalue_wo_version = 1");
        assert_eq!(cluster.run_as_written(&Run::default()).end, End::Applied);
        let (tofu, metal) = (&cluster.tofu, &cluster.metals[0]);
        assert_eq!(metal.read("run/secrets/join"), "first-key");
        for command in ["state pull", "show -json plan"] {
            let text = tofu.run(command).ok();
            assert!(!text.contains("first-key") && !text.contains("first-login"), "{text}");
        }

        tofu.set(json!({"key": "second-key", "password": "wrong"}));
        tofu.assert_settled();
        tofu.edit("\"pool\"\n", "\"renamed\"\n");
        tofu.edit("labels ", "trust = \"armed\"\nlabels ");
        let renamed = cluster.run_as_written(&Run::default());
        assert!(renamed.end == End::Applied && renamed.harms.is_empty(), "{renamed:#?}");
        let (tofu, metal) = (&cluster.tofu, &cluster.metals[0]);
        assert_eq!(metal.read("run/secrets/join"), "first-key");
        cli(&cluster.server, "power status node1");

        tofu.edit("_version = 1", "_version = 2");
        tofu.apply([0, 2, 0]);
        metal.wait_for("run/secrets/join", "second-key");
        cluster.server.cli(&["power", "status", "node1"]).fails_with(&["password"]);
    }

    const NODE: &str = r#"
resource "rackboot_profile" "image" {
  name      = "image"
  user_data = "\u0023cloud-config\nhostname: {{.rackboot.machine}}\n"
  disk      = { pick = "smallest", rotational = false }
  image {
    path   = "images/debian.raw.zst"
    format = "raw"
    sha256 = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
  }
}
resource "rackboot_group" "api" {
  name      = "api"
  profile   = rackboot_profile.image.name
  selector  = { role = "api" }
  dns_names = ["api"]
  disk      = { path = "/dev/vda" }
}
resource "rackboot_machine" "one" {
  name   = "node1"
  macs   = ["52:54:00:00:00:01"]
  labels = rackboot_group.api.selector
  locked = false
  metadata_json = jsonencode({ id = 7 })
}
"#;

    #[test]
    fn a_plan_finds_a_fault_before_anything_is_stored() {
        let server = serve();
        let Some(tofu) = Tofu::new(&server) else { return };
        let provision =
            "resource \"rackboot_provision\" \"one\" { machine = rackboot_machine.one.name }";
        for (old, new, words) in [
            ("52:54:00:00:00:01", "zz", "\"zz\" is not a MAC"),
            ("52:54:00:00:00:01", "ff:ff:ff:ff:ff:ff", "not the address of one network card"),
            ("locked = false", "ip = \"192.0.2\"", "not an IPv4 address"),
            ("locked = false", "network = jsonencode({ bonds = 1 })", "its network is wrong"),
            ("locked = false", "locked = true", "node1 is locked, or will be"),
            ("variant: fcos", "variant: nope", "disk_butane"),
            ("[\"api\"]", "[\"not a name\"]", "not a DNS name"),
            ("pick = \"smallest\"", "pick = \"any\"", "smallest"),
            ("0123456789abcdef\"", "\"", "sha256"),
        ] {
            tofu.write("main.tf", &[CATALOG, NODE, provision].concat());
            tofu.edit(old, new);
            tofu.fails("plan", &[words]);
        }
        assert_eq!(crate::terraform::leftovers(&server), [""; 0]);
    }

    #[test]
    fn images_disks_names_and_locks_are_stored_and_hardware_and_configs_are_read() {
        let server = serve();
        let Some(tofu) = Tofu::new(&server) else { return };
        played::publish(&server.data);
        tofu.write("main.tf", NODE);
        tofu.apply([3, 0, 0]);
        assert_has(
            &cli(&server, "profile show image"),
            &["debian.raw.zst", "\"rotational\": false"],
        );
        assert_has(&cli(&server, "group show api"), &["dns_names", "/dev/vda"]);
        cli(&server, "machine inspect node1");
        let script = server.get("/ipxe?mac=52:54:00:00:00:01").ok();
        let ramdisk = Ramdisk::of_script(server.address("HTTP"), &script).unwrap();
        ramdisk
            .inspect(json!({"cpus": 16, "storage": {"disks": [played::disk("sda", "S1", 480)]}}));

        tofu.edit("locked = false", "locked = true");
        tofu.apply([0, 1, 0]);
        tofu.assert_settled();
        cli(&server, "machine unlock node1");
        tofu.apply([0, 1, 0]);
        tofu.lose_state();
        for id in ["rackboot_profile.image image", "rackboot_group.api api"] {
            tofu.run(&format!("import {id}")).ok();
        }
        tofu.apply([1, 0, 0]);

        let reader = Tofu::in_dir(&server, "root", "read-only").unwrap();
        fs::copy(tofu.path("require.tf"), reader.path("require.tf")).unwrap();
        let reads = r#"
data "rackboot_machine" "one" { name = "node1" }
output "one" { value = data.rackboot_machine.one }"#;
        reader.write("main.tf", reads);
        reader.apply([0, 0, 0]);
        let one = reader.output("one");
        assert_eq!((&one["locked"], &one["power"]), (&json!(true), &json!(null)));
        let hardware = &one["hardware"];
        assert_eq!(
            (&hardware["cpus"], &hardware["disks"][0]["serial"]),
            (&json!(16), &json!("S1"))
        );
        reader.write("more.tf", &NODE.replace("locked = false", ""));
        reader.fails("plan", &["only an admin's certificate can read templates"]);
        reader.write(
            "more.tf",
            "resource \"rackboot_profile\" \"new\" {\nname = \"new\"\nkernel = \"/k\"\n}",
        );
        assert_has(&reader.run("plan").ok(), &["1 to add", "takes an admin"]);

        let config = r#"
data "rackboot_config" "one" {
  machine = "node1"
  config  = "user-data"
}
output "config" { value = nonsensitive(data.rackboot_config.one.contents) }"#;
        reader.write("more.tf", config);
        reader.fails("plan", &["needs the admin role"]);
        tofu.write("config.tf", config);
        tofu.apply([0, 0, 0]);
        assert_has(tofu.output("config").as_str().unwrap(), &["hostname: node1"]);
    }

    #[test]
    fn a_rollout_starts_only_when_its_triggers_change_and_an_apply_takes_it_up() {
        let Some(mut cluster) = Cluster::installed(2) else { return };
        let rollout = r#"
data "rackboot_machine" "one" { name = "node1" }
output "power" { value = data.rackboot_machine.one.power }
resource "rackboot_rollout" "all" {
  machines     = ["node2", "node1"]
  only_changed = true
  triggers     = { config = rackboot_profile.os.generic_config }
}"#;
        cluster.tofu.write("rollout.tf", rollout);
        assert!(cluster.apply("").harms.is_empty());
        assert_eq!(cluster.tofu.output("power"), "on");

        cluster.metals[0].host().disk.as_ref().unwrap().write("busy", "");
        cluster.tofu.edit("\"installer\"", "\"another installer\"");
        let paused = cluster.run_as_written(&Run::default());
        assert_has(&paused.apply, &["is paused", "Apply again to go on"]);
        assert!(
            paused.harms.contains(&(1, Harm::Wiped)) && paused.harms.iter().all(|it| it.0 == 1)
        );
        assert_has(&cluster.tofu.run("plan").ok(), &["rackboot rollout abort"]);

        let again = cluster.run_as_written(&Run::default());
        assert!(again.end == End::Failed && again.harms.is_empty(), "{again:#?}");
        let rollout = rollout.replace("only_changed = true", "force = true");
        cluster.tofu.write("rollout.tf", &rollout);
        let resumed = cluster.run_as_written(&Run::default());
        assert!(
            resumed.end == End::Applied && resumed.harms.iter().all(|it| it.0 == 0),
            "{resumed:#?}"
        );
        cluster.tofu.assert_settled();
        cluster.tofu.lose_state();
        assert!(cluster.run_as_written(&Run::default()).harms.is_empty());

        let none = rollout.replace("[\"node2\", \"node1\"]", "[]").replace("force", "only_changed");
        cluster.tofu.write("rollout.tf", &none);
        assert_eq!(cluster.apply("").end, End::Applied);
        assert!(cluster.metals.iter().all(|it| it.host().installs == 2));
    }

    #[test]
    fn whatever_would_have_a_machine_installed_with_no_provision_is_warned_of() {
        let server = serve();
        let Some(tofu) = Tofu::new(&server) else { return };
        let warning = "installed automatically at its next network boot";
        tofu.write("main.tf", CATALOG);
        tofu.edit("selector = ", "auto_install = true\nselector = ");
        assert_has(&tofu.apply([2, 0, 0]), &[warning]);
        let machine = "resource \"rackboot_machine\" \"one\" {\nname = \"node1\"\nmacs = [\"52:54:00:00:00:01\"]\nlabels = { pool = \"a\" }\n}";
        tofu.write("machine.tf", machine);
        assert_has(&tofu.apply([1, 0, 0]), &[&format!("node1 {warning}")]);
        tofu.write(
            "power.tf",
            "resource \"rackboot_power\" \"one\" {\nmachine = \"node1\"\nstate = \"on\"\n}",
        );
        assert_has(&tofu.run("plan").ok(), &[&format!("node1 {warning}")]);

        tofu.write("power.tf", "");
        let allocation = "resource \"rackboot_allocation\" \"ann\" {\nowner = \"ann\"\nselector = rackboot_machine.one.labels\n}";
        tofu.write("machine.tf", &format!("{machine}\n{allocation}"));
        tofu.apply([1, 0, 0]);
        tofu.write("machine.tf", "");
        tofu.apply([0, 0, 2]);
    }

    #[test]
    fn the_wipe_of_a_destroyed_allocation_outlives_its_apply() {
        let Some(mut cluster) = Cluster::installed(1) else { return };
        let allocation = "resource \"rackboot_allocation\" \"ann\" {\nowner = \"ann\"\nselector = { pool = \"a\" }\nwipe = true\n}";
        cluster.tofu.write("ann.tf", allocation);
        cluster.apply("");
        cluster.tofu.write("ann.tf", "");
        let (tofu, server, metal) = (&cluster.tofu, &cluster.server, &cluster.metals[0]);
        cli(server, "machine lock node1");
        tofu.fails("plan", &["locked"]);
        cli(server, "machine unlock node1");
        assert_has(&tofu.run("plan").ok(), &["stops node1", "wipes every disk of node1"]);

        metal.host().is_unplugged = true;
        let apply = tofu.begin_apply();
        wait_for("its release", PATIENCE, || {
            server.machine("node1")["allocation"].is_null().then_some(())
        });
        drop(apply);
        metal.host().is_unplugged = false;
        wait_for("its erase", PATIENCE, || {
            (server.machine("node1")["used"] == false).then_some(())
        });
        assert_eq!(metal.host().erases, 1);
        assert_has(&tofu.run("plan").ok(), &["node1 is released, and has no new system yet"]);
    }
}
