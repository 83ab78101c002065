use super::*;

/// Renders a cloud config in which `X` stands for a label.
fn with_label(body: &str, label: &str) -> Result<String, String> {
    let source = format!("#cloud-config\n{}", body.replace('X', "{{.request.query.x}}"));
    let request = json!({"request": {"query": {"x": label}, "raw_query": ""}});
    Catalog::of(&[("cloud/a", &source)]).text("cloud/a", &request)
}

#[test]
fn a_label_adds_no_line_key_or_item() {
    for (body, label) in [
        ("a: X", "b\nruncmd: [c]"),
        ("a: X", "b\u{2028}runcmd"),
        ("a: |\n  X\n", "b\n  c"),
        ("a: X", "{b: c}"),
        ("a:\n  - X", "b: c"),
        ("a:\n  - X", "b:"),
        ("a:\n  X", "- b"),
        ("a: {name: X }", "b, sudo: all"),
        ("a: {name: X, shell: c}", "b, shell: d} #"),
        ("a: [X]", "b,c"),
        ("a: [\"X\"]", "b\", \"c"),
        ("a: ['X']", "b', 'c"),
        ("a: \"X\"", "b\\nc"),
        ("a: &secret b\nc: X", "*secret"),
        ("a: X\nb: c\nd: X", "'"),
        ("a: |\n  X\n  b: c\n", "  d\n"),
    ] {
        assert_fails(with_label(body, label), "a label of the request changes the structure");
    }
}

#[test]
fn the_guard_covers_every_engine_format_and_part_of_the_query() {
    let attack = r#"a","shell":"b"#;
    let request = json!({"request": {"query": {attack: ""}, "raw_query": attack}});
    let users = r#""passwd": {"users": [{"name": "X"}]}}"#;
    for start in [r#"{"ignition": {"version": "3.3.0"},"#, r#"{variant: fcos, version: 1.5.0,"#] {
        for (path, action) in [
            ("ignition/a", "{{.request.raw_query}}"),
            ("ignition/a", "{{range $key, $value := .request.query}}{{$key}}{{end}}"),
            ("ignition/a.hbs", "{{request.raw_query}}"),
        ] {
            let source = format!("{start} {}", users.replace('X', action));
            let catalog = Catalog::of(&[(path, &source)]);
            assert_fails(catalog.text(path, &request), "changes the structure");
            let template = catalog.templates[path].as_ref().unwrap();
            assert!(template.expand(request.as_object().unwrap(), &catalog).is_err());
        }
    }
}

#[test]
fn a_label_cannot_leave_its_quotes_in_a_file_that_is_not_utf_8() {
    let mut catalog = Catalog::default();
    catalog.put("generic/a", b"\xe9 {{quote .request.query.x}}");
    let label = "\u{10ff22}\u{10ff0a}reboot";
    let body = catalog.render("generic/a", &json!({"request": {"query": {"x": label}}}));
    assert_eq!(body.unwrap().body, [b"\xe9 \"", label.as_bytes(), b"\""].concat());
}

#[test]
fn one_label_cannot_hide_another() {
    let source = "#cloud-config\nusers: [{name: a.long-prefix-of-names.{{.request.query.x}} }]";
    let query = json!({"x": "a.b, c: d", "y": ".long-prefix-of-names.a."});
    let request = json!({"request": {"query": query, "raw_query": ""}});
    assert_fails(Catalog::of(&[("cloud/a", source)]).text("cloud/a", &request), "the structure");
}

#[test]
fn punctuation_that_stays_text_is_served() {
    let branching = "a: X\n{{if eq .request.query.x \"Acme Co., Ltd.\"}}b: c{{end}}";
    for (body, label) in [
        ("a: X", "52:54:00:12:34:56"),
        ("a: X", "it's [odd]   "),
        ("a: X", " "),
        (branching, "Acme Co., Ltd."),
        ("a:\n  - b\n  - \"X\"", "-"),
        ("a: |\n  X\n", "{b: \"c\"} # d"),
        ("a: [{{quote .request.query.x}}]", "b, c: {d} #"),
        ("a: [{{quote .request.query.x}}]", "\""),
        ("a: [{{quote .request.query.x}}]", "b\u{2028}c"),
    ] {
        assert_eq!(with_label(body, label).err(), None, "{body:?} with {label:?}");
    }
}
