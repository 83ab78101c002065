//! `doctor`.

use std::{ffi::OsString, time::Instant};

use super::{Output, Reported, Server, connect::in_process, output, serve};
use crate::{
    client::{
        Client,
        v1::{
            DoctorMachineRequest, DoctorRequest, DoctorResponse, Finding, PowerRequest, Targets,
            progress::Kind,
        },
    },
    server::doctor::unstarted_api,
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rackboot doctor                                               # ask the running server
  rackboot doctor -- --dhcp proxy --dhcp-interface eth1         # before starting one
  rackboot doctor --machine node1                               # one BMC, changing nothing
  rackboot doctor --machine node1 --restart disk")]
pub struct Doctor {
    /// Check that this machine's BMC can do what a provision needs. The report holds no secrets, so you can paste it into a bug report
    #[arg(long, value_name = "NAME", conflicts_with = "flags")]
    machine: Option<String>,
    /// With --machine: after the checks, cut the machine's power and start it from this device, as `power cycle --boot` does
    #[arg(long, value_name = "DEVICE", value_parser = ["disk", "pxe"], requires = "machine")]
    restart: Option<String>,
    /// The `serve` flags to check, for a server that is not running yet
    #[arg(last = true, value_name = "SERVE FLAGS")]
    flags: Vec<OsString>,
}

fn has_error(report: &DoctorResponse) -> bool {
    report.findings.iter().any(|it| it.severity == "error")
}

fn finding(severity: &str, check: &str, message: impl ToString) -> Finding {
    Finding { check: check.into(), severity: severity.into(), message: message.to_string() }
}

impl Doctor {
    pub async fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        let report = match self.machine {
            Some(name) => examine_machine(&server.connect().await?, name, self.restart).await?,
            None => examine_server(server, &self.flags).await?,
        };
        output.either(&report, || {
            let rows = report.findings.iter().cloned();
            let rows = rows.map(|it| [it.severity, it.check, it.message]);
            output::table(["RESULT", "CHECK", "FINDING"], rows)
        })?;
        if has_error(&report) { Err(Reported.into()) } else { Ok(()) }
    }
}

async fn examine_server(server: &Server, flags: &[OsString]) -> anyhow::Result<DoctorResponse> {
    let running = if flags.is_empty() { server.find().await? } else { None };
    let client = match running {
        Some(client) => client,
        None => {
            output::note("note: this checks a server that is yet to be started, as this user");
            let flags = serve::gather(serve::Persona::Rackboot, flags)?.flags;
            in_process(unstarted_api(flags, server.data_path(), server.state_path()).await?).await?
        }
    };
    Ok(client.catalog().doctor(DoctorRequest {}).await?.into_inner())
}

async fn examine_machine(
    client: &Client,
    name: String,
    device: Option<String>,
) -> anyhow::Result<DoctorResponse> {
    let request = DoctorMachineRequest { name: name.clone() };
    let mut report = client.catalog().doctor_machine(request).await?.into_inner();
    let doubts_machine = |it: &Finding| it.check == "macs" && it.severity != "ok";
    let may_harm = has_error(&report) || report.findings.iter().any(doubts_machine);
    let findings = &mut report.findings;
    match device {
        None => findings.push(finding(
            "ok",
            "restart",
            "nothing was changed; to try the power and the boot device, add --restart disk",
        )),
        Some(_) if may_harm => findings.push(finding(
            "error",
            "restart",
            "it was not tried, because of the findings above; `rackboot power cycle` restarts the machine regardless",
        )),
        Some(device) => {
            if let Err(status) = restart(client, name, device, findings).await {
                findings.push(finding("error", "restart", status.message()));
            }
        }
    }
    Ok(report)
}

/// An ordinary power cycle, so that its role, its audit entry and its refusals all apply.
async fn restart(
    client: &Client,
    name: String,
    boot_device: String,
    findings: &mut Vec<Finding>,
) -> tonic::Result<()> {
    output::note(format_args!("Restarting {name}. This can take some minutes."));
    let targets = Some(Targets { names: vec![name], ..Targets::default() });
    let request =
        PowerRequest { targets, action: "cycle".into(), boot_device, ..PowerRequest::default() };
    let began = Instant::now();
    let mut progress = client.fleet().power(request).await?.into_inner();
    while let Some(step) = progress.message().await? {
        let timed = |detail| format!("after {:.1} s: {detail}", began.elapsed().as_secs_f64());
        match step.kind {
            // A failure is also the result's detail.
            Some(Kind::Event(event)) if event.outcome != "failed" => {
                let severity = if event.outcome == "done" { "ok" } else { "warning" };
                findings.push(finding(severity, "restart", timed(event.detail)));
            }
            Some(Kind::Result(result)) => {
                let severity = if result.ok { "ok" } else { "error" };
                findings.push(finding(severity, "restart", timed(result.detail)));
                return Ok(());
            }
            _ => {}
        }
    }
    Err(tonic::Status::aborted("the server did not say how it ended; see the server's log"))
}
