use serde_json::Value;

use super::*;

fn files() -> AgentFiles {
    let config = AgentConfig {
        server: "s:1".into(),
        authority: "a".into(),
        next_authority: None,
        credential: None,
    };
    AgentFiles::new(&config, "http://s", &[("x86_64", "abc".into())])
}

fn added(config: Value) -> Result<Value, String> {
    let body = files().add_to_ignition(config.to_string().as_bytes())?;
    Ok(serde_json::from_slice(&body).unwrap())
}

#[test]
fn ignition_keeps_all_that_it_had() {
    let unit = json!({"name": AGENT_UNIT, "dropins": [{"name": "a.conf"}]});
    let before = json!({
        "ignition": {"version": "3.0.0"},
        "passwd": {"users": [{"name": "core"}]},
        "Storage": {"files": [{"path": "/a"}], "disks": [{"device": "/dev/sda"}]},
        "systemd": {"units": [unit]},
    });
    let mut after = added(before.clone()).unwrap();
    let ours = after["Storage"]["files"].as_array_mut().unwrap().split_off(1);
    assert_eq!((&ours[0]["path"], &ours[0]["mode"]), (&json!(AgentConfig::PATH), &json!(0o600)));
    let unit = after["systemd"]["units"][0].as_object_mut().unwrap();
    assert!(unit.remove("enabled") == Some(true.into()) && unit.remove("contents").is_some());
    assert_eq!(after, before);
}

#[test]
fn keys_match_in_any_case() {
    let units = json!([{"Name": AGENT_UNIT, "Enabled": false, "Contents": "[Unit]"}]);
    let after = added(json!({"Ignition": {"Version": "3.4.0"}, "systemd": {"units": units}}));
    assert_eq!(after.unwrap()["systemd"]["units"], units);
}

#[test]
fn a_config_that_would_lose_the_agent_is_refused() {
    let version = json!({"version": "3.4.0"});
    let cases = [
        (json!({"ignition": {"version": "2.2.0"}}), "spec 3"),
        (json!([]), "spec 3"),
        (
            json!({"ignition": {"version": "3.4.0", "config": {"replace": {"source": "x"}}}}),
            "merge",
        ),
        (json!({"ignition": version, "storage": {"files": [{"path": START_PATH}]}}), "itself"),
        (json!({"ignition": version, "storage": {"files": [{"Path": UNIT_PATH}]}}), "itself"),
        (json!({"ignition": version, "storage": {"links": [{"path": START_PATH}]}}), "itself"),
        (
            json!({"ignition": {"version": "3.4.0", "config": {"Replace": {"source": "x"}}}}),
            "merge",
        ),
        (json!({"ignition": version, "storage": 3}), "not a list"),
    ];
    for (config, cause) in cases {
        assert!(added(config).unwrap_err().contains(cause), "{cause}");
    }
}
