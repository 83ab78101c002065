//! JSON that is not plain matchbox is read as strictly as YAML.

use std::fs;

use super::*;

#[test]
fn a_mistyped_group_installs_nobody_and_cannot_be_put() {
    let mac = format!(r#"{{"mac": "{MAC}"}}"#);
    for (rest, cause) in [
        (format!(r#""selectors": {mac}, "rackboot": {{"auto_install": true}}"#), "unknown key"),
        (format!(r#""selecter": {mac}"#), "unknown key"),
        (format!(r#""selector": {mac}, "auto_install": true"#), "unknown key"),
        (format!(r#""metadata": {mac}, "rackboot": {{"auto_install": true}}"#), "needs a selector"),
    ] {
        let (data, text) = (data(), format!(r#"{{"profile": "wipe", {rest}}}"#));
        data.write("groups/rack.yaml", "profile: live\nselector: {rack: 7}\n");
        data.write("groups/slip.json", &text);
        assert_reported(&data, &["groups/slip.json, line 1", cause]);
        let server = data.serve(&[]).automatic();
        assert_eq!(boots(&server, MAC), "503", "{text}");
        assert_eq!(server.get(&format!("/ipxe?mac={OTHER_MAC}")).status, 404, "{text}");

        let file = data.scratch("again.json");
        fs::write(&file, &text).unwrap();
        server.cli(&["group", "put", file.to_str().unwrap()]).fails_with(&[cause]);
        assert!(!data.path("groups/again.json").exists());
    }
}

#[test]
fn a_profile_with_a_misplaced_install_is_served_to_nobody() {
    let data = data();
    data.write("groups/rack.yaml", "profile: slip\nselector: {rack: 7}\n");
    data.write("profiles/slip.json", r#"{"boot": {"kernel": "installer"}, "install": true}"#);
    assert_reported(&data, &["profiles/slip.json", "unknown key \"install\""]);
    let (server, file) = (data.serve(&[]).automatic(), data.path("profiles/slip.json"));
    assert_eq!(boots(&server, MAC), "500");
    server.cli(&["profile", "put", file.to_str().unwrap()]).fails_with(&["unknown key"]);
}

#[test]
fn a_machine_with_a_mistyped_key_does_not_fall_to_the_installer() {
    let data = data();
    data.write("machines/n1.json", format!(r#"{{"macs": ["{MAC}"], "lables": {{"rack": "8"}}}}"#));
    assert_reported(&data, &["machines/n1.json", "unknown key \"lables\""]);
    assert_eq!(boots(&data.serve(&[]).automatic(), MAC), "503");
}
