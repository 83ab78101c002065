//! The binary that `tests/cargo-install` leaves beside the server.

mod full {
    use std::{fs, path::Path, process::Command};

    use crate::support::{Data, RACKBOOT, Server, assert_has, http, run, skip};

    #[test]
    fn an_installed_binary_boots_a_machine_with_its_sources_gone() {
        let binary = Path::new(RACKBOOT).with_file_name("installed/bin/rackboot");
        if !binary.is_file() && !skip("tests/cargo-install has not been run") {
            return;
        }
        let data = Data::with(&[]);
        let command = |args: &str| {
            let mut command = Command::new(&binary);
            command.args(args.split(' ')).env_clear().current_dir(data.path(""));
            command
        };
        run(&mut command("init")).ok();
        let group = "profile: fedora-coreos-live\nselector: {}\nmetadata: {ssh_authorized_keys: [ssh-ed25519 AAAA]}\n";
        data.write("groups/fedora-coreos-live.yaml", format!("{group}rackboot: {{agent: true}}\n"));
        run(&mut command("machine add node1 --mac 52:54:00:00:00:01 --ip 127.0.0.1")).ok();
        let serve = "serve --address=127.0.0.1:0 --admin-address=127.0.0.1:0";
        let server = Server::spawn(&data, command(serve));

        let config = crate::server::ticket(&server);
        assert_has(&server.get(&config).ok(), &["rackboot-agent.service"]);
        // It hands itself out only if it is static.
        let hash = &run(Command::new("sha256sum").arg(&binary)).ok()[..64];
        assert!(server.get(&format!("/agent/{hash}")).body == fs::read(&binary).unwrap());
        let page = http::request(server.address("the web page"), "GET", "/", &[], "");
        assert_has(&page.ok(), &["<title>"]);
    }
}
