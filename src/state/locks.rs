//! Named locks that hold across replicas, and end with their holder.

use std::{collections::HashSet, sync::Arc};

use parking_lot::Mutex;

use super::{Database, Result, postgres::AdvisoryLock};

/// PostgreSQL grants a session the same lock again, so this server's own are kept here too.
#[derive(Clone, Default)]
pub(super) struct Locks(Arc<Mutex<HashSet<String>>>);

pub struct Lock {
    name: String,
    locks: Locks,
    shared: Option<AdvisoryLock>,
}

impl Locks {
    pub async fn try_lock(&self, name: String, shared: Option<&Database>) -> Result<Option<Lock>> {
        if !self.0.lock().insert(name.clone()) {
            return Ok(None);
        }
        let mut lock = Lock { name, locks: self.clone(), shared: None };
        let Some(database) = shared else { return Ok(Some(lock)) };
        lock.shared = database.try_lock(&lock.name).await?;
        Ok(lock.shared.is_some().then_some(lock))
    }
}

impl Lock {
    /// It is lost with the connection to the database, and another replica may then take it.
    pub fn is_held(&self) -> bool {
        self.shared.as_ref().is_none_or(AdvisoryLock::is_held)
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        self.locks.0.lock().remove(&self.name);
    }
}
