//! `operation` and `automation`.

use std::io;

use super::{
    Output, Server,
    fleet::{Machines, Selector},
    output,
};
use crate::client::{
    Client,
    v1::{
        Automation, CancelOperationsRequest, GetAutomationRequest, GetOperationRequest,
        ListOperationsRequest, Operation, SetAutomationRequest, Targets,
    },
};

#[derive(clap::Subcommand)]
pub enum OperationCommand {
    /// List the latest operations, oldest first
    List {
        /// Machine names, MACs, or ranges such as 'node[01-40]' [default: every machine]
        #[arg(value_name = "NAME", conflicts_with_all = ["selector", "group"])]
        names: Vec<String>,
        #[command(flatten)]
        selector: Selector,
        /// Only operations that have not ended
        #[arg(long)]
        live: bool,
        /// The most operations to list
        #[arg(long, value_name = "COUNT", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
        limit: u32,
    },
    /// Show one operation, or a machine's latest
    Show {
        #[arg(value_name = "ID|NAME")]
        id: String,
    },
    /// Cancel live operations, by id or by machine; no further installer is served, but a running installer is not stopped
    Cancel(Cancel),
}

#[derive(clap::Args)]
pub struct Cancel {
    #[command(flatten)]
    machines: Machines,
    /// Cancel even during a secure erase, which may leave a drive locked
    #[arg(long)]
    force: bool,
}

impl OperationCommand {
    pub async fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        let client = server.connect().await?;
        let mut orders = client.orders();
        match self {
            Self::List { names, selector, live, limit } => {
                let targets = Targets { names, selector: selector.labels()? };
                let targets = Some(targets).filter(|targets| *targets != Targets::default());
                let request = ListOperationsRequest { targets, live, limit };
                let all = orders.list_operations(request).await?.into_inner().operations;
                let heads =
                    ["ID", "MACHINE", "KIND", "PROFILE", "STATE", "STEP", "CREATED", "ORDERED BY"];
                output.either(&all, || output::table(heads, all.iter().map(row)))
            }
            Self::Show { id } => {
                let operation =
                    orders.get_operation(GetOperationRequest { id }).await?.into_inner();
                output.either(&operation, || show(&operation))
            }
            Self::Cancel(machines) => {
                let ended = cancel(machines, &client).await?;
                output.either(&ended, || show_cancelled(&ended))
            }
        }
    }
}

/// Returns the operations that it ended.
pub async fn cancel(
    Cancel { machines, force }: Cancel,
    client: &Client,
) -> anyhow::Result<Vec<Operation>> {
    let request =
        CancelOperationsRequest { targets: Some(machines.targets()?), only_queued: false, force };
    let reply = client.orders().cancel_operations(request).await?.into_inner();
    if !reply.warning.is_empty() {
        output::note(format_args!("warning: {}", reply.warning));
    }
    Ok(reply.operations)
}

pub fn show_cancelled(ended: &[Operation]) -> io::Result<()> {
    if ended.is_empty() {
        return output::line("no operation was live");
    }
    ended.iter().try_for_each(|ended| output::line(cancelled(ended)))
}

fn cancelled(
    Operation { machine, kind, install, step, progress, reason, .. }: &Operation,
) -> String {
    let warning = match (*install, step.as_str()) {
        (_, "booting") if !progress.is_empty() => format!(": {reason}"),
        (true, "booting") => format!(
            ". An installer that is running may still write its disk; `rackboot power off {machine}` stops it"
        ),
        (_, "stopping" | "powering_off" | "powering_on") => ". The machine may be off".into(),
        _ => String::new(),
    };
    format!("{machine}: its {kind} is cancelled{warning}")
}

fn ordered_by(operation: &Operation) -> &str {
    if operation.automatic { "automation" } else { &operation.ordered_by }
}

fn row(operation: &Operation) -> [String; 8] {
    let Operation { id, machine, kind, profile, state, step, created, .. } = operation;
    [id, machine, kind, profile, state, step, created, ordered_by(operation)].map(String::from)
}

fn show(operation: &Operation) -> io::Result<()> {
    let candidates =
        Some(operation.candidates.join(", ")).filter(|_| operation.candidates.len() > 1);
    output::fields(&[
        ("id", &operation.id),
        ("machine", &operation.machine),
        ("kind", &operation.kind),
        ("state", &operation.state),
        ("reason", &operation.reason),
        ("step", &operation.step),
        ("group", &operation.group),
        ("candidates", &candidates.unwrap_or_default()),
        ("profile", &operation.profile),
        ("installs", if operation.install { "yes" } else { "" }),
        ("disk", &operation.disk),
        ("progress", &operation.progress),
        (
            "templates",
            if operation.templates_changed { "changed since it was ordered" } else { "" },
        ),
        (
            "tries",
            &Some(operation.tries)
                .filter(|tries| *tries > 0)
                .map(|tries| tries.to_string())
                .unwrap_or_default(),
        ),
        ("ordered by", ordered_by(operation)),
        ("key", &operation.key),
        ("owner", &operation.owner),
        ("created", &operation.created),
        ("deadline", &operation.deadline),
        ("ended", &operation.ended),
    ])
}

#[derive(clap::Subcommand)]
pub enum AutomationCommand {
    /// Say whether automation is paused, and why
    Status,
    /// Pause automatic installs, new allocations and every rollout; orders such as `machine provision` still run
    Pause,
    /// Resume automation; groups with auto_install may then wipe any unlocked machine not recorded as installed
    Resume,
}

impl AutomationCommand {
    pub async fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        let mut orders = server.connect().await?.orders();
        let automation = match self {
            Self::Status => orders.get_automation(GetAutomationRequest {}).await?,
            Self::Pause => orders.set_automation(SetAutomationRequest { paused: true }).await?,
            Self::Resume => orders.set_automation(SetAutomationRequest { paused: false }).await?,
        };
        let Automation { paused, reason, .. } = automation.get_ref();
        let said = match paused {
            true => {
                format!("automation is paused: {reason}; `rackboot automation resume` resumes it")
            }
            false => format!("automation is running: {reason}"),
        };
        output.done(automation.get_ref(), format_args!("{said}"))
    }
}
