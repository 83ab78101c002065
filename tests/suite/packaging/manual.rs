//! Man pages and the config file.

use std::{fs, process::Command};

use super::packaged;
use crate::support::{Data, assert_has, have, run};

/// The words that follow `indent` at the start of a line, up to a space.
fn starts(help: &str, indent: &str) -> Vec<String> {
    let words = help.lines().filter_map(|line| line.strip_prefix(indent)?.split(' ').next());
    words.filter(|it| it.starts_with(char::is_alphabetic)).map(String::from).collect()
}

#[test]
fn man_shows_every_command_and_every_flag_of_the_server() {
    if !have(&["man"]) {
        return;
    }
    let data = Data::with(&[]);
    data.cli(&["man-pages", data.path("man1").to_str().unwrap()]).ok();
    let man = |page: &str| {
        let mut man = Command::new("man");
        man.args(["--warnings", "--no-hyphenation", "--local-file"]).env("MANWIDTH", "120");
        let shown = run(man.arg(data.path(&format!("man1/{page}.1"))).env("LC_ALL", "C"));
        assert_eq!(shown.stderr, "", "{page}");
        shown.ok()
    };
    let help = data.cli(&["--help"]).ok();
    let commands = starts(help.split("\n\n").find(|it| it.starts_with("Commands")).unwrap(), "  ");
    assert!(commands.len() > 20);
    let index = man("rackboot");
    for command in commands.iter().filter(|it| *it != "help") {
        assert_has(&index, &[&format!("rackboot-{command}(1)")]);
        assert!(data.path(&format!("man1/rackboot-{command}.1")).is_file(), "{command}");
    }
    let (flags, page) =
        (starts(&data.cli(&["serve", "--help"]).ok(), "      --"), man("rackboot-serve"));
    assert!(flags.len() > 40 && !page.contains("--endpoint"));
    flags.iter().for_each(|flag| assert_has(&page, &[&format!("--{flag}")]));
    assert_has(&man("rackboot-machine-provision"), &["--wait", "--endpoint"]);
    assert_has(&man("rackboot-ipmi"), &["  sol activate [force] | deactivate | info [CHANNEL]\n"]);
}

#[test]
fn each_setting_that_the_config_file_suggests_is_taken() {
    let text = fs::read_to_string(packaged("rackboot.yaml")).unwrap();
    let all = text.replace("\n# ", "\n\0").replace("\n#", "\n").replace('\0', "# ");
    assert_has(&all, &["\ndhcp: proxy\n"]);
    let data =
        Data::with(&[("all.yaml", &all), ("typo.yaml", &all.replace("\ntrust", "\ntrusts"))]);
    // It reads the file before it prints the version.
    let read =
        |name| data.cli(&["serve", "--version", "--config", data.path(name).to_str().unwrap()]);
    read("all.yaml").ok();
    read("typo.yaml").fails_with(&["is not a setting"]);
}
