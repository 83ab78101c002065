//! What a resource must do. Planning, timeouts and interruption are the same for all.

use std::time::Duration;

use anyhow::Result;
use serde_json::Value;

use crate::{
    api::Call,
    schema::{Field, Kind, Role},
};

#[tonic::async_trait]
pub trait Resource: Sync {
    /// Without `id` and `timeouts`, which every resource has.
    fn fields(&self) -> Vec<Field>;

    /// Checks that span several attributes. Any of them may be unknown.
    fn validate(&self, _config: &Value) -> Result<()> {
        Ok(())
    }

    /// A plan's warning about a change to one that exists, or its refusal.
    fn caution(&self, _before: &Value, _after: &Value) -> Result<Option<String>> {
        Ok(None)
    }

    /// It is known in the plan, since an unknown one would have whatever refers to it replaced.
    fn id(&self, object: &Value) -> Value {
        object["name"].clone()
    }

    /// How long a change may take, unless `timeouts` says.
    fn patience(&self) -> Duration {
        QUICK
    }

    /// How much longer the server may take to give its own account of a timeout.
    fn slack(&self) -> Duration {
        Duration::ZERO
    }

    /// The state from which `read` can find an object.
    fn import(&self, id: &str) -> Result<Value>;

    /// `None` if the server says that it is gone.
    async fn read(&self, call: &Call, state: &Value) -> Result<Option<Value>>;

    /// Creates it if `before` is null, and returns what it computed. It must be safe to repeat.
    async fn put(&self, call: &Call, before: &Value, after: &Value) -> Result<Value>;

    async fn delete(&self, call: &Call, state: &Value) -> Result<()>;
}

pub const QUICK: Duration = Duration::from_secs(120);
/// For what waits on a machine.
pub const SLOW: Duration = Duration::from_secs(1800);

pub fn all_fields(resource: &dyn Resource) -> Vec<Field> {
    let limit = |name| Role::Optional.field(name, Kind::Span, "Such as 90s or 20m.");
    let limits = Kind::Block(["create", "read", "update", "delete"].map(limit).into());
    let common = [
        Role::Fixed.field("id", Kind::Text, "What it is imported by."),
        Role::Optional.field("timeouts", limits, ""),
    ];
    resource.fields().into_iter().chain(common).collect()
}
