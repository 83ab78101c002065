//! The first release's own agent, built from this repository's history, against this server.

mod systems {
    use std::{path::PathBuf, process::Command};

    use crate::{
        identity::*,
        support::{RACKBOOT, ReservedPort, assert_has, run},
    };

    const BUILD: &str = r#"dir=${XDG_CACHE_HOME:-$HOME/.cache}/rackboot/3231736
        if ! test -x "$dir/rackboot"; then
            mkdir -p "$dir/source" && git archive 3231736 | tar -xC "$dir/source" && cd "$dir/source"
            CARGO_TARGET_DIR=target cargo build --locked --quiet
            mv target/debug/rackboot "$dir" && rm -r "$dir/source"
        fi
        echo "$dir/rackboot""#;

    #[test]
    fn it_keeps_working_through_a_renewal_and_one_step_lets_the_server_upgrade_it() {
        let mut build = Command::new("bash");
        build.args(["-euo", "pipefail", "-c", BUILD]).current_dir(env!("CARGO_MANIFEST_DIR"));
        let released = PathBuf::from(run(&mut build).ok().trim_end());
        let start = |node: &mut Node| {
            let mut command = Command::new(&released);
            let path = format!("{}:/usr/bin:/bin", node.path("bin").display());
            command.current_dir(node.path("")).env("PATH", path).arg("agent");
            command.args(["--config=agent.json", "--key=key.pem", "--run-dir=run"]);
            command.args(["--ssh-dir=ssh", "--boot-id-file=boot_id"]);
            node.start_as(command);
        };
        let hooks = json!({"start": [{"run": "echo start >>hooks-run"}]});
        let (data, port) = (data(json!({"hooks": hooks})), ReservedPort::new());
        let mut server = data.serve(&[&format!("--agent-address=127.0.0.2:{}", port.port)]);
        let ignition = server.get(&format!("{}/ignition", provision(&server))).ok();
        let mut node = Node::installed(&ignition);
        start(&mut node);
        until_ready(&server);
        assert_eq!(server.whoami(&node.token()), Ok("node1".into()));
        let is_served = |server: &Server, node: &Node, value: &str| {
            put_secret(server, "join", value, &["--group=workers"]);
            node.wait_for("run/secrets/join", value);
        };
        is_served(&server, &node, "first");

        server.cli(&["cert", "renew-authority"]).ok();
        server.crash_and_restart();
        is_served(&server, &node, "after the renewal");
        let upgrade = ["machine", "upgrade-agent", "--all"];
        assert_eq!(server.cli(&upgrade).code, Some(1));

        // The manual's step: replace the binary, and restart the unit.
        node.terminate();
        node.program = RACKBOOT.into();
        node.start();
        is_served(&server, &node, "after the step");
        assert_has(&server.cli(&upgrade).ok(), &["up to date"]);
        assert_eq!(node.read("hooks-run"), "start\n");
    }
}
