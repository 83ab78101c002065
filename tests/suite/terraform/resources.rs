//! The catalog, secrets, allocations and data sources. None of these needs a machine to boot.

mod full {
    use std::{
        collections::BTreeSet,
        fs,
        sync::atomic::{AtomicBool, Ordering},
        thread,
    };

    use nix::sys::signal::Signal;
    use serde_json::json;

    use crate::{
        support::assert_has,
        terraform::{Tofu, cli, leftovers, serve},
    };

    const MAC: &str = "52:54:00:00:00:0a";
    const SITE: &str = r##"
resource "rackboot_profile" "os" {
  name           = "os"
  kernel         = "/assets/kernel"
  args           = ["version=first"]
  agents         = ["metrics"]
  butane         = "variant: fcos\nversion: 1.4.0\nstorage: {files: [{path: /first}]}\n"
  generic_config = "first {{.zone}} {{index .keys 0}}"
  user_data      = "#cloud-config\nhostname: {{.rackboot.machine}}\n"
  named_agent {
    name      = "kubelet"
    audience  = "cluster-a"
    algorithm = "ES256"
  }
  hook {
    on  = "start"
    run = "true"
  }
  hook {
    on              = "stop"
    name            = "drain"
    run             = "sync"
    timeout_seconds = 90
  }
}
resource "rackboot_group" "all" {
  name          = "all"
  profile       = rackboot_profile.os.id
  selector      = { rack = "7" }
  metadata      = { zone = "a" }
  metadata_json = jsonencode({ keys = ["k"] })
  agent         = false
  named_agent {
    name      = "vault"
    algorithm = "EdDSA"
  }
}
resource "rackboot_machine" "one" {
  name   = "node1"
  macs   = ["52:54:00:00:00:0a"]
  ip     = "192.0.2.10"
  ip6    = "2001:db8::10"
  disk   = { min_size = "1TB", rotational = false }
  network = jsonencode({ ethernets = { a = { match = { macaddress = "52:54:00:00:00:0a" }, dhcp4 = true } } })
  labels = { rack = "7" }
  trust  = "network"
  agents = ["coder"]
  named_agent {
    name     = "kubelet"
    audience = "cluster-b"
  }
  hook {
    on  = "delete"
    run = "true"
  }
}
resource "rackboot_secret" "key" {
  group   = rackboot_group.all.id
  name    = "key"
  value   = "the-secret-value"
  restart = "app.service"
}
resource "rackboot_allocation" "ann" {
  owner    = "ann"
  selector = rackboot_machine.one.labels
}
"##;
    const IDS: [&str; 5] = [
        "rackboot_profile.os os",
        "rackboot_group.all all",
        "rackboot_machine.one node1",
        "rackboot_secret.key group/all/key",
        "rackboot_allocation.ann ann",
    ];

    #[test]
    fn an_operators_plan_shows_no_drift_in_what_it_may_not_read() {
        let server = serve();
        let Some(tofu) = Tofu::new(&server) else { return };
        tofu.write("main.tf", SITE);
        tofu.apply([5, 0, 0]);
        let operator = Tofu::in_dir(&server, "root", "operator").unwrap();
        for file in ["require.tf", "main.tf", "terraform.tfstate"] {
            fs::copy(tofu.path(file), operator.path(file)).unwrap();
        }
        let plan = operator.run("plan -detailed-exitcode").ok();
        assert_has(&plan, &["A rackboot_profile was not checked", "A rackboot_machine was not"]);
    }

    #[test]
    fn a_site_is_made_changed_in_place_imported_and_destroyed() {
        let server = serve();
        let Some(tofu) = Tofu::new(&server) else { return };
        tofu.write("main.tf", SITE);
        assert!(!tofu.apply([5, 0, 0]).contains("the-secret-value"));
        tofu.assert_settled();
        assert_has(&cli(&server, "render node1 --config user-data"), &["hostname: node1"]);
        assert_has(&cli(&server, "render node1 --config network-config"), &["dhcp4"]);
        assert_has(&cli(&server, "profile show os"), &["metrics", "cluster-a", "ES256"]);
        assert_eq!(server.machine("node1")["machine"]["named_agents"][0]["audience"], "cluster-b");

        // A machine that asks throughout gets the old template or the new one, and nothing else.
        tofu.edit("first", "second");
        let done = AtomicBool::new(false);
        let seen = thread::scope(|scope| {
            let ask = || server.get(&format!("/generic?mac={MAC}")).text();
            let mut seen = BTreeSet::from([ask()]);
            let apply = scope
                .spawn(|| (tofu.run("apply -auto-approve"), done.store(true, Ordering::Relaxed)).0);
            while !done.load(Ordering::Relaxed) {
                seen.insert(ask());
                thread::sleep(std::time::Duration::from_millis(2));
            }
            assert_has(&apply.join().unwrap().ok(), &["0 added, 1 changed, 0 destroyed"]);
            seen.insert(ask());
            seen
        });
        assert_eq!(Vec::from_iter(seen), ["first a k", "second a k"]);
        assert_eq!(fs::read_dir(server.data.path("generic")).unwrap().count(), 1);

        tofu.lose_state();
        IDS.iter().for_each(|id| drop(tofu.run(&format!("import {id}")).ok()));
        // No call returns a secret's value, so that alone is put again.
        assert_has(&tofu.apply([0, 1, 0]), &["rackboot_secret.key: Modifications complete"]);
        tofu.assert_settled();

        // What an apply made before it lost its state is taken over.
        tofu.lose_state();
        tofu.apply([5, 0, 0]);
        tofu.destroy();
        assert_eq!(leftovers(&server), [""; 0]);
    }

    #[test]
    fn drift_is_put_right_and_a_server_that_is_away_is_an_error() {
        let mut server = serve();
        let Some(tofu) = Tofu::new(&server) else { return };
        tofu.write("main.tf", SITE);
        // Spellings that the server does not keep, and empty values, must not look like drift.
        tofu.edit(MAC, "52-54-00-00-00-0A");
        tofu.edit("jsonencode({ keys = [\"k\"] })", r#""{ \"keys\": [\"k\"], \"text\": \"t\" }""#);
        tofu.edit(
            "agents         = [\"metrics\"]",
            "agents = []\ninstall = false\ninitrd = []\nengine = \"go\"",
        );
        tofu.edit("= \"start\"", "= \"delete\"\ntimeout_seconds = 60");
        tofu.apply([5, 0, 0]);
        tofu.assert_settled();

        let template = fs::read_dir(server.data.path("generic")).unwrap().next().unwrap().unwrap();
        fs::write(template.path(), "edited").unwrap();
        server.data.write("groups/all.json", "{ broken");
        let other = server.data.scratch("other");
        fs::write(&other, "another value").unwrap();
        cli(&server, &format!("secret put key --group all --file {}", other.display()));
        cli(&server, &format!("machine add node1 --replace --mac {MAC} --label rack=8"));
        tofu.apply([0, 4, 0]);
        tofu.assert_settled();
        assert_eq!(cli(&server, "render node1 --config generic"), "first a k");

        cli(&server, "profile delete os");
        cli(&server, "secret delete key --group all");
        tofu.apply([2, 0, 0]);
        cli(&server, "machine release node1 --owner ann");
        tofu.fails("apply -auto-approve", &["1 used and not erased since"]);

        let before = tofu.run("state list").ok();
        server.signal(Signal::SIGTERM);
        server.wait();
        for command in
            ["plan", "apply -refresh-only -auto-approve", "destroy -refresh=false -auto-approve"]
        {
            tofu.fails(command, &["cannot reach the rackboot server"]);
            assert_eq!(tofu.run("state list").ok(), before);
        }
    }

    #[test]
    fn what_is_wrong_is_named_and_nothing_of_it_is_stored() {
        let server = serve();
        let Some(tofu) = Tofu::new(&server) else { return };
        tofu.write("main.tf", SITE);
        tofu.apply([5, 0, 0]);
        let stored = leftovers(&server);
        for (old, new, words) in [
            ("path: /first", "path: {{.zone}}", &["butane, line 3", "Nothing was stored"][..]),
            ("{{.zone}} ", "{{.zone ", &["generic_config, line 1"]),
            ("\"#cloud-config", "\"cloud-config", &["user_data"]),
            ("\"stop\"", "\"halt\"", &["choose from start, drain, stop, delete"]),
            ("= 90", "= 1.5", &["timeout_seconds is 1.5"]),
            ("agent         = false", "timeouts { create = \"soon\" }", &["write 90s"]),
            ("generic_config", "raw_ignition", &["set only one of"]),
            ("keys = ", "zone = ", &["in both metadata and metadata_json"]),
            ("value   =", "value_base64 =", &["is not base64"]),
            (MAC, "52:54", &["52:54"]),
        ] {
            tofu.edit(old, new);
            let said = tofu.fails("apply -auto-approve", words);
            assert!(!said.contains("the-secret-value"), "{said}");
            assert_eq!(leftovers(&server), stored, "{new}");
            tofu.write("main.tf", SITE);
        }
        tofu.assert_settled();

        tofu.lose_state();
        tofu.edit("version=first", "version=mine");
        tofu.fails("apply -auto-approve", &["a different one named \"os\"; import it"]);
        tofu.fails("import rackboot_group.all absent", &["the server has no \"absent\""]);
        tofu.fails("import rackboot_secret.key key", &["machine/MACHINE/NAME"]);
    }

    #[test]
    fn twenty_concurrent_allocations_over_ten_machines_give_ten_owners() {
        let server = serve();
        let Some(tofu) = Tofu::new(&server) else { return };
        tofu.write(
            "main.tf",
            r#"
resource "rackboot_machine" "node" {
  count  = 11
  name   = "node${count.index}"
  macs   = [format("52:54:00:00:00:%02x", count.index + 1)]
  labels = { pool = count.index < 10 ? "a" : "b" }
}
resource "rackboot_allocation" "user" {
  count      = 20
  depends_on = [rackboot_machine.node]
  owner      = "user${count.index}"
  selector   = { pool = "a" }
}"#,
        );
        let said = tofu.fails("apply -auto-approve -parallelism=20", &[]);
        assert_eq!(said.matches("is free (10 allocated)").count(), 10, "{said}");
        let state = tofu.run("show -json").json();
        let all = state["values"]["root_module"]["resources"].as_array().unwrap().iter();
        let held = all.filter(|it| it["type"] == "rackboot_allocation").map(|it| &it["values"]);
        let held = Vec::from_iter(held.map(|it| (it["machine"].as_str().unwrap(), &it["owner"])));
        assert_eq!((held.len(), BTreeSet::from_iter(held.iter().map(|it| it.0)).len()), (10, 10));

        let reader = Tofu::in_dir(&server, "root", "read-only").unwrap();
        fs::copy(tofu.path("require.tf"), reader.path("require.tf")).unwrap();
        reader.write(
            "main.tf",
            r#"
data "rackboot_machines" "pool" { selector = { pool = "a" } }
data "rackboot_machines" "none" { selector = { pool = "z" } }
data "rackboot_machine" "spare" { name = "node10" }
output "owners" { value = { for name, it in data.rackboot_machines.pool.machines : name => it.owner } }
output "rest" { value = [data.rackboot_machines.none.names, data.rackboot_machine.spare.macs] }"#,
        );
        reader.apply([0, 0, 0]);
        assert_eq!(
            reader.output("owners"),
            held.into_iter().map(|(name, it)| (name, it.clone())).collect::<serde_json::Value>()
        );
        assert_eq!(reader.output("rest"), json!([[], ["52:54:00:00:00:0b"]]));
        reader.edit("node10", "node99");
        reader.fails("plan", &["node99"]);
        tofu.destroy();
    }
}
