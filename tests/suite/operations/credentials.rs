//! Which files a declaration may have the server read, and where a stored password may go.

use std::{fs, os::unix::fs::symlink};

use super::{Holder, site};
use crate::{
    bmc::board::Board,
    support::{Data, PATIENCE, assert_has, run, wait_for},
};

fn add(board: &Board) -> String {
    let (port, user) = (board.peer.port, board.peer.user);
    format!(
        "machine add new --replace --mac 02:00:00:00:00:09 --bmc ipmi://127.0.0.1:{port} --bmc-username {user}"
    )
}

#[test]
fn a_remote_admin_names_no_file_but_those_that_are_offered() {
    let (boards, offered) = ([(); 3].map(|()| Board::start()), Data::with(&[]));
    let site = site(&boards[0], &["--remote-bmc-files", offered.path("").to_str().unwrap()]);
    let admin = Holder::issue(&site, "admin", "admin");
    let (own, shared) = (site.0.data.scratch("password"), offered.path("password"));
    [&own, &shared].iter().for_each(|file| fs::write(file, boards[1].peer.password).unwrap());
    symlink(&own, offered.path("link")).unwrap();
    fs::copy(&own, offered.scratch("beside")).unwrap();
    let with = |board, file: &std::path::Path| {
        format!("{} --bmc-password-file {}", add(board), file.display())
    };
    for file in [own.clone(), offered.path("link"), offered.path("../beside")] {
        admin.run(&with(&boards[1], &file)).fails_with(&["remote caller", "password_file"]);
    }
    for key in ["kg_file", "tls_ca_file"] {
        let add = "machine add new --mac 02:00:00:00:00:09 --bmc redfish://127.0.0.1:1";
        admin
            .run(&format!("{add} --bmc-option {key}={}", own.display()))
            .fails_with(&["remote caller", key]);
    }
    let sheet = format!(
        "name,mac,bmc,bmc password file\nnew,02:00:00:00:00:09,ipmi://127.0.0.1:1,{}\n",
        own.display()
    );
    fs::write(admin.dir.join("new.csv"), sheet).unwrap();
    admin.run("machine import new.csv").fails_with(&["remote caller", "password_file"]);

    // A file that was named on the server stays with its BMC.
    site.run(&with(&boards[1], &own)).ok();
    admin.run(&format!("{} --label a=b", with(&boards[1], &own))).ok();
    admin.run(&with(&boards[2], &own)).fails_with(&["another BMC"]);
    admin.run(&with(&boards[2], &shared)).ok();
    admin.run("power status new").ok();
}

#[test]
fn a_stored_password_goes_only_to_the_bmc_that_it_was_given_for() {
    let [inline, own, other] = [(); 3].map(|()| Board::start());
    let site = site(&inline, &[]);
    let admin = Holder::issue(&site, "admin", "admin");
    let password = admin.dir.join("password");
    fs::write(&password, own.peer.password).unwrap();
    let give = |board| {
        let mut command = admin.command(&format!("{} --bmc-password-stdin", add(board)));
        run(command.stdin(fs::File::open(&password).unwrap())).ok()
    };
    give(&own);
    admin.run(&format!("{} --label a=b", add(&own))).ok();
    admin.run("power status new").ok();

    admin.run(&add(&other)).fails_with(&["is not sent to", "give the password again"]);
    let address = format!("ipmi://127.0.0.1:{}", other.peer.port);
    for name in ["new", "node01"] {
        let macs = site.0.machine(name)["machine"]["macs"][0].as_str().unwrap().to_owned();
        fs::write(admin.dir.join("moved.csv"), format!("name,mac,bmc\n{name},{macs},{address}\n"))
            .unwrap();
        admin.run("machine import moved.csv").fails_with(&["is not sent to"]);
    }
    let file = site.0.data.path("machines/new.json");
    let moved = fs::read_to_string(&file)
        .unwrap()
        .replace(&format!(":{}", own.peer.port), &format!(":{}", other.peer.port));
    fs::write(file, moved).unwrap();
    let refused = wait_for("the edit", PATIENCE, || {
        Some(admin.run("power status new")).filter(|ran| ran.code != Some(0))
    });
    assert_has(&refused.stderr, &["is not sent to"]);
    assert!(other.state().commands.is_empty());

    give(&other);
    admin.run("power status new").ok();

    let redfish = add(&other).replace("ipmi://", "redfish://");
    admin
        .run(&format!("{redfish} --bmc-option ipmi_port=6230"))
        .fails_with(&["is not sent to", "6230"]);
}
