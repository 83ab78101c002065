//! Telling the other replicas what is in no table.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::FutureExt;
use serde::Serialize;
use tokio::time::sleep;

use crate::{
    bmc::{Arbiter, Cause, Hold},
    state::{State, Store},
};

/// The others, if the database is shared.
#[derive(Clone)]
pub struct Replicas(Option<Store>);

impl Replicas {
    pub fn of(state: &State) -> Self {
        Self(state.store().ok().filter(|store| store.shared().is_some()).cloned())
    }

    pub fn exist(&self) -> bool {
        self.0.is_some()
    }

    /// `topic` names the variant of the follower's `ReplicaMessage`.
    pub fn say<T: Serialize>(&self, topic: &str, message: impl FnOnce() -> T) {
        if let Some(database) = self.0.as_ref().and_then(Store::shared)
            && let Ok(text) = serde_json::to_string(&BTreeMap::from([(topic, message())]))
        {
            database.say(&text);
        }
    }

    /// Gives each BMC to one replica at a time.
    pub fn arbiter(&self) -> Option<Arbiter> {
        let store = self.0.clone()?;
        let claim = async |store: Store, bmc: String| loop {
            match store.try_lock(format!("bmc/{bmc}")).await {
                Ok(Some(lock)) => return Ok(Box::new(move || lock.is_held()) as Hold),
                Ok(None) => sleep(CLAIM_AGAIN).await,
                Err(error) => return Err(Cause::Other(error.to_string())),
            }
        };
        Some(Arc::new(move |bmc| claim(store.clone(), bmc).boxed()))
    }
}

/// Between two tries for a BMC that another replica has.
const CLAIM_AGAIN: Duration = Duration::from_millis(50);
