//! The event stream, the log and the metrics.

use nix::sys::signal::Signal;
use serde_json::Value;

use super::site;
use crate::bmc::{board::Board, terminal::Terminal};

#[test]
fn the_event_stream_has_every_machine_or_those_that_are_chosen() {
    let board = Board::start();
    let site = site(&board, &[]);
    let mut watchers =
        ["events --json", "events --selector rack=1", "events --problems"].map(|it| site.open(it));
    watchers.iter().for_each(|it| it.expect("watching"));
    site.boot(9);
    site.boot(1);
    site.0.get("/ignition?mac=52:54:00:77:00:01");
    site.0.signal(Signal::SIGTERM);
    let [all, rack, problems] = watchers.each_mut().map(|it| {
        it.expect("the server is stopping");
        assert_eq!(it.exit(), Some(1));
        it.screen()
    });
    assert!(
        all.contains(r#""machine":"52:54:00:77:00:09","stage":"script","outcome":"done""#),
        "{all}"
    );
    assert!(rack.contains("node01  script") && !rack.contains("52:54"), "{rack}");
    assert!(problems.contains("node01  config") && !problems.contains("  script "), "{problems}");
}

#[test]
fn every_line_of_a_json_log_is_an_object_and_events_have_fields() {
    let site = site(&Board::start(), &["--log-format=json"]);
    site.0.data.write("groups/a\"b.json", "{");
    site.boot(1);
    let event: Value = serde_json::from_str(&site.0.logged("node01 script")).unwrap();
    assert_eq!(
        ["level", "machine", "stage", "outcome"].map(|key| &event[key]),
        ["INFO", "node01", "script", "done"]
    );
    let second = site.run("serve --log-format=json --address=127.0.0.1:0");
    assert!(second.code == Some(1) && second.stderr.contains("another server"), "{second:?}");
    for line in site.0.log().lines().skip(1).chain(second.stderr.lines()) {
        let line: Value = serde_json::from_str(line).unwrap();
        line["timestamp"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    }
}

#[test]
fn colour_goes_only_to_a_terminal_and_not_under_no_color() {
    let site = site(&Board::start(), &[]);
    site.0.data.write("groups/broken.json", "{");
    site.0.logged("broken.json");
    let cases = [
        ("check", "broken.json"),
        ("--help", "Examples"),
        ("serve --address=127.0.0.1:0 stray", "another server"),
    ];
    for (args, last_words) in cases {
        let is_coloured = |no_color: &str| {
            let mut command = site.command(args);
            command.env("TERM", "xterm").env("NO_COLOR", no_color);
            let mut terminal = Terminal::open(command);
            terminal.expect(last_words);
            terminal.exit();
            terminal.screen().contains('\x1b')
        };
        assert_eq!([is_coloured(""), is_coloured("1")], [true, false], "{args}");
        let piped = site.run(args);
        assert!(!(piped.stdout + &piped.stderr).contains('\x1b'));
    }
}
