//! `rackboot.v1.Catalog`.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tonic::{Request, Response, Status};

use super::{Answer, Api, Caller};
use crate::{
    access::Change,
    boot::{Action, ConfigKind, Credentials, Refusal},
    catalog::{Catalog, Key, Kind, Parsed, parse},
    document::Format,
    model::Role,
    proto::v1::{self, *},
    snapshot::{self, Severity, Snapshot},
    tasks::Blocking,
};

fn diagnosed(findings: Vec<crate::doctor::Finding>) -> Response<DoctorResponse> {
    let findings = findings.into_iter().map(|it| {
        let severity = match it.severity {
            None => "ok",
            Some(Severity::Warning) => "warning",
            Some(Severity::Error) => "error",
        };
        Finding { check: it.check.into(), severity: severity.into(), message: it.message }
    });
    Response::new(DoctorResponse { findings: findings.collect() })
}

impl Api {
    /// Makes a change to the catalog, and logs who made it.
    pub(super) async fn change<T: Send + 'static>(
        &self,
        caller: Caller,
        verb: &str,
        key: Key,
        change: impl FnOnce(&Catalog, &Key) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let name = key.to_string();
        let changed = self.catalog.blocking(move |catalog| change(catalog, &key)).await?;
        tracing::info!("{caller} {verb} {name}");
        Ok(changed)
    }
}

/// A machine's file may hold a password, so machines have a service of their own.
fn kind(dir: &str) -> Result<Kind, Refusal> {
    Kind::from_dir(dir).filter(|kind| *kind != Kind::Machine).ok_or_else(|| {
        Refusal::invalid(format!(
            "{dir:?} is not one of groups, profiles, ignition, cloud, generic and files"
        ))
    })
}

fn key(dir: &str, name: &str) -> Result<Key, Refusal> {
    Key::new(kind(dir)?, name).map_err(Refusal::invalid)
}

fn faults<'a>(faults: impl IntoIterator<Item = &'a snapshot::Fault>) -> Vec<Fault> {
    let convert = |fault: &snapshot::Fault| {
        let severity = if fault.severity == Severity::Error { "error" } else { "warning" };
        Fault { severity: severity.into(), message: fault.message.clone() }
    };
    faults.into_iter().map(convert).collect()
}

/// A group or a profile: whole, and as a role below admin is shown it.
fn as_json(parsed: Parsed) -> Option<[Value; 2]> {
    match parsed {
        Parsed::Group(group) => {
            Some([json!(group.as_file()), json!(group.clone().withheld().as_file())])
        }
        Parsed::Profile(mut profile) => {
            let whole = json!(profile);
            profile.rackboot.hooks.withhold();
            Some([whole, json!(profile)])
        }
        Parsed::Machine(_) => None,
    }
}

/// By name, with those whose file does not load.
fn entries(snapshot: &Snapshot, kind: Kind) -> Vec<Entry> {
    let blank =
        |name: &str| Entry { kind: kind.dir().into(), name: name.into(), ..Entry::default() };
    let sized = |name: &str, size: usize| Entry { size: size as u64, ..blank(name) };
    let loaded: Vec<_> = match kind {
        Kind::Group => (snapshot.groups.list().into_iter())
            .map(|it| Entry {
                selector: it.group.selector.clone(),
                profile: it.group.profile.clone(),
                ..blank(&it.key)
            })
            .collect(),
        Kind::Profile => (snapshot.profiles.values())
            .map(|it| Entry {
                kernel: it
                    .profile
                    .boot
                    .as_ref()
                    .map(|boot| boot.kernel.clone())
                    .unwrap_or_default(),
                templates: ConfigKind::TEMPLATED
                    .iter()
                    .filter_map(|part| part.source(it))
                    .map(|(kind, name)| format!("{kind}/{name}"))
                    .collect(),
                install: it.profile.rackboot.install,
                ..blank(&it.key)
            })
            .collect(),
        Kind::Template(kind) => snapshot.templates[kind]
            .iter()
            .map(|(name, it)| sized(name, it.source.as_ref().map_or(0, |it| it.len())))
            .collect(),
        Kind::File => {
            snapshot.files.iter().map(|(name, it)| sized(name, it.contents.len())).collect()
        }
        Kind::Machine | Kind::Stray => Vec::new(),
    };
    let mut all: BTreeMap<_, _> =
        loaded.into_iter().map(|entry| (entry.name.clone(), entry)).collect();
    for (id, faults) in &snapshot.faults {
        let name = id.strip_prefix(kind.dir()).and_then(|rest| rest.strip_prefix('/'));
        if let Some((name, fault)) =
            name.zip(faults.iter().find(|fault| fault.severity == Severity::Error))
        {
            all.entry(name.into()).or_insert_with(|| blank(name)).fault.clone_from(&fault.message);
        }
    }
    all.into_values().collect()
}

#[tonic::async_trait]
impl v1::catalog_server::Catalog for Api {
    async fn list_entries(
        &self,
        request: Request<ListEntriesRequest>,
    ) -> Answer<ListEntriesResponse> {
        let (snapshot, mut all) = (self.records.snapshot(), Vec::new());
        for dir in &request.get_ref().kinds {
            all.extend(entries(&snapshot, kind(dir)?));
        }
        Ok(Response::new(ListEntriesResponse { entries: all }))
    }

    async fn get_entry(&self, request: Request<GetEntryRequest>) -> Answer<GetEntryResponse> {
        let key = key(&request.get_ref().kind, &request.get_ref().name)?;
        let (caller, wanted) = (Caller::of(&request), key.clone());
        let (path, contents) =
            self.catalog.blocking(move |catalog| catalog.source(&wanted)).await?;
        let parsed = key.kind.is_document().then(|| parse(&key, &path, &contents).ok()).flatten();
        let Some([whole, withheld]) = parsed.and_then(|(parsed, _)| as_json(parsed)) else {
            self.access.authorize(&caller.0, &Change::new(Role::Admin, "show", &path))?;
            let (contents, json) = (contents.into(), String::new());
            return Ok(Response::new(GetEntryResponse { path, contents, json, withheld: false }));
        };
        // A comment may hold what was once a value.
        let (contents, json) = match caller.is_admin() {
            true => (contents.into(), &whole),
            false => (format!("{withheld:#}\n").into(), &withheld),
        };
        let (json, withheld) = (json.to_string(), *json != whole);
        Ok(Response::new(GetEntryResponse { path, contents, json, withheld }))
    }

    async fn try_profile(&self, request: Request<TryProfileRequest>) -> Answer<CheckResponse> {
        let TryProfileRequest { name, contents, yaml, templates } = request.into_inner();
        let found = self.checker.blocking(move |checker| {
            let templates =
                templates.into_iter().map(|it| Ok((key(&it.kind, &it.name)?, it.contents)));
            let templates = templates.collect::<Result<_, Refusal>>()?;
            let path = if yaml { "profile.yaml" } else { "profile.json" };
            match parse(&key("profiles", &name)?, path, &contents) {
                Ok((Parsed::Profile(profile), _)) => checker.try_profile(&name, profile, templates),
                Ok(_) => Err(Refusal::invalid(format!("{name:?} is not a profile"))),
                Err(problem) => Err(Refusal::invalid(format!("profile {name:?}, {problem}"))),
            }
        });
        Ok(Response::new(CheckResponse { faults: faults(&found.await?) }))
    }

    async fn put_entry(&self, request: Request<PutEntryRequest>) -> Answer<PutEntryResponse> {
        let (caller, PutEntryRequest { kind, name, contents, yaml }) =
            (Caller::of(&request), request.into_inner());
        let (key, format) = (key(&kind, &name)?, if yaml { Format::Yaml } else { Format::Json });
        let id = key.to_string();
        self.change(caller, "put", key, move |catalog, key| {
            catalog.put_checked(key, format, &contents)
        })
        .await?;
        let advice =
            id.strip_prefix("profiles/").map(|name| self.checker.advice(name)).unwrap_or_default();
        Ok(Response::new(PutEntryResponse {
            faults: faults(
                self.records.snapshot().faults.get(&id).into_iter().flatten().chain(&advice),
            ),
        }))
    }

    async fn delete_entry(
        &self,
        request: Request<DeleteEntryRequest>,
    ) -> Answer<DeleteEntryResponse> {
        let key = key(&request.get_ref().kind, &request.get_ref().name)?;
        let existed = self.change(Caller::of(&request), "deleted", key, |catalog, key| {
            catalog.delete(key, false)
        });
        Ok(Response::new(DeleteEntryResponse { existed: existed.await? }))
    }

    async fn rename_group(
        &self,
        request: Request<RenameGroupRequest>,
    ) -> Answer<RenameGroupResponse> {
        let (caller, RenameGroupRequest { name, new_name }) =
            (Caller::of(&request), request.into_inner());
        self.inventory.rename_group(&name, &new_name).await?;
        tracing::info!("{caller} renamed groups/{name} to {new_name}");
        Ok(Response::new(RenameGroupResponse {}))
    }

    async fn check(&self, _: Request<CheckRequest>) -> Answer<CheckResponse> {
        let found = self.checker.blocking(|checker| Ok(checker.check())).await?;
        Ok(Response::new(CheckResponse { faults: faults(&found) }))
    }

    async fn doctor(&self, _: Request<DoctorRequest>) -> Answer<DoctorResponse> {
        Ok(diagnosed(self.doctor.examine().await))
    }

    async fn doctor_machine(
        &self,
        request: Request<DoctorMachineRequest>,
    ) -> Answer<DoctorResponse> {
        Ok(diagnosed(self.doctor.examine_machine(&request.get_ref().name).await?))
    }

    async fn explain(&self, request: Request<ExplainRequest>) -> Answer<ExplainResponse> {
        let ExplainRequest { machine, labels, from } = request.into_inner();
        let peer = (!from.is_empty()).then(|| from.parse()).transpose();
        let peer =
            peer.map_err(|_| Status::invalid_argument(format!("{from:?} is not an IP address")))?;
        let it =
            self.checker.blocking(move |checker| checker.explain(&machine, &labels, peer)).await?;
        let addresses = it.evidence.iter().flat_map(|evidence| &evidence.addresses);
        let addresses =
            addresses.map(|(at, source)| (at.to_string(), source.to_string())).collect();
        let verdicts = it.evidence.map(|evidence| {
            let Credentials { token, secrets, .. } = evidence.credentials;
            [evidence.placement.name(), token.name(), secrets.name()].map(String::from)
        });
        let [placement, token, secrets] = verdicts.unwrap_or_default();
        let action = match &it.decision.action {
            Action::Boot(plan) if plan.install => "install",
            Action::Boot(_) => "boot",
            Action::LocalDisk | Action::GiveUp | Action::Unapproved => "local_disk",
            Action::Contested | Action::Refuse(..) => "refuse",
        };
        let group =
            it.group.map(|it| (it.key.clone(), it.group.profile.clone(), it.selector.clone()));
        let (group, profile, selector) = group.unwrap_or_default();
        Ok(Response::new(ExplainResponse {
            machine: it.machine,
            labels: it.labels,
            action: action.into(),
            group,
            profile,
            selector,
            near_misses: it
                .near_misses
                .into_iter()
                .map(|it| NearMiss { group: it.group, why: it.why })
                .collect(),
            lifecycle: it.lifecycle.map_or("", |it| it.name()).into(),
            reason: it.decision.reason,
            faults: faults(&it.faults),
            addresses,
            placement,
            token,
            secrets,
        }))
    }

    async fn render(&self, request: Request<RenderRequest>) -> Answer<RenderResponse> {
        let RenderRequest { machine, labels, config } = request.into_inner();
        let it = self
            .checker
            .blocking(move |checker| checker.preview(&machine, &labels, &config))
            .await?;
        Ok(Response::new(RenderResponse { contents: it.body.into(), warnings: it.warnings }))
    }
}
