//! The words in which a plan says what it takes away. Each kind has one wording, for people and for scripts.

use anyhow::Result;
use serde_json::Value;

use crate::api::{
    Call,
    v1::{ListSecretsRequest, LostSecrets, Scope, TryEditRequest, try_edit_request::Edit},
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

/// Has the server refuse an edit as it would refuse the real one, and says who would lose secrets by it.
pub async fn try_edit(call: &Call, edit: Edit) -> Result<()> {
    let tried = call.plans().try_edit(TryEditRequest { edit: Some(edit) }).await?;
    for LostSecrets { machine, names } in tried.into_inner().losses {
        for name in names {
            call.explain(takes_secret(&name, &machine), "Its group would change.".into());
        }
    }
    Ok(())
}

/// In place of `try_edit`, where what chooses a group is not known yet.
pub async fn may_regroup(call: &Call, machines: &str) -> Result<()> {
    if secret_names(call, None).await?.iter().any(|(scope, _)| !scope.group.is_empty()) {
        call.warn(format!(
            "This plan may take a group's secrets from {machines}, since what chooses their group is not known until apply"
        ));
    }
    Ok(())
}
