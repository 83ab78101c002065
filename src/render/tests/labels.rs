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
        assert_fails(with_label(body, label), "a label of the request");
    }
}

#[test]
fn the_guard_covers_every_engine_format_and_part_of_the_query() {
    let attack = r#"a","shell":"b"#;
    let request = json!({"request": {"query": {attack: "", "x": attack}, "raw_query": ""}});
    let users = r#""passwd": {"users": [{"name": "X"}]}}"#;
    for start in [r#"{"ignition": {"version": "3.3.0"},"#, r#"{variant: fcos, version: 1.5.0,"#] {
        for (path, action) in [
            ("ignition/a", "{{.request.query.x}}"),
            ("ignition/a", "{{range $key, $value := .request.query}}{{$key}}{{break}}{{end}}"),
            ("ignition/a.hbs", "{{request.query.x}}"),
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
fn a_label_cannot_pass_for_a_mark_or_a_stray_byte() {
    let mut catalog = Catalog::default();
    catalog.put("generic/a", b"\xe9 {{quote .request.query.x}}");
    let ask =
        |label: &str| catalog.render("generic/a", &json!({"request": {"query": {"x": label}}}));
    assert_eq!(ask("a b").unwrap().body, &b"\xe9 \"a b\""[..]);
    for label in ["\u{10ff22}\u{10ff0a}reboot", "\u{10ffc2}\u{10ff85}", "a\u{2028}b", "a\u{a0}b"] {
        assert_fails(ask(label).map(|_| String::new()), "a character that no config may");
    }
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
        ("runcmd: [[echo, {{quote .request.query.x}}]]", "$(a); b"),
        ("runcmd:\n  - echo {{quote .request.query.x}}", "Acme Co., Ltd."),
        ("{{if .request.query.x}}a: b{{end}}", "$(a)\n"),
    ] {
        assert_eq!(with_label(body, label).err(), None, "{body:?} with {label:?}");
    }
}

fn ask(path: &str, source: &str, label: &str) -> Result<String, String> {
    let value = if path.ends_with(".hbs") { "request.query.x" } else { ".request.query.x" };
    let variables = json!({
        "request": {"query": {"x": label}, "raw_query": format!("x={label}")},
        "vendors": {"Acme Co.": "acme"},
    });
    let script = ("cloud/script", "echo {{.request.query.x}}");
    Catalog::of(&[(path, &source.replace("@X", value)), script]).text(path, &variables)
}

#[test]
fn a_label_adds_no_item_in_any_other_language() {
    let mime = |part: &str| format!("MIME-Version: 1.0\nContent-Type: text/cloud-config\n{part}");
    let unit = "{variant: fcos, version: 1.5.0, systemd: {units: [{name: a.service, contents: \"Environment=A={{@X}}\"}]}}";
    let file = "{variant: fcos, version: 1.5.0, storage: {files: [{path: /a, contents: {source: \"data:,echo%20@@\"}}]}}";
    for (path, source, label) in [
        ("cloud/a", &*mime("\npackages: [{{@X}}]"), "a,b"),
        ("cloud/a.hbs", &mime("\nuser: {name: {{@X}} }"), "a, sudo: all"),
        ("cloud/a", &mime("\nusers:\n  - {{@X}}"), "a:"),
        ("cloud/a", &mime("\n{{@X}}"), "--B"),
        ("cloud/a", &mime("Content-Transfer-Encoding: quoted-printable\n\na: {{@X}}"), "b=0Ac"),
        ("cloud/a", "#cloud-config\npackages: [{{slice @X 1}}]", "xa,b"),
        ("cloud/a", "#cloud-config\npackages: [{{printf \"%.3s\" @X}}]", "a,bc"),
        ("cloud/a", "#cloud-config\nusers: [{name: a, groups: {{quote @X}} }]", "b,sudo"),
        ("cloud/a", "#cloud-config\nruncmd: [[sh, -c, {{quote @X}}]]", "a;b"),
        ("cloud/a", "#cloud-config\nwrite_files: [{content: \"a: [{{@X}}]\"}]", "b,c"),
        (
            "cloud/a",
            "#cloud-config\nwrite_files: [{content: {{include \"script\" | b64enc}} }]",
            "a;b",
        ),
        ("cloud/a", "#cloud-config\nruncmd: [{{printf \"echo %s\" @X | quote}}]", "a;b"),
        ("cloud/a", "{{\"## template: jinja\"}}\n#cloud-config\na: {{quote @X}}", "{{b}}"),
        ("ignition/a.bu", unit, "b C=d"),
        ("ignition/a.bu", &file.replace("@@", "{{urlquery @X}}"), "a;b"),
        ("ignition/a.bu", &file.replace("@@", "{{.request.raw_query}}"), "a;b"),
        ("generic/a", "d-i pkgsel/include string vim {{@X}}", "a b"),
        ("generic/a.hbs", "d-i pkgsel/include string {{quote @X}}", "a b c"),
        ("generic/a.yaml", "a: b\n---\nc: [{{@X}}]", "d,e"),
        ("cloud/a", &mime("\ngroups: {{quote @X}}"), "users, sudo"),
        ("generic/a", "services --enabled={{quote @X}}", "a,sshd"),
        ("generic/a", "#!ipxe\nkernel k serial='{{@X}}'", "a init=/bin/sh b"),
        ("generic/a", "echo \"A={{@X}}\" >env.sh", "a reboot"),
        ("generic/a", "echo \"is {{@X}}\"", "$(a)"),
        ("generic/a", "network --hostname {{@X}}", "--noipv4"),
        ("generic/a", "#!ipxe\nkernel k host={{@X}}", "a init=b"),
        ("generic/a", "#!ipxe\necho {{quote @X}}", "a || shell"),
        ("generic/a", "linux /k {{js @X}}", "a;b"),
        ("generic/a", "echo {{html @X}}", "a>b"),
        ("generic/a", "echo {{printf \"%q\" @X}}", "$a"),
        ("generic/a", "echo {{toJson .request.query}}", "`a`"),
        ("generic/a", "echo {{.request.query}}", "a;b"),
        ("generic/a.json", "{\"a\": [\"{{@X}}\"]}", "b\", \"c"),
    ] {
        assert_eq!(ask(path, source, "node1").err(), None, "{source}");
        assert_fails(ask(path, source, label), "a label of the request");
    }
}

#[test]
fn a_serial_number_with_spaces_may_stand_in_a_comment_or_a_message() {
    for source in ["# serial {{@X}}", "  echo \"the serial is {{@X}}\"", "logger 'serial {{@X}}'"] {
        for label in ["To Be Filled By O.E.M.", "VMware-56 4d-a1"] {
            assert_eq!(ask("generic/a", source, label), Ok(source.replace("{{@X}}", label)));
        }
    }
}

#[test]
fn functions_see_a_label_as_it_was_sent() {
    for (path, source, label, wanted) in [
        (
            "generic/a",
            "{{eq @X \"Acme Co.\"}} {{lt @X \"Acme!\"}} {{len @X}}",
            "Acme Co.",
            "true true 8",
        ),
        ("generic/a", "{{index .vendors @X}} {{regexMatch \"e C\" @X}}", "Acme Co.", "acme true"),
        (
            "generic/a",
            "{{slice @X 5 7}} {{index @X 4}} {{printf \"%.5x\" @X}}",
            "Acme Co.",
            "Co 32 41636d6520",
        ),
        ("generic/a", "{{urlquery @X}} {{b64enc @X}}", "$(a) b", "%24%28a%29+b JChhKSBi"),
        (
            "generic/a",
            "serial: {{@X}}\nname='{{@X}}'",
            "VMware-56 4d",
            "serial: VMware-56 4d\nname='VMware-56 4d'",
        ),
        (
            "generic/a.hbs",
            "{{eq @X \"Acme Co.\"}} {{ne @X \"Acme Co.\"}} {{len @X}}",
            "Acme Co.",
            "true false 8",
        ),
        ("generic/a.hbs", "{{lookup vendors @X}}", "Acme Co.", "acme"),
        (
            "generic/a.json",
            "[{{quote @X}}, {{toJson @X}}, {{printf \"%q\" @X}}]",
            "$\"\\",
            r#"["$\"\\", "$\"\\", "$\"\\"]"#,
        ),
        ("generic/a.yaml", "a: {{toYaml @X}}", "b: \"c\"", r#"a: "b: \"c\"""#),
    ] {
        assert_eq!(ask(path, source, label).as_deref(), Ok(wanted), "{source}");
    }
}

#[test]
fn a_fault_after_a_marked_label_is_on_its_own_line() {
    let source = "#cloud-config\na: {{quote @X}}\nb: 1\nc: 2\nd: 3\ne: echo {{@X}}\n";
    assert_fails(ask("cloud/a", source, "a;;;;;;;;b"), "line 6");
    let source = "variant: fcos\nversion: 1.5.0\npasswd: {users: [{name: {{quote @X}} }]}\nstorage: 1\nsystemd: {}\n";
    assert_fails(ask("ignition/a.bu", source, "a;;;;;;;;b"), "line 4");
}
