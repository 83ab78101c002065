//! Sealed secrets. Nothing here can open one.

use super::{ChangeNotification, Result, Tx, tx::Row};
use crate::model::Timestamp;

/// No machine's name can start with it.
const ID_MARK: char = '#';

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Owner {
    /// By its id.
    Machine(i64),
    /// The machine with this id, for the password of its BMC.
    Bmc(i64),
    Group(String),
    /// Schema 1 stored a machine's secrets under its name. A server gives them the id of the
    /// hardware that the name is pinned to.
    Named {
        name: String,
        is_bmc: bool,
    },
}

impl Owner {
    pub(super) fn columns(&self) -> [String; 2] {
        let scope = |is_bmc| if is_bmc { "bmc" } else { "machine" }.to_owned();
        match self {
            Self::Machine(id) => [scope(false), format!("{ID_MARK}{id}")],
            Self::Bmc(id) => [scope(true), format!("{ID_MARK}{id}")],
            Self::Group(name) => ["group".into(), name.clone()],
            Self::Named { name, is_bmc } => [scope(*is_bmc), name.clone()],
        }
    }

    fn from_columns(scope: &str, owner: String) -> Self {
        match (scope, owner.strip_prefix(ID_MARK).and_then(|id| id.parse().ok())) {
            ("group", _) => Self::Group(owner),
            ("bmc", Some(id)) => Self::Bmc(id),
            (_, Some(id)) => Self::Machine(id),
            (_, None) => Self::Named { name: owner, is_bmc: scope == "bmc" },
        }
    }
}

#[derive(Clone)]
pub struct StoredSecret {
    pub owner: Owner,
    pub name: String,
    pub sealed: Vec<u8>,
    /// The unit to restart when it changes, or empty. For a BMC's password, where it may be sent.
    pub restart: String,
    pub changed: Timestamp,
}

impl StoredSecret {
    /// What binds a sealed value to its row.
    pub fn place(&self) -> String {
        let [scope, owner] = self.owner.columns();
        [&*scope, &owner, &self.name].join("\0")
    }
}

fn secret(row: &Row<'_>) -> Result<StoredSecret> {
    Ok(StoredSecret {
        owner: Owner::from_columns(&row.get::<String>(0)?, row.get(1)?),
        name: row.get(2)?,
        sealed: row.get(3)?,
        restart: row.get(4)?,
        changed: Timestamp(row.get(5)?),
    })
}

impl Tx<'_> {
    pub fn secrets_of(&self, owner: &Owner) -> Result<Vec<StoredSecret>> {
        self.rows("SELECT * FROM secrets WHERE scope = ? AND owner = ?", owner.columns(), secret)
    }

    pub fn secrets(&self) -> Result<Vec<StoredSecret>> {
        self.rows("SELECT * FROM secrets ORDER BY scope, owner, name", (), secret)
    }

    pub fn groups_with_secrets(&self) -> Result<Vec<String>> {
        self.rows("SELECT DISTINCT owner FROM secrets WHERE scope = 'group'", (), |row| row.get(0))
    }

    /// Those that schema 1 stored under a machine's name.
    pub fn named_secrets(&self) -> Result<Vec<StoredSecret>> {
        let sql =
            "SELECT * FROM secrets WHERE scope != 'group' AND owner NOT LIKE '#%' ORDER BY changed";
        self.rows(sql, (), secret)
    }

    pub(super) fn any_secret(&self) -> Result<Option<StoredSecret>> {
        self.row("SELECT * FROM secrets LIMIT 1", (), secret)
    }

    /// The BMC passwords that an earlier release stored with no destination.
    pub fn unbound_passwords(&self) -> Result<Vec<StoredSecret>> {
        self.rows("SELECT * FROM secrets WHERE scope = 'bmc' AND restart = ''", (), secret)
    }

    /// Replicas keep those for an outage.
    fn announce_password(&self, owner: &Owner) {
        if let Owner::Bmc(id) = owner {
            self.announce(ChangeNotification::Machine(*id));
        }
    }

    pub fn put_secret(&self, secret: &StoredSecret) -> Result<()> {
        let sql = "INSERT INTO secrets VALUES (?1, ?2, ?3, ?4, ?5, ?6) \
                   ON CONFLICT (scope, owner, name) DO UPDATE SET sealed = ?4, restart = ?5, changed = ?6";
        let StoredSecret { owner, name, sealed, restart, changed } = secret;
        self.announce_password(owner);
        let [scope, owner] = owner.columns();
        self.execute(sql, (scope, owner, name, sealed, restart, changed.0)).map(drop)
    }

    /// With no name, all of the owner's. Returns how many there were.
    pub fn delete_secrets(&self, owner: &Owner, name: Option<&str>) -> Result<usize> {
        let sql = "DELETE FROM secrets WHERE scope = ? AND owner = ? AND name = coalesce(?, name)";
        self.announce_password(owner);
        let [scope, owner] = owner.columns();
        self.execute(sql, (scope, owner, name))
    }
}
