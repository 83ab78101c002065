//! Machines and their timelines, to and from the wire types.

use serde_json::{Map, Value, json};

use crate::{
    boot::Refusal,
    model::{self, BmcConfig, Timestamp},
    operations,
    proto::v1::*,
    status,
};

impl From<model::Event> for Event {
    fn from(model::Event { at, machine, stage, outcome, detail, .. }: model::Event) -> Self {
        let time = at.precisely();
        Self { time, machine, stage: stage.name().into(), outcome: outcome.name().into(), detail }
    }
}

impl From<(status::MachineTimeline, Vec<String>)> for Timeline {
    fn from(
        (status::MachineTimeline { boots, diagnosis, .. }, console): (
            status::MachineTimeline,
            Vec<String>,
        ),
    ) -> Self {
        let boots = boots.into_iter().map(|boot| {
            let steps = boot.steps.into_iter().map(|it| Step {
                took_ms: it.took.as_millis() as u64,
                event: Some(it.event.into()),
            });
            BootTimeline { steps: steps.collect() }
        });
        let diagnosis = diagnosis.map(|it| Diagnosis {
            code: it.code.into(),
            cause: it.cause,
            next: it.next,
            overdue: it.overdue,
            console,
        });
        Self { boots: boots.collect(), diagnosis }
    }
}

/// The text of a value that is written as one word in a file.
fn word(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

impl From<&BmcConfig> for Bmc {
    fn from(config: &BmcConfig) -> Self {
        let Value::Object(fields) = json!(BmcConfig { password: None, ..config.clone() }) else {
            return Self::default();
        };
        let mut options: model::Labels =
            fields.iter().map(|(key, value)| (key.clone(), word(value))).collect();
        let [address, username, password_file] = ["address", "username", "password_file"]
            .map(|key| options.remove(key).unwrap_or_default());
        Self { address, username, password: String::new(), password_file, options }
    }
}

impl TryFrom<Bmc> for BmcConfig {
    type Error = String;

    fn try_from(
        Bmc { address, username, password, password_file, options }: Bmc,
    ) -> Result<Self, String> {
        let typed = |(key, text): (String, String)| {
            (key, serde_json::from_str(&text).unwrap_or(Value::String(text)))
        };
        let mut fields: Map<_, _> = options.into_iter().map(typed).collect();
        fields.extend([("address".into(), address.into()), ("username".into(), username.into())]);
        let optional = [("password", password), ("password_file", password_file)];
        fields.extend(
            optional
                .into_iter()
                .filter(|(_, text)| !text.is_empty())
                .map(|(key, text)| (key.into(), text.into())),
        );
        serde_json::from_value(fields.into())
            .map_err(|error| format!("a BMC option is wrong: {error}"))
    }
}

impl From<&model::NamedAgent> for NamedAgent {
    fn from(model::NamedAgent { name, audience, algorithm }: &model::NamedAgent) -> Self {
        Self {
            name: name.as_str().into(),
            audience: audience.as_ref().map_or("", model::Audience::as_str).into(),
            algorithm: algorithm.map_or("", model::Algorithm::name).into(),
        }
    }
}

impl TryFrom<NamedAgent> for model::NamedAgent {
    type Error = String;

    fn try_from(NamedAgent { name, audience, algorithm }: NamedAgent) -> Result<Self, String> {
        let given = |text: String| Some(text).filter(|text| !text.is_empty());
        Ok(Self {
            name: name.try_into()?,
            audience: given(audience).map(TryInto::try_into).transpose()?,
            algorithm: given(algorithm).map(TryInto::try_into).transpose()?,
        })
    }
}

impl TryFrom<Machine> for model::Machine {
    type Error = Refusal;

    fn try_from(
        Machine {
            name,
            macs,
            ip,
            ip6,
            network,
            labels,
            bmc,
            trust,
            agents,
            hooks,
            named_agents,
            disk,
            metadata,
        }: Machine,
    ) -> Result<Self, Refusal> {
        let refuse = |cause: String| Refusal::invalid(format!("machine {name:?}: {cause}"));
        let macs = macs
            .iter()
            .map(|mac| mac.parse())
            .collect::<Result<_, _>>()
            .map_err(|error| refuse(format!("{error}")))?;
        let parsed = Some(&ip).filter(|ip| !ip.is_empty()).map(|ip| ip.parse()).transpose();
        let ip = parsed.map_err(|_| refuse(format!("{ip:?} is not an IPv4 address")))?;
        let parsed = Some(&ip6).filter(|ip6| !ip6.is_empty()).map(|ip6| ip6.parse()).transpose();
        let ip6 = parsed.map_err(|_| refuse(format!("{ip6:?} is not an IPv6 address")))?;
        let parsed =
            Some(&network).filter(|json| !json.is_empty()).map(|json| serde_json::from_str(json));
        let network =
            parsed.transpose().map_err(|error| refuse(format!("its network is wrong: {error}")))?;
        let parsed =
            Some(&metadata).filter(|json| !json.is_empty()).map(|json| serde_json::from_str(json));
        let metadata = parsed
            .transpose()
            .map_err(|error| refuse(format!("its metadata must be a JSON object: {error}")))?;
        let bmc = bmc.map(BmcConfig::try_from).transpose().map_err(refuse)?;
        let parsed = Some(&trust).filter(|it| !it.is_empty()).map(|it| it.parse()).transpose();
        let trust = parsed
            .map_err(|advice| refuse(format!("there is no trust called {trust:?}; {advice}")))?;
        let disk = Some(disk).filter(|disk| !disk.is_empty()).map(|disk| disk.parse());
        let disk = disk.transpose().map_err(refuse)?;
        let bare = agents.into_iter().map(|name| NamedAgent { name, ..NamedAgent::default() });
        let agents: Result<Vec<model::NamedAgent>, _> =
            bare.chain(named_agents).map(TryInto::try_into).collect();
        let agents = agents.and_then(model::NamedAgents::try_from).map_err(refuse)?;
        Ok(Self {
            name,
            macs,
            ip,
            ip6,
            network,
            labels,
            metadata: metadata.unwrap_or_default(),
            bmc,
            disk,
            trust,
            agents,
            hooks: hooks.unwrap_or_default().into(),
        })
    }
}

/// With all that is declared. `Api::shown` leaves out what the caller may not see.
pub(super) fn status(status: status::MachineStatus) -> MachineStatus {
    let (words, agent_words) = (status.words(), status.agent_words());
    let unprovisioned = status.unprovisioned().unwrap_or_default().into();
    let serial = status.serial().unwrap_or_default().into();
    let (awaits_approval, problems) = (status.awaits_approval(), status.agent_problems());
    let status::MachineStatus { subject, record, group, online, facts, secrets_group, changed } =
        status;
    let declared = subject.declared.as_deref();
    let (bare, with_settings): (Vec<_>, Vec<_>) = declared
        .iter()
        .flat_map(|machine| machine.agents.iter())
        .partition(|agent| agent.is_bare());
    let machine = Machine {
        macs: subject.macs.iter().map(ToString::to_string).collect(),
        ip: declared.and_then(|it| it.ip).map(|ip| ip.to_string()).unwrap_or_default(),
        ip6: word(&json!(declared.and_then(|machine| machine.ip6))),
        network: word(&json!(declared.and_then(|machine| machine.network.as_ref()))),
        labels: declared.map(|it| it.labels.clone()).unwrap_or_default(),
        metadata: word(&json!(declared.map(|it| &it.metadata).filter(|it| !it.is_empty()))),
        bmc: declared.and_then(|it| it.bmc.as_ref()).map(Bmc::from),
        trust: word(&json!(declared.and_then(|it| it.trust))),
        agents: bare.iter().map(|agent| agent.name.as_str().into()).collect(),
        named_agents: with_settings.into_iter().map(NamedAgent::from).collect(),
        hooks: declared.filter(|it| !it.hooks.is_empty()).map(|it| it.hooks.clone().into()),
        disk: declared.and_then(|it| it.disk.as_ref()).map(ToString::to_string).unwrap_or_default(),
        name: subject.name.clone(),
    };
    let status = MachineStatus {
        machine: Some(machine),
        declared: declared.is_some(),
        group: group.unwrap_or_default(),
        status: words,
        unprovisioned,
        serial,
        ..MachineStatus::default()
    };
    let Some(record) = record else { return status };
    let (learnt, boot, now) = (record.machine(), record.boot(), Timestamp::now());
    let status = MachineStatus {
        id: if record.is_stored() { learnt.id.to_string() } else { String::new() },
        locked: learnt.locked,
        hardware: learnt.inspection.as_deref().cloned().map(Into::into),
        held: learnt.held.clone().unwrap_or_default(),
        used: learnt.is_used(),
        in_service: learnt.is_in_service(),
        installed_from: learnt.source().map(|source| InstallSource {
            group: source.group.clone(),
            profile: source.profile.clone(),
            time: source.at.to_string(),
        }),
        changed: changed.into_iter().map(String::from).collect(),
        approved_addresses: learnt.addresses.approved.iter().map(ToString::to_string).collect(),
        refused_addresses: (learnt.addresses.refused.iter())
            .map(|refused| refused.address.to_string())
            .collect(),
        awaits_approval,
        ..status
    };
    if learnt.unseen && !learnt.is_used() {
        return status;
    }
    let operation = learnt.live_operation(now).map(|operation| {
        operations::NamedOperation {
            machine: subject.name,
            machine_id: learnt.id,
            operation: operation.clone(),
        }
        .into()
    });
    let agent = learnt.key.as_ref().map(|key| AgentStatus {
        key: key.fingerprint.clone(),
        address: word(&json!(key.claimant)),
        on_disk: key.on_disk,
        approved: key.role.cleared.is_some(),
        secrets_group: secrets_group.unwrap_or_default(),
        online,
        ready: online && key.ready,
        facts: Some(facts.into()),
        version: key.build.version.clone(),
        binary: key.build.binary.clone(),
        status: agent_words,
        tpm: key.tpm.pinned.clone().unwrap_or_default(),
        problems,
    });
    let allocation = learnt.tenancy.allocation.clone().map(|it| Allocation {
        owner: it.owner,
        selector: it.selector,
        since: it.since.to_string(),
    });
    MachineStatus {
        agent,
        allocation,
        operation,
        boot_address: word(&json!(boot.and_then(|boot| boot.claimant))),
        lifecycle: learnt.lifecycle.name().into(),
        since: learnt.since.to_string(),
        unconfirmed: learnt.unconfirmed,
        stopped: learnt.stopped,
        armed: learnt.is_armed(now),
        boot_mode: word(&json!(learnt.boot_mode)),
        boot_id: boot.map(|boot| boot.id.clone()).unwrap_or_default(),
        boot_started: boot.map(|boot| boot.started.to_string()).unwrap_or_default(),
        reason: learnt.reason.clone(),
        uuid: learnt.uuid.clone().unwrap_or_default(),
        ..status
    }
}

impl From<operations::NamedOperation> for Operation {
    fn from(
        operations::NamedOperation { machine, machine_id, operation }: operations::NamedOperation,
    ) -> Self {
        let (approval, outcome) = (&operation.approval, operation.outcome.as_ref());
        let shown = approval.shown().cloned().unwrap_or_default();
        Self {
            machine,
            machine_id: machine_id.to_string(),
            kind: operation.kind.name().into(),
            state: outcome.map_or("live", |outcome| outcome.ending.name()).into(),
            step: operation.step.name().into(),
            group: shown.group,
            profile: shown.profile,
            install: shown.install,
            progress: operation.work.progress.clone(),
            erased: Vec::from_iter(operation.work.erased.iter().map(|erasure| Erasure {
                disk: Some(erasure.disk.clone().into()),
                method: erasure.method.name(),
            })),
            disk: if shown.install || approval.erase.is_some() {
                shown.disk
            } else {
                String::new()
            },
            candidates: approval
                .candidates
                .iter()
                .map(|candidate| candidate.group.clone())
                .collect(),
            automatic: operation.is_automatic(),
            tries: operation.tries,
            created: operation.created.to_string(),
            deadline: outcome.map_or_else(|| operation.deadline().to_string(), |_| String::new()),
            ended: outcome.map(|outcome| outcome.at.to_string()).unwrap_or_default(),
            reason: outcome.map(|outcome| outcome.reason.clone()).unwrap_or_default(),
            templates_changed: operation.templates_changed,
            id: operation.id,
            ordered_by: operation.ordered_by,
            key: operation.options.key,
            owner: operation.options.owner,
        }
    }
}
