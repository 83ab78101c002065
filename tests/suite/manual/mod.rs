//! The README and the pages under `docs/`.

mod tutorial;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::support::{RACKBOOT, run};

fn pages() -> impl Iterator<Item = (PathBuf, String)> {
    let docs = fs::read_dir("docs").unwrap().map(|entry| entry.unwrap().path());
    let pages = docs.filter(|it| it.extension().is_some_and(|it| it == "md"));
    let pages = pages.chain(["README.md".into(), "CONTRIBUTING.md".into()]);
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
}

/// The indented blocks, with continued lines joined.
fn blocks(page: &str) -> Vec<Vec<String>> {
    let block = |text: &str| {
        let text = text.replace("\\\n", "");
        text.lines().map(|line| Some(line.strip_prefix("    ")?.to_owned())).collect()
    };
    page.split("\n\n").filter_map(block).collect()
}

/// The name that a heading gets in a link.
fn anchor(heading: &str) -> String {
    let kept = heading.trim().chars().filter(|c| c.is_alphanumeric() || " -_".contains(*c));
    String::from_iter(kept).to_lowercase().replace(' ', "-")
}

#[test]
fn every_link_and_path_leads_somewhere_and_the_readme_lists_every_page() {
    let readme = fs::read_to_string("README.md").unwrap();
    for (path, page) in pages() {
        assert!(page == readme || readme.contains(&format!("({})", path.display())), "{path:?}");
        let links = page.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|it| !it.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let file = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let text = fs::read(&file).unwrap_or_else(|_| panic!("{path:?} links to {link}"));
            let text = String::from_utf8_lossy(&text);
            let mut headings = text.lines().filter(|it| it.starts_with('#'));
            let is_there = headings.any(|it| anchor(it.trim_start_matches('#')) == heading);
            assert!(heading.is_empty() || is_there, "{path:?} links to {link}");
        }
        let dirs = ["src/", "tests/", "scripts/", "packaging/", "bench/", "provider/"];
        for quoted in page.split('`').filter(|it| dirs.iter().any(|dir| it.starts_with(dir))) {
            let file = quoted.split(' ').next().unwrap();
            assert!(Path::new(file).exists(), "{path:?} names {file}");
        }
    }
}

#[test]
fn every_command_that_is_shown_has_its_flags() {
    let mut count = 0;
    for (path, page) in pages() {
        let quoted = page.split('`').skip(1).step_by(2).map(String::from);
        for line in blocks(&page).concat().into_iter().chain(quoted) {
            let commands =
                line.split(['|', '&']).filter_map(|it| it.trim().strip_prefix("rackboot "));
            for command in
                commands.filter(|it| !it.starts_with(['=', '-']) && !it.starts_with("ipmi"))
            {
                let words =
                    command.split(['#', '<', '>', '[', '\\']).next().unwrap().split_whitespace();
                let words = words.take_while(|it| !["...", "--"].contains(it));
                // With --help, all before it is parsed, and nothing is done.
                let ran = run(Command::new(RACKBOOT).args(words).arg("--help"));
                let is_placeholder =
                    ran.stderr.contains("invalid value") && command.contains(char::is_uppercase);
                assert!(ran.code == Some(0) || is_placeholder, "{path:?}: {line}\n{}", ran.stderr);
                count += 1;
            }
        }
    }
    assert!(count > 80, "{count}");
}
