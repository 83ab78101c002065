//! The Coder example, with stand-ins for Coder's server, its provider and its agent.

mod full {
    use std::{
        io::{BufRead, BufReader, Write},
        net::TcpListener,
        sync::Arc,
        thread,
    };

    use parking_lot::Mutex;
    use serde_json::{Value, json};

    use crate::{
        support::{PATIENCE, assert_has, have, wait_for},
        terraform::{Tofu, cli, leftovers, metal::Metal, serve},
    };

    const AGENTS: [&str; 2] = ["main", "worker"];

    /// In place of the example's coder.tf. As there, a token is not known until the apply.
    const PROVIDER: &str = r#"
variable "build" { type = number }
variable "running" { type = bool }
variable "init" { type = string }
resource "terraform_data" "build" { input = var.build }
locals {
  workspace    = "w1"
  running      = var.running
  main_agent   = var.running ? { token = "main-${terraform_data.build.output}", init_script = var.init } : null
  worker_agent = var.running ? { token = "worker-${terraform_data.build.output}", init_script = var.init } : null
}"#;

    /// Like Coder's agent, it reads its token once, and tries it until its machine goes down.
    const AGENT: &str = r#"
token=$(cat "$CODER_AGENT_TOKEN_FILE") boot=$(cat boot_id)
say() { curl -fs --noproxy '*' -m 60 "URL/$token/$1"; }
is_up() { [ "$(cat boot_id)" = "$boot" ]; }
trap 'if [ -e stopping ]; then rm stopping; sleep "$(cat stop_seconds || echo 0)"; say stopped; fi; rm pid; exit' TERM
echo $$ >pid
until ! is_up || say connected; do sleep 0.2; done
while is_up; do sleep 0.2; done
"#;

    /// Runs that one unit. Its jobs take turns, as systemd's do.
    const SYSTEMCTL: &str = r#"#!/bin/sh
if [ "$1" = is-system-running ]; then exec cat system-state; fi
exec 9>lock; flock 9
halt() {
    [ -e run/started-unit ] && [ -e pid ] && kill "$(cat pid)" || return 0
    while [ -e pid ]; do sleep 0.05; done
}
case "$*" in
"stop coder-agent.service") touch stopping; halt; rm -f stopping ;;
"--no-block restart coder-agent.service")
    halt; rm -f pid
    if [ -e run/secrets/coder_token ] && [ -e run/secrets/coder_init ]; then
        CODER_AGENT_TOKEN_FILE=run/secrets/coder_token setsid sh run/secrets/coder_init >/dev/null 2>&1 9>&- &
        until [ -e pid ]; do sleep 0.05; done
        touch run/started-unit
    fi ;;
esac
echo "$*" >>calls
"#;

    #[derive(Default)]
    struct Coder {
        /// The build whose tokens count.
        accepted: Option<u32>,
        /// Each accepted call, as `AGENT-BUILD/WORD`.
        heard: Vec<String>,
    }

    /// Returns its URL.
    fn listen(coder: &Arc<Mutex<Coder>>) -> String {
        let (listener, coder) = (TcpListener::bind("127.0.0.1:0").unwrap(), coder.clone());
        let url = format!("http://{}", listener.local_addr().unwrap());
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head = lines.take_while(|it| !it.is_empty()).collect::<String>();
                let call = head.split(' ').nth(1).unwrap_or_default().trim_start_matches('/');
                let mut coder = coder.lock();
                let counts = coder.accepted.is_some_and(|it| call.contains(&format!("-{it}/")));
                coder.heard.extend(counts.then(|| call.to_owned()));
                let status = if counts { "200 OK" } else { "401 Unauthorized" };
                drop(write!(stream, "HTTP/1.0 {status}\r\n\r\n"));
            }
        });
        url
    }

    #[test]
    fn a_workspace_starts_reboots_stops_starts_updates_and_is_deleted() {
        let server = serve();
        let Some(pool) = Tofu::in_dir(&server, "coder/pool", "admin") else { return };
        if !have(&["curl", "flock", "setsid"]) {
            return;
        }
        let all = [1, 2].map(|number| Metal::new(&server, number));
        all.iter().for_each(|it| it.host().systemctl = Some(SYSTEMCTL));
        let nodes = (1..)
            .zip(&all)
            .map(|(n, it)| (format!("desk{n}"), json!({"mac": it.mac, "bmc": it.bmc()})));
        let passwords = json!({"desk1": "password", "desk2": "password"});
        pool.set(json!({"nodes": Value::from_iter(nodes), "bmc_passwords": passwords}));
        pool.edit("\"ADMIN\"", "\"admin\"");
        pool.apply([6, 0, 0]);
        assert_has(&all[0].host().ignition, &["CODER_AGENT_TOKEN_FILE=%d/token"]);
        cli(&server, "power soft desk1 desk2 --yes");
        let write = |path, text| {
            all.iter().for_each(|it| it.host().disk.as_ref().unwrap().write(path, text))
        };
        write("home", "the user's work");

        let workspace = Tofu::in_dir(&server, "coder/template", "admin").unwrap();
        workspace.write("coder.tf", PROVIDER);
        let coder = Arc::new(Mutex::new(Coder::default()));
        let init = AGENT.replace("URL", &listen(&coder));
        let build = |number: u32, running: bool, counts| {
            // A start's tokens count only once it has ended. The last ones count until a stop has.
            if running {
                coder.lock().accepted = None;
            }
            workspace.set(json!({"build": number, "running": running, "init": init}));
            workspace.apply(counts);
            coder.lock().accepted = running.then_some(number);
        };
        let heard = |what: &str| {
            AGENTS.iter().all(|it| coder.lock().heard.contains(&format!("{it}-{what}")))
        };
        let expect = |what: &str| {
            wait_for(what, PATIENCE, || heard(what).then_some(()));
            coder.lock().heard.clear();
        };

        build(1, true, [9, 0, 0]);
        expect("1/connected");
        workspace.assert_settled();
        let machines = workspace.output("machines");

        cli(&server, "power cycle desk1 desk2 --yes");
        expect("1/connected");

        write("stop_seconds", "30");
        build(2, false, [0, 3, 4]);
        assert!(heard("1/stopped"), "{:?}", coder.lock().heard);
        for metal in &all {
            assert!(
                !metal.is_on() && !metal.read("calls").ends_with("restart coder-agent.service\n")
            );
        }
        write("stop_seconds", "0");
        server
            .cli(&["allocation", "claim", "other", "-l", "pool=coder"])
            .fails_with(&["2 allocated"]);

        build(3, true, [4, 3, 0]);
        expect("3/connected");

        let boots = || all.each_ref().map(|it| it.board.state().boots.len());
        let before = boots();
        build(4, true, [0, 3, 0]);
        expect("4/connected");
        assert_eq!((boots(), workspace.output("machines")), (before, machines));
        assert!(
            all.iter().all(|it| it.read("home") == "the user's work" && it.host().installs == 1)
        );

        workspace.destroy();
        assert!(heard("4/stopped"), "{:?}", coder.lock().heard);
        assert!(all.iter().all(|it| it.read("home").is_empty() && it.host().installs == 2));
        assert!(all.iter().all(|it| it.host().erases == 1));
        assert_eq!(cli(&server, "secret list --json").trim(), "[]");
        assert_eq!(cli(&server, "allocation list --json").trim(), "[]");
        pool.assert_settled();
        pool.destroy();
        assert_eq!(leftovers(&server), [""; 0]);
    }

    #[test]
    fn a_workspace_that_lost_its_machine_leaves_the_next_owner_alone() {
        let server = serve();
        let Some(tofu) = Tofu::in_dir(&server, "coder/template/node", "admin") else { return };
        let board = crate::bmc::board::Board::start();
        let machine = json!({"macs": ["52:54:00:00:00:01"], "labels": {"pool": "coder"}, "bmc": board.peer.config(json!({"record_console": false}))});
        server.data.write("machines/desk1.json", machine.to_string());
        server.data.write(
            "profiles/live.json",
            r#"{"boot": {"kernel": "/assets/kernel", "args": ["${boot_url}"]}}"#,
        );
        server.data.write("groups/all.json", r#"{"profile": "live"}"#);
        let loaded = || {
            cli(&server, "machine list").contains(" all ")
                && cli(&server, "profile list").contains("live")
        };
        wait_for("the catalog", PATIENCE, || loaded().then_some(()));
        tofu.set(
            json!({"owner": "ann", "running": true, "agent": {"token": "t", "init_script": "i"}}),
        );
        tofu.apply([4, 0, 0]);

        cli(&server, "machine release desk1 --owner ann");
        crate::server::allocations::erase(&server, "desk1", "52:54:00:00:00:01");
        cli(&server, "allocation claim bob -l pool=coder");
        cli(
            &server,
            &format!("secret put coder_token -m desk1 -f {}", tofu.path("main.tf").display()),
        );
        board.state().power_log.clear();
        assert_has(&tofu.run("plan").ok(), &["4 to add, 0 to change, 0 to destroy"]);
        tofu.set(json!({"owner": "ann", "running": false, "agent": null}));
        tofu.fails("apply -auto-approve -refresh=false", &["is not allocated to \"ann\""]);
        tofu.run("destroy -auto-approve -refresh=false").ok();
        assert_has(&cli(&server, "secret list"), &["coder_token"]);
        assert_eq!(cli(&server, "allocation show bob"), "desk1\n");
        assert_eq!(board.state().power_log, [""; 0]);
    }
}
