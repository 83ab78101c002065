//! `machine set` and `label`.

use std::{
    fs::File,
    os::unix::fs::{MetadataExt, PermissionsExt, chown},
    thread,
};

use serde_json::json;

use super::*;
use crate::{
    bmc::{board::Board, site::Site},
    operations::Holder,
    support::{assert_has, grpc::RPC, run},
};

#[test]
fn only_what_is_named_changes_and_a_file_keeps_its_comments() {
    let server = rack().serve(&[]);
    let words = "machine label n* role=control row=b --remove rack";
    let shown = "change n1\n  group: workers -> controllers\n  labels.rack: 7 -> (none)\n  labels.role: worker -> control\n  labels.row: (none) -> b\n";
    assert_has(&cli(&server, &format!("{words} --dry-run")).ok(), &[shown, "would change n2"]);
    assert_eq!(file(&server.data, "n1.yaml"), N1);
    assert_has(&cli(&server, words).ok(), &["2 changed, 0 unchanged"]);
    assert_eq!(cli(&server, words).ok(), "0 changed, 2 unchanged\n");
    let (top, bottom) = (N1.split_once("labels:").unwrap().0, N1.split_once("S001X").unwrap().1);
    let labels = r#"labels: {"role": "control", "row": "b", "serial number": "S001X"}"#;
    assert_eq!(file(&server.data, "n1.yaml"), format!("{top}# until March\n{labels}{bottom}"));

    let mut want = server.machine("n1")["machine"].take();
    let flags =
        "--add-mac 020000000009 --remove-mac 020000000101 --unset ip --bmc-option boot_mode=uefi";
    let said = cli(&server, &format!("machine set n1 {flags} --disk serial=D1")).ok();
    assert!(!said.contains("in-the-file") && said.contains("  ip: 192.0.2.11 -> (none)"), "{said}");
    (want["ip"], want["disk"]) = ("".into(), "serial=D1".into());
    (want["macs"][1], want["bmc"]["options"]["boot_mode"]) =
        ("02:00:00:00:00:09".into(), "uefi".into());
    assert_eq!(server.machine("n1")["machine"], want);
    assert_has(
        &file(&server.data, "n1.yaml"),
        &["# Top of rack 7", "# by the door", "in-the-file"],
    );

    let swapped = cli(&server, "machine set c1 --mac 02:00:00:00:00:33");
    assert_has(&swapped.stderr, &["rackboot machine approve c1 --same-machine"]);
    let replaced = cli(&server, "machine add n2 --replace --mac 02:00:00:00:00:02");
    assert_has(&replaced.stderr, &["dropped ip6 \"2001:db8::2\", labels {"]);
}

#[test]
fn a_file_keeps_its_owner_and_mode_and_a_new_one_gets_its_directorys_owner() {
    let data = rack();
    fs::set_permissions(data.path("machines/n1.yaml"), PermissionsExt::from_mode(0o664)).unwrap();
    // Only root can give a file away, and any other user's stay its own.
    for (path, user) in [("machines/n1.yaml", 1234), ("machines", 65534)] {
        drop(chown(data.path(path), Some(user), Some(user)));
    }
    let of = |path| fs::metadata(data.path(path)).map(|it| (it.uid(), it.gid(), it.mode() & 0o777));
    let (file, (user, group, _)) = (of("machines/n1.yaml").unwrap(), of("machines").unwrap());
    data.cli(&["machine", "label", "n1", "a=b"]).ok();
    data.cli(&["machine", "add", "new", "--mac", "020000000077"]).ok();
    assert_eq!(of("machines/n1.yaml").unwrap(), file);
    assert_eq!(of("machines/new.json").unwrap(), (user, group, 0o600));
}

#[test]
fn one_fault_changes_no_machine() {
    let server = rack().serve(&[]);
    let files = || ["n1.yaml", "n2.json", "c1.yaml"].map(|name| file(&server.data, name));
    let before = files();
    fs::set_permissions(server.data.path("machines/c1.yaml"), PermissionsExt::from_mode(0o444))
        .unwrap();
    for (words, cause) in [
        ("label n1 c1 a=b", "machines/c1.yaml is read-only"),
        ("label n1 n9 a=b", "no machine is named \"n9\""),
        ("label n1 02:00:00:00:00:99 a=b", "is not declared"),
        ("label n1 mac=x", "cannot be a label"),
        ("label n1 rack!=7", "select with --selector"),
        ("label n1 --remove rack=7", "only a key"),
        ("label a=b", "names or a selector"),
        ("set n* --ip 192.0.2.50", "has the address 192.0.2.50 too"),
        ("set n2 --add-mac 02:00:00:00:02:01", "the BMC of machine \"n1\""),
        ("set n2 --remove-mac 02:00:00:00:00:02", "no MAC left"),
        ("set n1 --ip=", "--unset"),
        ("set n1 --ip 300.1.1.1", "not an IPv4 address"),
        ("set n1 --unset rack", "labels.KEY"),
        ("set n1 --bmc 127.0.0.2", "is not sent to a new address"),
        ("set n1 --bmc-password-stdin", "held no password"),
        ("set n* --bmc-username a", "machine \"n2\": it has no BMC"),
        ("set n1 --metadata disk=/dev/sdb", "give it as the machine's `disk`"),
    ] {
        cli(&server, &format!("machine {words}")).fails_with(&[cause]);
    }
    assert_eq!(files(), before);
}

#[test]
fn a_password_is_mended_alone_and_only_by_an_admin() {
    let board = Board::start();
    let site = Site(Site::data([board.peer.config(json!({"password": "mistyped"}))]).serve(&[RPC]));
    site.run("power status node01").fails_with(&["password"]);
    let typed = site.0.data.scratch("password");
    fs::write(&typed, format!("{}\n", board.peer.password)).unwrap();
    let set = |who: &Holder| {
        run(who
            .command("machine set node01 --bmc-password-stdin")
            .stdin(File::open(&typed).unwrap()))
    };
    set(&Holder::issue(&site, "night", "operator")).fails_with(&["admin"]);
    let admin = Holder::issue(&site, "day", "admin");
    assert_has(&set(&admin).ok(), &["  bmc.password: (hidden) -> (hidden)\n"]);
    assert_eq!(set(&admin).ok(), "0 changed, 1 unchanged\n");
    admin.run("machine label node01 a=b").ok();
    site.run("power status node01").ok();
    let kept = fs::read_dir(site.0.data.path("machines")).unwrap().next().unwrap().unwrap().path();
    assert!(!fs::read_to_string(kept).unwrap().contains("password"));
    admin.run("machine set node01 --bmc 127.0.0.1:1").fails_with(&["is not sent to"]);
    assert_has(&site.run("audit").ok(), &["set --label a=b", "set --bmc"]);
    Holder::issue(&site, "guest", "read-only").run("machine list --state declared").ok();
}

/// Labels n1 from several commands at once. Returns the keys of those that succeeded.
fn label_at_once(servers: &[&Server]) -> Vec<String> {
    thread::scope(|scope| {
        let label = |at: usize| {
            let data = servers[at % servers.len()].data.clone();
            scope.spawn(move || (at, data.cli(&["machine", "label", "n1", &format!("k{at}=v")])))
        };
        let all = Vec::from_iter((0..6).map(label)).into_iter().map(|it| it.join().unwrap());
        all.filter(|(_, ran)| ran.code == Some(0)).map(|(at, _)| format!("k{at}")).collect()
    })
}

fn keys(server: &Server) -> Vec<String> {
    let labels = server.machine("n1")["machine"]["labels"].take();
    labels.as_object().unwrap().keys().filter(|key| key.starts_with('k')).cloned().collect()
}

#[test]
fn edits_at_the_same_time_lose_nothing() {
    let server = rack().serve(&[]);
    assert_eq!(label_at_once(&[&server]).len(), 6);
    assert_eq!(keys(&server).len(), 6);
}

mod replicas {
    use super::*;

    #[test]
    fn an_edit_that_another_replica_overtakes_is_refused_and_not_lost() {
        let Some((_db, [one, two])) = crate::replicas::two_replicas(rack(), &[]) else { return };
        let stored = label_at_once(&[&one, &two]);
        assert!(!stored.is_empty());
        // An edit reads the database first.
        cli(&one, "machine label n1 n2 last=edit").ok();
        assert_eq!(keys(&one), stored);
    }
}
