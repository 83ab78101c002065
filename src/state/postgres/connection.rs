//! One connection, with calls that block and have a deadline.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    error::Error,
    fmt::Write,
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytes::BytesMut;
use futures_util::future::try_join_all;
use rusqlite::types::{Value, ValueRef};
use tokio::{runtime::Handle, task::unconstrained, time::timeout};
use tokio_postgres::{
    Row, Statement,
    error::SqlState,
    types::{IsNull, ToSql, Type, to_sql_checked},
};

use super::{
    error::cause,
    link::{Epoch, Link, Session},
};
use crate::{
    state::{Result, StateError},
    token::SealingKey,
};

/// Statements that are sent without waiting between them.
const PIPELINE: usize = 256;

pub struct Connection {
    pub(super) session: Session,
    pub(super) epoch: Arc<Epoch>,
    pub(super) runtime: Handle,
    pub(super) patience: Duration,
    pub(super) statements: RefCell<HashMap<String, Statement>>,
    /// It must not be used again.
    pub(super) is_broken: Cell<bool>,
    pub(super) link: Arc<Link>,
    pub(super) key: Arc<OnceLock<Arc<SealingKey>>>,
}

impl Connection {
    pub fn replica(&self) -> i64 {
        self.link.id
    }

    pub fn key(&self) -> Option<&SealingKey> {
        self.key.get().map(Arc::as_ref)
    }

    pub(super) fn is_sound(&self) -> bool {
        !self.is_broken.get()
            && !self.epoch.ended.is_cancelled()
            && !self.session.client.is_closed()
    }

    fn wait<T>(
        &self,
        call: impl Future<Output = std::result::Result<T, tokio_postgres::Error>>,
    ) -> Result<T> {
        if self.is_broken.get() {
            return Err(StateError::Away("the connection ended".into()));
        }
        let call = {
            let _timers = self.runtime.enter();
            timeout(self.patience, self.epoch.ended.run_until_cancelled(call))
        };
        let why = match futures_executor::block_on(unconstrained(call)) {
            Ok(Some(Ok(value))) => return Ok(value),
            Ok(Some(Err(error))) if is_refusal(&error) => {
                return Err(StateError::Refused(cause(&error)));
            }
            Ok(Some(Err(error))) => cause(&error),
            Ok(None) => "the connection ended".into(),
            Err(_) => format!("no answer in {} s", self.patience.as_secs()),
        };
        self.is_broken.set(true);
        Err(StateError::Away(why))
    }

    fn prepare(&self, sql: &str) -> Result<Statement> {
        if let Some(statement) = self.statements.borrow().get(sql) {
            return Ok(statement.clone());
        }
        let statement = self.wait(self.session.client.prepare(&number_parameters(sql)))?;
        self.statements.borrow_mut().insert(sql.into(), statement.clone());
        Ok(statement)
    }

    /// Any number of statements, with no parameters.
    pub fn batch(&self, sql: &str) -> Result<()> {
        self.wait(self.session.client.batch_execute(sql))
    }

    pub fn execute_each(&self, sql: &str, all: &[Vec<Param>]) -> Result<usize> {
        let (statement, client) = (self.prepare(sql)?, &self.session.client);
        let run = |some: &[Vec<Param>]| {
            let calls = some.iter().map(|params| client.execute_raw(&statement, params));
            Ok(self.wait(try_join_all(calls))?.iter().sum::<u64>() as usize)
        };
        all.chunks(PIPELINE).map(run).sum()
    }

    pub fn query(&self, sql: &str, params: &[Param]) -> Result<Vec<Vec<Value>>> {
        let params: Vec<_> = params.iter().map(|it| it as _).collect();
        let rows = self.wait(self.session.client.query(&self.prepare(sql)?, &params))?;
        let rows = rows.iter().map(values).collect::<std::result::Result<_, _>>();
        rows.map_err(|error| StateError::Refused(cause(&error)))
    }
}

/// Whether the statement was at fault, and not the connection or the host.
fn is_refusal(error: &tokio_postgres::Error) -> bool {
    let passing = [
        SqlState::LOCK_NOT_AVAILABLE,
        SqlState::READ_ONLY_SQL_TRANSACTION,
        SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT,
    ];
    let is_connection = |code: &SqlState| ["08", "57"].iter().any(|it| code.code().starts_with(it));
    error.code().is_some_and(|code| !passing.contains(code) && !is_connection(code))
}

/// `?` and `?N` become `$N`. No statement has a question mark of another kind.
fn number_parameters(sql: &str) -> String {
    let mut parts = sql.split('?');
    let mut numbered = parts.next().unwrap_or_default().to_owned();
    for (number, part) in (1..).zip(parts) {
        let _ = match part.starts_with(|c: char| c.is_ascii_digit()) {
            true => write!(numbered, "${part}"),
            false => write!(numbered, "${number}{part}"),
        };
    }
    numbered
}

fn values(row: &Row) -> std::result::Result<Vec<Value>, tokio_postgres::Error> {
    let value = |(at, column): (usize, &tokio_postgres::Column)| {
        Ok(match *column.type_() {
            Type::INT8 => row.try_get::<_, Option<i64>>(at)?.into(),
            Type::INT4 => row.try_get::<_, Option<i32>>(at)?.into(),
            Type::BOOL => row.try_get::<_, Option<bool>>(at)?.into(),
            Type::BYTEA => row.try_get::<_, Option<Vec<u8>>>(at)?.into(),
            _ => row.try_get::<_, Option<String>>(at)?.into(),
        })
    };
    row.columns().iter().enumerate().map(value).collect()
}

/// A value that takes the type which PostgreSQL expects in its place.
#[derive(Debug)]
pub struct Param(Value);

pub fn bind(params: &[ValueRef<'_>]) -> Vec<Param> {
    let owned = |param: &ValueRef<'_>| match *param {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(it) => Value::Integer(it),
        ValueRef::Real(it) => Value::Real(it),
        // PostgreSQL's text cannot hold a NUL, and a request can.
        ValueRef::Text(it) => Value::Text(String::from_utf8_lossy(it).replace('\0', "\u{fffd}")),
        ValueRef::Blob(it) => Value::Blob(it.into()),
    };
    params.iter().map(owned).map(Param).collect()
}

impl ToSql for Param {
    fn to_sql(
        &self,
        wanted: &Type,
        out: &mut BytesMut,
    ) -> std::result::Result<IsNull, Box<dyn Error + Sync + Send>> {
        match &self.0 {
            Value::Null => Ok(IsNull::Yes),
            Value::Integer(it) if *wanted == Type::INT4 => i32::try_from(*it)?.to_sql(wanted, out),
            Value::Integer(it) => it.to_sql_checked(wanted, out),
            Value::Real(it) => it.to_sql_checked(wanted, out),
            Value::Text(it) => it.to_sql_checked(wanted, out),
            Value::Blob(it) => it.to_sql_checked(wanted, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}
