//! What a resource must do. Planning, timeouts and interruption are the same for all.

use std::time::Duration;

use anyhow::Result;
use serde_json::Value;

use crate::{
    api::Call,
    schema::{self, Field, Kind, Role},
    turns::Turn,
};

#[tonic::async_trait]
pub trait Resource: Sync {
    /// Without `id` and `timeouts`, which every resource has.
    fn fields(&self) -> Vec<Field>;

    /// Checks that span several attributes. Any of them may be unknown.
    fn validate(&self, _config: &Value) -> Result<()> {
        Ok(())
    }

    /// The attributes whose change calls for destroying it and creating another.
    fn replaces(&self, before: &Value, after: &Value) -> Result<Vec<&'static str>> {
        Ok(schema::identifying(&self.fields(), before, after))
    }

    /// Names what it stands for on the server, alike for every block that stands for the same.
    /// `None` while that is not known.
    async fn object(&self, call: &Call, value: &Value) -> Result<Option<String>>;

    /// Refuses a put, or warns of all that it could take away. It may fill in what will be computed.
    async fn plan_put(&self, call: &Call, before: &Value, after: &mut Value) -> Result<()>;

    /// The warning of a create whose plan cannot ask the server.
    fn blind_warning(&self, _after: &Value) -> Option<String> {
        None
    }

    /// The same as `plan_put`, for a delete. Returns whether there is anything to do.
    async fn plan_delete(&self, call: &Call, state: &Value) -> Result<bool>;

    /// An old object, by the names that this apply has given to what it belongs to.
    fn after_renames(&self, _call: &Call, state: &Value) -> Value {
        state.clone()
    }

    /// Whether its delete could wipe, stop or revoke, and so needs a plan that says so.
    fn takes_away(&self) -> bool {
        true
    }

    /// Tells the ledger what else must be there after the apply, for one that will be.
    async fn plan_stay(&self, _call: &Call, _value: &Value) -> Result<()> {
        Ok(())
    }

    /// What `-replace` does, in words; or null if it leaves the object as it is. Terraform drops the
    /// warnings of that plan, but shows an attribute's old value.
    fn on_replace(&self, _state: &Value) -> Value {
        Value::Null
    }

    /// Whether a create could not take over what `before` left, as it must under `create_before_destroy`.
    fn is_edited(&self, _before: &Value, _after: &Value) -> bool {
        true
    }

    /// Refuses a `-replace` whose create would fail after its delete.
    async fn plan_recreate(&self, _call: &Call, _after: &Value) -> Result<()> {
        Ok(())
    }

    /// Plans the create of a `-replace` whose delete does nothing. Its warnings are not shown.
    async fn plan_takeover(&self, call: &Call, after: &mut Value) -> Result<()> {
        self.plan_put(call, &Value::Null, after).await
    }

    /// Comes before a put, and outside its time limit.
    async fn wait_for_turn(
        &self,
        _call: &Call,
        _before: &Value,
        _after: &Value,
    ) -> Result<Option<Turn>> {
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
