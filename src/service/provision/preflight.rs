//! Trying a provision on paper, before any power is cut.

use crate::service::{Part, Result, Service, assets, scene::Scene};
use crate::{
    boot::{self, Action, Refusal, RefusalKind, Subject},
    model::{Mark, Stage, Timestamp},
    snapshot::{Fault, Severity},
};

impl Service {
    /// Which of the preflight's checks a refusal came from.
    pub(super) fn kind_of_refusal(&self, subject: &Subject, refusal: &Refusal) -> Mark {
        let snapshot = self.snapshot();
        let request = self.likely_request(&snapshot, subject, &Default::default());
        if boot::select(&snapshot, &request, Timestamp::now())
            .is_err_and(|it| it.kind == RefusalKind::Absent)
        {
            return Mark::NoGroup;
        }
        let Ok(scene) = Scene::select(snapshot, Some(subject.clone()), request) else {
            return Mark::Refused;
        };
        let is_among = |faults: Vec<Fault>| faults.iter().any(|it| it.message == refusal.message);
        if is_among(self.asset_faults(&scene)) || is_among(self.source_faults(&scene)) {
            Mark::MissingAsset
        } else if is_among(self.template_faults(&scene, None)) {
            Mark::BadTemplate
        } else {
            Mark::Refused
        }
    }

    /// Finds what would stop the boot, before any power is cut. Returns the stage to wait for.
    pub(super) async fn preflight(&self, subject: &Subject) -> Result<Stage> {
        let (snapshot, now) = (self.snapshot(), Timestamp::now());
        let request = self.likely_request(&snapshot, subject, &Default::default());
        let mut history = self.history(&snapshot, subject)?;
        history.arm(None, now);
        let decision =
            boot::decide(&snapshot, self.settings.policy, Ok(Some(&history)), None, &request, now);
        let plan = match decision.action {
            Action::Boot(plan) => plan,
            Action::Refuse(RefusalKind::Absent)
                if boot::select(&snapshot, &request, now).is_err()
                    && boot::may_boot(&snapshot, &request) =>
            {
                return Ok(Stage::Config);
            }
            Action::Refuse(kind) => return Err(Refusal::new(kind, decision.reason)),
            _ => return Err(Refusal::broken(decision.reason)),
        };
        let scene = Scene {
            snapshot,
            subject: Some(subject.clone()),
            request,
            group: plan.group,
            profile: plan.profile,
        };
        let faults = self.faults_ahead(&scene);
        if let Some(fault) = faults.iter().find(|fault| fault.severity == Severity::Error) {
            return Err(Refusal::broken(&fault.message));
        }
        if scene.has_agent() {
            self.agent_endpoint().await?;
        }
        let target = scene.target().filter(|target| !target.kernel.is_empty());
        let target = target.ok_or_else(|| {
            Refusal::broken(format!("profile {:?} has no kernel; give it one", scene.profile.key))
        })?;
        if [Part::Ignition, Part::UserData, Part::Generic]
            .iter()
            .any(|part| part.source(&scene.profile).is_some())
        {
            return Ok(Stage::Config);
        }
        Ok(assets::expected(&target, &scene.request.base_url)
            .last()
            .map_or(Stage::Script, |file| file.stage))
    }
}
