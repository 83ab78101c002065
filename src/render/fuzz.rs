//! One file of the catalog, from its bytes to the body that is served.

use serde_json::{Value, json};

use super::testing::{Catalog, RECORDED};
use crate::fuzz::{Target, messages, seed};

pub const BUTANE: Target =
    Target { name: "butane", run: |input| run(input, &CONFIGS), seeds: || seeds(&CONFIGS) };
pub const TEMPLATES: Target =
    Target { name: "templates", run: |input| run(input, &TEXTS), seeds: || seeds(&TEXTS) };

const CONFIGS: [&str; 3] = ["ignition/a.bu", "ignition/a.yaml", "ignition/a.ign"];
const TEXTS: [&str; 4] = ["generic/a", "generic/a.hbs", "cloud/a.yaml", "cloud/a.yaml.hbs"];
const TOKEN: &str = "eyJ.bm90IGZvciBhIGxvZw.sig";
/// What the file may include.
const OTHERS: [(&str, &str); 7] = [
    ("generic/part", "{{.w}}"),
    ("generic/part.hbs", "{{w}}"),
    ("files/child.ign", include_str!("../../tests/data/render/files/child.ign")),
    ("files/keys/team.pub", include_str!("../../tests/data/render/files/keys/team.pub")),
    ("files/motd", include_str!("../../tests/data/render/files/motd")),
    ("files/tree/etc/app.conf", include_str!("../../tests/data/render/files/tree/etc/app.conf")),
    ("files/unit.service", include_str!("../../tests/data/render/files/unit.service")),
];
/// No recorded case is Handlebars or cloud-init.
const UNRECORDED: [(&str, &str); 6] = [
    ("generic/a.hbs", "{{#each hosts}}{{@index}} {{name}} {{../w}}{{else}}-{{/each}}"),
    (
        "generic/a.hbs",
        "{{#if (eq n 3)}}{{toJson m}}{{/if}}{{#with m}}{{indent 2 (toYaml Z)}}{{/with}}",
    ),
    (
        "generic/a.hbs",
        "{{> part.hbs}} {{quote (b64enc rackboot.token)}} {{default \"d\" e}} {{lookup l 1}}",
    ),
    ("cloud/a.yaml", "#cloud-config\nhostname: {{.request.query.os}}\nruncmd: {{toJson .l}}\n"),
    (
        "cloud/a.yaml.hbs",
        "#cloud-config\nhostname: {{request.query.os}}\nbootcmd: [{{rackboot.token}}]\n",
    ),
    ("cloud/a.yaml.hbs", include_str!("../../cloud/ubuntu.yaml.hbs")),
];

/// The first message is the file, and a second is a label from the request.
fn run(input: &[u8], paths: &[&str]) -> bool {
    let mut messages = messages(input);
    let Some((choice, source)) = messages.next() else { return false };
    let path = paths[usize::from(choice) % paths.len()];
    let label = String::from_utf8_lossy(messages.next().map_or(b"installed", |it| it.1));
    let mut variables: Value =
        serde_json::from_str(include_str!("../../tests/data/render/metadata.json")).unwrap();
    variables["rackboot"] = json!({"token": TOKEN});
    variables["request"] = json!({"query": {"os": label}, "raw_query": format!("os={label}")});
    let mut catalog = Catalog::of(&OTHERS);
    catalog.put(path, source);
    if let Ok(template) = &catalog.templates[path] {
        template.rackboot_keys(&catalog);
        template.secret_names(&catalog);
    }
    let outcome = catalog.render(path, &variables);
    // No label's mark may be left in what is served.
    if let (Ok(rendered), true) =
        (&outcome, source.is_ascii() && !source.contains(&b'\\') && !source.contains(&b'%'))
    {
        assert!(!super::labels::marks::any_in(&String::from_utf8_lossy(&rendered.body)));
    }
    let said = match &outcome {
        Ok(rendered) if path.starts_with("ignition") => {
            // Ignition boots unconfigured on an empty body.
            assert!(rendered.body.trim_ascii().starts_with(b"{"), "{:?}", rendered.body);
            rendered.warnings.concat()
        }
        Ok(rendered) => rendered.warnings.concat(),
        Err(error) => {
            assert!(error.starts_with(path), "{error}");
            error.clone()
        }
    };
    let is_given = input.windows(TOKEN.len()).any(|it| it == TOKEN.as_bytes());
    assert!(is_given || !said.contains(TOKEN), "this would be logged: {said}");
    outcome.is_ok()
}

fn seeds(paths: &[&str]) -> Vec<Vec<u8>> {
    let all = RECORDED.iter().map(|(path, source)| (*path, source.as_str())).chain(UNRECORDED);
    all.filter_map(|(path, source)| {
        let choice = paths.iter().position(|it| *it == path)?;
        Some(seed([(choice as u8, source), (0, "installed")]))
    })
    .collect()
}
