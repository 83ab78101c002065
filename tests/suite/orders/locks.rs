//! A locked machine's disks are never written.

use super::{rack::profile, *};

pub fn lock_and_unlock(engine: Engine) {
    let mut rack = Plan::boards(2).on(engine).start();
    rack.boards[0].state().on = true;
    rack.run("machine lock --selector system=install").ok();
    rack.crash(|_| {});
    assert_eq!([1, 2].map(|number| rack.machine(number)["locked"].take()), [true, true]);
    for flags in ["--yes", "--force"] {
        rack.run(&format!("machine provision node01 --no-wait {flags}"))
            .fails_with(&["locked", "unlock"]);
    }
    assert_eq!(rack.boards[0].state().power_log, [""; 0]);
    assert_eq!(rack.served(1), Served::Disk);

    rack.run("machine unlock node02").ok();
    rack.install(2);
    assert_eq!([1, 2].map(|number| rack.machine(number)["locked"].take()), [true, false]);
}

#[test]
fn a_lock_is_kept_and_refuses_even_a_forced_install() {
    lock_and_unlock(Engine::Embedded);
}

#[test]
fn a_locked_machine_gets_no_network_boot_that_could_install() {
    let rack = Plan::machines(1).start();
    rack.resume();
    let mut unmarked = profile("installer", json!({}));
    unmarked["boot"]["args"] = json!(["coreos.inst.install_dev=/dev/sda", "url=${boot_url}"]);
    rack.put("profiles/unmarked", unmarked);
    rack.put("profiles/plain", json!({"boot": {"kernel": "/assets/installer"}}));
    for system in ["unmarked", "plain"] {
        rack.put(&format!("groups/{system}"), rack::group(system, system, "/dev/sda"));
    }
    rack.run("machine lock node01").ok();
    for (other, label) in (7..).zip(["pool=new", "system=unmarked", "system=plain"]) {
        rack.relabel(1, label);
        for route in ["ipxe", "machine.ipxe", "grub"] {
            assert_eq!(rack.served_by(route, 1), Served::Disk, "{label}, by {route}");
        }
        assert_eq!(rack.served_by(&format!("ipxe?{label}"), other), Served::Installer);
    }
    rack.relabel(1, "system=unmarked");
    rack.run("machine provision node01").fails_with(&["locked"]);

    rack.run("machine boot node01 --profile rescue").ok();
    assert_eq!(rack.served(1), Served::Rescue);
}

#[test]
fn a_lock_follows_its_machine_through_a_rename() {
    let rack = Plan::machines(1).start();
    rack.run("machine lock node01").ok();
    rack.run("machine rename node01 kept").ok();
    rack.run("machine provision kept").fails_with(&["locked"]);
}
