//! What the last release of schema 1 stored. `tests/data/state/README.md` says what it holds.

use std::{collections::BTreeSet, fs, path::PathBuf, process::Command};

use regex_lite::Regex;

use crate::{
    identity::Node,
    replicas::flag,
    support::{Data, Postgres, run},
};

const DIR: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/state/v1-under-way");
/// The agents' configs name this address.
const FLAGS: [&str; 2] = ["--address=127.0.0.1:8080", "--token-lifetime=4000000000"];

pub fn read(name: &str) -> String {
    fs::read_to_string(format!("{DIR}/{name}")).unwrap()
}

/// node01's disk, in the boot that it was in before the upgrade.
pub fn installed_node() -> Node {
    let node = Node::new();
    ["agent.json", "key.pem", "boot_id"].iter().for_each(|name| node.write(name, read(name)));
    node
}

/// An installation that has not been opened by this version.
pub struct Released {
    pub data: Data,
    pub postgres: Option<Postgres>,
}

impl Released {
    pub fn embedded() -> Self {
        let released = Self { data: unpack(), postgres: None };
        released.shift_to_the_present();
        released
    }

    pub fn on_postgres() -> Option<Self> {
        let (data, postgres) = (unpack(), Postgres::new()?);
        fs::remove_file(data.path("state/rackboot.db")).unwrap();
        postgres.sql(&format!("SET ROLE rackboot; {}", read("postgres.sql")));
        let released = Self { data, postgres: Some(postgres) };
        released.shift_to_the_present();
        Some(released)
    }

    pub fn flags(&self) -> Vec<String> {
        let database = self.postgres.iter().map(|postgres| flag(&postgres.url()));
        FLAGS.map(String::from).into_iter().chain(database).collect()
    }

    /// The first column of each row, a line each.
    pub fn sql(&self, sql: &str) -> String {
        match &self.postgres {
            Some(postgres) => postgres.sql(sql),
            None => sqlite(self.data.path("state/rackboot.db"), sql),
        }
    }

    /// An arming lapses after an hour and an install after six, so the last event is made recent.
    fn shift_to_the_present(&self) {
        let last: i64 = self.sql("SELECT CAST(max(at) AS TEXT) FROM events").parse().unwrap();
        let shift = jiff::Timestamp::now().as_millisecond() - 1000 - last;
        self.sql(&format!("UPDATE events SET at = at + {shift}"));
        let time = Regex::new(r#"":(\d{13})\b"#).unwrap();
        for table in ["machines", "boots"] {
            let records = self.sql(&format!("SELECT record FROM {table}"));
            let times = time.captures_iter(&records).map(|found| found[1].parse().unwrap());
            // The space keeps a new value from being taken for an old one.
            let shifted = BTreeSet::<i64>::from_iter(times)
                .into_iter()
                .fold(String::from("record"), |record, old| {
                    format!("replace({record}, ':{old}', ': {}')", old + shift)
                });
            self.sql(&format!("UPDATE {table} SET record = {shifted}"));
        }
    }

    /// Its backup, with the times as they are now.
    pub fn backup(&self) -> PathBuf {
        let (members, file) = (self.data.scratch("members"), self.data.scratch("backup.tar.gz"));
        fs::copy(self.data.path("state/rackboot.db"), members.join("state/rackboot.db")).unwrap();
        let names = run(Command::new("tar").arg("-tf").arg(format!("{DIR}/backup.tar.gz"))).ok();
        run(Command::new("tar").current_dir(members).arg("-czf").arg(&file).args(names.lines()))
            .ok();
        file
    }
}

pub fn sqlite(file: PathBuf, sql: &str) -> String {
    let database = rusqlite::Connection::open(file).unwrap();
    let mut statement = database.prepare(sql).unwrap();
    let rows = statement.query_map([], |row| row.get::<_, String>(0)).unwrap();
    Vec::from_iter(rows.map(Result::unwrap)).join("\n")
}

/// A data directory made of the backup's members. `restore` would migrate them.
fn unpack() -> Data {
    let data = Data::with(&[("assets/installer", "kernel")]);
    let script = r#"mkdir ../members && tar -xf "$0" --no-same-owner -C ../members &&
        cp -r ../members/catalog/* ../members/state . && chmod 700 state"#;
    let mut command = Command::new("sh");
    run(command.current_dir(data.path("")).args(["-c", script, &format!("{DIR}/backup.tar.gz")]))
        .ok();
    data
}
