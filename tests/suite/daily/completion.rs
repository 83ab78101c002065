//! The Tab key, in bash.

use std::{path::Path, process::Command};

use super::*;
use crate::support::{PATIENCE, RACKBOOT, run, wait_for};

/// Calls the function that the script registers, as bash does.
const TAB: &str = r#"source <(rackboot completions bash); COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
    function=$(complete -p rackboot | sed 's/.*-F \([^ ]*\).*/\1/')
    $function rackboot "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo -n "${COMPREPLY[*]}""#;

fn offered(home: &Data, typed: &str) -> String {
    let mut bash = Command::new("bash");
    let path = format!("{}:/usr/bin:/bin", Path::new(RACKBOOT).parent().unwrap().display());
    bash.env_clear().env("PATH", path).env("HOME", home.scratch(""));
    let ran = run(bash.args(["-c", TAB, "bash", "rackboot"]).args(typed.split(' ')));
    assert_eq!(ran.stderr, "", "{typed}");
    ran.ok()
}

#[test]
fn bash_completes_commands_flags_and_values() {
    let home = Data::with(&[]);
    for (typed, want) in [
        ("machine prov", "provision"),
        ("machine list --endp", "--endpoint"),
        ("serve --dhcp-int", "--dhcp-interface"),
        ("serve --dhcp pro", "proxy proxy-4011"),
        ("machine show --state-path /absent n", ""),
    ] {
        assert_eq!(offered(&home, typed), want, "{typed}");
    }
}

#[test]
fn bash_completes_the_names_that_the_lines_own_server_has() {
    let data = rack();
    data.write("machines/n$(reboot).yaml", "macs: [020000000a01]");
    let _server = data.serve(&[]);
    let state = data.path("state").display().to_string();
    for (typed, want) in [
        (format!("machine show --state-path {state} n"), "n1 n2"),
        (format!("power cycle --state-path={state} n1 c"), "c1"),
        (format!("ipmi --state-path {state} --machine n"), "n1 n2"),
        (format!("machine list --state-path {state} --group w"), "workers"),
        (format!("profile show --state-path {state} o"), "os"),
    ] {
        // On a busy host, a Tab may give up before the server has answered.
        let names = || Some(offered(&data, &typed)).filter(|names| !names.is_empty());
        assert_eq!(wait_for("names", PATIENCE, names), want, "{typed}");
    }
}
