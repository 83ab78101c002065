use std::io::Write;

use base64::{Engine, engine::general_purpose::STANDARD};
use flate2::{Compression, write::GzEncoder};
use proptest::prelude::*;

use super::*;

const TWICE: &str = "#cloud-config\nruncmd: [hunter2]\nruncmd: [hunter2]\n";

/// The part of each warning that differs.
fn found(path: &str, source: impl AsRef<[u8]>) -> Vec<String> {
    let mut catalog = Catalog::of(&[("cloud/more", "runcmd: [b]\n")]);
    catalog.put(path, source.as_ref());
    let shorten = |warning: &String| {
        assert!(!warning.contains("hunter2"), "{warning}");
        let rest = warning.strip_prefix(&format!("{path}: the key ")).unwrap();
        rest.split(';').next().unwrap().replace(" is given twice, on", "")
    };
    catalog.render(path, &variables()).unwrap().warnings.iter().map(shorten).collect()
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_key_is_found_twice_at_any_depth_and_in_any_spelling() {
    for (body, wanted) in [
        ("a: hunter2\nb: 1\na: hunter2", &[r#""a" lines 2 and 4"#][..]),
        ("a: 1\r\n\"a\": 2\r\n? 'a'\r\n: 3", &[r#""a" lines 2 and 3"#, r#""a" lines 3 and 4"#]),
        ("users:\n- name: a\n  name: b\n- name: c", &[r#""name" lines 3 and 4"#]),
        ("a: [{b: 1, b: 2}]", &[r#""b" line 2"#]),
        ("z: 1\nz: 2\na:\n  b: 1\n  b: 2", &[r#""z" lines 2 and 3"#, r#""b" lines 5 and 6"#]),
        ("autoinstall:\n  user-data:\n    a: 1\n    a: 2", &[r#""a" lines 4 and 5"#]),
        ("a: &x {b: 1, b: 2}\nc: *x\nd: {<<: *x}", &[r#""b" line 2"#]),
        ("&x a: 1\n*x : 2", &[r#""a" lines 2 and 3"#]),
        ("yes: 1\ntrue: 2", &[r#""yes" lines 2 and 3"#]),
        ("a: &x {b: 1}\nc: &y {b: 2}\nd:\n  <<: *x\n  <<: [*y, *x]\n  b: 3", &[]),
        ("a: |\n  b: 1\n  b: 2\nA: 1\nc: {a: 1}\n# a: 2", &[]),
        ("1: a\n\"1\": b\non: c\n'on': d", &[]),
    ] {
        let wanted: Vec<_> = wanted.iter().map(|text| format!("{text} of the template")).collect();
        assert_eq!(found("cloud/a", format!("#cloud-config\n{body}\n")), wanted, "{body}");
    }
}

#[test]
fn it_says_what_the_lines_are_counted_in() {
    for (path, body, wanted) in [
        (
            "cloud/a",
            "runcmd: [a]\n{{- if .name}}\nruncmd: [b]\n{{- end}}",
            "lines 2 and 4 of the template (lines 2 and 3 as rendered)",
        ),
        (
            "cloud/a",
            "{{range .keys}}runcmd: [{{.}}]\n{{end}}",
            "line 2 of the template (lines 2 and 3 as rendered)",
        ),
        (
            "cloud/a.hbs",
            "{{#if name}}\nruncmd: [a]\n{{/if}}\n{{include \"more\"}}",
            "lines 2 and 3 as rendered (see `rackboot render`)",
        ),
        (
            "cloud/a",
            "{{include \"more\"}}\n{{include \"more\"}}",
            "lines 2 and 3 of the template (lines 2 and 4 as rendered)",
        ),
    ] {
        assert_eq!(found(path, format!("#cloud-config\n{body}")), [format!("\"runcmd\" {wanted}")]);
    }
}

#[test]
fn rendered_text_that_is_no_name_is_not_shown() {
    let source = "#cloud-config\n{{range .keys}}{{b64enc \"hunter2\"}}: 1\n{{end}}";
    assert!(found("cloud/a", source)[0].starts_with("(not shown) line 2"));
}

#[test]
fn each_wrapping_of_a_cloud_config_is_opened() {
    let mime = |head: &str, body: &str| {
        let start = "Content-Type: multipart/mixed; boundary=\"b\"\nMIME-Version: 1.0\n\n";
        format!("{start}--b\n\n#!/bin/sh\na: 1\na: 2\n--b\nContent-Type: {head}\n\n{body}\n--b--\n")
    };
    let base64 = |kind: &str, body: &[u8]| {
        mime(&format!("{kind}\nContent-Transfer-Encoding: base64"), &STANDARD.encode(body))
    };
    let archive = format!("#cloud-config-archive\n- \"#!/bin/sh\"\n- content: {TWICE:?}\n");
    let in_place = "lines 13 and 14 of the template";
    for (source, wanted) in [
        (mime("text/cloud-config", &TWICE.replace("#cloud-config", "")), in_place),
        (mime("text/plain", TWICE).replace('\n', "\r\n"), in_place),
        (
            mime("text/jinja2", &format!("## template: jinja\n{TWICE}")),
            "lines 14 and 15 of the template",
        ),
        (base64("text/cloud-config", TWICE.as_bytes()), "lines 2 and 3 of MIME part 2"),
        (base64("application/x-gzip", &gzip(TWICE)), "lines 2 and 3 of MIME part 2"),
        (archive, "lines 2 and 3 of archive part 2"),
    ] {
        assert_eq!(found("cloud/a", &source), [format!("\"runcmd\" {wanted}")], "{source}");
    }
    assert_eq!(found("cloud/a", gzip(TWICE)), [r#""runcmd" lines 2 and 3 of the unpacked file"#]);
    assert_eq!(found("cloud/a", mime("text/cloud-boothook", TWICE)), [""; 0]);
    assert_eq!(found("cloud/a", mime("text/cloud-config", "a: [")), [""; 0]);
}

#[test]
fn jinja_is_read_as_far_as_it_is_certain() {
    for (body, wanted) in [
        ("a: {{ v1.a }}\n{# a: 1\n#}\n{{ more }}\na: x{{ b }}", Some("3 and 7")),
        ("a: 1\n{% if x %}\na: 2\n{% endif %}", Some("3 and 5")),
        ("{% if x %}\na: 1\n{% else %}\na: 2\n{%- endif %}\na: 3", Some("6 and 8")),
        ("{% if x %}\na: 1\n{% elif y %}\na: 2\n{% else %}\na: 3\n{% endif %}", None),
        ("{% if x %}\na: 1\n{% endif %}\n{% if not x %}\na: 2\n{% endif %}", None),
        ("{% if x %}a: 1\n{% else %}a: 2\n{% endif %}", None),
        ("{{ a }}: 1\n{{ b }}: 2", None),
        ("{% macro m() %}\na: 1\n{% endmacro %}\na: 2", None),
    ] {
        let wanted = wanted.map(|lines| format!("\"a\" lines {lines} of the template"));
        let source = format!("## template: jinja\n#cloud-config\n{body}\n");
        assert_eq!(found("cloud/a", source), Vec::from_iter(wanted), "{body}");
    }
}

#[test]
fn the_warnings_are_bounded() {
    let source = format!("#cloud-config\n{}", "a: 1\n".repeat(10_000));
    assert_eq!(found("cloud/a", source).len(), 50);
}

proptest! {
    #[test]
    fn no_jinja_or_mime_causes_a_panic(
        body in r"(\{\{|\}\}|\{%|%\}|\{#|#\}|if|else|endif|a: é\n|--b\n|--b--|#cloud-config\n|[ \r\n]){0,20}",
    ) {
        let mime = "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=b\n\n--b\n\n";
        for head in ["## template: jinja\n#cloud-config\n", mime] {
            let body = format!("{head}{body}");
            prop_assert!(cloud::check(body.as_bytes(), &mut Default::default()).is_ok());
        }
    }
}
