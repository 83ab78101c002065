//! The gRPC calls that a session may make, and the role that each of the page's actions takes.

use std::collections::BTreeMap;

use futures_util::{StreamExt, stream};
use serde_json::json;

use super::{Answer, Call, Web, reply};
use crate::{access::Actor, boot::Refusal, model::MachineAction, transport::http::Reply};

/// No other, so that a session cannot make itself a link, a certificate or a join token that outlasts it.
const METHODS: [&str; 25] = [
    "Bmcs/DiscoverBmcs",
    "Bmcs/GetHealth",
    "Fleet/Boot",
    "Fleet/Erase",
    "Fleet/Inspect",
    "Fleet/Power",
    "Fleet/Provision",
    "Fleet/Release",
    "Identity/Approve",
    "Machines/DeleteMachine",
    "Machines/GetMachine",
    "Machines/RenameMachine",
    "Machines/UpdateMachines",
    "Orders/CancelOperations",
    "Orders/DryRun",
    "Orders/GetAutomation",
    "Orders/ListOperations",
    "Orders/LockMachines",
    "Orders/SetAutomation",
    "Rollouts/AbortRollout",
    "Rollouts/GetRollout",
    "Rollouts/ListRollouts",
    "Rollouts/PauseRollout",
    "Rollouts/ResumeRollout",
    "Rollouts/StartRollout",
];
/// The call whose role a config takes.
pub const RENDER: &str = "Catalog/Render";
/// Enough for an order that names some ten thousand machines.
const LARGEST_REQUEST: usize = 2 << 20;

impl Web {
    pub(super) fn describe(&self, actor: &Actor) -> Reply {
        use MachineAction::*;
        let actions = [
            PowerOn, Shutdown, PowerCycle, PowerOff, Provision, Boot, Inspect, Erase, Release,
            Cancel, Lock, Unlock, Declare, Console,
        ];
        let mut roles = BTreeMap::from(actions.map(|action| (action.name(), action.role().name())));
        roles.extend(METHODS.map(|method| (method, self.calls.role(method).name())));
        roles.insert("render", self.calls.role(RENDER).name());
        reply::json(&json!({"who": actor.holder(), "role": actor.role.name(), "roles": roles}))
    }

    /// A failure before the first reply is the status, and a later one is the last line.
    pub(super) async fn relay(&self, actor: Actor, call: &mut Call) -> Answer {
        let method = call.parameter("method");
        if !METHODS.contains(&&*method) {
            return Err(Refusal::invalid(format!("the page makes no call named {method:?}")));
        }
        let mut replies = self.calls.call(actor, &method, call.form_up_to(LARGEST_REQUEST).await?);
        let first = replies.next().await.transpose()?;
        let lines = stream::iter(first.map(Ok)).chain(replies).map(|reply| match reply {
            Ok(reply) => json!({"reply": reply}),
            Err(refusal) => json!({"error": refusal.message}),
        });
        Ok(reply::lines(lines.take_until(self.shutdown.begun())))
    }
}
