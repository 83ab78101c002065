//! The server gives what Go, Butane, the Container Linux transpiler and Ignition gave.

use std::{
    fs,
    io::Read,
    path::{Path, PathBuf},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use flate2::read::GzDecoder;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use crate::support::{Data, Reply};

/// The cases of one file, each with the server's reply.
pub struct Cases(pub Vec<(Value, Reply)>);

fn recorded(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/render").join(name)
}

impl Cases {
    /// Serves each input as `KIND/NUMBER.EXTENSION`.
    pub fn serve(file: &str, kind: &str, extension: &str) -> Self {
        let lines = fs::read_to_string(recorded(file)).unwrap();
        let cases: Vec<Value> = lines.lines().map(|it| serde_json::from_str(it).unwrap()).collect();
        assert!(cases.len() > 100, "{file} is cut short");
        let metadata = fs::read(recorded("metadata.json")).unwrap();
        let metadata: Value = serde_json::from_slice(&metadata).unwrap();

        let data = Data::copy_of(recorded(""));
        for (number, case) in cases.iter().enumerate() {
            let (id, name) = (number.to_string(), format!("{number}.{extension}"));
            let group = json!({"profile": id, "selector": {"case": id}, "metadata": metadata});
            data.write(&format!("groups/{id}.json"), group.to_string());
            data.write(
                &format!("profiles/{id}.json"),
                json!({format!("{kind}_id"): name}).to_string(),
            );
            data.write(&format!("{kind}/{name}"), case["input"].as_str().unwrap());
        }
        let server = data.serve(&[]);
        let address = server.address("HTTP");
        let get = |number| {
            let target = format!("/{kind}?os=installed&case={number}");
            crate::support::http::request(address, "GET", &target, &[], "")
        };
        Self(cases.into_iter().zip((0..).map(get)).collect())
    }

    /// Checks that the refused cases are a 500, and that `agrees` holds for the others.
    fn check(&self, agrees: impl Fn(&Value, &Reply) -> bool) {
        let is_right = |case: &Value, reply: &Reply| match case["refused"] == true {
            true => reply.status == 500,
            false => reply.status == 200 && agrees(case, reply),
        };
        let wrong = self.0.iter().filter(|(case, reply)| !is_right(case, reply));
        let told: Vec<_> = wrong
            .map(|(case, reply)| format!("{case}\n  {} {}", reply.status, reply.text()))
            .collect();
        assert!(told.is_empty(), "{} differ:\n{}", told.len(), told.join("\n"));
    }
}

/// A config with its data URLs decoded, and without empty maps and lists.
fn meaning(value: &Value) -> Value {
    let mut map = match value {
        Value::Array(items) => return items.iter().map(meaning).collect(),
        Value::Object(map) => map.clone(),
        scalar => return scalar.clone(),
    };
    let data = value["source"].as_str().and_then(|url| url.strip_prefix("data:")?.split_once(','));
    if let Some((header, text)) = data {
        let mut bytes: Vec<u8> = percent_decode_str(text).collect();
        if header.ends_with(";base64") {
            bytes = STANDARD.decode(bytes).unwrap();
        }
        let mut unpacked = Vec::new();
        if value["compression"] == "gzip"
            && GzDecoder::new(&*bytes).read_to_end(&mut unpacked).is_ok()
        {
            bytes = unpacked;
            map.remove("compression");
        }
        map.retain(|key, it| key != "compression" || it != "");
        map.insert("source".into(), format!("bytes {}", hex::encode(bytes)).into());
    }
    let fields = map.into_iter().map(|(key, item)| (key, meaning(&item)));
    Value::Object(
        fields.filter(|(_, it)| ![json!({}), json!([]), Value::Null].contains(it)).collect(),
    )
}

fn same_config(case: &Value, reply: &Reply) -> bool {
    meaning(&case["output"]) == meaning(&reply.json())
}

#[test]
fn go_templates() {
    Cases::serve("go.jsonl", "generic", "tmpl").check(|case, reply| case["output"] == reply.text());
}

#[test]
fn butane() {
    Cases::serve("butane.jsonl", "ignition", "bu").check(same_config);
}

#[test]
fn container_linux_configs() {
    Cases::serve("container-linux.jsonl", "ignition", "yaml.tmpl").check(same_config);
}

#[test]
fn raw_ignition() {
    Cases::serve("ignition.jsonl", "ignition", "ign")
        .check(|case, reply| case["input"] == reply.text());
}
