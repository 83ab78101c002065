//! What each role may do, and the end of a certificate.

use std::{collections::BTreeSet, fs, process::Command};

use serde_json::json;

use super::{Holder, audit, site};
use crate::{
    bmc::{board::Board, terminal::Terminal},
    support::{
        assert_has,
        grpc::{Grpc, have_grpcio},
        have, run,
    },
};

const ANYONES: &str = "GetEndpoint SearchMachines WaitUntilReady GetMachineById ListGenerations TryEdit \
    Check Explain FindMachines GetAllocation GetEntry GetMachine GetNetworkStatus GetTimeline \
    GroupGet GroupList ListAudit ListCertificates ListEntries ListLeases ListMachines ListSecrets \
    ProfileGet ProfileList SelectGroup SelectProfile WatchTimeline CreateSignIn \
    DryRun ExportKeys GetAutomation GetHealth GetOperation ListOperations GetRollout ListRollouts WatchRollout";
const OPERATORS: &str = "Approve CancelProvision ClaimAllocation Console Doctor DoctorMachine Erase GetConsoleLog Inspect Power Provision \
    Release RevokeTokens SetBootDevice Boot CancelOperations UpgradeAgents RelayIpmi \
    StartRollout PauseRollout ResumeRollout AbortRollout TakeGeneration DropGeneration";

#[test]
fn every_call_that_the_server_offers_takes_its_role() {
    if !have_grpcio() {
        return;
    }
    let board = Board::start();
    let site = site(&board, &[]);
    let client =
        |role| Grpc::with_certificates(&site.0, &Holder::issue(&site, "someone", role).dir);
    let services = client("read-only").ok("reflect", json!({}));
    let mut calls = vec![("rackboot.v1.Fleet", "AddedLater")];
    for (service, methods) in
        services.as_object().unwrap().iter().filter(|it| !it.0.starts_with("grpc."))
    {
        calls.extend(
            methods.as_array().unwrap().iter().map(|it| (service.as_str(), it.as_str().unwrap())),
        );
    }
    // It would never answer.
    calls.retain(|(_, method)| *method != "WatchEvents");
    let offered: BTreeSet<_> = calls.iter().map(|(_, method)| *method).collect();
    let among = |lists: &[&'static str]| -> BTreeSet<_> {
        lists
            .iter()
            .flat_map(|it| it.split_whitespace())
            .filter(|it| offered.contains(it))
            .collect()
    };
    assert!(offered.len() > 40, "{offered:?}");
    for (role, want) in [
        ("read-only", among(&[ANYONES])),
        ("operator", among(&[ANYONES, OPERATORS])),
        ("admin", offered.clone()),
    ] {
        let mut client =
            Grpc::with_certificates(&site.0, &Holder::issue(&site, "tester", role).dir);
        let allowed = calls.iter().filter(|(service, method)| {
            let answer = client.call("empty", json!({"path": format!("/{service}/{method}")}));
            !answer.is_err_and(|status| status.starts_with("PERMISSION_DENIED"))
        });
        assert_eq!(allowed.map(|(_, method)| *method).collect::<BTreeSet<_>>(), want, "{role}");
    }
}

#[test]
fn an_operator_holds_installs_back_and_only_an_admin_lets_them_go() {
    let site = site(&Board::start(), &[]);
    let [reader, operator, admin] =
        ["read-only", "operator", "admin"].map(|role| Holder::issue(&site, role, role));
    for (hold, free) in [
        ("machine lock node01", "machine unlock node01"),
        ("automation pause", "automation resume"),
    ] {
        reader.run(hold).fails_with(&["needs the operator role"]);
        operator.run(hold).ok();
        operator.run(free).fails_with(&["needs the admin role"]);
        admin.run(free).ok();
    }
}

#[test]
fn a_reader_sees_the_power_and_an_operator_changes_it_but_not_the_catalog() {
    let board = Board::start();
    let site = site(&board, &[]);
    let (reader, operator) =
        (Holder::issue(&site, "wall", "read-only"), Holder::issue(&site, "night", "operator"));
    assert_has(&reader.run("power status node01").ok(), &["off"]);
    reader.run("power on node01").fails_with(&["needs the operator role", "\"wall\" is read-only"]);
    assert!(!board.state().on);
    operator.run("power on node01").ok();
    assert!(board.state().on);
    operator.run("group delete all").fails_with(&["needs the admin role"]);
    assert!(site.0.data.path("groups/all.json").exists());
    assert_eq!(
        audit(&site, "denied"),
        ["power on | node01 | denied", "delete | groups/all | denied"]
    );
}

#[test]
fn a_revocation_ends_open_streams_and_outlives_a_crash() {
    let board = Board::start();
    let mut site = site(&board, &[]);
    let (lost, kept) =
        (Holder::issue(&site, "laptop", "operator"), Holder::issue(&site, "desk", "admin"));
    let mut streams = ["events", "console node01"].map(|args| Terminal::open(lost.command(args)));
    streams[0].expect("watching");
    streams[1].expect("connected");

    kept.run("cert revoke desk").fails_with(&["the certificate of this call"]);
    kept.run("cert revoke nobody").fails_with(&["names no one certificate"]);
    assert_has(&kept.run("cert revoke laptop").ok(), &["laptop", "operator"]);
    for stream in &mut streams {
        stream.expect("is revoked");
        assert_eq!(stream.exit(), Some(1));
    }
    board.wait("the console to be freed", |it| it.logins() == 0);

    let dirs = [lost.dir, kept.dir];
    site.0.crash_and_restart();
    let [lost, kept] = dirs.map(|dir| Holder { site: &site, dir });
    lost.run("machine list").fails_with(&["the certificate of \"laptop\" is revoked"]);
    let listed = kept.run("cert list --json").json();
    let revoked = |at: usize| (listed[at]["name"].as_str().unwrap(), listed[at]["revoked"] != "");
    assert_eq!([revoked(0), revoked(1)], [("desk", false), ("laptop", true)]);
    Holder::issue(&site, "laptop", "admin").run("machine list").ok();
}

#[test]
fn openssls_certificates_have_roles_and_are_revoked_by_their_key() {
    if !have(&["openssl"]) || !have_grpcio() {
        return;
    }
    let mut site = site(&Board::start(), &[]);
    // The server seals the key of its authority, so OpenSSL needs one of which a copy is kept.
    let authority = site.0.data.scratch("authority.pem");
    let script = r#"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=own -days 999 -keyout - | tee "$0" >"$1""#;
    let own = site.0.data.path("state/authority.pem");
    run(Command::new("sh").args(["-ec", script]).args([&authority, &own])).ok();
    site.0.crash_and_restart();
    let holder = Holder::issue(&site, "unused", "admin");
    let sign = |subject: &str| {
        let script = r#"echo extendedKeyUsage=clientAuth >extensions
            [ -e own ] || openssl genpkey -algorithm ec -pkeyopt ec_paramgen_curve:P-256 -out client.key
            touch own
            openssl req -new -key client.key -subj "$1" |
                openssl x509 -req -CA ca.crt -CAkey "$2" -days 90 -extfile extensions -out client.crt"#;
        run(Command::new("sh")
            .args(["-ec", script, "sh", subject])
            .arg(&authority)
            .current_dir(&holder.dir))
        .ok();
    };
    sign("/CN=a/OU=rackboot:admin/OU=Rackboot:Read-Only");
    holder.run("token rotate-key").fails_with(&["is read-only"]);
    sign("/CN=a/OU=rackboot:oprator");
    holder.run("machine list").fails_with(&[]);
    site.0.logged("there is no role called \"oprator\"");
    sign("/CN=a/OU=operator");
    let mut open = Grpc::with_certificates(&site.0, &holder.dir);
    open.ok("Generic/GenericPut", json!({"name": "x"}));

    let file = site.0.data.scratch("old.crt");
    fs::copy(holder.dir.join("client.crt"), &file).unwrap();
    run(site.command("cert revoke --file").arg(file)).ok();
    assert_has(
        &open.call("Groups/GroupList", json!({})).unwrap_err(),
        &["PERMISSION_DENIED", "revoked"],
    );
    sign("/CN=another-name");
    holder.run("machine list").fails_with(&["is revoked"]);
    run(site.command("cert revoke --file").arg(holder.dir.join("client.key")))
        .fails_with(&["not a PEM certificate"]);
}
