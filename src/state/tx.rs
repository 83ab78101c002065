//! A transaction on either engine.
//!
//! Statements are written once, in what SQLite and PostgreSQL have in common, with SQLite's `?`.

use std::cell::RefCell;

use rusqlite::{
    params_from_iter,
    types::{FromSql, Value},
};

use super::deferred::Deferred;
use super::{ChangeNotification, Result, StateError, memo::Memo, params::Params, postgres};
use crate::token::SealingKey;

#[derive(Clone, Copy)]
pub(super) enum Db<'a> {
    Embedded(&'a rusqlite::Connection),
    Shared(&'a postgres::Connection),
}

/// A consistent view of the database, inside a transaction.
pub struct Tx<'a> {
    pub(super) db: Db<'a>,
    /// What replicas hear once it commits.
    pub(super) notifications: RefCell<Vec<ChangeNotification>>,
    pub(super) memo: Option<&'a Memo>,
    /// The secret key of an embedded database.
    pub(super) key: Option<&'a SealingKey>,
    /// What a read must see as if it were stored.
    pub(super) deferred: Option<&'a Deferred>,
}

pub(super) enum Row<'a> {
    Embedded(&'a rusqlite::Row<'a>),
    Shared(&'a [Value]),
}

impl Row<'_> {
    pub fn width(&self) -> usize {
        match self {
            Self::Embedded(row) => row.as_ref().column_count(),
            Self::Shared(values) => values.len(),
        }
    }

    pub fn get<T: FromSql>(&self, column: usize) -> Result<T> {
        match self {
            Self::Embedded(row) => Ok(row.get(column)?),
            Self::Shared(values) => {
                let value = values.get(column).and_then(|it| T::column_result(it.into()).ok());
                value.ok_or_else(|| StateError::Refused(format!("column {column} is damaged")))
            }
        }
    }
}

impl<'a> Tx<'a> {
    pub(super) fn new(db: Db<'a>) -> Self {
        Self { db, notifications: RefCell::default(), memo: None, key: None, deferred: None }
    }

    /// The same transaction, able to seal and unseal. PostgreSQL's connections have their key.
    pub(super) fn with_key<T>(
        &self,
        key: Option<&SealingKey>,
        work: impl FnOnce(&Tx<'_>) -> T,
    ) -> T {
        match self.db {
            Db::Embedded(_) => work(&Tx { memo: self.memo, key, ..Tx::new(self.db) }),
            Db::Shared(_) => work(self),
        }
    }

    /// The same transaction, for reading only.
    pub(super) fn view<'b>(
        &'b self,
        key: Option<&'b SealingKey>,
        deferred: &'b Deferred,
    ) -> Tx<'b> {
        Tx { memo: self.memo, key, deferred: Some(deferred), ..Tx::new(self.db) }
    }

    pub(super) fn is_shared(&self) -> bool {
        matches!(self.db, Db::Shared(_))
    }

    pub(super) fn announce(&self, notification: ChangeNotification) {
        if self.is_shared() {
            self.notifications.borrow_mut().push(notification);
        }
    }

    /// Returns how many rows changed.
    pub(super) fn execute(&self, sql: &str, params: impl Params) -> Result<usize> {
        params.with(|params| match self.db {
            Db::Embedded(db) => Ok(db.prepare_cached(sql)?.execute(params_from_iter(params))?),
            Db::Shared(db) => db.execute_each(sql, &[postgres::bind(params)]),
        })
    }

    /// The same for each of `all`, which PostgreSQL is sent without waiting between them.
    pub(super) fn execute_each(
        &self,
        sql: &str,
        all: impl IntoIterator<Item = impl Params>,
    ) -> Result<usize> {
        let all = all.into_iter();
        match self.db {
            Db::Embedded(db) => {
                let mut statement = db.prepare_cached(sql)?;
                all.map(|params| {
                    Ok(params.with(|params| statement.execute(params_from_iter(params)))?)
                })
                .sum()
            }
            Db::Shared(db) => {
                let all = all.map(|params| params.with(postgres::bind));
                db.execute_each(sql, &all.collect::<Vec<_>>())
            }
        }
    }

    pub(super) fn row<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.rows(sql, params, read)?.into_iter().next())
    }

    pub(super) fn rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        mut read: impl FnMut(&Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        params.with(|params| match self.db {
            Db::Embedded(db) => {
                let mut statement = db.prepare_cached(sql)?;
                statement
                    .query_and_then(params_from_iter(params), |row| read(&Row::Embedded(row)))?
                    .collect()
            }
            Db::Shared(db) => {
                let rows = db.query(sql, &postgres::bind(params))?;
                rows.iter().map(|values| read(&Row::Shared(values))).collect()
            }
        })
    }

    /// Runs `work`, and undoes what it wrote unless it returns `true`.
    pub(super) fn attempt(&self, work: impl FnOnce() -> bool) -> Result<()> {
        let announced = self.notifications.borrow().len();
        self.execute("SAVEPOINT job", ())?;
        if !work() {
            self.notifications.borrow_mut().truncate(announced);
            self.execute("ROLLBACK TO job", ())?;
        }
        // A full disk can roll the whole transaction back. Then this fails.
        self.execute("RELEASE job", ()).map(drop)
    }
}
