//! gRPC calls in JSON, for a listener that cannot import the one which answers them.

use futures_util::stream::BoxStream;
use serde_json::Value;

use super::Actor;
use crate::{boot::Result, model::Role};

/// A method is written as in "Fleet/Power".
pub trait JsonCalls: Send + Sync {
    /// Its replies. It is checked and audited as any other caller's is.
    fn call(&self, actor: Actor, method: &str, request: Value)
    -> BoxStream<'static, Result<Value>>;

    /// The role that it takes, where that does not depend on its request.
    fn role(&self, method: &str) -> Role;
}
