use proptest::prelude::*;

use super::*;

fn butane(rest: &str) -> Result<String, String> {
    render("ignition/a.bu", &format!("{BUTANE}{rest}"))
}

#[test]
fn a_fault_is_reported_on_the_line_of_the_template() {
    let users = "passwd:\n  users:\n{{- range .keys}}\n    - name: {{.}}\n{{- end}}\n";
    for (rest, wanted) in [
        ("storage:\n  files:\n    - path: etc/a", "line 10: the path \"etc/a\" is relative"),
        ("storage:\n  files:\n    - path: /a\n    - path: /a", "line 11: \"/a\" comes twice"),
        ("systemd:\n  units:\n    - name: a", "line 10: the unit name \"a\" has no known type"),
        ("ignition:\n  config:\n    replace: {source: ftp://a}", "line 10: this spec cannot fetch"),
        ("storage:\n  files: 3", "line 9: storage.files has the wrong type; make it a list"),
        ("storage:\n  files: a: b", "line 9: this is not valid YAML"),
    ] {
        assert_fails(butane(&format!("{users}{rest}")), &format!("ignition/a.bu, {wanted}"));
    }
}

#[test]
fn doubts_are_warnings() {
    let newer = "variant: fcos\nversion: 1.0.0\nkernel_arguments: {}".to_owned();
    let decimal = format!("{BUTANE}storage: {{files: [{{path: /a, mode: 644}}]}}");
    let raw = "{\"ignition\": {\"version\": \"3.3.0\"},\n\"x\": 1}".to_owned();
    for (path, source, wanted) in [
        ("ignition/a.bu", format!("{BUTANE}storag: {{}}"), "line 3: the key \"storag\""),
        ("ignition/a.bu", newer, "line 3: the key \"kernel_arguments\" is newer"),
        ("ignition/a.bu", decimal, "line 3: the mode is read as decimal"),
        ("ignition/a.ign", raw, "line 2: the key \"x\" in the config is unknown"),
        ("ignition/a.yaml", "passwd:\n  user: []".into(), "line 2: the key \"user\" in passwd"),
        ("cloud/a", "#!/bin/sh\r\ntrue\r\n".into(), "line 1: a script with CRLF"),
    ] {
        let warnings = Catalog::of(&[(path, &source)]).render(path, &variables()).unwrap().warnings;
        assert!(warnings.first().is_some_and(|it| it.contains(wanted)), "{warnings:?}");
    }
}

#[test]
fn what_is_not_a_supported_config_is_refused() {
    for (source, wanted) in [
        (
            "variant: openshift\nversion: 4.15.0",
            "the Butane variant \"openshift\" is not supported",
        ),
        ("variant: fcos\nversion: 1.8.0-experimental", "for fcos use 1.0.0 to 1.7.0"),
        ("version: 1.5.0", "Butane needs a variant"),
        ("{{if .empty}}passwd: {}{{end}}", "this is not a config"),
        ("#cloud-config\nhostname: a", "neither Ignition, Butane nor"),
        ("ignition:\n  version: 3.4.0", "looks like Ignition, but is not JSON"),
    ] {
        assert_fails(render("ignition/a.yaml", source), wanted);
    }
}

#[test]
fn no_message_holds_a_token() {
    for rest in [
        "storage: {files: [{path: TOKEN}]}",
        "storage: {files: [{path: /TOKEN}, {path: /TOKEN}]}",
        "storage: {trees: [{local: TOKEN}]}",
        "systemd: {units: [{name: TOKEN}]}",
        "TOKEN: a",
        "a: *TOKEN",
        "a: !TOKEN!b c",
        "a: \"b\" TOKEN",
        "{{include .rackboot.token}}",
        "{{index .keys .rackboot.token}}",
    ] {
        let source = format!("{BUTANE}{}", rest.replace("TOKEN", "{{.rackboot.token}}"));
        let outcome = Catalog::of(&[("ignition/a", &source)]).render("ignition/a", &variables());
        let said = outcome.map_or_else(|error| error, |rendered| rendered.warnings.concat());
        assert!(!said.is_empty() && !said.contains("SECRET"), "{rest} gave {said:?}");
    }
    for source in ["{{lookup net rackboot.token}}", "{{lookup keys rackboot.token}}"] {
        assert!(!render("generic/a.hbs", source).unwrap_err().contains("SECRET"), "{source}");
    }
}

#[test]
fn local_files_stay_inside_their_directory() {
    for section in [
        "storage: {files: [{path: /a, contents: {local: ../secret}}]}",
        "storage: {files: [{path: /a, append: [{local: /a/../../secret}]}]}",
        "storage: {trees: [{local: ..}]}",
        "systemd: {units: [{name: a.service, contents_local: ../secret}]}",
        "passwd: {users: [{name: a, ssh_authorized_keys_local: [../secret]}]}",
    ] {
        assert_fails(butane(section), "leaves files/");
    }
}

#[test]
fn a_config_follows_its_local_file() {
    let source = format!("{BUTANE}storage: {{files: [{{path: /a, contents: {{local: a}}}}]}}");
    let mut catalog = Catalog::of(&[("ignition/a.bu", &source)]);
    assert_fails(catalog.text("ignition/a.bu", &variables()), "\"a\" is not in files/");
    for contents in ["one", "two"] {
        catalog.put("files/a", contents.as_bytes());
        let config = catalog.text("ignition/a.bu", &variables()).unwrap();
        assert!(config.contains(&format!("data:,{contents}")), "{config}");
    }
}

#[test]
fn every_way_to_save_a_file_gives_the_same_config() {
    let file = "storage:\n  files:\n    - path: /a\n      filesystem: root\n      contents:\n        \
                inline: |\n          é {{.name}}\n          {{`x\n          y`}}\n";
    for clean in [file.to_owned(), format!("{BUTANE}{file}")] {
        let wanted = render("ignition/a", &clean).unwrap();
        let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
        let wide = |unit: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(unit).collect();
        for bytes in [windows.as_bytes().to_vec(), wide(u16::to_le_bytes), wide(u16::to_be_bytes)] {
            let mut catalog = Catalog::default();
            catalog.put("ignition/a", &bytes);
            assert_eq!(catalog.text("ignition/a", &variables()).unwrap(), wanted);
        }
    }
}

#[test]
fn user_data_is_served_as_it_comes_out_or_not_at_all() {
    for source in [
        "#cloud-config\r\nhostname: a\r\n",
        "#cloud-config\n",
        "## template: jinja\n#cloud-config\nhostname: {{ v1.local_hostname }}\n",
        "Content-Type: multipart/mixed; boundary=b\nMIME-Version: 1.0\n\n--b--\n",
    ] {
        assert_eq!(render("cloud/a", source).unwrap(), source);
    }
    assert_fails(render("cloud/a", "\n#cloud-config\n"), "line 1: this is not user-data");
    assert_fails(render("cloud/a", "#cloud-config\n- a"), "line 2: a cloud config is a map");
}

proptest! {
    #[test]
    fn no_file_causes_a_panic(
        source in r#"(\{\{|\}\}|\{\{-|-\}\}|if |else|end|range |printf |#if |/if|\.name|[-$.|()"'`%é0 \n:\[\]{}&*\\]){0,16}"#,
    ) {
        for path in ["generic/a", "generic/a.hbs", "ignition/a", "ignition/a.ign"] {
            if let Err(error) = render(path, &source) {
                prop_assert!(error.starts_with(path) && !error.contains('\n'), "{error}");
            }
        }
    }
}
