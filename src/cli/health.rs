//! `machine health`.

use std::io;

use super::{Output, Reported, fleet::Machines, output};
use crate::client::{
    Client,
    v1::{GetHealthRequest, MachineHealth},
};

/// Of one machine's log events, only the latest are shown. JSON has them all.
const SHOWN: usize = 10;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rackboot machine health --selector rack=7
  rackboot machine health node1 --hours 168")]
pub struct Health {
    #[command(flatten)]
    machines: Machines,
    /// Ignore BMC log events older than this
    #[arg(long, default_value_t = 24, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    hours: u32,
}

impl Health {
    pub async fn run(self, client: &Client, output: &Output) -> anyhow::Result<()> {
        let request = GetHealthRequest {
            targets: Some(self.machines.targets()?),
            since_seconds: self.hours * 3600,
        };
        let (mut results, mut all) =
            (client.bmcs().get_health(request).await?.into_inner(), Vec::new());
        while let Some(health) = results.message().await? {
            all.push(health);
        }
        all.sort_by(|one, two| one.machine.cmp(&two.machine));
        output.either(&all, || show(&all))?;
        match all.iter().any(|it| ["critical", "unknown"].contains(&it.health.as_str())) {
            true => Err(Reported.into()),
            false => Ok(()),
        }
    }
}

fn show(all: &[MachineHealth]) -> io::Result<()> {
    let row = |it: &MachineHealth| {
        let known = |text: String| if it.problem.is_empty() { text } else { String::new() };
        let supplies = match it.power_supplies {
            0 => String::new(),
            fitted => format!("{} of {fitted} work", it.working_power_supplies),
        };
        let (sensors, events) = (known(it.sensors.to_string()), known(it.events.len().to_string()));
        [it.machine.clone(), it.health.clone(), it.power.clone(), sensors, supplies, events]
    };
    output::table(
        ["NAME", "HEALTH", "POWER", "SENSORS", "SUPPLIES", "NEW EVENTS"],
        all.iter().map(row),
    )?;
    for MachineHealth { machine, problem, faults, events, .. } in
        all.iter().filter(|it| it.health != "ok")
    {
        let say = |severity: &str, text: &str| {
            let grade = if severity == "warning" { severity } else { "error" };
            output::graded(grade, format_args!("{machine}: {severity}: {text}"))
        };
        output::line("")?;
        if !problem.is_empty() {
            say("unknown", problem)?;
        }
        faults
            .iter()
            .try_for_each(|it| say(&it.severity, &format!("{}: {}", it.part, it.detail)))?;
        let mut notable = Vec::from_iter(events.iter().filter(|it| it.severity != "ok"));
        // So that the critical ones are among those that are shown.
        notable.sort_by_key(|it| it.severity == "critical");
        let (hidden, shown) = notable.split_at(notable.len().saturating_sub(SHOWN));
        shown.iter().try_for_each(|it| {
            say(&it.severity, &format!("logged at {}: {}", it.time, it.message))
        })?;
        if !hidden.is_empty() {
            output::line(format_args!("{machine}: {} more, which --json shows", hidden.len()))?;
        }
    }
    Ok(())
}
