//! `machine boot`: another system, once, that leaves the disk as it was.

use super::{rack::profile, *};

#[test]
fn it_is_served_once_and_the_disk_keeps_its_key() {
    let rack = Plan::boards(1).with_hooks(json!({"drain": noted_hook("drain")})).start();
    let mut node = rack.install_with_agent(1);
    let mut command = rack.open("machine boot node01 --profile rescue --wait");
    rack.go_down(&mut node);
    command.expect("powered on");
    assert_eq!(node.read("ran"), "drain\n");
    assert_eq!(rack.config(&rack.ticket(1)).ok(), "look around");
    assert_eq!(command.exit(), Some(0));

    assert_eq!(rack.served(1), Served::Disk);
    assert_fields(&rack.operation(1), json!({"kind": "boot", "state": "succeeded"}));
    node.reset();
    assert_eq!(rack.server().whoami(&node.token()), Ok("node01".into()));
    assert_eq!(rack.machine(1)["lifecycle"], "installed");
}

#[test]
fn it_refuses_any_profile_that_could_install() {
    let rack = Plan::boards(1).start();
    rack.boards[0].state().on = true;
    let mut unmarked = profile("rescue", json!({}));
    unmarked["boot"]["args"] = json!(["inst.ks=${boot_url}/generic"]);
    rack.put("profiles/unmarked", unmarked);
    for (profile, cause) in [("install", "install"), ("unmarked", "install"), ("absent", "absent")]
    {
        rack.run(&format!("machine boot node01 --profile {profile} --force --no-wait"))
            .fails_with(&[cause]);
    }
    assert_eq!(rack.boards[0].state().power_log, [""; 0]);
    assert_eq!(rack.served(1), Served::Disk);
}

#[test]
fn an_edit_of_its_profile_does_not_make_it_install() {
    let rack = Plan::machines(1).start();
    rack.install(1);
    rack.run("machine boot node01 --profile rescue").ok();
    rack.put("profiles/rescue", profile("installer", json!({"install": true})));
    assert_eq!(rack.served(1), Served::Rescue);
    assert_eq!(rack.by_mac("generic", 1).ok(), "look around");
    assert_eq!(rack.served(1), Served::Disk);
}
