//! What the page reads.

use std::{
    net::{IpAddr, Ipv4Addr},
    ops::Not,
};

use serde::Serialize;
use serde_json::{Value, json};

use super::{Answer, Call, Web, catalog_faults, mended::drop_if_mended, reply, rpc::RENDER};
use crate::{
    access::{Actor, Change},
    boot::{
        ConfigKind, MachineRef, Refusal, RefusalKind,
        diagnosis::Diagnosis,
        rollout::{Member, MemberState},
    },
    model::{Labels, MacAddr, PowerState, Role, Stage, TemplateKind, Timestamp},
    records::Records,
    snapshot::{ProfileEntry, Severity, Snapshot},
    status::{BootSummary, MachineStatus, Step},
    tasks::Blocking,
    transport::http::Reply,
};

const EVENTS_SHOWN: u32 = 300;

/// A machine as the grid has it. It is a struct because ten thousand may be sent at once.
#[derive(Serialize)]
struct Summary<'a> {
    name: &'a str,
    macs: &'a [MacAddr],
    declared: bool,
    ip: Option<Ipv4Addr>,
    labels: Option<&'a Labels>,
    group: Option<&'a str>,
    lifecycle: Option<&'static str>,
    power: Option<&'static str>,
    state: &'static str,
    stage: Option<&'static str>,
    problem: Option<&'static str>,
    heard: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    address: Option<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bmc: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    operation: Option<&'static str>,
    #[serde(skip_serializing_if = "Not::not")]
    online: bool,
    #[serde(skip_serializing_if = "Not::not")]
    bmc_fails: bool,
    #[serde(skip_serializing_if = "Not::not")]
    locked: bool,
    #[serde(skip_serializing_if = "Not::not")]
    allocated: bool,
    #[serde(skip_serializing_if = "Not::not")]
    awaits_approval: bool,
}

fn summary<'a>(
    subject: &'a MachineRef,
    boot_summary: Option<&'a BootSummary>,
    power: Option<PowerState>,
    (online, bmc_fails): (bool, bool),
) -> Summary<'a> {
    let problem = boot_summary.filter(|it| !it.is_merely_off(power)).and_then(BootSummary::problem);
    let state = boot_summary.unwrap_or(&BootSummary::default()).state(power, online);
    let declared = subject.declared.as_deref();
    Summary {
        name: &subject.name,
        macs: &subject.macs,
        declared: declared.is_some(),
        ip: declared.and_then(|it| it.ip),
        labels: declared.map(|it| &it.labels),
        group: boot_summary.and_then(|it| it.group.as_deref()),
        lifecycle: boot_summary.and_then(|it| it.lifecycle).map(|it| it.name()),
        power: power.map(|it| it.name()),
        state,
        stage: boot_summary.and_then(|it| it.stage).map(Stage::name),
        problem: problem.map(|it| it.code),
        heard: boot_summary.and_then(|it| it.heard),
        address: boot_summary.and_then(|it| it.address),
        bmc: declared.and_then(|it| Some(&*it.bmc.as_ref()?.address)),
        operation: boot_summary.and_then(|it| it.operation),
        online,
        bmc_fails,
        locked: boot_summary.is_some_and(|it| it.locked),
        allocated: boot_summary.is_some_and(|it| it.allocated),
        awaits_approval: boot_summary.is_some_and(|it| it.awaits_approval),
    }
}

#[derive(Serialize)]
struct Changes<'a> {
    version: u64,
    /// These replace all that the viewer has.
    whole: bool,
    /// More will follow at once.
    behind: bool,
    /// How many errors the catalog has.
    faults: usize,
    faults_digest: u32,
    /// It changes when the catalog does.
    catalog: u64,
    /// Why the state takes no write.
    state_fault: Option<String>,
    /// The viewer drops these first.
    removed: Vec<&'a str>,
    machines: Vec<Summary<'a>>,
}

/// The names by which its configs can be previewed.
fn configs(profile: &ProfileEntry) -> Vec<&'static str> {
    let parts = ConfigKind::TEMPLATED.into_iter().filter(|part| part.source(profile).is_some());
    parts.map(ConfigKind::name).chain(profile.profile.boot.as_ref().map(|_| "ipxe")).collect()
}

fn facts(status: Option<&MachineStatus>) -> Value {
    let record = status.and_then(|it| it.record.as_ref());
    json!({
        "uuid": record.and_then(|it| it.machine().uuid.as_ref()),
        "firmware": record.and_then(|it| it.machine().boot_mode),
        "address": record.and_then(|it| it.boot()?.claimant),
        "status": status.map(MachineStatus::words),
        "agent": status.map(MachineStatus::agent_words),
        "agent_problems": status.map(MachineStatus::agent_problems),
    })
}

fn step(Step { event, took }: &Step) -> Value {
    let (stage, outcome) = (event.stage.name(), event.outcome.name());
    json!({"at": event.at, "took": took.as_millis() as u64, "stage": stage, "outcome": outcome, "detail": event.detail})
}

/// Ignition's JSON is served on one line.
fn readable(config: &[u8]) -> String {
    match serde_json::from_slice(config) {
        Ok(value @ Value::Object(_)) => format!("{value:#}"),
        _ => String::from_utf8_lossy(config).into_owned(),
    }
}

fn listing(snapshot: &Snapshot) -> Value {
    let groups = snapshot.groups.list().into_iter().map(
        |it| json!({"name": it.key, "selector": it.group.selector, "profile": it.group.profile}),
    );
    let profiles = snapshot.profiles.values().map(|it| {
        let sources = ConfigKind::TEMPLATED.into_iter().filter_map(|part| part.source(it));
        json!({
            "name": it.key,
            "kernel": it.profile.boot.as_ref().map(|boot| &boot.kernel),
            "templates": sources.map(|(kind, name)| format!("{kind}/{name}")).collect::<Vec<_>>(),
            "install": it.profile.rackboot.install,
        })
    });
    let templates = TemplateKind::ALL.into_iter().flat_map(|kind| {
        snapshot.templates[kind].iter().map(move |(name, it)| {
            let size = it.source.as_ref().map(|source| source.len());
            json!({"name": format!("{kind}/{name}"), "size": size, "loads": it.compiled.is_ok()})
        })
    });
    json!({"groups": Value::from_iter(groups), "profiles": Value::from_iter(profiles), "templates": Value::from_iter(templates)})
}

/// The rollout in which a machine waits for its turn.
fn awaiting_rollout(records: &Records, subject: &MachineRef) -> Option<String> {
    let live = records.store().ok()?.read(|tx| tx.live_rollouts()).ok()?;
    let waits = |member: &Member| {
        member.state == MemberState::Pending
            && member.hardware.macs.iter().any(|mac| subject.macs.contains(mac))
    };
    live.into_iter().find(|rollout| rollout.members.iter().any(waits)).map(|rollout| rollout.id)
}

impl Web {
    pub(super) async fn board(&self, call: &Call) -> Answer {
        self.poll.want();
        let since = call.parameter("since").parse().unwrap_or(0);
        let mut board = self.board.clone().lock_owned().await;
        let is_due = board.listen().await;
        self.records
            .blocking(move |records| {
                if is_due {
                    board.refresh();
                }
                let faults = board.catalog_faults();
                let (whole, tiles) = board.since(since);
                let machines = tiles
                    .map(|it| {
                        summary(
                            &it.subject,
                            it.boot_summary.as_ref(),
                            it.power,
                            (it.online, it.bmc_fails),
                        )
                    })
                    .collect();
                Ok(reply::json(&Changes {
                    version: board.version,
                    whole,
                    behind: board.is_behind(),
                    faults: faults.errors,
                    faults_digest: faults.digest,
                    catalog: board.catalog_version,
                    state_fault: records.state.fault(),
                    removed: board.removed_since(since).filter(|_| !whole).collect(),
                    machines,
                }))
            })
            .await
    }

    pub(super) async fn machine(&self, actor: &Actor, call: &Call) -> Answer {
        let snapshot = self.records.snapshot();
        let subject = MachineRef::find(&snapshot, &call.parameter("name"))?;
        let mut machine_timeline =
            self.status.machine_timeline(&subject.name, EVENTS_SHOWN).await?;
        // The page does not wait for a BMC during an ordinary boot.
        if machine_timeline.diagnosis.as_ref().is_some_and(|it| it.overdue) {
            machine_timeline = self.status.explained_timeline(&subject.name, EVENTS_SHOWN).await?;
        }
        let screen = match machine_timeline.diagnosis {
            Some(_) => self.consoles.last_screen(&subject.name, actor.role).await,
            None => Vec::new(),
        };
        let status = match self.status.machine(&subject.name).await {
            // One that DHCP turned away has a timeline, and no record.
            Err(refusal)
                if refusal.kind == RefusalKind::Absent && !machine_timeline.boots.is_empty() =>
            {
                None
            }
            status => Some(status?),
        };
        let mut boot_summary = self.status.boot_summary(&snapshot, &subject)?;
        let (parts, poll, own) = (self.status.clone(), self.poll.clone(), subject.clone());
        let checked = self.checker.blocking(move |checker| {
            let was_power = boot_summary.no_login.is_some();
            let is_mended = drop_if_mended(&mut boot_summary, &own, (&parts, checker, &poll));
            Ok((is_mended, was_power, boot_summary, awaiting_rollout(&checker.records, &own)))
        });
        let (is_mended, was_power, boot_summary, rollout) = checked.await?;
        let group = boot_summary.group.as_ref().and_then(|key| snapshot.groups.get(key));
        let profile = group.and_then(|it| snapshot.profiles.get(&it.group.profile));
        let (power, online) = (
            self.poll.power(&subject, boot_summary.heard),
            status.as_ref().is_some_and(|it| it.online),
        );
        let stands = !is_mended && !boot_summary.is_merely_off(power);
        let diagnosis = machine_timeline.diagnosis.filter(|_| stands).map(|Diagnosis { code, cause, next, overdue }| {
            json!({"code": code, "cause": cause, "next": next, "overdue": overdue, "console": screen})
        });
        let bmc_failure = self.poll.failure(&subject);
        let file_faults = snapshot.faults.get(&format!("machines/{}", subject.name));
        Ok(reply::json_for(
            actor.role,
            json!({
                "now": Timestamp::now(),
                "summary": summary(&subject, Some(&boot_summary), power, (online, bmc_failure.is_some())),
                "facts": facts(status.as_ref()),
                "profile": profile.map(|it| &it.key),
                "mended": is_mended && !was_power,
                "rollout": rollout,
                "file_fails": file_faults.into_iter().flatten().any(|it| it.severity == Severity::Error),
                "configs": profile.map(|it| configs(it)).unwrap_or_default(),
                "bmc": subject.declared.as_ref().and_then(|it| Some(&it.bmc.as_ref()?.address)),
                "bmc_failure": bmc_failure,
                "diagnosis": diagnosis,
                "boots": Value::from_iter(machine_timeline.boots.iter().map(|boot| Value::from_iter(boot.steps.iter().map(step)))),
            }),
        ))
    }

    pub(super) async fn config(&self, actor: &Actor, call: &Call) -> Answer {
        let (name, part) = (call.parameter("name"), call.parameter("part"));
        self.access.authorize(actor, &Change::new(self.calls.role(RENDER), "render", &name))?;
        if name.is_empty() {
            return Err(Refusal::invalid("name a machine"));
        }
        let render = self.checker.blocking(move |checker| {
            let rendered = checker.preview(&name, &Labels::new(), &part)?;
            Ok(json!({"text": readable(&rendered.body), "warnings": rendered.warnings}))
        });
        Ok(reply::json(&render.await?))
    }

    /// Those that can be booted once.
    pub(super) fn rescue_profiles(&self) -> Reply {
        let snapshot = self.records.snapshot();
        let rescues = snapshot.profiles.values().filter(|it| !it.profile.rackboot.install);
        reply::json(&json!({"profiles": Vec::from_iter(rescues.map(|it| &it.key))}))
    }

    pub(super) async fn catalog(&self, reader: Role) -> Answer {
        let snapshot = self.records.snapshot();
        let read = self.checker.blocking(move |checker| {
            let mut catalog = listing(&snapshot);
            catalog["faults"] = catalog_faults::listed(checker)
                .into_iter()
                .map(|it| json!({"error": it.severity == Severity::Error, "message": it.message}))
                .collect();
            Ok(reply::json_for(reader, catalog))
        });
        read.await
    }
}
