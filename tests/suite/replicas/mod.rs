//! Several servers on one PostgreSQL database.

mod agents;
mod bmcs;
mod boots;
mod connecting;
mod failover;
mod guest;
mod lost_writes;
mod moving;
mod outages;
mod sync;
mod versions;

use std::{fs, process::Command};

use nix::sys::signal::Signal;

use crate::support::{Data, PATIENCE, Postgres, Server, run, wait_for};

pub fn flag(url: &str) -> String {
    format!("--database={url}")
}

pub fn stop(mut server: Server) {
    server.signal(Signal::SIGTERM);
    assert!(server.wait().success());
}

/// Moves a data directory into a database, and returns a directory for a second replica.
pub fn share(data: &Data, url: &str) -> Data {
    if !data.path("state").exists() {
        stop(data.serve(&[]));
    }
    data.cli(&["database", "move", &flag(url)]).ok();
    beside(data)
}

/// What an operator copies to each further replica.
pub fn beside(first: &Data) -> Data {
    let other = Data::with(&[(
        "state/secret.key",
        &fs::read_to_string(first.path("state/secret.key")).unwrap(),
    )]);
    fs::create_dir_all(first.path("assets")).unwrap();
    run(Command::new("cp").arg("-r").args([first.path("assets"), other.path("")])).ok();
    other
}

pub fn two_replicas(data: Data, flags: &[&str]) -> Option<(Postgres, [Server; 2])> {
    let postgres = Postgres::new()?;
    let (other, database) = (share(&data, &postgres.url()), flag(&postgres.url()));
    Some((postgres, [data, other].map(|it| it.serve(&[&[&*database], flags].concat()))))
}

/// Puts a file of the catalog through a server. `name` is its path in a data directory.
pub fn put(server: &Server, name: &str, text: &str) {
    let (dir, name) = name.split_once('/').unwrap();
    let file = server.data.scratch(name);
    fs::write(&file, text).unwrap();
    server.cli(&[dir.trim_end_matches('s'), "put", file.to_str().unwrap()]).ok();
}

fn until(what: &str, mut is_so: impl FnMut() -> bool) {
    wait_for(what, PATIENCE, || is_so().then_some(()));
}

/// Waits until a replica's directory holds all that the database does.
fn until_saved(db: &Postgres, data: &Data) {
    let revision: i64 = db.sql("SELECT revision FROM rackboot_schema").parse().unwrap();
    until("the replica's copy", || {
        let copy = rusqlite::Connection::open(data.path("state/last-known.db")).unwrap();
        let sql = "SELECT value FROM settings WHERE name = 'revision'";
        copy.query_row(sql, [], |row| row.get(0))
            .is_ok_and(|saved| i64::from_be_bytes(saved) >= revision)
    });
}
