//! Labels in scripts, which are really run.

use std::{fs, process::Command};

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::Value;

use crate::support::{Data, Server, assert_has, run};

/// Each would make the file `ran`, in one of the places below.
const HOSTILE: [&str; 13] = [
    "$(touch ran)",
    "`touch ran`",
    "a;touch ran",
    "a|touch ran",
    "a&&touch ran",
    "a touch ran",
    "a>ran",
    "a\";touch ran;\"",
    "a';touch ran;'",
    "a\\",
    "a\\ntouch ran",
    "$(touch${IFS}ran)",
    "a) ; touch ran #",
];
/// `X` is the label as it is, and `Q` the label through `quote`.
const PLACES: [&str; 11] = [
    "echo X",
    "echo Q",
    "echo \"X\"",
    "echo 'X'",
    "echo \"host X\"",
    "name=X",
    "name=Q; echo \"$name\"",
    "sh -c \"name=X\"",
    "sh -c \"echo Q\"",
    "sh -c 'echo Q'",
    "echo $(echo X)",
];

/// A route, its template with `SCRIPT` in it, and the way to the script in its answer.
type Kind = (&'static str, &'static str, fn(&str) -> String);

const KINDS: [Kind; 6] = [
    ("generic", "SCRIPT\n", |body| body.into()),
    ("cloud", "#!/bin/sh\nSCRIPT\n", |body| body.into()),
    (
        "cloud",
        "Content-Type: multipart/mixed; boundary=B\nMIME-Version: 1.0\n\n--B\n\
         Content-Type: text/x-shellscript\n\n#!/bin/sh\nSCRIPT\n--B--\n",
        |body| mailparse::parse_mail(body.as_bytes()).unwrap().subparts[0].get_body().unwrap(),
    ),
    ("cloud", "#cloud-config\nruncmd:\n  - |\n    SCRIPT\n", |body| {
        serde_saphyr::from_str::<Value>(body).unwrap()["runcmd"][0].as_str().unwrap().into()
    }),
    (
        "ignition",
        "variant: fcos\nversion: 1.4.0\nstorage:\n  files:\n    - path: /a\n      contents:\n        \
         inline: |\n          SCRIPT\n",
        |body| {
            let config: Value = serde_json::from_str(body).unwrap();
            let source = config["storage"]["files"][0]["contents"]["source"].as_str().unwrap();
            match source.split_once(',').unwrap() {
                ("data:", text) => percent_decode_str(text).decode_utf8().unwrap().into(),
                (_, text) => String::from_utf8(BASE64.decode(text).unwrap()).unwrap(),
            }
        },
    ),
    (
        "ignition",
        "variant: fcos\nversion: 1.4.0\nsystemd:\n  units:\n    - name: a.service\n      contents: |\n        \
         [Service]\n        ExecStart=SCRIPT\n",
        |body| {
            let config: Value = serde_json::from_str(body).unwrap();
            let unit = config["systemd"]["units"][0]["contents"].as_str().unwrap();
            unit.split_once("ExecStart=").unwrap().1.into()
        },
    ),
];

/// Adds a template, which the label `t` chooses by its name.
fn add(data: &Data, route: &str, name: &str, text: &str) {
    data.write(&format!("{route}/{name}"), text);
    data.write(&format!("profiles/{name}.yaml"), format!("{route}_id: {name}\n"));
    data.write(
        &format!("groups/{name}.yaml"),
        format!("profile: {name}\nselector: {{t: {name}}}\n"),
    );
}

/// `None` if it is refused.
fn fetch(server: &Server, route: &str, name: &str, label: &str) -> Option<String> {
    let label = utf8_percent_encode(label, NON_ALPHANUMERIC);
    let reply = server.get(&format!("/{route}?t={name}&x={label}"));
    (reply.status != 500).then(|| reply.ok())
}

/// What the script prints, or `None` if it made the file.
fn sh(script: &str) -> Option<String> {
    let dir = tempfile::TempDir::new().unwrap();
    let ran = run(Command::new("sh").args(["-c", script]).current_dir(dir.path()));
    fs::read_dir(dir.path()).unwrap().next().is_none().then_some(ran.stdout)
}

#[test]
fn each_label_would_run_somewhere_if_nothing_stopped_it() {
    for label in HOSTILE.iter().filter(|label| !label.contains('\\')) {
        assert!(PLACES.iter().any(|place| sh(&place.replace('X', label)).is_none()), "{label}");
    }
}

#[test]
fn no_label_runs_in_any_kind_of_config_or_engine() {
    let (data, mut templates) = (Data::with(&[]), Vec::new());
    for (route, frame, script_in) in KINDS {
        for (ending, label) in [("", ".request.query.x"), (".hbs", "request.query.x")] {
            for place in PLACES {
                let name = format!("t{}{ending}", templates.len());
                let script = place.replace('X', "{{LABEL}}").replace('Q', "{{quote LABEL}}");
                add(&data, route, &name, &frame.replace("SCRIPT", &script.replace("LABEL", label)));
                templates.push((route, name, place, script_in));
            }
        }
    }
    let server = data.serve(&[]);
    for (route, name, place, script_in) in templates {
        let ordinary = script_in(&fetch(&server, route, &name, "node-1.lab").expect(place));
        assert!(
            ordinary.contains(&place.replace('X', "node-1.lab").replace('Q', "\"node-1.lab\""))
        );
        for label in HOSTILE {
            let Some(body) = fetch(&server, route, &name, label) else { continue };
            assert!(sh(&script_in(&body)).is_some(), "{label} ran in:\n{body}");
        }
    }
    assert_has(&server.logged("could run or add an item"), &["generic/t0, line 1", "b64enc"]);
}

#[test]
fn a_script_gets_a_vendors_name_in_quotes_and_any_label_in_base64() {
    let data = Data::with(&[]);
    add(&data, "generic", "quoted", "name={{quote .request.query.x}}\nprintf %s \"$name\"");
    add(&data, "generic", "encoded.hbs", "echo {{b64enc request.query.x}} | base64 -d");
    let server = data.serve(&[]);
    let names = ["Acme Co., Ltd.", "VMware-56 4d (rev. 2)", "O'Brien", "-1", "Société"];
    let cases = names
        .map(|label| ("quoted", label))
        .into_iter()
        .chain(HOSTILE.map(|label| ("encoded.hbs", label)));
    for (name, label) in cases {
        assert_eq!(
            sh(&fetch(&server, "generic", name, label).expect(label)).as_deref(),
            Some(label)
        );
    }
}

#[test]
fn the_raw_query_can_be_passed_on_and_runs_nothing() {
    let data = Data::with(&[]);
    let raw = "{{.request.raw_query}}";
    add(
        &data,
        "generic",
        "a",
        &format!("f() {{ touch ran; }}\necho \"{raw}\"\necho '{raw}'\necho {raw}\nwait"),
    );
    let server = data.serve(&[]);
    let served = |rest: &str| sh(&server.get(&format!("/generic?t=a&{rest}")).ok()).expect(rest);
    for rest in ["x=$(f)", "x=';f;'", "x=a;f", "x=a|f", "f", "f&x=1", "x=${y:=$(f)}"] {
        served(rest);
    }
    assert!(
        served("mac=02:00:00:00:00:01&x=a%20b+c&y=")
            .starts_with("t=a&mac=02:00:00:00:00:01&x=a%20b+c&y=\n")
    );
    assert!(served("x=$(f)").starts_with("t=a&x=%24%28f%29\n"));
}
