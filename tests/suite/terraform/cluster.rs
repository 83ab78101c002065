//! Installed machines under OpenTofu, and a watch on whatever an apply does to them.

use std::{collections::BTreeSet, fs, thread, time::Duration};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;

use super::{
    Tofu, cli,
    metal::{Harm, Metal},
    serve,
    site::Site,
    tofu::unwrapped,
};
use crate::support::{PATIENCE, Ran, Server, wait_for};

#[derive(Clone, Default, Debug)]
pub struct Run {
    /// For the plan.
    pub flags: String,
    pub is_serial: bool,
    /// Sent that long after the apply's first change begins.
    pub interruption: Option<(Signal, Duration)>,
}

#[derive(Debug, PartialEq, Clone, Copy)]
pub enum End {
    Refused,
    Failed,
    Applied,
}

#[derive(Debug)]
pub struct Outcome {
    pub end: End,
    pub plan: String,
    pub apply: String,
    /// By the node's place.
    pub harms: BTreeSet<(usize, Harm)>,
}

/// In the order in which they must be dropped.
pub struct Cluster {
    pub metals: Vec<Metal>,
    pub tofu: Tofu,
    pub server: Server,
    pub site: Site,
    probes: usize,
}

impl Cluster {
    /// `None` means that the test was skipped.
    pub fn declared(size: u8) -> Option<Self> {
        let server = serve();
        let tofu = Tofu::new(&server)?;
        let metals = Vec::from_iter((1..=size).map(|number| Metal::new(&server, number)));
        let site = Site::new(metals.iter().map(|it| (it.mac.clone(), it.bmc())));
        Some(Self { metals, tofu, server, site, probes: 0 })
    }

    pub fn installed(size: u8) -> Option<Self> {
        let mut cluster = Self::declared(size)?;
        let first = cluster.apply("");
        assert_eq!((first.end, first.harms.len()), (End::Applied, size.into()), "{first:?}");
        Some(cluster)
    }

    pub fn apply(&mut self, flags: &str) -> Outcome {
        self.run(&Run { flags: flags.into(), ..Run::default() })
    }

    /// Plans the site and applies that plan. It fails the test for any harm that the plan did not announce.
    pub fn run(&mut self, run: &Run) -> Outcome {
        self.tofu.write("main.tf", &self.site.text());
        self.run_as_written(run)
    }

    pub fn run_as_written(&mut self, run: &Run) -> Outcome {
        let before = Vec::from_iter(self.metals.iter().map(|metal| self.look(metal)));
        let serial = if run.is_serial { " -parallelism=1" } else { "" };
        let Ran { code, stdout, stderr } =
            self.tofu.run(format!("plan -out=plan{serial} {}", run.flags).trim_end());
        let plan = unwrapped(&(stdout + &stderr));
        let (end, apply) = match code {
            Some(0) => self.apply_plan(&format!("apply{serial} plan"), run.interruption),
            _ => (End::Refused, String::new()),
        };
        let mut outcome = Outcome { end, plan, apply, harms: BTreeSet::new() };
        self.settle();
        for (place, (metal, (old, _))) in self.metals.iter().zip(&before).enumerate() {
            let (status, harms) = self.look(metal);
            let was_revoked =
                old["agent"].is_object() && old["agent"]["key"] != status["agent"]["key"];
            for harm in harms.into_iter().chain(was_revoked.then_some(Harm::Revoked)) {
                let names = [&old["machine"]["name"], &self.site.nodes[place].name.clone().into()];
                let is_announced = names
                    .iter()
                    .flat_map(|it| it.as_str())
                    .any(|name| announces(&outcome.plan, name, &harm));
                assert!(is_announced, "{names:?} was not said to be {harm:?}: {outcome:#?}");
                outcome.harms.insert((place, harm));
            }
        }
        assert!(
            !(outcome.plan.clone() + &outcome.apply).contains("Provider produced"),
            "{outcome:#?}"
        );
        if end == End::Applied {
            self.site.moved.clear();
        }
        outcome
    }

    fn apply_plan(&self, args: &str, interruption: Option<(Signal, Duration)>) -> (End, String) {
        let (mut apply, log) = (self.tofu.begin(args), self.tofu.path("apply.log"));
        if let Some((signal, delay)) = interruption {
            let has_ended = wait_for("the first change", PATIENCE, || {
                let has_ended = apply.0.try_wait().unwrap().is_some();
                (has_ended || fs::read_to_string(&log).unwrap().contains("ing..."))
                    .then_some(has_ended)
            });
            if !has_ended {
                thread::sleep(delay);
                kill(Pid::from_raw(apply.0.id() as i32), signal).unwrap();
            }
        }
        let status = wait_for("the apply to end", 4 * PATIENCE, || apply.0.try_wait().unwrap());
        // A kill may cut the state file short, and its user is then left with none.
        let state = fs::read(self.tofu.path("terraform.tfstate"));
        if state.is_ok_and(|bytes| serde_json::from_slice::<Value>(&bytes).is_err()) {
            self.tofu.lose_state();
        }
        let end = if status.success() { End::Applied } else { End::Failed };
        (end, unwrapped(&fs::read_to_string(log).unwrap()))
    }

    fn status(&self, metal: &Metal) -> Value {
        let shown = self.server.cli(&["machine", "show", &metal.mac, "--json"]);
        serde_json::from_str(&shown.stdout).unwrap_or_default()
    }

    /// A machine's status, and what it has suffered since the last look.
    fn look(&self, metal: &Metal) -> (Value, Vec<Harm>) {
        (self.status(metal), metal.host().take_harms())
    }

    /// Waits until the server has finished, and every agent that it serves has heard all that it has to say.
    pub fn settle(&mut self) {
        self.probes += 1;
        let probe = format!("probe {}.", self.probes);
        self.tofu.write("probe", &probe);
        for metal in &self.metals {
            let status = wait_for("its operation to end", PATIENCE, || {
                let status = self.status(metal);
                let is_enrolling = status["in_service"] == true && status["agent"].is_null();
                (status["operation"].is_null() && !(is_enrolling && metal.host().is_enrolling()))
                    .then_some(status)
            });
            if status["agent"].is_object() && status["declared"] == true && metal.is_on() {
                let file = self.tofu.path("probe");
                cli(
                    &self.server,
                    &format!("secret put probe -m {} -f {}", metal.mac, file.display()),
                );
                metal.wait_for("run/secrets/probe", &probe);
            }
        }
    }
}

/// Whether a plan's words cover what happened to a machine.
fn announces(plan: &str, name: &str, harm: &Harm) -> bool {
    let replaces = |words: &str| {
        let mut changes =
            plan.split(" # rackboot_").filter(|it| it.contains(&format!("= \"{name}\"")));
        changes.any(|change| change.contains("replaced") && change.contains(words))
    };
    let wipes = plan.contains(&format!("provisions {name}, ")) || replaces("wipes its disk");
    let revokes = plan.contains(&format!("revokes the key of {name}, ")) || wipes;
    match harm {
        Harm::Wiped => wipes,
        Harm::Stopped => {
            wipes || plan.contains(&format!("stops {name} ")) || replaces("stops the machine")
        }
        Harm::Revoked => revokes,
        Harm::LostSecret(secret) => {
            let takes =
                |holder| plan.contains(&format!("takes the secret {secret:?} from {holder} "));
            revokes || takes(name) || takes("the machines of group")
        }
    }
}
