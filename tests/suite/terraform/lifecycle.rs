//! Provisions and power, on machines that run the real agent.

mod full {
    use std::fs;

    use nix::{
        sys::signal::{Signal, kill},
        unistd::Pid,
    };
    use serde_json::{Value, json};

    use crate::{
        support::{PATIENCE, Server, assert_has, wait_for},
        terraform::{
            CATALOG, Tofu, cli, leftovers,
            metal::{HOST_KEY, Metal},
            serve,
            tofu::unwrapped,
        },
    };

    const NODE: &str = r#"
resource "rackboot_machine" "one" {
  name   = "node1"
  macs   = ["52:54:00:00:00:01"]
  labels = rackboot_group.pool.selector
  bmc {
    address  = "ADDRESS"
    username = "admin"
    password = "password"
    options  = { record_console = false }
  }
}
resource "rackboot_secret" "own" {
  machine      = rackboot_machine.one.name
  name         = "own"
  value_base64 = base64encode("its own")
}
resource "rackboot_provision" "one" {
  machine  = rackboot_secret.own.machine
  until    = "ready"
  triggers = { image = "first" }
  timeouts { create = "10m" }
}
"#;
    const POWER: &str = r#"
resource "rackboot_power" "one" {
  machine        = rackboot_provision.one.machine
  state          = "off"
  wait_for_ready = true
}"#;

    const LATE: &str = r#"
provider "rackboot" {
  endpoint    = "ENDPOINT"
  ca          = file("../../client/ca.crt")
  client_cert = file("../../client/client.crt")
  client_key  = file("../../client/client.key")
}
resource "terraform_data" "hooks" { input = ["true"] }
resource "terraform_data" "late" {
  input = { machine = rackboot_machine.one.id, image = "first" }
}"#;
    const LATE_HOOKS: &str = r#"dynamic "hook" {
  for_each = terraform_data.hooks.output
  content {
    on  = "start"
    run = hook.value
  }
}"#;

    fn site(more: &str) -> Option<(Metal, Tofu, Server)> {
        let server = serve();
        let (tofu, metal) = (Tofu::new(&server)?, Metal::new(&server, 1));
        tofu.write("main.tf", &[CATALOG, &NODE.replace("ADDRESS", &metal.bmc()), more].concat());
        Some((metal, tofu, server))
    }

    #[test]
    fn an_apply_that_timed_out_was_interrupted_or_was_killed_is_taken_up() {
        let Some((metal, tofu, server)) = site("") else { return };
        metal.host().stalled = true;
        let interrupt = |signal, times_waited| {
            let mut apply = tofu.begin_apply();
            wait_for("the provision", PATIENCE, || {
                let timeline = server.cli(&["machine", "timeline", "node1"]).stdout;
                let waited = timeline.matches("only waited for").count();
                (metal.host().installs == 1 && waited == times_waited).then_some(())
            });
            kill(Pid::from_raw(apply.0.id() as i32), signal).unwrap();
            wait_for("the apply to end", PATIENCE, || apply.0.try_wait().unwrap());
            unwrapped(&fs::read_to_string(tofu.path("apply.log")).unwrap())
        };
        assert_has(&interrupt(Signal::SIGINT, 0), &["the next apply takes it up"]);
        interrupt(Signal::SIGKILL, 1);
        tofu.edit("10m", "5s");
        tofu.fails(
            "apply -auto-approve",
            &["node1 did not reach the ready stage in 5 s", "kernel"],
        );

        metal.host().stalled = false;
        tofu.edit("5s", "10m");
        tofu.apply([1, 0, 0]);
        tofu.lose_state();
        assert_has(&tofu.apply([5, 0, 0]), &["not provisioned again"]);
        assert_eq!(metal.host().installs, 1);
        assert_eq!(metal.board.state().power_log, ["on"]);

        // An installer that hangs is begun again once the operator has switched it off.
        metal.host().stalled = true;
        tofu.edit("first", "second");
        let apply = tofu.begin_apply();
        wait_for("the second install", PATIENCE, || (metal.host().installs == 2).then_some(()));
        drop(apply);
        tofu.edit("create = \"10m\"", "update = \"1s\"");
        tofu.fails("apply -auto-approve", &["switch it off"]);
        cli(&server, "power off node1");
        wait_for("the installer to end", PATIENCE, || {
            (!metal.host().is_installing()).then_some(())
        });
        metal.host().stalled = false;
        tofu.edit("1s", "10m");
        tofu.apply([0, 1, 0]);
        assert_eq!(metal.host().installs, 3);
    }

    #[test]
    fn a_start_that_never_gets_ready_says_what_is_missing() {
        let Some((_metal, tofu, _server)) = site(POWER) else { return };
        tofu.edit("rackboot_provision.one.machine", "rackboot_machine.one.name");
        tofu.edit("= \"off\"", "= \"on\"\ntimeouts { create = \"2s\" }");
        tofu.fails(
            "apply -auto-approve -target=rackboot_power.one",
            &["node1 is on, but not ready after 2 s: no agent has enrolled"],
        );
    }

    #[test]
    fn only_a_change_of_triggers_reinstalls() {
        let Some((metal, tofu, server)) = site(POWER) else { return };
        tofu.apply([6, 0, 0]);
        assert!(!metal.is_on());
        tofu.assert_settled();
        tofu.edit("= \"off\"", "= \"on\"");
        tofu.apply([0, 1, 0]);
        assert_eq!(server.machine("node1")["agent"]["ready"], true);
        cli(&server, "power off node1");
        tofu.apply([0, 1, 0]);

        tofu.edit("\"installer\"", "\"another installer\"");
        tofu.edit("\"ready\"", "\"agent\"");
        tofu.apply([0, 2, 0]);
        tofu.run("state rm rackboot_provision.one rackboot_power.one").ok();
        tofu.run("import rackboot_provision.one node1").ok();
        tofu.run("import rackboot_power.one node1").ok();
        tofu.edit("first", "second");
        assert!(!tofu.apply([0, 2, 0]).contains("may wipe its disk"));
        tofu.assert_settled();
        assert_eq!(metal.host().installs, 1);

        tofu.edit("second", "third");
        assert_has(
            &tofu.apply([0, 1, 0]),
            &["provisions node1, which restarts it and may wipe its disk"],
        );
        assert_eq!(metal.host().installs, 2);
        metal.wait_for("run/secrets/own", "its own");
        tofu.run("apply -auto-approve -replace=rackboot_provision.one").ok();
        assert_eq!(metal.host().installs, 3);
        metal.wait_for("run/secrets/own", "its own");

        cli(&server, "machine release node1 --keep-secrets");
        tofu.edit("= \"on\"", "= \"off\"");
        let status = server.machine("node1")["status"].to_string();
        assert_has(&tofu.apply([0, 0, 0]), &["node1 was released"]);
        assert_has(&tofu.run("state show rackboot_provision.one").ok(), &[&status]);
        assert_eq!(metal.host().installs, 3);
        tofu.destroy();
        assert_eq!(leftovers(&server), [""; 0]);
    }

    #[test]
    fn a_drain_hook_runs_before_a_reinstall_and_may_refuse_it() {
        let Some((metal, tofu, server)) = site("") else { return };
        let hook = |run| format!("hook {{\non = \"drain\"\nrun = \"{run}\"\n}}");
        tofu.edit("agent       = true", &format!("agent = true\n{}", hook("test -e idle")));
        tofu.edit("  bmc {", &format!("{}\nbmc {{", hook("echo its work has moved")));
        tofu.apply([5, 0, 0]);
        tofu.assert_settled();

        tofu.edit("first", "second");
        tofu.fails("apply -auto-approve", &["a drain hook failed"]);
        assert_eq!((metal.is_on(), metal.host().installs), (true, 1));

        metal.host().disk.as_ref().unwrap().write("idle", "");
        tofu.apply([0, 1, 0]);
        assert_eq!(metal.host().installs, 2);
        assert_has(&cli(&server, "machine timeline node1"), &["status 0: its work has moved"]);
    }

    #[test]
    fn what_is_not_known_until_apply_reinstalls_and_releases_nothing() {
        let Some((metal, tofu, server)) = site(LATE) else { return };
        tofu.edit("rackboot_secret.own.machine", "terraform_data.late.output.machine");
        tofu.edit("{ image = \"first\" }", "{ image = terraform_data.late.output.image }");
        tofu.edit("agent       = true", &format!("agent = true\n{LATE_HOOKS}"));
        tofu.edit("ENDPOINT", &server.address("gRPC").to_string());
        tofu.run("apply -auto-approve").ok();
        assert_has(&cli(&server, "profile show os"), &["\"run\": \"true\""]);
        for change in ["terraform_data.late", "terraform_data.hooks"] {
            tofu.run(&format!("apply -auto-approve -replace={change}")).ok();
        }
        tofu.run("state rm rackboot_provision.one").ok();
        tofu.run(&format!("import rackboot_provision.one {}", metal.mac)).ok();
        tofu.run("apply -auto-approve").ok();
        tofu.assert_settled();
        assert_eq!(metal.board.state().power_log, ["on"]);

        let other = Metal::new(&server, 2);
        let node2 = format!(
            "machine add node2 --mac {} -l pool=a --bmc {} --bmc-username admin --bmc-password-file",
            other.mac,
            other.bmc()
        );
        tofu.write("password", "password");
        cli(&server, &format!("{node2} {}", tofu.path("password").display()));
        tofu.edit("machine = rackboot_machine.one.id", "machine = \"node2\"");
        tofu.fails("apply -auto-approve", &["from node1 to node2", "change triggers too"]);
        tofu.fails("plan", &["from node1 to node2"]);
        assert_eq!((metal.is_on(), other.host().installs), (true, 0));
        tofu.edit("\"first\"", "\"second\"");
        tofu.run("apply -auto-approve").ok();
        assert_eq!((metal.is_on(), metal.host().installs, other.host().installs), (false, 1, 1));

        tofu.write("ann.tf", "resource \"rackboot_allocation\" \"ann\" {\nowner = terraform_data.late.output.image\nselector = { pool = \"a\" }\n}");
        tofu.apply([1, 0, 0]);
        tofu.fails("plan -replace=terraform_data.late", &["node2 would be released"]);
    }

    #[test]
    fn the_kubernetes_example_takes_three_nodes_from_off_to_ready() {
        let server = serve();
        let Some(tofu) = Tofu::in_dir(&server, "kubernetes", "admin") else { return };
        tofu.run("fmt -check -recursive ..").ok();
        let all = [1, 2, 3].map(|number| Metal::new(&server, number));
        let node = |(number, it): (u8, &Metal)| {
            let role = if number == 1 { "controller" } else { "worker" };
            let ip = format!("127.0.0.{number}");
            (format!("n{number}"), json!({"role": role, "mac": it.mac, "ip": ip, "bmc": it.bmc()}))
        };
        let passwords = json!({"n1": "password", "n2": "password", "n3": "password"});
        let nodes = Value::from_iter((1..).zip(&all).map(node));
        let mut variables =
            json!({"nodes": nodes, "bmc_passwords": passwords, "join_key": "the-join-key"});
        variables["ssh_authorized_keys"] = json!([]);
        tofu.set(variables.clone());
        tofu.fails("plan", &["nobody can log in"]);
        variables["ssh_authorized_keys"] = json!([HOST_KEY]);
        tofu.set(variables.clone());
        tofu.edit("\"ADMIN\"", "\"admin\"");

        let said = tofu.apply([11, 0, 0]);
        assert_eq!(
            said.matches("Warning").count(),
            said.matches("Warning: This plan provisions n").count()
        );
        tofu.assert_settled();
        assert_has(&all[0].host().ignition, &["data:,server"]);
        assert_has(&all[2].host().ignition, &["agent%20--server%20https%3A%2F%2F127.0.0.1%3A6443"]);
        for metal in &all {
            assert_eq!(metal.read("run/secrets/join_key"), "the-join-key");
            metal.wait_for("calls", "restart k3s.service");
        }
        assert_has(
            tofu.output("known_hosts").as_str().unwrap(),
            &[&format!("n2,127.0.0.2 {HOST_KEY}\n")],
        );
        variables["nodes"]["n3"]["generation"] = 2.into();
        tofu.set(variables);
        tofu.apply([0, 1, 0]);
        tofu.destroy();
        assert!(all.iter().all(|it| !it.is_on()));
        assert_eq!(all.each_ref().map(|it| it.host().installs), [1, 1, 2]);
        assert_eq!(leftovers(&server), [""; 0]);
    }
}
