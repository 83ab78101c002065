//! A rollout goes on when its server is killed.

mod full {
    use super::super::*;
    use crate::{
        orders::rack::catalog,
        replicas::{flag, share},
        support::Postgres,
    };

    const MACHINES: u8 = 20;
    const CHASSIS_CONTROL: [u8; 2] = [0, 0x02];

    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Point {
        Draining,
        Stopping,
        /// After the off and after the on, before the BMC has answered.
        Power,
        /// The same, and the BMC first loses each command.
        LostPower,
        AwaitingBoot,
        Script,
        Config,
        Installed,
        Starting,
        Ready,
    }
    use Point::*;
    const POINTS: [Point; 10] = [
        Draining,
        Stopping,
        Power,
        LostPower,
        AwaitingBoot,
        Script,
        Config,
        Installed,
        Starting,
        Ready,
    ];

    /// Plays one machine's turn, and kills the server at each of `points`.
    fn play(rack: &mut Rack, nodes: &mut [Node], number: u8, points: &[Point]) {
        let place = usize::from(number) - 1;
        let (node, later) = nodes[place..].split_first_mut().unwrap();
        let pass = |rack: &mut Rack, point| {
            if points.contains(&point) {
                rack.crash(|_| {});
            }
            assert!(later.iter().all(|it| !it.read("ran").contains("drain")), "{number} {point:?}");
        };
        node.wait_for("ran", "drain");
        pass(rack, Draining);
        node.write("drain", "");
        node.wait_for("ran", "stop");
        pass(rack, Stopping);

        // Each command that goes unanswered, and whether the machine is on after it.
        let unanswered: &[(&str, bool)] = match () {
            () if points.contains(&LostPower) => {
                &[("off", true), ("off", false), ("on", false), ("on", true)]
            }
            () if points.contains(&Power) => &[("off", false), ("on", true)],
            () => &[],
        };
        rack.boards[place].state().quirks.mute = unanswered.first().map(|_| CHASSIS_CONTROL);
        node.write("stop", "");
        for (count, (_, is_on)) in (1..).zip(unanswered) {
            rack.boards[place].wait("its command", |board| board.power_log.len() == count);
            rack.crash(|rack| rack.boards[place].state().on = *is_on);
        }
        rack.until_awaited(number);
        node.cut_power();
        pass(rack, AwaitingBoot);
        let ticket = rack.ticket(number);
        pass(rack, Script);
        assert_eq!(rack.config(&ticket).ok(), "wipe /dev/sda");
        pass(rack, Config);
        let ignition = rack.finish(&ticket);
        pass(rack, Installed);
        *node = Node::boot(&ignition);
        node.wait_for("ran", "start");
        pass(rack, Starting);
        node.write("start", "");
        until("the agent to be ready", || rack.machine(number)["agent"]["ready"] == true);
        if points.contains(&Ready) {
            rack.crash(|_| {});
        }

        let commands = Vec::from_iter(unanswered.iter().map(|(command, _)| *command));
        let expected = if commands.is_empty() { vec!["off", "on"] } else { commands };
        assert_eq!(rack.boards[place].state().power_log, expected, "{number} {points:?}");
    }

    /// Every other machine has its kills at one point. With RACKBOOT_TEST_EVERY_KILL, each has them at all.
    #[test]
    fn a_rollout_of_twenty_survives_a_kill_at_every_step() {
        let hooks = Value::from_iter(["drain", "stop", "start"].map(|it| (it, held_hook(it))));
        let plan = Plan::boards(MACHINES.into()).with_hooks(hooks);
        let mut rack = plan.with_bmc(json!({"timeout_ms": 60_000})).start();
        let mut nodes = Vec::from_iter((1..=MACHINES).map(|number| {
            let node = Node::boot(&rack.install(number));
            node.write("start", "");
            until("the agent to be ready", || rack.machine(number)["agent"]["ready"] == true);
            node
        }));
        rack.roll("-l system=install");
        rack.crash(|_| {});
        let is_thorough = std::env::var_os("RACKBOOT_TEST_EVERY_KILL").is_some();
        let mut reordered = 0;
        for (number, point) in (1..=MACHINES).zip(POINTS.chunks(1).flat_map(|it| [it, &[]])) {
            let points = if is_thorough { &POINTS } else { point };
            play(&mut rack, &mut nodes, number, points);
            reordered += usize::from(points.contains(&LostPower));
        }
        assert_has(&rack.run("rollout status --follow").ok(), &["[20/20]", "has succeeded"]);

        // Each was installed once before the rollout, and once in it.
        let all = rack.json("operation list");
        let tries = column(&all, "tries");
        let count = |tried: u8| tries.as_array().unwrap().iter().filter(|it| **it == tried).count();
        assert_eq!([count(0), count(1), count(2)], [reordered, 2 * usize::from(MACHINES), 0]);
    }

    #[test]
    fn another_replica_takes_it_over() {
        let Some(postgres) = Postgres::new() else { return };
        let data = catalog(Some(json!({"start": held_hook("start")})));
        let (other, database) = (share(&data, &postgres.url()), flag(&postgres.url()));
        let flags = [&database, "--agent-address=127.0.0.1:0"];
        let first = Rack::around(data.serve(&flags));
        (1..=3).for_each(|number| first.relabel(number, "system=install"));
        first.roll("node[01-03]");
        first.until_awaited(1);

        // The first drives it, while the machines and the operator reach only the second.
        let second = Rack::around(other.serve(&flags));
        let boot = |number| {
            let node = Node::boot(&second.take_turn(number));
            node.wait_for("ran", "start");
            node
        };
        let one = boot(1);
        one.write("start", "");
        let two = boot(2);
        drop(first);
        assert_eq!(second.turns(), "done running pending");
        two.write("start", "");
        let three = boot(3);
        three.write("start", "");
        second.run("rollout status --follow").ok();
        assert_eq!([1, 2, 3].map(|number| second.orders(number)), [1; 3]);
    }
}
