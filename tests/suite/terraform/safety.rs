//! Each way in which an apply could cost a live cluster a disk, a node or a secret.

mod full {
    use std::time::Duration;

    use nix::sys::signal::Signal;

    use crate::{
        support::{PATIENCE, assert_has, wait_for},
        terraform::{
            cli,
            cluster::{Cluster, End, Outcome, Run},
            leftovers,
            metal::{Harm, Metal},
            site::*,
            tofu::unwrapped,
        },
    };

    impl Outcome {
        #[track_caller]
        fn harmless(&self) -> &Self {
            assert!(self.end == End::Applied && self.harms.is_empty(), "{self:#?}");
            let words = ["may wipe", "This plan stops", "This plan revokes", "This plan takes"];
            assert!(!words.iter().any(|it| self.plan.contains(it)), "{self:#?}");
            self
        }

        #[track_caller]
        fn refused(&self, words: &[&str]) {
            assert!(self.end == End::Refused && self.harms.is_empty(), "{self:#?}");
            assert_has(&self.plan, words);
        }

        /// Asserts that it succeeded, and did exactly this to the first node and nothing to another.
        #[track_caller]
        fn did(&self, harms: &[Harm]) {
            let expected = harms.iter().map(|harm| (0, harm.clone())).collect();
            assert!(self.end == End::Applied && self.harms == expected, "{self:#?}");
        }
    }

    const REINSTALLED: [Harm; 3] = [Harm::Wiped, Harm::Stopped, Harm::Revoked];

    fn forget(cluster: &Cluster, block: usize) {
        cluster.tofu.run(&format!("state rm {}", cluster.site.address(block, 0))).ok();
    }

    #[test]
    fn creating_a_provision_wipes_an_installed_machine_only_when_told_to() {
        let Some(mut cluster) = Cluster::installed(1) else { return };
        forget(&cluster, PROVISION);
        cluster.site.nodes[0].generation = 2;
        cluster.apply("").refused(&["node1 has a system", "import", "reinstall = true"]);

        cluster.tofu.run(&format!("import {} node1", cluster.site.address(PROVISION, 0))).ok();
        cluster.apply("").harmless();
        cluster.tofu.lose_state();
        assert_has(&cluster.apply("").harmless().apply, &["not provisioned again"]);

        // One that is off is not started to be waited for.
        cluster.site.nodes[0].power = "off";
        cluster.apply("").did(&[Harm::Stopped]);
        cluster.tofu.lose_state();
        cluster.apply("").did(&[]);
        cluster.site.nodes[0].power = "on";
        cluster.apply("").harmless();

        forget(&cluster, PROVISION);
        cluster.site.nodes[0].generation = 3;
        cluster.tofu.write("main.tf", &cluster.site.text());
        cluster.tofu.edit("until ", "reinstall = true\nuntil ");
        let outcome = cluster.run_as_written(&Run::default());
        outcome.did(&REINSTALLED);
        assert_has(&outcome.plan, &["run its drain hooks", "wipes the installed system"]);
        cluster.tofu.lose_state();
        cluster.run_as_written(&Run::default()).harmless();
    }

    #[test]
    fn a_plan_that_said_nothing_of_a_wipe_cannot_become_one() {
        let Some(mut cluster) = Cluster::installed(1) else { return };
        forget(&cluster, PROVISION);
        assert!(!cluster.tofu.run("plan -out=saved").ok().contains("wipe"));
        cli(&cluster.server, "machine release node1 --keep-secrets");
        cluster.tofu.fails("apply saved", &[]);
        assert_eq!(cluster.metals[0].host().installs, 1);
        cluster.apply("").did(&[Harm::Wiped]);

        cluster.site.on_destroy = "keep";
        cluster.apply("").harmless();
        let replace = format!("-replace={}", cluster.site.address(PROVISION, 0));
        cluster.apply(&replace).harmless();
        cli(&cluster.server, "machine release node1 --keep-secrets");
        cluster.apply(&replace).refused(&["change its triggers instead"]);
    }

    #[test]
    fn a_renamed_block_or_key_is_refused_until_it_is_moved() {
        let Some(mut cluster) = Cluster::installed(1) else { return };
        let old = cluster.site.clone();
        for block in 0..BLOCKS.len() {
            cluster.site = old.clone();
            cluster.site.labels[block] = "renamed".into();
            cluster.run(&Run { is_serial: block % 2 == 0, ..Run::default() }).refused(&["moved"]);
        }
        cluster.site = old.clone();
        cluster.site.nodes[0].key = "renamed".into();
        cluster.apply("").refused(&["moved"]);

        let site = &mut cluster.site;
        site.moved =
            Vec::from_iter((MACHINE..=POWER).map(|it| [old.address(it, 0), site.address(it, 0)]));
        site.nodes[0].name = "renamed".into();
        cluster.apply("").harmless();
        assert_eq!(cluster.server.machine("renamed")["agent"]["ready"], true);

        // With nothing to do on destroy, there is nothing to race.
        cluster.site.on_destroy = "keep";
        cluster.apply("").harmless();
        cluster.site.labels[PROVISION] = "again".into();
        cluster.apply("").harmless();
        cluster.apply("-destroy").refused(&["renamed has an enrolled agent", "forget = true"]);
    }

    #[test]
    fn a_machine_with_no_mac_is_known_by_its_bmc_when_its_block_is_renamed() {
        let Some(cluster) = Cluster::declared(1) else { return };
        let block = |name: &str| {
            let bmc = format!(
                "address = {:?}\nusername = \"admin\"\npassword = \"password\"",
                cluster.metals[0].bmc()
            );
            format!(
                "resource \"rackboot_machine\" {name:?} {{\nname = {name:?}\nbmc {{\n{bmc}\n}}\n}}\n"
            )
        };
        cluster.tofu.write("main.tf", &block("old"));
        cluster.tofu.apply([1, 0, 0]);
        cluster.tofu.write("main.tf", &block("new"));
        cluster.tofu.fails("plan", &["gives the BMC", "moved"]);
        cluster.tofu.write(
            "moved.tf",
            "moved {\nfrom = rackboot_machine.old\nto = rackboot_machine.new\n}",
        );
        cluster.tofu.apply([0, 1, 0]);
        cli(&cluster.server, "power status new");
    }

    #[test]
    fn renames_keep_a_machines_secrets_tokens_and_hooks() {
        let Some(mut cluster) = Cluster::installed(1) else { return };
        let site = &mut cluster.site;
        (site.group, site.profile, site.nodes[0].name) =
            ("prod".into(), "new".into(), "web1".into());
        cluster.apply("").harmless();
        cluster.tofu.assert_settled();
        cluster.metals[0].wait_for("run/tokens/kubelet", "eyJ");
        assert_has(&cli(&cluster.server, "machine provision web1 --dry-run"), &["drain hooks"]);

        cluster.tofu.edit("labels   = rackboot_group.pool.selector", "labels = { pool = \"b\" }");
        cluster.run_as_written(&Run::default()).did(&[Harm::LostSecret("join".into())]);
        cluster.apply("").harmless();
        // Neither edit alone would move it.
        let gpu = "resource \"rackboot_group\" \"gpu\" {\nname = \"gpu\"\nprofile = \"new\"\nselector = { pool = \"a\", gpu = 1 }\n}";
        cluster.tofu.write("main.tf", &(cluster.site.text() + gpu));
        cluster.tofu.edit("= rackboot_group.pool.selector", "= { pool = \"a\", gpu = 1 }");
        cluster.run_as_written(&Run::default()).did(&[Harm::LostSecret("join".into())]);
        cluster.apply("").harmless();
        cluster.tofu.edit("labels   = rackboot_group.pool.selector", "labels = { pool = \"a\" }");
        cluster.tofu.edit("selector = { pool = \"a\" }", "selector = { pool = \"b\" }");
        cluster.run_as_written(&Run::default()).did(&[Harm::LostSecret("join".into())]);
    }

    #[test]
    fn an_object_is_there_after_a_replace_whichever_half_comes_first() {
        let Some(mut cluster) = Cluster::installed(1) else { return };
        let site = cluster.site.clone();
        let replace = |blocks: &[usize]| {
            Vec::from_iter(blocks.iter().map(|it| format!("-replace={}", site.address(*it, 0))))
                .join(" ")
        };
        let catalog = replace(&[PROFILE, GROUP, JOIN, MACHINE, OWN]);
        cluster.apply(&catalog).harmless();
        cluster.apply(&replace(&[POWER])).did(&[Harm::Stopped]);
        cluster.apply(&replace(&[PROVISION])).did(&REINSTALLED);
        cli(&cluster.server, "machine lock node1");
        cluster.apply(&replace(&[PROVISION])).refused(&["locked"]);
        cli(&cluster.server, "machine unlock node1");

        cluster.site.creates_first = true;
        cluster.apply("").harmless();
        cluster.apply(&catalog).harmless();
        cluster.apply(&replace(&[PROVISION, POWER])).harmless();
        cluster.tofu.assert_settled();
        cluster.site.nodes[0].generation = 2;
        cluster.apply(&replace(&[PROVISION])).refused(&["with no -replace"]);
        cluster.site.nodes[0].generation = 1;
        cluster.apply("-destroy").did(&[Harm::Stopped, Harm::Revoked]);
        assert_eq!(leftovers(&cluster.server), [""; 0]);
    }

    #[test]
    fn an_install_that_needs_a_second_try_ends_ready_and_with_its_secrets() {
        let Some(cluster) = Cluster::declared(1) else { return };
        let metal = &cluster.metals[0];
        metal.host().stalled = true;
        cluster.tofu.write("main.tf", &cluster.site.text());
        let mut apply = cluster.tofu.begin_apply();
        wait_for("the first try", PATIENCE, || (metal.host().installs == 1).then_some(()));
        cli(&cluster.server, "power cycle node1");
        wait_for("the second", PATIENCE, || (metal.host().installs == 2).then_some(()));
        metal.host().stalled = false;
        assert!(wait_for("the apply", PATIENCE, || apply.0.try_wait().unwrap()).success());
        assert_has(&cluster.tofu.run("show").ok(), &["ready       = true", "ssh-ed25519"]);
        assert_eq!(metal.read("run/secrets/join"), "shared");
    }

    #[test]
    fn a_wipe_that_was_taken_back_does_not_happen_or_is_named() {
        let Some(mut cluster) = Cluster::installed(1) else { return };
        let (first, metal) = (cluster.site.text(), &cluster.metals[0]);
        metal.host().is_unplugged = true;
        cluster.site.nodes[0].generation = 2;
        cluster.tofu.write("main.tf", &cluster.site.text());
        let apply = cluster.tofu.begin_apply();
        wait_for("its arming", PATIENCE, || {
            (cluster.server.machine("node1")["armed"] == true).then_some(())
        });
        drop(apply);
        cluster.tofu.write("main.tf", &first);
        assert_has(&cluster.tofu.run("plan").ok(), &["rackboot machine cancel node1"]);
        cli(&cluster.server, "machine cancel node1");

        cluster.tofu.write("main.tf", &cluster.site.text());
        cluster.tofu.edit("until ", "timeouts { update = \"1s\" }\nuntil ");
        cluster.tofu.fails("apply -auto-approve", &["The order is cancelled"]);
        metal.host().is_unplugged = false;
        wait_for("its old system", PATIENCE, || {
            (cluster.server.machine("node1")["agent"]["ready"] == true).then_some(())
        });
        assert_eq!(metal.host().installs, 1);
    }

    #[test]
    fn a_dead_machine_is_refused_by_the_plan_and_then_removed() {
        let Some(mut cluster) = Cluster::installed(1) else { return };
        cluster.metals[0].board.state().users[1].password = b"another".to_vec();
        cluster.apply("-destroy").refused(&["node1", "If node1 is dead"]);
        cluster.tofu.edit("until ", "force = true\nuntil ");
        cluster.tofu.edit("state  ", "on_destroy = \"keep\"\nstate ");
        cluster.run_as_written(&Run::default()).harmless();
        let outcome = cluster.run_as_written(&Run { flags: "-destroy".into(), ..Run::default() });
        assert!(
            outcome.end == End::Applied && outcome.harms.contains(&(0, Harm::Revoked)),
            "{outcome:#?}"
        );
        assert_eq!(leftovers(&cluster.server), [""; 0]);
    }

    #[test]
    fn swapped_hardware_is_said_to_be_and_the_old_key_is_revoked() {
        let Some(mut cluster) = Cluster::installed(1) else { return };
        let (new, token) =
            (Metal::new(&cluster.server, 9), cluster.metals[0].read("run/tokens/default"));
        assert!(cluster.server.whoami(&token).is_ok());
        (cluster.site.nodes[0].mac, cluster.site.nodes[0].bmc) = (new.mac.clone(), new.bmc());
        let outcome = cluster.apply("");
        assert_has(&outcome.plan, &["The hardware of node1 changes"]);
        assert!(
            outcome.harms.contains(&(0, Harm::Revoked)) && cluster.server.whoami(&token).is_err()
        );
        assert_has(&cluster.tofu.run("plan").ok(), &["node1 is other hardware"]);

        assert_eq!(cluster.apply("-destroy").end, End::Applied);
        assert!(cluster.metals[0].is_on() && new.board.state().boots.is_empty());
    }

    #[test]
    fn many_machines_are_drained_and_reinstalled_a_bounded_number_at_a_time() {
        let Some(mut cluster) = Cluster::installed(3) else { return };
        let installs =
            |cluster: &Cluster| Vec::from_iter(cluster.metals.iter().map(|it| it.host().installs));
        let trigger =
            |cluster: &mut Cluster| cluster.site.nodes.iter_mut().for_each(|it| it.generation += 1);
        for bound in [1, 2] {
            trigger(&mut cluster);
            cluster.site.max_unavailable = bound;
            cluster.tofu.write("main.tf", &cluster.site.text());
            // A machine that has reached this stage is still down.
            cluster.tofu.edit("\"ready\"", "\"script\"");
            cluster.metals.iter().for_each(|it| it.host().stalled = true);
            let mut apply = cluster.tofu.begin_apply();
            for left in (1..=3).rev() {
                let down =
                    || Vec::from_iter(cluster.metals.iter().filter(|it| it.host().is_installing()));
                wait_for("their turns", PATIENCE, || {
                    (down().len() >= bound.min(left)).then_some(())
                });
                let live = cluster.server.cli(&["operation", "list", "--live", "--json"]).json();
                assert_eq!(live.as_array().unwrap().len(), bound.min(left), "{live}");
                let next = down()[0];
                next.host().stalled = false;
                wait_for("its install", PATIENCE, || (!next.host().is_installing()).then_some(()));
            }
            assert!(wait_for("the apply", PATIENCE, || apply.0.try_wait().unwrap()).success());
            assert_eq!(installs(&cluster), [bound + 1; 3]);
            cluster.settle();
        }

        // The first refusal spares the rest.
        trigger(&mut cluster);
        cluster.site.max_unavailable = 1;
        cluster.metals.iter().for_each(|it| it.host().disk.as_ref().unwrap().write("busy", ""));
        let outcome = cluster.apply("");
        assert_eq!(outcome.apply.matches("a drain hook failed").count(), 1, "{outcome:#?}");
        assert_eq!((outcome.apply.matches("failed, so node").count(), outcome.harms.len()), (2, 0));
    }

    #[test]
    fn a_machine_that_an_interrupted_apply_left_down_counts_in_the_next() {
        let Some(mut cluster) = Cluster::installed(2) else { return };
        cluster.site.nodes[0].generation = 2;
        cluster.metals[0].host().stalled = true;
        cluster.tofu.write("main.tf", &cluster.site.text());
        let apply = cluster.tofu.begin_apply();
        wait_for("its install", PATIENCE, || {
            cluster.metals[0].host().is_installing().then_some(())
        });
        drop(apply);

        cluster.site.nodes[1].generation = 2;
        cluster.tofu.write("main.tf", &cluster.site.text());
        cluster.tofu.edit("until ", "timeouts { update = \"1s\" }\nuntil ");
        let only = format!("apply -auto-approve -target={}", cluster.site.address(PROVISION, 1));
        cluster.tofu.fails(&only, &["node1 has not come back from a reinstall, so node2 is left"]);
        cluster.metals[0].host().stalled = false;
        cluster.settle();
        let interruption = Some((Signal::SIGINT, Duration::ZERO));
        cluster.run(&Run { interruption, ..Run::default() });
        assert_eq!(cluster.apply("").end, End::Applied);
        assert!(cluster.metals.iter().all(|it| it.host().installs == 2));
    }

    #[test]
    fn machines_with_no_disk_and_no_agent_take_turns_too() {
        let Some(mut cluster) = Cluster::declared(2) else { return };
        let write = |cluster: &Cluster| {
            cluster.tofu.write("main.tf", &cluster.site.text());
            cluster.tofu.edit("install        = true", "");
            cluster.tofu.edit("agent          = true", "");
            cluster.tofu.edit("agents         = [\"kubelet\"]", "");
            cluster.tofu.edit("disk_butane    =", "#");
            cluster.tofu.edit("\"ready\"", "\"script\"");
        };
        cluster.metals.iter().for_each(|it| it.host().stalled = true);
        write(&cluster);
        cluster.tofu.run("apply -auto-approve").ok();

        cluster.metals.iter().for_each(|it| it.host().is_unplugged = true);
        cluster.site.nodes.iter_mut().for_each(|it| it.generation += 1);
        write(&cluster);
        cluster.tofu.edit("until ", "timeouts { update = \"5s\" }\nuntil ");
        cluster.tofu.fails("apply -auto-approve", &["is left as it is"]);
        let restarted = || cluster.metals.iter().filter(|it| it.board.state().boots.len() > 1);
        wait_for("one restart", PATIENCE, || restarted().next());
        assert_eq!(restarted().count(), 1);
    }

    #[test]
    fn a_plan_says_when_it_would_store_over_a_secret_that_it_does_not_manage() {
        let Some(mut cluster) = Cluster::installed(1) else { return };
        let words = "already, and this plan stores its own value there";
        cluster.site.secret = "new".into();
        assert!(!cluster.apply("").plan.contains(words));
        forget(&cluster, OWN);
        assert_has(&cluster.apply("").plan, &["secret \"own\"", words]);
    }

    fn taint(cluster: &Cluster, block: usize) {
        cluster.tofu.run(&format!("taint {}", cluster.site.address(block, 0))).ok();
    }

    #[test]
    fn a_tainted_block_that_names_another_object_spares_the_old_one() {
        let Some(mut cluster) = Cluster::installed(1) else { return };
        for (round, creates_first) in [true, false].into_iter().enumerate() {
            cluster.site.creates_first = creates_first;
            cluster.apply("").harmless();
            taint(&cluster, JOIN);
            cluster.site.secret = format!("tainted{round}");
            assert_has(&cluster.apply("").harmless().apply, &["stays on the server"]);

            [OWN, PROVISION, POWER].into_iter().for_each(|block| taint(&cluster, block));
            cluster.site.nodes[0].name = format!("renamed{round}");
            cluster.apply("").harmless();
            cluster.tofu.assert_settled();

            // With no taint, the plan says so, and the old one does go.
            cluster.site.secret = format!("announced{round}");
            cluster.apply("").did(&[Harm::LostSecret(format!("tainted{round}"))]);
        }
    }

    #[test]
    fn a_tainted_group_that_has_secrets_is_not_renamed() {
        let Some(mut cluster) = Cluster::installed(1) else { return };
        taint(&cluster, GROUP);
        cluster.site.group = "renamed".into();
        cluster.apply("").refused(&["has the same selector", "untaint"]);
    }

    #[test]
    fn a_replace_that_one_plan_announced_does_not_cover_another() {
        let Some(mut cluster) = Cluster::installed(1) else { return };
        cluster.site.creates_first = true;
        cluster.apply("").harmless();
        for (planned, applied, flags) in [("a", "a", ""), ("b", "c", "-refresh=false")] {
            cluster.site.secret = planned.into();
            cluster.tofu.write("main.tf", &cluster.site.text());
            assert_has(&cluster.tofu.run("plan").ok(), &["This plan takes"]);
            taint(&cluster, JOIN);
            cluster.site.secret = applied.into();
            cluster.apply(flags).harmless();
        }
    }

    /// Applies the site with a last step that fails, so that what it replaced stays deposed.
    fn fail_to_apply(cluster: &mut Cluster) {
        let failing = format!(
            "resource \"terraform_data\" \"fails\" {{\ninput = {}\nprovisioner \"local-exec\" {{ command = \"false\" }}\nlifecycle {{ create_before_destroy = true }}\n}}",
            cluster.site.block(POWER)
        );
        cluster.tofu.write("main.tf", &(cluster.site.text() + &failing));
        let failed = cluster.run_as_written(&Run::default());
        assert!(failed.end == End::Failed && failed.harms.is_empty(), "{failed:#?}");
    }

    #[test]
    fn a_secret_that_was_announced_goes_after_a_rename_or_a_failed_apply() {
        let Some(mut cluster) = Cluster::installed(1) else { return };
        cluster.site.creates_first = true;
        cluster.apply("").harmless();
        (cluster.site.secret, cluster.site.group) = ("second".into(), "renamed".into());
        cluster.apply("").did(&[Harm::LostSecret("join".into())]);

        cluster.site.secret = "third".into();
        fail_to_apply(&mut cluster);
        cluster.site.profile = "created".into();
        cluster.apply("").did(&[Harm::LostSecret("second".into())]);
    }

    #[test]
    fn a_tainted_provision_that_a_failed_apply_left_deposed_spares_its_renamed_machine() {
        let Some(mut cluster) = Cluster::installed(1) else { return };
        cluster.site.creates_first = true;
        cluster.apply("").harmless();
        taint(&cluster, PROVISION);
        cluster.site.nodes[0].name = "renamed".into();
        fail_to_apply(&mut cluster);
        assert_has(&cluster.apply("").harmless().plan, &["deposed"]);
    }

    #[test]
    fn a_tainted_allocation_with_another_owner_keeps_the_old_owners_machine() {
        let Some(mut cluster) = Cluster::installed(3) else { return };
        let write = |cluster: &Cluster, owner: &str| {
            let block = format!(
                "resource \"rackboot_allocation\" \"a\" {{\nowner = {owner:?}\nselector = {{ pool = \"a\" }}\nlifecycle {{ create_before_destroy = true }}\n}}"
            );
            cluster.tofu.write("main.tf", &(cluster.site.text() + &block));
        };
        write(&cluster, "first");
        cli(&cluster.server, "automation pause");
        cluster.run_as_written(&Run::default()).refused(&["automation resume"]);
        cli(&cluster.server, "automation resume");
        cluster.run_as_written(&Run::default()).harmless();

        cluster.tofu.run("taint rackboot_allocation.a").ok();
        write(&cluster, "second");
        cluster.run_as_written(&Run::default()).harmless();
        write(&cluster, "third");
        assert!(cluster.run_as_written(&Run::default()).harms.contains(&(1, Harm::Revoked)));
        let listed = cli(&cluster.server, "allocation list");
        assert!(listed.contains("first") && !listed.contains("second"), "{listed}");

        write(&cluster, "fourth");
        let words = ["\"fourth\" would get no machine", "2 allocated"];
        assert_has(&unwrapped(&cluster.tofu.run("plan").ok()), &words);
    }
}
