//! Trying an order on paper. A dry run ends here, and a real one stores what this works out.

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use super::{Operations, watch::FIRST_REQUEST};
use crate::{
    boot::{
        self, Approval, ConfigKind, Lifecycle, MachineEvent, MachineRecord, MachineRef, Operation,
        OperationKind, OrderOptions, Refusal, Result, Step, Wait, script::files,
    },
    configs::RenderContext,
    host,
    identity::AgentSettings,
    model::{BmcInfo, DiskSelector, MachineAction, Outcome, PowerState, Stage, Timestamp},
    records::check_word,
    state::Tx,
};

const IMAGE_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Order {
    pub kind: OperationKind,
    pub caller: String,
    /// For a `machine boot`.
    pub profile: String,
    /// For an erase: its disks, or with none every fixed one; and whether by their firmware.
    pub disks: Vec<DiskSelector>,
    pub secure: bool,
    pub options: OrderOptions,
    /// Replaces the wait's stage with the last that each machine's profile is sure to reach.
    pub waits_for_last_stage: bool,
    /// By machine, the digest of the approval that the operator was shown.
    pub seen: BTreeMap<String, String>,
}

impl Order {
    pub fn new(kind: OperationKind, caller: String, options: OrderOptions) -> Self {
        let (profile, disks, secure, seen) = Default::default();
        Self { kind, caller, profile, disks, secure, options, waits_for_last_stage: false, seen }
    }
}

pub fn action_of(kind: OperationKind) -> MachineAction {
    match kind {
        OperationKind::Provision => MachineAction::Provision,
        OperationKind::Boot => MachineAction::Boot,
        OperationKind::Inspect => MachineAction::Inspect,
        OperationKind::Erase => MachineAction::Erase,
        OperationKind::Stop => MachineAction::Shutdown,
        OperationKind::Release => MachineAction::Release,
    }
}

/// What an order would do to one machine.
pub struct Proposal {
    pub operation: Operation,
    /// The provision with the same key that is only to be waited for.
    pub joins: Option<Operation>,
    /// The id of the provision with the same key that is stuck.
    pub restarts: Option<String>,
    pub writes_disk: bool,
    /// Its disk may hold a system, or someone's data.
    pub is_installed: bool,
    /// Words that follow "it would".
    pub summary: String,
}

impl Proposal {
    pub fn event(&self, subject: &MachineRef) -> MachineEvent {
        let (operation, restarts) = (self.operation.clone().into(), self.restarts.clone());
        MachineEvent::Ordered { operation, restarts, declared: subject.declared.is_some() }
    }

    /// Whether an operator at a terminal is asked, even for one machine.
    pub fn wipes_a_system(&self) -> bool {
        let is_erase = self.operation.kind == OperationKind::Erase;
        self.writes_disk && (self.is_installed || is_erase) && self.joins.is_none()
    }
}

impl Operations {
    /// Finds whatever would refuse the order or stop its boot. It changes nothing.
    pub async fn propose(&self, subject: &MachineRef, order: &Order) -> Result<Proposal> {
        let (snapshot, now) = (self.records.snapshot(), Timestamp::now());
        let record = self.records.record_of(&snapshot, subject)?;
        let (machine, mut options) = (record.machine(), order.options.clone());
        if order.kind != OperationKind::Stop {
            machine.check_owner(&options.owner)?;
        } else if !subject.has_bmc() && (machine.key.is_none() || options.force) {
            return Err(Refusal::invalid(
                "it has no BMC, and no agent that could shut it down; add a bmc section to its file",
            ));
        }
        if !options.key.is_empty() {
            check_word("key", &options.key)?;
        }
        let checked = match order.kind {
            kind if kind.boots() => self.preflight(subject, &record, order).await,
            _ => Ok((
                Approval { hardware: Some(subject.hardware()), ..Approval::default() },
                Stage::Power,
            )),
        };
        if let Some(wait) = options.wait.as_mut().filter(|_| order.waits_for_last_stage) {
            wait.until = checked.as_ref().map_or(Stage::Script, |(_, last)| *last);
        }
        let earlier = machine.provision_with_key(&options.key, now);
        let (joins, restarts) = match earlier {
            Some(earlier) if self.is_stuck(subject, &record, earlier, options.wait).await? => {
                (None, Some(earlier.id.clone()))
            }
            earlier => (earlier.cloned(), None),
        };
        let approval = if joins.is_some() { Approval::default() } else { checked?.0 };
        if joins.is_none()
            && order.seen.get(&subject.name).is_some_and(|seen| *seen != approval.digest())
        {
            return Err(Refusal::invalid(
                "its group, profile or disk has changed since you looked, so nothing was done; look again",
            ));
        }

        let looks_like_an_installer = |name: &String| {
            snapshot
                .profiles
                .get(name)
                .is_some_and(|profile| boot::looks_like_an_installer(&snapshot, profile))
        };
        let writes_disk = match order.kind {
            OperationKind::Inspect => false,
            OperationKind::Erase => true,
            _ => approval.may_install() || approval.profiles.keys().any(looks_like_an_installer),
        };
        let pinned = approval.shown().and_then(|candidate| candidate.choice.pinned.as_ref());
        let mut known = machine.hardware().into_iter().flat_map(|hardware| &hardware.storage.disks);
        let holds_data = known
            .any(|disk| pinned.is_some_and(|own| own.is_same(disk)) && !disk.contents.is_empty());
        let id = hex::encode(host::random_bytes::<8>());
        let mut proposal = Proposal {
            operation: Operation::new(id, order.kind, order.caller.clone(), approval, options, now),
            joins,
            restarts,
            writes_disk,
            is_installed: machine.lifecycle != Lifecycle::Discovered
                || machine.is_used()
                || holds_data,
            summary: "only wait for it, since it has been provisioned with this key".into(),
        };
        if proposal.joins.is_none() {
            boot::apply(&record, proposal.event(subject), now)?;
            proposal.summary = self.summarise(subject, &record, &proposal);
        }
        Ok(proposal)
    }

    /// What a provision would approve now, unless it would be refused.
    pub fn likely_approval(&self, subject: &MachineRef) -> Option<Approval> {
        let (snapshot, now) = (self.records.snapshot(), Timestamp::now());
        let approve = |tx: &Tx<'_>| {
            let record = tx.record_of(&snapshot, subject, now)?;
            boot::approve_provision(&snapshot, self.settings.policy, (subject, &record), tx, now)
        };
        let approved = self.records.store().and_then(|store| store.read(approve));
        approved.ok().map(|(approval, _)| approval)
    }

    /// Returns the approval, and the last stage that its boot is sure to reach.
    async fn preflight(
        &self,
        subject: &MachineRef,
        record: &MachineRecord,
        order: &Order,
    ) -> Result<(Approval, Stage)> {
        let (snapshot, now, machine) =
            (self.records.snapshot(), Timestamp::now(), (subject, record));
        let sought = self.sought_bmc(subject, order.kind).await?;
        let (mut approval, expected) = match order.kind {
            OperationKind::Boot => boot::approve_rescue(&snapshot, machine, &order.profile, now)?,
            OperationKind::Inspect => boot::approve_ramdisk(&snapshot, machine, None, now)?,
            OperationKind::Erase => {
                boot::approve_ramdisk(&snapshot, machine, Some((&order.disks, order.secure)), now)?
            }
            _ => self.records.store()?.read(|tx| {
                boot::approve_provision(&snapshot, self.settings.policy, machine, tx, now)
            })?,
        };
        approval.sought = sought;
        let Some(plan) = expected else { return Ok((approval, Stage::Config)) };
        let request = boot::likely_request(subject, Some(record));
        let request = self.records.with_labels(request, &Default::default());
        let installs = plan.install;
        let context = RenderContext::of_plan(snapshot, Some(subject.clone()), request, plan);
        self.checker.first_error_ahead(&context)?;
        if installs {
            self.renderer.check_disk_is_read(&context)?;
        }
        if context.has_agent() {
            self.listener.endpoint().await?;
        }
        if boot::boots_ramdisk(&context.profile.profile) {
            self.check_image(&context, &approval).await?;
            return Ok((approval, if installs { Stage::Install } else { Stage::Ramdisk }));
        }
        let target = context.target().filter(|target| !target.kernel.is_empty());
        let target = target.ok_or_else(|| {
            Refusal::broken(format!("profile {:?} has no kernel; give it one", context.profile.key))
        })?;
        let last_file =
            || files::expected(&target, &context.request.base_url).last().map(|file| file.stage);
        let last =
            if ConfigKind::any_main(&context.profile) { Some(Stage::Config) } else { last_file() };
        Ok((approval, last.unwrap_or(Stage::Script)))
    }

    /// What a machine that has no MAC will be recognised by.
    async fn sought_bmc(
        &self,
        subject: &MachineRef,
        kind: OperationKind,
    ) -> Result<Option<BmcInfo>> {
        let Some(machine) = subject.declared.as_ref().filter(|it| it.macs.is_empty()) else {
            return Ok(None);
        };
        if kind != OperationKind::Inspect {
            return Err(Refusal::invalid(format!(
                "its MACs are not known yet; run `rackboot machine inspect {} --wait` first",
                subject.name
            )));
        }
        let mac = match machine.bmc_mac() {
            None => self.power.survey(subject).await?.bmc_mac,
            declared => declared,
        };
        match (machine.bmc_ip().filter(IpAddr::is_ipv4), mac) {
            (None, None) => Err(Refusal::invalid(
                "its BMC tells no MAC and has no IPv4 address, so its host cannot be recognised; give the machine its MACs",
            )),
            (address, mac) => Ok(Some(BmcInfo {
                address: address.map(|it| it.to_string()).unwrap_or_default(),
                mac: mac.map(String::from).unwrap_or_default(),
            })),
        }
    }

    /// Finds what is wrong with an image before any power is cut, unless preparing it takes long. The
    /// ramdisk checks again before it writes.
    async fn check_image(&self, context: &RenderContext, approval: &Approval) -> Result<()> {
        let profile = &context.profile.profile;
        let Some(source) = &profile.rackboot.image else { return Ok(()) };
        let Some(image) = self.images.stream(source, IMAGE_PATIENCE).await? else { return Ok(()) };
        let own = approval.candidates.iter().find(|own| own.group == context.group.key);
        let (disk, configs) =
            (own.and_then(|own| own.choice.pinned.as_ref()), boot::image_configs(profile));
        let fits = disk.map_or(Ok(()), |disk| image.layout.check_fit(disk, configs));
        fits.and(image.layout.check_configs(configs))
            .map_err(|fault| Refusal::invalid(format!("the image {} {fault}", source.asset())))
    }

    /// Whether a provision with the same key will get no further, so that it must begin again.
    async fn is_stuck(
        &self,
        subject: &MachineRef,
        record: &MachineRecord,
        earlier: &Operation,
        wait: Option<Wait>,
    ) -> Result<bool> {
        let machine = record.machine();
        let is_off = async || {
            Ok(subject.has_bmc()
                && self.power.read_power(subject, Duration::ZERO).await? == PowerState::Off)
        };
        match earlier.first_boot {
            None if earlier.step < Step::AwaitingBoot => Ok(false),
            None if Timestamp::now() > earlier.step_since + FIRST_REQUEST.timeout => Ok(true),
            None => {
                // One that was refused something is not in its self-test.
                let mut past = self.timeline.events(&subject.name, 100).await?.into_iter();
                let was_refused = past.any(|event| {
                    let is_refusal = event.outcome == Outcome::Failed
                        || (event.stage, event.outcome) == (Stage::Script, Outcome::Warning);
                    event.at >= earlier.step_since && event.stage != Stage::Power && is_refusal
                });
                Ok(was_refused || is_off().await?)
            }
            Some(_) if machine.stopped => Ok(true),
            Some(_) if machine.lifecycle == Lifecycle::Installed => Ok(false),
            Some(first) if wait.is_none_or(|wait| record.has_reached(wait.until, first)) => {
                Ok(false)
            }
            Some(_) => is_off().await,
        }
    }

    fn summarise(
        &self,
        subject: &MachineRef,
        record: &MachineRecord,
        proposal: &Proposal,
    ) -> String {
        let Operation { kind, options, approval, .. } = &proposal.operation;
        let machine = record.machine();
        let mut steps = Vec::new();
        if let Some(live) = machine.live_operation(Timestamp::now()) {
            steps.push(format!("end its {} {}", live.kind.name(), live.id));
        }
        if let Some(key) =
            machine.key.as_ref().filter(|_| !options.force && self.presence.is_online(machine.id))
        {
            let hooks = AgentSettings::of_role(&self.records.snapshot(), &key.role, subject).hooks;
            let phases = [
                (
                    "drain",
                    !hooks.drain.is_empty() && *kind != OperationKind::Stop && !options.skip_hooks,
                ),
                (
                    "delete",
                    !hooks.delete.is_empty()
                        && proposal.operation.releases()
                        && !options.skip_hooks,
                ),
                ("stop", !hooks.stop.is_empty() && (subject.has_bmc() || !kind.boots())),
            ];
            steps.extend(
                phases
                    .iter()
                    .filter(|(_, runs)| *runs)
                    .map(|(phase, _)| format!("run its {phase} hooks")),
            );
        }
        let start = if subject.has_bmc() { "restart it" } else { "wait for someone to start it" };
        let release = format!(
            "stop it, and end its allocation, tokens{}",
            if options.keep_secrets { " and key" } else { ", key and secrets" }
        );
        steps.extend(options.releases.then(|| release.clone()));
        steps.push(match (kind, approval.shown()) {
            (OperationKind::Stop, _) if options.force => "cut its power".into(),
            (OperationKind::Stop, _) => "shut it down".into(),
            (OperationKind::Inspect, _) => format!("{start}, and inspect it"),
            (OperationKind::Erase, Some(shown)) => {
                match approval.erase.iter().any(|order| order.secure) {
                    true => format!("{start}, and erase by the drive's firmware {}", shown.disk),
                    false => format!("{start}, and erase the metadata of {}", shown.disk),
                }
            }
            (_, None) => release,
            (_, Some(shown)) => {
                let others = match approval.candidates.len() - 1 {
                    0 => String::new(),
                    count => format!(" (or one of {count} more, by what the machine reports)"),
                };
                let profile = format!("profile {:?}{others}", shown.profile);
                let disk = if shown.disk.is_empty() {
                    "the disk that its installer chooses"
                } else {
                    &shown.disk
                };
                match (proposal.writes_disk, proposal.is_installed) {
                    (false, _) => format!("{start}, and boot {profile}"),
                    (true, false) => format!("{start}, and install {profile} on {disk}"),
                    (true, true) => format!(
                        "{start}, and install {profile} on {disk}, which wipes the installed system"
                    ),
                }
            }
        });
        steps.join(", ")
    }
}
