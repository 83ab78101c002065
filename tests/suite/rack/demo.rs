//! `scripts/demo`, which borrows from the examples and so can break when they change.

mod full {
    use std::{
        fs::{self, File},
        process::Command,
    };

    use crate::{
        rack::{Rack, guest::PATIENCE},
        support::{Process, RACKBOOT, assert_has, http, wait_for, whole_lines},
    };

    #[test]
    fn the_demo_boots_its_rack_and_leaves_nothing_behind() {
        let Some(rack) = Rack::new(&["cpio", "ipmi_sim", "qemu-system-x86_64", "socat"]) else {
            return;
        };
        rack.take_turn();
        let (scratch, printed) = (tempfile::tempdir().unwrap(), rack.dir().join("printed"));
        let output = File::create(&printed).unwrap();
        let mut demo = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/demo"));
        demo.env("RACKBOOT", RACKBOOT).env("TMPDIR", scratch.path());
        let mut demo =
            Process(demo.stdout(output.try_clone().unwrap()).stderr(output).spawn().unwrap());
        let (page, code) = wait_for("the demo's link", PATIENCE, || {
            let printed = whole_lines(&printed);
            let (before, after) = printed.split_once("/#code=")?;
            Some((before.rsplit_once("//")?.1.parse().ok()?, after.split_once('\n')?.0.to_owned()))
        });
        http::request(
            page,
            "POST",
            "/api/session",
            &[],
            &serde_json::json!({"code": code}).to_string(),
        )
        .ok();
        let metrics = http::request(page, "GET", "/metrics", &[], "").ok();
        assert_has(&metrics, &["rackboot_dhcp_pool_addresses{network=\"10.77.0.0/24\"} 100\n"]);
        let status = wait_for("the demo to end", 2 * PATIENCE, || demo.0.try_wait().unwrap());

        let printed = fs::read_to_string(printed).unwrap();
        assert!(status.success(), "{printed}");
        assert_has(&printed, &["iPXE on BIOS", "iPXE on UEFI", "\"node1\"", "\"superseded\""]);
        assert_eq!(fs::read_dir(&scratch).unwrap().count(), 0);
        let its_own = scratch.path().to_str().unwrap();
        for process in fs::read_dir("/proc").unwrap() {
            let words = fs::read_to_string(process.unwrap().path().join("cmdline"));
            assert!(!words.as_ref().is_ok_and(|words| words.contains(its_own)), "{words:?}");
        }
    }
}
