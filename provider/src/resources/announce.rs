//! The words in which a plan says what it takes away. Each kind has one wording, for people and for scripts.

use anyhow::Result;
use serde_json::Value;

use crate::{
    api::{
        Call, found,
        v1::{
            ExplainRequest, ListSecretsRequest, LostSecrets, OtherEdit, Scope, TryEditRequest,
            try_edit_request::Edit,
        },
    },
    ledger::Fact,
    value::Labels,
};

pub const IF_MOVED: &str = "It does so only if another machine takes its place.";

/// A machine's name, or words for one that is not known yet.
pub fn named(machine: &Value) -> &str {
    machine.as_str().unwrap_or("a machine that is not known until apply")
}

/// For when the profile may change before the apply.
pub fn may_wipe(machine: &str) -> String {
    format!("This plan provisions {machine}, which restarts it and may wipe its disk")
}

pub fn stops(machine: &str) -> String {
    format!("This plan stops {machine}")
}

pub fn revokes(machine: &str) -> String {
    format!("This plan revokes the key of {machine}, which takes away its tokens and secrets")
}

pub fn takes_secret(name: &str, holder: &str) -> String {
    format!("This plan takes the secret {name:?} from {holder}")
}

pub async fn secret_names(call: &Call, scope: Option<Scope>) -> Result<Vec<(Scope, String)>> {
    let all = match call.secrets().list_secrets(ListSecretsRequest { scope }).await {
        // A server with no state has none.
        Err(status) if status.code() == tonic::Code::FailedPrecondition => Vec::new(),
        all => all?.into_inner().secrets,
    };
    Ok(all.into_iter().map(|it| (it.scope.unwrap_or_default(), it.name)).collect())
}

pub async fn has_group_secrets(call: &Call) -> Result<bool> {
    let ask = async || {
        Ok(secret_names(call, None).await?.iter().any(|(scope, _)| !scope.group.is_empty()))
    };
    call.session.has_group_secrets.get_or_try_init(ask).await.copied()
}

/// Has the server refuse an edit as it would refuse the real one, and says who would lose secrets by it.
/// `regrouping` is as much of it as may move machines to another group.
pub async fn try_edit(call: &Call, edit: Edit, regrouping: Option<OtherEdit>) -> Result<()> {
    let (ledger, edit) = (call.ledger(), Some(edit));
    let is_at_stake = has_group_secrets(call).await?;
    let others =
        regrouping.filter(|_| is_at_stake).map(|own| ledger.regroup(own)).unwrap_or_default();
    let tried = call.plans().try_edit(TryEditRequest { edit, others }).await?;
    for LostSecrets { machine, names } in tried.into_inner().losses {
        for words in names.iter().map(|name| takes_secret(name, &machine)) {
            if !ledger.has(Fact::Said, &words) {
                ledger.set(Fact::Said, &words, true);
                call.explain(words, "Its group would change.".into());
            }
        }
    }
    Ok(())
}

/// Whether the next network boot of a machine, or of one with these labels, would install with no provision.
pub async fn would_install(call: &Call, machine: &str, labels: Labels) -> Result<bool> {
    let request = ExplainRequest { machine: machine.into(), labels, from: String::new() };
    Ok(found(call.catalog().explain(request).await)?.is_some_and(|it| it.action == "install"))
}

pub fn installs_itself(machine: &str) -> String {
    format!(
        "This plan may have {machine} installed automatically at its next network boot, which would wipe its disk"
    )
}

/// In place of `try_edit`, where what chooses a group is not known yet.
pub async fn may_regroup(call: &Call, machines: &str) -> Result<()> {
    if has_group_secrets(call).await? {
        call.warn(format!(
            "This plan may take a group's secrets from {machines}, since what chooses their group is not known until apply"
        ));
    }
    Ok(())
}
