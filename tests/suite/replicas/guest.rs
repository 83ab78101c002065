//! A real boot, whose replica dies half way.

mod full {
    use std::{
        io,
        net::{Shutdown, TcpListener, TcpStream},
        process::Stdio,
        thread,
    };

    use serde_json::{Value, json};

    use crate::{
        rack::{Hardware, Rack, System},
        replicas::*,
        support::{Process, assert_has},
    };

    fn pipe(mut from: TcpStream, mut to: TcpStream) {
        thread::spawn(move || {
            let _ = io::copy(&mut from, &mut to);
            let _ = to.shutdown(Shutdown::Write);
        });
    }

    #[test]
    fn a_guest_finishes_its_boot_on_another_replica_than_began_it() {
        let Some(rack) = Rack::for_sockets(&["cpio", "ipmi_sim", "qemu-system-x86_64"]) else {
            return;
        };
        let Some(db) = Postgres::new() else { return };
        let data = Data::with(&[
            ("groups/all.yaml", "selector: {}\nprofile: node\n"),
            ("generic/token", "{{.rackboot.token}}"),
        ]);
        let boot =
            System::busybox(&["ignition.config.url=${boot_url}/generic"]).publish(&data, "node");
        data.write("profiles/node.json", json!({"generic_id": "token", "boot": boot}).to_string());
        let guest = rack.guest(1, &Hardware::default());
        guest.declare(&data, "");
        let (other, database) = (share(&data, &db.url()), flag(&db.socket_url()));
        let both = [&*database, "--public-url=http://10.77.0.1"];
        let dhcp =
            ["--dhcp=server", "--dhcp-interface=rack", "--dhcp-range=10.77.0.100-10.77.0.199"];
        let mut first = rack.serve(&data, &[&both[..], &dhcp].concat());
        let second = rack.serve(&other, &[&both[..], &["--address=0.0.0.0:8090"]].concat());

        // This balancer hides the machine's address behind its own.
        first.cli(&["machine", "approve", "node1", "--address=10.77.0.1"]).ok();

        // A balancer, in which the first replica dies just as the guest's Linux asks for its config.
        let (listener, doomed) =
            (rack.within("server", || TcpListener::bind("10.77.0.1:80").unwrap()), first.pid());
        let closer = socket2::Socket::from(listener.try_clone().unwrap());
        let balance = move || {
            let mut port = 8080;
            for client in listener.incoming().map_while(Result::ok) {
                let mut start = [0; 10];
                if client.peek(&mut start).is_ok() && start == *b"GET /boot/" && port == 8080 {
                    nix::sys::signal::kill(doomed, Signal::SIGKILL).unwrap();
                    port = 8090;
                }
                let replica = TcpStream::connect(("10.77.0.1", port)).unwrap();
                pipe(client.try_clone().unwrap(), replica.try_clone().unwrap());
                pipe(replica, client);
            }
        };
        let balancer = rack.within("server", || thread::spawn(balance));

        let mut provision = other.command(&["machine", "provision", "node1", "--wait"]);
        let mut provision = Process(provision.stdout(Stdio::null()).spawn().unwrap());
        assert_eq!(guest.reported("config"), "fetched");
        assert_eq!(
            serde_json::from_str::<Value>(&guest.reported("whoami")).unwrap()["machine"],
            "node1"
        );
        assert!(provision.0.wait().unwrap().success() && !first.wait().success());
        closer.shutdown(Shutdown::Both).unwrap();
        balancer.join().unwrap();

        assert_has(&first.log(), &["node1 script:", "node1 initrd:"]);
        assert_has(&second.log(), &["node1 config:", "node1 token:"]);
        assert!(!second.log().contains("node1 script:") && !first.log().contains("node1 config:"));
    }
}
