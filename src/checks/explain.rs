//! What a machine would boot, and what would go wrong on the way. Nothing here begins a boot.

use std::{net::IpAddr, sync::Arc};

use bytes::Bytes;

use super::{Checker, evidence::Evidence};
use crate::{
    boot::{
        self, ConfigKind, Decision, Lifecycle, MachineRecord, MachineRef, NearMiss, Refusal,
        Request, Result,
        script::{self, Flavour},
    },
    configs::RenderContext,
    model::{Labels, Timestamp},
    records::Decided,
    render,
    snapshot::{Fault, GroupEntry, Snapshot},
};

pub struct Explanation {
    pub machine: String,
    pub labels: Labels,
    pub decision: Decision,
    /// The group that matches, even if the machine will not boot its profile.
    pub group: Option<Arc<GroupEntry>>,
    pub near_misses: Vec<NearMiss>,
    pub lifecycle: Option<Lifecycle>,
    pub evidence: Option<Evidence>,
    pub faults: Vec<Fault>,
}

impl Checker {
    /// `machine` is a name or a MAC, or empty for a request with only `extra` labels.
    fn simulate_request(
        &self,
        snapshot: &Snapshot,
        machine: &str,
        extra: &Labels,
    ) -> Result<(Option<MachineRef>, Request)> {
        let query =
            url::form_urlencoded::Serializer::new(String::new()).extend_pairs(extra).finish();
        let said = Request::from_query(&query)?;
        let subject = match machine {
            "" => said.mac().map(|mac| MachineRef::of_mac(snapshot, mac)),
            name => Some(MachineRef::find(snapshot, name)?),
        };
        let request = match subject.as_ref().filter(|_| !machine.is_empty()) {
            Some(subject) => self.records.likely_request(snapshot, subject, &said.labels),
            None => self.records.with_labels(Request::default(), &said.labels),
        };
        Ok((subject, request))
    }

    pub fn explain(
        &self,
        machine: &str,
        extra: &Labels,
        from: Option<IpAddr>,
    ) -> Result<Explanation> {
        let snapshot = self.records.snapshot();
        let (subject, mut request) = self.simulate_request(&snapshot, machine, extra)?;
        request.peer = from.map(|address| address.to_canonical()).or(request.peer);
        let request = self.records.with_whereabouts(&snapshot, subject.as_ref(), request);
        let Decided { decision, record } =
            self.records.decide_read_only(&snapshot, subject.as_ref(), &request);
        let known = subject.as_ref().zip(record.as_ref());
        let evidence = known.map(|known| self.evidence(&snapshot, known, &request, &decision));
        let lifecycle = record.and_then(|record| record.known_lifecycle());
        let group = boot::select(&snapshot, &request, Timestamp::now()).ok();
        let near_misses = boot::near_misses(&snapshot, &request, group.as_deref());
        let mut labels = request.labels.clone();
        labels.extend(subject.iter().flat_map(|it| &it.declared).flat_map(|it| it.labels.clone()));
        let machine = subject.as_ref().map(|subject| subject.name.clone()).unwrap_or_default();
        // What lies ahead of a machine that boots its disk is its next provision.
        let context = RenderContext::select(snapshot, subject, request);
        let faults = context.map(|context| self.faults_ahead(&context)).unwrap_or_default();
        let faults = faults.into_iter().map(Fault::from).collect();
        Ok(Explanation {
            machine,
            labels,
            decision,
            group,
            near_misses,
            lifecycle,
            evidence,
            faults,
        })
    }

    /// What a route would answer, with stand-ins for credentials. `route` is a [`ConfigKind`]'s name,
    /// `ipxe`, `grub` or `metadata`; or empty for the profile's main config.
    pub fn preview(&self, machine: &str, extra: &Labels, route: &str) -> Result<render::Rendered> {
        let snapshot = self.records.snapshot();
        let (subject, request) = self.simulate_request(&snapshot, machine, extra)?;
        let plain =
            |text: String| Ok(render::Rendered { body: Bytes::from(text), warnings: Vec::new() });
        if route == "metadata" {
            let variables = boot::declared_variables(&snapshot, &request, Timestamp::now())?;
            return plain(render::metadata(&variables));
        }
        let record =
            subject.as_ref().and_then(|subject| self.records.record_of(&snapshot, subject).ok());
        let context = RenderContext::select(snapshot, subject, request)?;
        let part = match route {
            "ipxe" | "grub" => {
                let flavour =
                    if route == "ipxe" { Flavour::MatchboxIpxe } else { Flavour::MatchboxGrub };
                let target = context.target().ok_or_else(|| {
                    Refusal::absent(format!("profile {:?} has no \"boot\"", context.profile.key))
                })?;
                return plain(script::write(
                    flavour,
                    Some(&target),
                    &context.request,
                    Default::default(),
                )?);
            }
            "" => {
                let mut main =
                    [ConfigKind::Ignition, ConfigKind::UserData, ConfigKind::Generic].into_iter();
                main.find(|part| part.source(&context.profile).is_some())
                    .unwrap_or(ConfigKind::Ignition)
            }
            name => ConfigKind::from_name(name)
                .ok_or_else(|| Refusal::invalid(format!("there is no config called {name:?}")))?,
        };
        self.renderer.render_preview(
            &context,
            part,
            record.as_ref().map(MachineRecord::machine),
            None,
        )
    }
}
