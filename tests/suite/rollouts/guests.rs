//! Two guests with disks, real firmware and real systemd.

mod systems {
    use std::{fs::File, process::Stdio, time::Duration};

    use serde_json::json;

    use crate::{
        identity::guest::{DISK_PEERS, disk_system},
        rack::{Hardware, Rack},
        replicas::put,
        support::{Process, wait_for},
    };

    #[test]
    fn a_rollout_of_two_guests_keeps_one_ready() {
        let Some(rack) = Rack::new(&DISK_PEERS) else { return };
        let hook = |run| json!([{"run": run, "timeout_seconds": 300}]);
        let data = disk_system(json!({"drain": hook("true"), "stop": hook("true")}));
        let _guests = [1, 2].map(|number| {
            let disk = rack.dir().join(format!("disk{number}.img"));
            File::create(&disk).unwrap().set_len(1 << 30).unwrap();
            let (disk, qemu) = (Some(disk), vec!["-m", "512"]);
            let guest = rack.guest(number, &Hardware { disk, qemu, ..Hardware::default() });
            guest.declare(&data, &format!("ip: 10.77.0.1{number}"));
            guest
        });
        let dhcp =
            ["--dhcp=server", "--dhcp-interface=rack", "--dhcp-range=10.77.0.100-10.77.0.199"];
        let server = rack.serve(&data, &dhcp);
        // One at a time, since this test has one processor.
        for name in ["node1", "node2"] {
            server.cli(&["machine", "provision", name, "--until=ready", "--timeout=1800"]).ok();
        }
        let machines = || server.cli(&["machine", "list", "--json"]).json();
        let before = machines();
        put(&server, "groups/all.yaml", "profile: os\nselector: {}\nmetadata: {release: 2}\n");

        let mut start = data.command(&["rollout", "start", "--changed", "--yes"]);
        let mut command = Process(start.stdout(Stdio::null()).spawn().unwrap());
        let status = wait_for("the rollout to end", Duration::from_secs(3600), || {
            // The two are read one after the other, but neither is down for as short as that.
            let all = machines();
            assert!([0, 1].iter().any(|&place| all[place]["agent"]["ready"] == true), "{all:#}");
            std::thread::sleep(Duration::from_millis(250));
            command.0.try_wait().unwrap()
        });
        assert!(status.success(), "{}", server.cli(&["rollout", "status"]).stdout);

        let after = machines();
        for (place, name) in ["node1", "node2"].into_iter().enumerate() {
            let [old, new] = [&before, &after].map(|all| &all[place]["agent"]);
            assert!(new["ready"] == true && new["key"] != old["key"], "{new:#}");
            assert_eq!(after[place]["changed"], json!([]));
            let timeline = server.cli(&["machine", "timeline", name]).ok();
            assert_eq!(timeline.matches("drain hook 1 exited with status 0").count(), 1);
        }
    }
}
