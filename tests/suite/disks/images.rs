//! The server's side of an image: what it refuses, what it streams, and to how many.

use std::fs;

use super::*;
use crate::support::Data;

/// Runs a script in the directory of the images.
#[track_caller]
pub fn sh(data: &Data, script: &str) -> String {
    fs::create_dir_all(data.path("assets/images")).unwrap();
    let script = format!("PATH=$PATH:/usr/sbin:/sbin; {script}");
    run(Command::new("bash").args(["-ec", &script]).current_dir(data.path("assets/images"))).ok()
}

/// A profile's `image`.
pub fn image(data: &Data, file: &str, format: &str) -> Value {
    let sha256 = &sh(data, &format!("sha256sum {file}"))[..64];
    json!({"path": format!("images/{file}"), "format": format, "sha256": sha256})
}

fn imaging_rack(plan: Plan) -> Rack {
    let rack = with_ramdisk(plan);
    let make = "truncate -s 12M raw; printf 'label: gpt\n1M,2M,U\n3M,8M,L\n' | sfdisk -q raw
                mkfs.ext4 -q -L root -E offset=$((3<<20)) raw 8M; qemu-img convert -c -O qcow2 raw qcow2";
    sh(&rack.server().data, make);
    rack.put_template("cloud/node.yaml", "#cloud-config\nhostname: {{.rackboot.machine}}\n");
    rack.put("groups/install", json!({"profile": "install", "selector": {"system": "install"}}));
    use_image(&rack, image(&rack.server().data, "qcow2", "qcow2"));
    rack
}

fn use_image(rack: &Rack, image: Value) {
    let options = json!({"image": image, "agent": true});
    rack.put("profiles/install", json!({"cloud_id": "node.yaml", "rackboot": options}));
}

fn one_disk() -> Value {
    json!([disk("sda", "S1", 480)])
}

#[test]
fn each_form_of_an_image_is_streamed_as_the_same_disk_and_only_once_it_may_be_written() {
    let rack = imaging_rack(Plan::machines(1));
    let data = &rack.server().data;
    sh(data, "xz -k qcow2; gzip -k raw; zstd -q raw");
    sh(data, "{ head -c 1M raw | zstd; tail -c +1048577 raw | zstd --long=30; } >wide.zst");
    for (file, format) in [
        ("qcow2.xz", "qcow2"),
        ("raw.gz", "raw"),
        ("raw.zst", "raw"),
        ("raw", "raw"),
        ("wide.zst", "raw"),
    ] {
        use_image(&rack, image(data, file, format));
        let ramdisk = rack.order("provision", 1, "");
        let told = ramdisk.find(one_disk());
        assert_eq!(ramdisk.get("image").status, 404);
        assert_has(&ramdisk.get("cloud-init/user-data").ok(), &["hostname: node01"]);
        assert_has(&ramdisk.get("cloud-init/vendor-data").ok(), &["rackboot-agent"]);
        assert_eq!(ramdisk.say(json!("ready")), "go_on");
        data.write("assets/images/stream", ramdisk.get("image").body);
        let hash = sh(data, "zstd -dc stream | cmp - raw; sha256sum stream");
        assert_eq!(told["write"]["image"]["sha256"], hash[..64], "{file}");
        ramdisk.finish();
        assert_eq!(rack.machine(1)["lifecycle"], "installed");
        assert_eq!(rack.served(1), Served::Disk);
    }
}

#[test]
fn an_image_that_is_wrong_is_refused_before_the_power_is_touched() {
    let rack = imaging_rack(Plan::boards(1));
    let data = &rack.server().data;
    sh(data, "qemu-img create -q -f qcow2 -b /etc/passwd -F raw backed; head -c 9M raw >short");
    let changed = |change| with(image(data, "raw", "raw"), change);
    for (image, words) in [
        (image(data, "backed", "qcow2"), "refers to another file"),
        (image(data, "backed", "raw"), "set its format to qcow2"),
        (image(data, "short", "raw"), "is cut short"),
        (changed(json!({"sha256": "0".repeat(64)})), "and its profile says 0000"),
        (changed(json!({"sha256": ""})), "has no sha256"),
        (changed(json!({"path": "images/absent"})), "absent is missing"),
    ] {
        use_image(&rack, image);
        rack.assert_refused("machine provision node01", &[words]);
    }
    assert!(rack.boards[0].state().power_log.is_empty());
}

#[test]
fn a_disk_that_does_not_suit_is_refused_before_it_is_erased_and_the_system_stays() {
    let rack = imaging_rack(Plan::machines(1));
    let first = rack.order("provision", 1, "");
    first.begin(one_disk());
    first.finish();
    let changed = |change| json!([with(disk("sda", "S1", 480), change)]);
    let twin =
        with(disk("sdb", "U2", 16), json!({"contents": [{"kind": "ext4", "label": "root"}]}));
    for (disks, words) in [
        (changed(json!({"size_bytes": 20 << 20})), "is too large"),
        (changed(json!({"sector_bytes": 4096})), "has sectors of 4096"),
        (json!([one_disk()[0], twin]), "machine erase NAME --disk serial=U2"),
        (three_disks(), "2 fixed disks and no disk selector"),
    ] {
        assert_eq!(rack.order("provision", 1, "").find(disks), "stop");
        rack.assert_failed(1, &[words, "No disk was written"]);
        assert_eq!(rack.machine(1)["lifecycle"], "installed");
    }
}

#[test]
fn the_disk_that_a_dry_run_showed_is_the_only_one_that_is_written() {
    let rack = imaging_rack(Plan::machines(1));
    rack.inspect(1, three_disks());
    rack.assert_refused("machine provision node01", &["2 fixed disks", "serial=N1", "serial=S1"]);
    rack.relabel(1, "system=install --disk pick=smallest");
    assert_has(&rack.run("machine provision node01 --dry-run").ok(), &["serial=N1"]);
    // The small disk has died, which leaves the data disk as the smallest.
    assert_eq!(rack.order("provision", 1, "").find(json!([three_disks()[1]])), "stop");
    rack.assert_failed(1, &["the order was for the disk nvme0n1", "No disk was written"]);
}

#[test]
fn streams_beyond_the_limit_wait_their_turn_and_progress_shows_in_the_command() {
    let rack = imaging_rack(Plan { flags: vec!["--max-image-streams=1"], ..Plan::machines(2) });
    let mut command = rack.open("machine provision node01 --wait");
    command.expect("it has no BMC");
    let (first, second) = (rack.ramdisk(1), rack.order("provision", 2, ""));
    first.begin(one_disk());
    second.find(one_disk());
    assert_eq!(second.say(json!("ready")), "wait");
    assert_eq!(second.get("image").status, 404);
    assert_has(rack.operation(2)["progress"].as_str().unwrap(), &["waiting for other machines"]);

    first.say(json!({"progress": "writing sda: 40% of 13 MB"}));
    command.expect("writing sda: 40%");
    first.finish();
    assert_eq!(command.exit(), Some(0));
    assert_eq!(second.say(json!("ready")), "go_on");
}

#[test]
fn a_write_that_is_cut_off_says_that_the_disk_does_not_boot() {
    let rack = imaging_rack(Plan::machines(1));
    let partly = "sda (480 GB, serial=S1) was partly written, and does not boot";
    let ramdisk = rack.order("provision", 1, "");
    ramdisk.begin(one_disk());
    ramdisk.say(json!({"progress": "writing sda: 40% of 13 MB"}));
    let again = rack.ramdisk(1);
    assert_has(&rack.timeline("node01"), &["try 1 stopped while it was writing sda: 40%", partly]);
    assert_ne!(ramdisk.post(&json!({"done": []})).text(), "\"go_on\"");
    assert_eq!(rack.machine(1)["lifecycle"], "installing");

    again.begin(one_disk());
    assert_has(&rack.run("machine cancel node01").ok(), &[partly]);
    assert_eq!(again.say(json!("ready")), "stop");
    assert_eq!(again.get("image").status, 404);
    assert_eq!(rack.machine(1)["lifecycle"], "failed");
}

#[test]
fn each_example_of_an_image_gives_its_machine_a_login_and_the_agent() {
    for (example, config) in [
        ("debian-image", "user-data"),
        ("ubuntu-image", "user-data"),
        ("flatcar-image", "ignition"),
    ] {
        let data = Data::with(&[]);
        for (arch, suffix) in [("amd64", ""), ("arm64", "-arm64")] {
            let printed = crate::examples::configs::init(&data, example, &["--arch", arch]);
            assert_has(&printed, &["Set sha256 in profiles/", "assets fetch ramdisk"]);
            let profile =
                fs::read_to_string(data.path(&format!("profiles/{example}{suffix}.yaml")));
            assert_eq!(
                profile.unwrap().matches("arm64").count(),
                if arch == "arm64" { 2 } else { 0 }
            );
        }
        let machine = json!({"macs": [mac(1)], "labels": {"system": example}});
        data.write("machines/node1.json", machine.to_string());
        assert_has(&data.cli(&["render", "node1", config]).ok(), &["you@example.com", "node1"]);
        let agents = if config == "ignition" { config } else { "vendor-data" };
        assert_has(&data.cli(&["render", "node1", agents]).ok(), &["rackboot-agent"]);
        assert_has(&data.cli(&["check"]).ok(), &["no sha256", "assets fetch ramdisk"]);
    }
}
