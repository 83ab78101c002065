//! Faults of the catalog as a whole, found before any machine meets them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{Checker, advice::advice};
use crate::{
    boot::{self, ConfigKind, RefusalKind, Request},
    configs::RenderContext,
    model::{Group, Timestamp},
    snapshot::{Fault, GroupEntry, ProfileEntry, Snapshot},
};

impl Checker {
    /// Errors first, each once. It blocks.
    pub fn check(&self) -> Vec<Fault> {
        let snapshot = self.records.snapshot();
        let mut faults: BTreeSet<_> = snapshot.faults.values().flatten().cloned().collect();
        for group in snapshot.groups.list() {
            faults.extend(self.group_faults(&snapshot, group));
        }
        for profile in snapshot.profiles.values() {
            faults.extend(self.profile_faults(&snapshot, profile));
        }
        faults.extend(self.cloud_warnings_of_machines(&snapshot));
        faults.extend(self.records.catalog.drift().map(Fault::warning));
        faults.extend(ties(&snapshot));
        faults.extend(hidden_second_stages(&snapshot));
        faults.extend(shared_addresses(&snapshot));
        faults.into_iter().collect()
    }

    /// The words of those among `check`'s warnings that would refuse a declared machine's provision.
    pub fn assets_that_machines_lack(&self) -> BTreeSet<String> {
        let (snapshot, now) = (self.records.snapshot(), Timestamp::now());
        let macs = snapshot.machines.iter().filter_map(|machine| machine.macs.first());
        let groups = macs.flat_map(|mac| boot::select(&snapshot, &Request::for_mac(*mac), now));
        let names = BTreeSet::from_iter(groups.map(|group| group.group.profile.clone()));
        let profiles = names.iter().filter_map(|name| snapshot.profiles.get(name));
        let faults = profiles.flat_map(|profile| self.missing_assets(&snapshot, profile));
        faults.map(|fault| fault.message).collect()
    }

    fn group_faults(&self, snapshot: &Arc<Snapshot>, group: &Arc<GroupEntry>) -> Vec<Fault> {
        let profile = match boot::profile_of(snapshot, group) {
            Ok(profile) => profile,
            // Such a group is sound in matchbox, where it serves only /metadata.
            Err(refusal) if group.group.profile.is_empty() => return vec![Fault::warning(refusal)],
            Err(refusal) => return vec![Fault::error(refusal)],
        };
        let context = self.typical_scene(snapshot, group.clone(), profile);
        let known: Vec<_> = self.profile_faults(snapshot, &context.profile);
        let is_new = |fault: &Fault| {
            !known.contains(fault) && !snapshot.faults.values().flatten().any(|it| it == fault)
        };
        let for_group = |fault: Fault| Fault {
            message: format!("group {:?}: {}", group.key, fault.message),
            ..fault
        };
        let (in_templates, missing) = self.config_faults(&context, None);
        let mut faults: Vec<_> =
            in_templates.into_iter().map(Fault::from).filter(is_new).map(for_group).collect();
        faults.extend(catch_all_install(&context));
        faults.extend(homeless_agent(&context));
        faults.extend(
            boot::check_placeholders(group, &context.metadata, &context.profile)
                .err()
                .map(Fault::warning),
        );
        faults.extend(group.placeholder().map(|(label, value)| Fault::error(format!(
            "group {:?} selects on {label}={value}, a placeholder that many boards share and that matches none; select its machines by MAC",
            group.key
        ))));
        let missing = missing.into_iter().chain(self.agent_fault(&context));
        faults.extend(missing.map(Fault::warning));
        faults
    }

    fn profile_faults(&self, snapshot: &Arc<Snapshot>, profile: &Arc<ProfileEntry>) -> Vec<Fault> {
        let named = ConfigKind::TEMPLATED.into_iter().filter(|part| part.source(profile).is_some());
        let mut faults: Vec<_> = named
            .filter_map(|part| part.template(snapshot, profile).err())
            .map(Fault::error)
            .collect();
        faults.extend(self.missing_assets(snapshot, profile));
        faults.extend(advice(snapshot, profile));
        faults
    }

    fn missing_assets(&self, snapshot: &Arc<Snapshot>, profile: &Arc<ProfileEntry>) -> Vec<Fault> {
        let request = Request {
            base_url: self.settings.base_url(self.settings.http.address.ip()),
            ..Request::default()
        };
        let group = Arc::new(GroupEntry::new("", "", Group::default()));
        let context = RenderContext::new(snapshot.clone(), None, request, group, profile.clone());
        // Kernels are large and seldom in the repository that a hook checks.
        self.asset_faults(&context).into_iter().map(Fault::warning).collect()
    }
}

fn homeless_agent(context: &RenderContext) -> Option<Fault> {
    let RenderContext { group, profile, .. } = context;
    let has = |part: ConfigKind| part.source(profile).is_some();
    let is_placed = [ConfigKind::Ignition, ConfigKind::DiskIgnition]
        .into_iter()
        .any(|it| has(it) && context.takes_agent(it))
        || has(ConfigKind::UserData);
    let advice = match (profile.profile.rackboot.install, has(ConfigKind::Ignition)) {
        _ if is_placed || !context.has_agent() => return None,
        // Such an installer fetches agent.sh.
        (true, false) => return None,
        (true, true) => {
            "its Ignition config is the installer's own; name the disk's in `rackboot.disk_ignition_id`"
        }
        (false, _) => "it has no config to add it to; give it an `ignition_id` or a `cloud_id`",
    };
    Some(Fault::warning(format!(
        "group {:?} gets no agent from profile {:?}, since {advice}",
        group.key, profile.key
    )))
}

fn catch_all_install(context: &RenderContext) -> Option<Fault> {
    let RenderContext { group, profile, .. } = context;
    if group.selector.values().any(|value| !value.is_empty()) {
        return None;
    }
    let (key, name) = (&group.key, &profile.key);
    if profile.profile.rackboot.install {
        return group.group.rackboot.auto_install.then(|| {
            Fault::error(format!(
                "group {key:?} matches every machine and sets auto_install, so profile {name:?} would wipe any new machine that boots here; give the group a selector"
            ))
        });
    }
    boot::looks_like_an_installer(&context.snapshot, profile).then(|| {
        Fault::error(format!(
            "group {key:?} matches every machine, and profile {name:?} installs to disk, so it would wipe any machine that boots here; give the group a selector, or set `rackboot.install` in the profile"
        ))
    })
}

fn hidden_second_stages(snapshot: &Snapshot) -> impl Iterator<Item = Fault> {
    snapshot.machines.iter().filter(|it| it.labels.contains_key("os")).filter_map(|machine| {
        let ask = |request: &Request| boot::select(snapshot, request, Timestamp::now()).err();
        let mut request = Request::for_mac(*machine.macs.first()?);
        let first = ask(&request);
        request.labels.insert("os".into(), "installed".into());
        let refusal = ask(&request)
            .filter(|it| it.kind == RefusalKind::Unavailable && Some(it) != first.as_ref())?;
        Some(Fault::error(format!("machine {:?}: {refusal}", machine.name)))
    })
}

fn ties(snapshot: &Snapshot) -> Vec<Fault> {
    let mut first = BTreeMap::new();
    let tie = |group: &Arc<GroupEntry>| {
        let winner = first.entry(group.selector.clone()).or_insert_with(|| group.file.clone());
        (*winner != group.file).then(|| {
            Fault::error(format!(
                "{winner} and {} tie on the selector {{{}}}, so the second never matches; change or remove one",
                group.file,
                group.selector_text()
            ))
        })
    };
    snapshot.groups.list().into_iter().filter_map(tie).collect()
}

fn shared_addresses(snapshot: &Snapshot) -> Vec<Fault> {
    let mut faults = BTreeMap::new();
    for machine in snapshot.machines.iter() {
        for (address, other) in snapshot.machines.clashes(machine) {
            let own = format!("{:?}", machine.name);
            let both = match other.strip_prefix("machine ") {
                Some(other) => format!("machines {own} and {other}"),
                None => format!("machine {own} and {other}"),
            };
            let fault = Fault::error(format!("{both} both declare {address}; remove it from one"));
            faults.entry(address).or_insert(fault);
        }
    }
    faults.into_values().collect()
}
