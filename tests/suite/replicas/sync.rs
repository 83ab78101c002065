//! `database sync`.

use std::os::unix::fs::symlink;

use serde_json::json;

use super::*;
use crate::{
    bmc::board::Board,
    server::{data, ticket},
    support::{assert_has, have},
};

fn commit(repository: &Data) {
    for args in
        ["init -q", "add -A", "-c user.name=test -c user.email=test@example.com commit -qm change"]
    {
        let mut git = Command::new("git");
        run(git
            .current_dir(repository.scratch(""))
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .args(args.split(' ')))
        .ok();
    }
}

#[test]
fn a_commit_is_loaded_whole_or_not_at_all_and_the_apis_own_entries_stay() {
    let (true, Some(db), repository) = (have(&["git"]), Postgres::new(), data()) else { return };
    let (database, source, host) = (flag(&db.url()), repository.scratch(""), Data::with(&[]));
    let sync = |more: &[&str]| {
        host.cli(&[&["database", "sync", source.to_str().unwrap(), &database], more].concat())
    };
    commit(&repository);
    sync(&[]).fails_with(&["no catalog", "--dir"]);
    sync(&["--dir=data", "--ref=absent"]).fails_with(&["cannot fetch \"absent\""]);
    assert_has(&sync(&["--dir=data", "--dry-run"]).ok(), &["add groups/workers"]);
    assert_eq!(db.sql("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'"), "0");
    let first = sync(&["--dir=data", "--json"]).json();
    assert_eq!(first["added"].as_array().unwrap().len(), 5);
    let server = host.serve(&[&database]);
    ticket(&server);
    put(&server, "groups/api.yaml", "profile: live\nselector: {from: api}\n");

    repository.write(
        "groups/workers.yaml",
        "profile: live\nselector: {role: worker}\nmetadata: {v: two}\n",
    );
    repository.write("groups/typo.yaml", "profile: absent\nselector: {a: b}\n");
    commit(&repository);
    sync(&["--dir=data"]).fails_with(&["nothing was changed", "\"absent\""]);
    fs::remove_file(repository.path("groups/typo.yaml")).unwrap();
    symlink(host.path("state/secret.key"), repository.path("generic/leak")).unwrap();
    commit(&repository);
    sync(&["--dir=data"]).fails_with(&["generic/leak is a link out of the repository"]);

    for gone in ["generic/leak", "machines/node1.yaml"] {
        fs::remove_file(repository.path(gone)).unwrap();
    }
    commit(&repository);
    repository.write("groups/uncommitted.yaml", "selector: {}\n");
    let lines = ["change groups/workers", "delete machines/node1"];
    assert_has(&sync(&["--dir=data", "--dry-run"]).ok(), &lines);
    assert!(!server.cli(&["group", "show", "workers"]).ok().contains("two"));
    assert_has(&sync(&["--dir=data"]).ok(), &lines);
    until("the change", || server.get("/metadata?role=worker").ok().contains("V=two"));
    assert_eq!(
        ["mac=52:54:00:00:00:01", "from=api"].map(|it| server.get(&format!("/ipxe?{it}")).status),
        [404, 400]
    );
    assert_eq!(sync(&["--dir=data", "--json"]).json()["changed"], json!([]));
    assert_has(&server.cli(&["audit"]).ok(), &["from commit", "delete machines/node1"]);

    let back = sync(&["--dir=data", "--json", "--ref", first["commit"].as_str().unwrap()]).json();
    assert_eq!(back["added"], json!(["machines/node1"]));
}

#[test]
fn the_database_holds_no_catalog_that_a_directory_could_not() {
    let Some(db) = Postgres::new() else { return };
    let server = Data::with(&[("file", "text")]).serve(&[&flag(&db.url())]);
    let file = server.data.path("file");
    let put = |name| {
        server.cli(&["template", "put", file.to_str().unwrap(), &format!("--name=generic/{name}")])
    };
    for name in ["a", "b/c/d", "b/c0", "b/c.d", "a"] {
        put(name).ok();
    }
    for name in ["a/b", "a/b/c", "b", "b/c"] {
        put(name).fails_with(&["in the way"]);
    }

    server.data.write("p.yaml", "boot: {kernel: k}\n");
    let file = server.data.path("p.yaml");
    let put = |name| server.cli(&["profile", "put", file.to_str().unwrap(), "--name", name]);
    for name in ["os", "os/install", "os"] {
        put(name).ok();
    }
    put("os.yaml/install").fails_with(&["in the way"]);
}

#[test]
fn a_stray_file_or_a_shared_bmc_stays_out_of_the_database() {
    let (true, Some(db), repository) = (have(&["git"]), Postgres::new(), data()) else { return };
    let (database, source, host) = (flag(&db.url()), repository.scratch(""), data());
    let sync = || {
        commit(&repository);
        host.cli(&["database", "sync", source.to_str().unwrap(), &database, "--dir=data"])
    };
    let group = "profile: live\nselector: {a: b}\n";
    stop(host.serve(&[]));
    host.write("groups/moved.yaml.txt", group);
    host.cli(&["database", "move", &database]).fails_with(&["moved.yaml.txt is not loaded"]);
    fs::rename(host.path("groups/moved.yaml.txt"), host.path("groups/moved.YAML")).unwrap();
    host.cli(&["database", "move", &database]).ok();
    assert_has(&db.sql("SELECT path FROM catalog"), &["groups/moved.YAML"]);

    let machine = |number: u8, address: &str| {
        format!("macs: ['02:00:00:00:09:0{number}']\nbmc: {{address: '{address}', username: a}}")
    };
    repository.write("machines/a.Yml", machine(1, "ipmi://localhost"));
    repository.write("machines/b.yaml", machine(2, "redfish://LOCALHOST"));
    sync().fails_with(&["nothing was changed", "declares too"]);
    fs::rename(repository.path("machines/b.yaml"), repository.path("machines/b.txt")).unwrap();
    sync().fails_with(&["nothing was changed", "machines/b.txt is not loaded"]);
    fs::remove_file(repository.path("machines/b.txt")).unwrap();
    sync().ok();

    let server = host.serve(&[&database]);
    let add = "machine add b --mac=02:00:00:00:09:02 --bmc=localhost --bmc-username=a";
    server.cli(&Vec::from_iter(add.split(' '))).fails_with(&["machine \"a\" declares too"]);
}

#[test]
fn a_directory_that_differs_is_reported_and_the_first_sync_leaves_no_stale_group() {
    let (true, Some(db), host) = (have(&["git"]), Postgres::new(), data()) else { return };
    let (database, repository) = (flag(&db.url()), data());
    host.write("groups/stale.yaml", "profile: live\nselector: {a: b}\n");
    let server = host.serve(&[]);
    put(&server, "groups/api.yaml", "profile: live\nselector: {from: api}\n");
    host.write("groups/stale.yaml", "profile: live\nselector: {edited: by-hand}\n");
    crate::identity::until("the edit", || server.cli(&["audit"]).ok().contains("groups/stale"));
    stop(server);
    share(&host, &db.url());
    let server = host.serve(&[&database]);
    assert!(!server.cli(&["check"]).ok().contains("differs"));

    fs::remove_file(host.path("groups/stale.yaml")).unwrap();
    let edited = "profile: live\nselector: {role: worker}\nmetadata: {v: two}\n";
    [&host, &repository].iter().for_each(|dir| dir.write("groups/workers.yaml", edited));
    let words = ["differs from the database in groups/stale, groups/workers", "database sync"];
    assert_has(&server.logged("differs from the database"), &words[1..]);
    for command in ["check", "doctor"] {
        assert_has(&server.cli(&[command]).stdout, &words);
    }

    commit(&repository);
    let source = repository.scratch("").display().to_string();
    let report = host.cli(&["database", "sync", &source, &database, "--dir=data", "--json"]).json();
    assert_eq!(report["deleted"], json!(["groups/stale"]));
    assert!(!server.cli(&["check"]).ok().contains("differs"));
}

#[test]
fn a_password_in_a_machines_file_reaches_the_database_only_sealed() {
    let (true, Some(db), host) = (have(&["git"]), Postgres::new(), data()) else { return };
    let (database, repository, board) = (flag(&db.url()), data(), Board::start());
    let declare = |dir: &Data, password: &str| {
        let bmc = board.peer.config(json!({"password": password}));
        dir.write("machines/m.yaml", format!("macs: ['02:00:00:00:00:01']\nbmc: {bmc}\n"));
    };
    let in_the_clear =
        || db.sql("SELECT count(*) FROM catalog WHERE position('password' IN contents) > 0");
    declare(&host, board.peer.password);
    share(&host, &db.url());
    let server = host.serve(&[&database]);
    server.cli(&["power", "status", "m"]).ok();
    assert!(!server.cli(&["check"]).ok().contains("differs"));
    assert_eq!(in_the_clear(), "0");

    let source = repository.scratch("").display().to_string();
    let sync = |on: &Data| on.cli(&["database", "sync", &source, &database, "--dir=data"]);
    declare(&repository, "another");
    commit(&repository);
    sync(&Data::with(&[])).fails_with(&[
        "nothing was changed",
        "BMC password",
        "--secret-key-file",
    ]);
    sync(&Data::with(&[("state/secret.key", "not the replicas' key")]))
        .fails_with(&["is not the replicas'"]);
    server.cli(&["power", "status", "m"]).ok();
    sync(&host).ok();
    server.cli(&["power", "status", "m"]).fails_with(&["password"]);
    assert_eq!(in_the_clear(), "0");
}
