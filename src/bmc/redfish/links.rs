//! Following links to resources that a service may lack.

use serde_json::Value;

use super::{
    client::Client,
    json::{link, list},
};
use crate::bmc::Cause;

/// A server has no more of any part, and a broken service could list any number.
const MOST_MEMBERS: usize = 128;

impl Client {
    /// Null if there is no link, or nothing behind it.
    pub async fn follow(&self, reference: &Value) -> Result<Value, Cause> {
        let Some(path) = link(reference) else { return Ok(Value::Null) };
        match self.get(path).await {
            Err(Cause::Rejected(_)) => Ok(Value::Null),
            outcome => outcome.map(|response| response.body),
        }
    }

    pub async fn follow_all(&self, references: &Value) -> Result<Vec<Value>, Cause> {
        let mut all = Vec::new();
        for reference in list(references).iter().take(MOST_MEMBERS) {
            all.push(self.follow(reference).await?);
        }
        Ok(all)
    }

    /// Those of the collection that a link leads to.
    pub async fn members(&self, collection: &Value) -> Result<Vec<Value>, Cause> {
        self.follow_all(&self.follow(collection).await?["Members"]).await
    }
}
