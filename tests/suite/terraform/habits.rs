//! What Terraform's users do to a live cluster, in random order.
//!
//! RACKBOOT_TEST_SEQUENCES sets how many sequences are run, and RACKBOOT_TEST_SEED the first one's seed.

mod full {
    use std::{collections::BTreeMap, env, time::Duration};

    use fastrand::Rng;
    use nix::sys::signal::Signal;

    use crate::terraform::{
        cluster::{Cluster, End, Run},
        metal::Harm,
        site::*,
    };

    const NODES: usize = 2;
    const STEPS: usize = 5;

    #[derive(Clone, Copy, Debug)]
    enum Habit {
        RenameBlock {
            block: usize,
            moved: bool,
        },
        RenameKey {
            moved: bool,
        },
        RenameMachine,
        RenameGroup,
        RenameProfile,
        /// As when a list shifts under `count`.
        SwapKeys,
        Forget(usize),
        Import(usize),
        LoseState,
        CreateFirst,
        Keep,
        Taint(usize),
        /// Taints a block, and renames the object that it stands for.
        TaintRenamed(usize),
        Replace(usize),
        Trigger,
        TriggerAll,
        /// Changes the triggers of a provision that is then imported.
        ImportTriggered,
        RenameSecret,
        Provisioned,
        Power,
        Destroy,
    }
    use Habit::*;

    impl Habit {
        fn random(random: &mut Rng) -> Self {
            let (block, moved) = (random.usize(..BLOCKS.len()), random.bool());
            let rename = RenameBlock { block, moved };
            let all = [
                rename,
                rename,
                RenameKey { moved },
                RenameMachine,
                RenameGroup,
                RenameProfile,
                SwapKeys,
                Forget(block),
                Import(block),
                LoseState,
                CreateFirst,
                CreateFirst,
                Keep,
                Taint(block),
                TaintRenamed(block),
                TaintRenamed(block),
                Replace(block),
                Replace(block),
                Trigger,
                TriggerAll,
                ImportTriggered,
                RenameSecret,
                Provisioned,
                Power,
                Destroy,
            ];
            all[random.usize(..all.len())]
        }

        fn may_harm(self) -> bool {
            matches!(
                self,
                Replace(PROVISION | POWER)
                    | Trigger
                    | TriggerAll
                    | RenameSecret
                    | Provisioned
                    | Power
                    | Destroy
            )
        }

        /// Edits the site or the state, and returns the plan's flags. `word` has not been used before.
        fn begin(self, cluster: &mut Cluster, node: usize, word: String) -> String {
            let (old, site, tofu) = (cluster.site.clone(), &mut cluster.site, &cluster.tofu);
            match self {
                RenameBlock { block, moved } => {
                    site.labels[block] = word;
                    site.moved.extend(moved.then(|| [old.block(block), site.block(block)]));
                }
                RenameKey { moved } => {
                    site.nodes[node].key = word;
                    let pairs = (MACHINE..BLOCKS.len())
                        .map(|it| [old.address(it, node), site.address(it, node)]);
                    let pairs = Vec::from_iter(pairs.filter(|_| moved));
                    site.moved.extend(pairs);
                }
                RenameMachine => site.nodes[node].name = word,
                RenameGroup => site.group = word,
                RenameProfile => site.profile = word,
                RenameSecret => site.secret = word,
                SwapKeys => {
                    (0..2).for_each(|it| site.nodes[it].key.clone_from(&old.nodes[1 - it].key))
                }
                Forget(block) => drop(tofu.run(&format!("state rm {}", site.address(block, node)))),
                Import(block) => {
                    let address = site.address(block, node);
                    tofu.write("main.tf", &site.text());
                    tofu.run(&format!("state rm {address}"));
                    tofu.run(&format!("import {address} {}", site.import_id(block, node)));
                }
                ImportTriggered => {
                    site.nodes[node].generation += 1;
                    return Import(PROVISION).begin(cluster, node, word);
                }
                LoseState => drop(std::fs::remove_file(tofu.path("terraform.tfstate"))),
                CreateFirst => site.creates_first ^= true,
                Keep => site.on_destroy = if old.on_destroy == "keep" { "release" } else { "keep" },
                Taint(block) => drop(tofu.run(&format!("taint {}", site.address(block, node)))),
                TaintRenamed(block) => {
                    Taint(block).begin(cluster, node, String::new());
                    let rename = match block {
                        PROFILE => RenameProfile,
                        GROUP => RenameGroup,
                        JOIN => RenameSecret,
                        _ => RenameMachine,
                    };
                    return rename.begin(cluster, node, word);
                }
                Replace(block) => return format!("-replace={}", site.address(block, node)),
                Trigger => site.nodes[node].generation += 1,
                TriggerAll => site.nodes.iter_mut().for_each(|node| node.generation += 1),
                Provisioned => site.nodes[node].provisioned ^= true,
                Power => {
                    site.nodes[node].power =
                        if old.nodes[node].power == "on" { "off" } else { "on" }
                }
                Destroy => return "-destroy".into(),
            }
            String::new()
        }
    }

    fn sequence(seed: u64, counts: &mut BTreeMap<String, usize>) {
        let Some(mut cluster) = Cluster::installed(NODES as u8) else { return };
        let mut random = Rng::with_seed(seed);
        if random.bool() {
            cluster.site.creates_first = true;
            assert_eq!(cluster.apply("").end, End::Applied);
        }
        // Whether the last apply left nothing that the next might be harmful for.
        let mut is_settled = true;
        for step in 0..STEPS {
            let (habit, node, old) =
                (Habit::random(&mut random), random.usize(..NODES), cluster.site.clone());
            let signal = if random.bool() { Signal::SIGINT } else { Signal::SIGKILL };
            let interruption = Some((signal, Duration::from_millis(random.u64(..400))));
            let run = Run {
                flags: habit.begin(&mut cluster, node, format!("step{step}")),
                is_serial: random.u8(..4) == 0,
                interruption: interruption.filter(|_| random.u8(..4) == 0),
            };
            eprintln!("RACKBOOT_TEST_SEED={seed}: {habit:?} of node {node}, {run:?}");
            let outcome = cluster.run(&run);
            eprintln!("    {:?}, {:?}", outcome.end, outcome.harms);
            let is_harmless = is_settled && !habit.may_harm();
            assert!(!is_harmless || outcome.harms.is_empty(), "{outcome:#?}");
            // What cannot be done is refused by the plan, and does not fail half way.
            let may_fail = run.interruption.is_some() || !is_settled;
            assert!(may_fail || outcome.end != End::Failed, "{outcome:#?}");
            match outcome.end {
                End::Refused if !matches!(habit, ImportTriggered) => cluster.site = old,
                End::Applied => {
                    // A provision starts a machine that is meant to be off, until the next apply.
                    let mut nodes = cluster.site.nodes.iter().zip(&cluster.metals);
                    let is_due_to_stop =
                        nodes.any(|(node, metal)| node.power == "off" && metal.is_on());
                    is_settled = !matches!(habit, Destroy) && !is_due_to_stop;
                }
                _ => is_settled &= is_harmless && !matches!(habit, ImportTriggered),
            }
            let harms = outcome.harms.iter().map(|(_, harm)| match harm {
                Harm::LostSecret(_) => "LostSecret".into(),
                other => format!("{other:?}"),
            });
            for word in harms.chain([format!("{:?}", outcome.end)]) {
                *counts.entry(word).or_default() += 1;
            }
        }
    }

    #[test]
    fn no_sequence_of_habits_does_a_harm_that_its_plan_did_not_announce() {
        let setting = |name| {
            env::var(format!("RACKBOOT_TEST_{name}")).ok().map(|it| it.parse::<u64>().unwrap())
        };
        let (first, mut counts) = (setting("SEED").unwrap_or(1), BTreeMap::new());
        (first..first + setting("SEQUENCES").unwrap_or(3))
            .for_each(|seed| sequence(seed, &mut counts));
        eprintln!("{counts:?}");
    }
}
