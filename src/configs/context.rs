//! A request, with the group and profile that answer it.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::{Map, Value};

use crate::{
    boot::{
        self, Approved, ConfigKind, DiskChoice, MachineRef, Plan, Refusal, Request, Result,
        script::{self, Target},
    },
    model::{AgentConfig, Labels, Timestamp},
    render::AgentFiles,
    snapshot::{GroupEntry, ProfileEntry, Snapshot},
};

/// Everything that a rendering depends on, but its credentials.
pub struct RenderContext {
    pub snapshot: Arc<Snapshot>,
    pub subject: Option<MachineRef>,
    pub request: Request,
    pub group: Arc<GroupEntry>,
    pub profile: Arc<ProfileEntry>,
    /// The machine's labels with the disk that an operation approved, if one is behind this.
    pub fixed_labels: Option<Labels>,
    /// The machine's own, with the disk that an operation approved.
    pub metadata: Map<String, Value>,
    pub disk: DiskChoice,
    /// What was approved, if this is for an installer that had no script.
    pub disc: Option<Box<Approved>>,
    /// Its seed gives cloud-init nothing to do.
    pub is_inert: bool,
}

impl RenderContext {
    pub fn new(
        snapshot: Arc<Snapshot>,
        subject: Option<MachineRef>,
        request: Request,
        group: Arc<GroupEntry>,
        profile: Arc<ProfileEntry>,
    ) -> Self {
        Self::of_plan(snapshot, subject, request, Plan::new(group, profile))
    }

    pub fn of_plan(
        snapshot: Arc<Snapshot>,
        subject: Option<MachineRef>,
        request: Request,
        plan: Plan,
    ) -> Self {
        let declared = subject.as_ref().and_then(|subject| subject.declared.as_deref());
        let fixed_labels = plan.approved.as_ref().map(|_| plan.labels_of(declared));
        let (disk, metadata) = (plan.disk_of(declared), plan.metadata_of(declared));
        let Plan { group, profile, approved, from_disc, is_inert, .. } = plan;
        let disc = approved.filter(|_| from_disc);
        Self {
            snapshot,
            subject,
            request,
            group,
            profile,
            fixed_labels,
            metadata,
            disk,
            disc,
            is_inert,
        }
    }

    pub fn select(
        snapshot: Arc<Snapshot>,
        subject: Option<MachineRef>,
        request: Request,
    ) -> Result<Self> {
        let group = boot::select(&snapshot, &request, Timestamp::now())?;
        let profile = boot::profile_of(&snapshot, &group)?;
        Ok(Self::new(snapshot, subject, request, group, profile))
    }

    /// The machine's declared labels.
    pub fn labels(&self) -> Labels {
        let declared = || Some(self.subject.as_ref()?.declared.as_ref()?.labels.clone());
        self.fixed_labels.clone().or_else(declared).unwrap_or_default()
    }

    pub fn uses_ticket(&self) -> bool {
        self.profile.profile.boot.as_ref().is_some_and(script::needs_ticket)
    }

    /// Whether the kernel that the profile boots runs the Ignition config itself.
    pub fn runs_ignition(&self) -> bool {
        boot::is_named_by_kernel(&self.profile, ConfigKind::Ignition)
    }

    /// The half of matchbox's two-stage flow that goes to the disk.
    pub fn is_second_stage(&self) -> bool {
        self.group.selector.get("os").is_some_and(|os| os == "installed")
    }

    pub fn has_agent(&self) -> bool {
        uses_agent(&self.group, &self.profile)
    }

    pub(super) fn ignition_is_installers(&self) -> bool {
        let options = &self.profile.profile.rackboot;
        let has_own = !options.disk_ignition_id.is_empty();
        options.install && !self.is_second_stage() && (has_own || self.runs_ignition())
    }

    /// Whether the agent is added to a part. It is never added to what an installer itself runs.
    pub fn takes_agent(&self, part: ConfigKind) -> bool {
        let profile = &self.profile.profile;
        self.has_agent()
            && !self.is_inert
            && match part {
                ConfigKind::Ignition => !self.ignition_is_installers(),
                ConfigKind::VendorData => !profile.cloud_id.is_empty(),
                part => matches!(part, ConfigKind::DiskIgnition | ConfigKind::AgentScript),
            }
    }
}

pub fn uses_agent(group: &GroupEntry, profile: &ProfileEntry) -> bool {
    group.group.agent_switch().ok().flatten().unwrap_or(profile.profile.rackboot.agent)
}

impl RenderContext {
    pub fn placeholder_agent(&self) -> AgentFiles {
        let credential = Some("PLACEHOLDER-CREDENTIAL".to_owned().into());
        let config = AgentConfig {
            server: "HOST:PORT".into(),
            authority: "HASH".into(),
            next_authority: None,
            credential,
        };
        AgentFiles::new(&config, &self.request.base_url, &[("ARCH", "HASH".into())])
    }

    pub fn add_agent(
        &self,
        part: ConfigKind,
        body: &[u8],
        files: &AgentFiles,
        installer: bool,
    ) -> Result<Bytes> {
        match part {
            ConfigKind::AgentScript => Ok(files.script().into()),
            ConfigKind::VendorData => {
                let is_image = self.profile.profile.rackboot.image.is_some();
                Ok(files.add_to_vendor_data(body, installer && !is_image))
            }
            _ => files.add_to_ignition(body).map_err(|cause| {
                let key = &self.profile.key;
                Refusal::broken(format!(
                    "the {part} config of profile {key:?} cannot take the agent: {cause}"
                ))
            }),
        }
    }
}

impl RenderContext {
    pub fn target(&self) -> Option<Target> {
        let base_url = &self.request.base_url;
        let boot = self.profile.profile.boot.as_ref()?;
        let target = Target::new(boot, base_url, &format!("{base_url}/boot/TICKET"));
        Some(target.with_shim(&self.profile.profile, base_url))
    }
}
