use proptest::prelude::*;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{Format::*, *};
use crate::model::{Group, Machine, Profile};

fn read<T: DeserializeOwned>(text: &str, format: Format) -> Result<(T, Vec<Problem>), Problem> {
    let document = Document::parse(text.as_bytes(), format)?;
    Ok((document.read(&document.root)?, document.into_warnings()))
}

fn refusal<T: DeserializeOwned + std::fmt::Debug>(text: &str, format: Format) -> String {
    read::<T>(text, format).unwrap_err().to_string()
}

#[test]
fn scalars_stay_text_where_text_is_wanted() {
    let text = "macs: [525400123456, 52:54:00:12:34:57]\nlabels: {rack: 007, gpu: no, v: 1.10}";
    let (machine, _) = read::<Machine>(text, Yaml).unwrap();
    assert_eq!(json!(machine.macs), json!(["52:54:00:12:34:56", "52:54:00:12:34:57"]));
    assert_eq!(json!(machine.labels), json!({"rack": "007", "gpu": "no", "v": "1.10"}));

    let (group, _) =
        read::<Group>(r#"{"selector": {"a": 5, "b": true, "c": 1.50}}"#, Json).unwrap();
    assert_eq!(json!(group.selector), json!({"a": "5", "b": "true", "c": "1.50"}));
}

#[test]
fn metadata_keeps_its_types_and_digits() {
    let json =
        r#"{"metadata":{"big":123456789012345678901234567890,"n":3,"s":"3","t":[true,null]}}"#;
    let (group, _) = read::<Group>(json, Json).unwrap();
    assert_eq!(serde_json::to_string(&group).unwrap(), json);

    let (group, _) = read::<Group>("metadata: {a: 007, b: yes, c: 8, d: '8'}", Yaml).unwrap();
    assert_eq!(json!(group.metadata), json!({"a": "007", "b": "yes", "c": 8, "d": "8"}));
}

#[test]
fn field_names_match_in_any_case_and_null_means_absent() {
    let text = r#"{"ID": "p", "Boot": {"KERNEL": "\ud83d\ude00", "args": null}, "name": null}"#;
    let (profile, warnings) = read::<Profile>(text, Json).unwrap();
    assert_eq!(json!(profile), json!({"id": "p", "boot": {"kernel": "😀"}}));
    assert_eq!(warnings, []);
}

#[test]
fn doubts_warn_in_json_and_refuse_in_yaml() {
    let (group, warnings) =
        read::<Group>("{\"profile\": \"a\",\n\"extra\": 1,\n\"Profile\": \"b\"}", Json).unwrap();
    assert_eq!(group.profile, "b");
    assert_eq!(warnings.iter().map(|it| it.line).collect::<Vec<_>>(), [2, 3]);

    assert!(refusal::<Group>("id: a\nselectr: {}", Yaml).starts_with("line 2: unknown key"));
    assert!(refusal::<Group>("id: a\nid: b", Yaml).starts_with("line 2: \"id\" is given twice"));
}

#[test]
fn errors_name_the_line_and_the_cause() {
    for (text, format, want) in [
        ("{\n\"macs\": \"x\"}", Json, "line 2: \"macs\" needs a list"),
        ("{\n\"macs\": [],\n}", Json, "line 3: this is not valid JSON"),
        ("{\n\"macs\": [", Json, "line 2: the JSON ends early"),
        ("labels: {}\nmacs: [zz]", Yaml, "line 2: \"zz\" is not a MAC"),
        ("labels:\n  rack:\n", Yaml, "line 2: \"rack\" needs text, but has no value"),
        ("macs: []\n---\nmacs: []", Yaml, "line 3: a second YAML document"),
        ("labels: {a: !b c}", Yaml, "line 1: a value starts with \"!\""),
        ("# nothing\n", Yaml, "line 1: the file holds only comments; fill it in"),
        (" ", Json, "line 1: the file is empty; fill it in"),
        ("[]", Json, "line 1: the top level is not a map; write"),
        ("labels: &a {b: *a}", Yaml, "line 1: an alias refers to itself; move it"),
        ("labels: {<<: a}", Yaml, "line 1: \"<<\" merges only maps; give it"),
    ] {
        let got = refusal::<Machine>(text, format);
        assert!(got.starts_with(want), "{text:?} gave {got:?}");
    }
}

#[test]
fn aliases_and_merge_keys_resolve() {
    let text = "metadata:\n  base: &b {x: 1, y: 2}\n  own: {<<: *b, y: 3}\n";
    let (group, _) = read::<Group>(text, Yaml).unwrap();
    assert_eq!(group.metadata["own"], json!({"x": 1, "y": 3}));
}

#[test]
fn expansion_and_depth_are_bounded() {
    let mut bomb = String::from("a0: &a0 [x, x]\n");
    for level in 1..40 {
        bomb += &format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1);
    }
    assert!(refusal::<Group>(&bomb, Yaml).contains("aliases expand"));
    let deep = format!("{{\"a\": {}{}}}", "[".repeat(100), "]".repeat(100));
    for format in [Json, Yaml] {
        assert!(refusal::<Group>(&deep, format).contains("nest deeper"));
    }
}

proptest! {
    #[test]
    fn json_reads_as_serde_json_reads_it(pairs: std::collections::BTreeMap<String, (String, i64)>) {
        let metadata = json!(pairs);
        let text = serde_json::to_string_pretty(&json!({"metadata": metadata})).unwrap();
        prop_assert_eq!(json!(read::<Group>(&text, Json).unwrap().0.metadata), metadata);
    }
}
