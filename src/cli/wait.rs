//! `machine wait`, and the same wait after a change of power.

use std::collections::HashMap;

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tonic::Streaming;

use super::{
    Output,
    fleet::{Batch, Machines, Style},
};
use crate::client::{
    Client,
    v1::{MachineResult, Progress, Targets, WaitUntilReadyRequest, progress::Kind},
};

#[derive(clap::Args)]
#[command(after_help = "Example:
  rackboot machine wait 'node[01-40]' --timeout 600")]
pub struct Wait {
    #[command(flatten)]
    machines: Machines,
    /// What to wait for
    #[arg(long, value_name = "STATE", value_parser = ["ready"], default_value = "ready")]
    until: String,
    /// How long to wait [default: 900]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    timeout: Option<u32>,
}

async fn ready(
    client: &Client,
    names: Vec<String>,
    timeout: Option<u32>,
) -> tonic::Result<Streaming<Progress>> {
    let targets = Some(Targets { names, ..Targets::default() });
    let request = WaitUntilReadyRequest { targets, timeout_seconds: timeout.unwrap_or(0) };
    Ok(client.fleet().wait_until_ready(request).await?.into_inner())
}

impl Wait {
    pub async fn run(self, client: &Client, output: &Output) -> anyhow::Result<()> {
        let names =
            client.fleet().find_machines(self.machines.targets()?).await?.into_inner().names;
        let progress = ready(client, names.clone(), self.timeout).await?;
        Batch { names, pace: None }.report(progress, Style::Results, output).await
    }
}

/// Passes on a power command's progress, but gives a machine's success only once it is ready too.
pub fn then_ready(
    client: &Client,
    power: Streaming<Progress>,
    timeout: Option<u32>,
) -> impl Stream<Item = tonic::Result<Progress>> + Unpin {
    let start = Some((power, HashMap::<String, MachineResult>::new()));
    let parts = stream::try_unfold(start, move |state| async move {
        let Some((mut power, mut on)) = state else { return Ok::<_, tonic::Status>(None) };
        while let Some(progress) = power.message().await? {
            match progress.kind {
                Some(Kind::Result(result)) if result.ok => {
                    _ = on.insert(result.machine.clone(), result)
                }
                kind => {
                    return Ok(Some((
                        stream::iter([Ok(Progress { kind })]).boxed(),
                        Some((power, on)),
                    )));
                }
            }
        }
        if on.is_empty() {
            return Ok(None);
        }
        let waited = ready(client, on.keys().cloned().collect(), timeout).await?;
        let joined = waited.map_ok(move |mut progress| {
            if let Some(Kind::Result(result)) = &mut progress.kind
                && let Some(first) = on.remove(&result.machine)
            {
                let detail = match result.ok {
                    true => format!("{}, and ready", first.detail),
                    false => format!("{}, but {}", first.detail, result.detail),
                };
                *result = MachineResult { ok: result.ok, detail, ..first };
            }
            progress
        });
        Ok(Some((joined.boxed(), None)))
    });
    Box::pin(parts.try_flatten())
}
