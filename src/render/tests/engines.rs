use super::*;

#[test]
fn both_engines_have_the_helpers() {
    for (go, handlebars, wanted) in [
        ("{{b64enc .name}}", "{{b64enc name}}", "bm9kZTE="),
        ("{{quote .lines}}", "{{quote lines}}", r#""a\nb""#),
        ("{{quote .size}}", "{{quote size}}", r#""21000000""#),
        ("{{.lines | indent 2}}", "{{indent 2 lines}}", "  a\n  b"),
        ("{{nindent 1 .lines}}", "{{nindent lines 1}}", "\n a\n b"),
        ("{{toJson .keys}}", "{{toJson keys}}", r#"["k1","k2"]"#),
        ("{{toJson .size}}", "{{size}}", "21000000"),
        (
            "{{toYaml .net | indent 1}}",
            "{{indent 1 (toYaml net)}}",
            " dhcp: \"no\"\n dns:\n   - \"192.0.2.1\"\n mtu: 9000",
        ),
        (r#"{{.no.such | default "x"}}"#, r#"{{default "x" no.such}}"#, "x"),
        (r#"{{default "x" .empty}}"#, r#"{{default empty "x"}}"#, "x"),
        (r#"{{default "x" .name}}"#, r#"{{default name "x"}}"#, "node1"),
        (
            r#"{{if regexMatch `^n.*\d$` .name}}a{{end}}{{if regexMatch "k" .keys}}b{{end}}"#,
            r#"{{#if (regexMatch "^n.*[0-9]$" name)}}a{{/if}}{{#if (regexMatch "k" keys)}}b{{/if}}"#,
            "a",
        ),
        (r#"{{"{{"}}.ID}} {{"<&>"}}"#, r#"\{{.ID}} {{default "<&>" empty}}"#, "{{.ID}} <&>"),
    ] {
        assert_eq!(render("generic/a", go).unwrap(), wanted, "{go}");
        assert_eq!(render("generic/a.hbs", handlebars).unwrap(), wanted, "{handlebars}");
    }
}

#[test]
fn a_template_can_fail_in_its_own_words() {
    for name in ["generic/a", "generic/a.hbs"] {
        let error = render(name, "\n{{fail \"set the zone\"}}").unwrap_err().to_string();
        assert!(error.starts_with(&format!("{name}, line 2: ")), "{error}");
        assert!(error.contains("set the zone"), "{error}");
        assert!(render(name, r#"{{regexMatch "(" "a"}}"#).is_err());
    }
}

#[test]
fn handlebars_blocks_take_their_lines_with_them() {
    let source = "{{#each keys}}\n- {{@index}} {{this}} {{../name}}\n{{/each}}\n\
                  {{#if absent}}\nno\n{{else if (eq request.query.os \"installed\")}}\nyes\n{{/if}}\n";
    let wanted = "- 0 k1 node1\n- 1 k2 node1\nyes\n";
    assert_eq!(render("generic/a.hbs", source).unwrap(), wanted);
    let crlf = |text: &str| text.replace('\n', "\r\n");
    assert_eq!(render("generic/a.hbs", &crlf(source)).unwrap(), crlf(wanted));
}

#[test]
fn errors_give_the_file_the_line_and_the_key() {
    for (name, source, wanted) in [
        ("a", "\n{{.request.query.foo}}", "line 2: the key \"request.query.foo\" is missing"),
        ("a", "{{with .net}}\n\n{{.gw}}{{end}}", "line 3: the key \"gw\" is missing"),
        ("a", "\n{{if .name}}\n{{range .keys}}\n{{end}}\n", "line 2: the block that opens here"),
        ("a", "{{if .name}}\n{{end}}\n{{end}}\n{{.name}}", "line 3: this {{end}} or {{else}}"),
        ("a", "\n\n{{.name", "line 3: an action has no closing }}"),
        ("a", "\n{{if .empty}}{{name}}{{end}}", "line 2: there is no function \"name\""),
        ("a", "\n{{eq .name 3}}", "line 2: text cannot be compared with an integer"),
        ("a", "\n{{include \"b\"}}", "line 2: the included file \"b\" is not in generic/"),
        ("a.hbs", "\n{{request.query.foo}}", "line 2: the key \"request.query.foo\" is missing"),
        ("a.hbs", "{{#each keys}}\n\n{{quote gw}}{{/each}}", "line 3: the key \"gw\" is missing"),
        ("a.hbs", "\n{{#each absent}}{{/each}}", "line 2: the key \"absent\" is missing"),
        ("a.hbs", "\n{{.name}}", "line 2: this is not Handlebars"),
        ("a.hbs", "\n{{upper name}}", "line 2: there is no helper \"upper\""),
        ("a.hbs", "\n{{> b}}", "line 2: partials and decorators are not supported"),
        ("a.hbs", "\n{{include \"b\"}}", "line 2: the included file \"b\" is not in generic/"),
    ] {
        let path = format!("generic/{name}");
        assert_fails(render(&path, source), &format!("{path}, {wanted}"));
    }
}

#[test]
fn includes_cross_engines_and_look_beside_the_file_first() {
    let catalog = Catalog::of(&[
        ("generic/site/a", r#"{{include "b.hbs"}} {{include "c" .net}}"#),
        ("generic/site/b.hbs", r#"{{name}}/{{include "c" net}}"#),
        ("generic/b.hbs", "the wrong one"),
        ("generic/c", "{{.mtu}}"),
        ("generic/d.hbs", r#"{{include "c"}}"#),
    ]);
    assert_eq!(catalog.text("generic/site/a", &variables()).unwrap(), "node1/9000 9000");
    assert_fails(catalog.text("generic/d.hbs", &variables()), "generic/c, line 1: the key \"mtu\"");
}

#[test]
fn the_uses_of_rackboot_are_known_before_rendering() {
    for (name, source, wanted) in [
        ("a", "rackboot.token {{.name}} {{/* .rackboot.token */}} {{toJson .}}", ""),
        ("a", "{{range .keys}}{{.rackboot.token}}{{$.rackboot.url}}{{end}}", "url"),
        ("a", r#"{{index . "rackboot" "token"}} {{index .rackboot "url"}}"#, "token url"),
        ("a", "{{with .rackboot}}{{.token}}{{end}}", "*"),
        ("a", r#"{{define "d"}}{{.rackboot.token}}{{end}}{{template "d" .}}"#, "token"),
        ("a", r#"{{include "loop"}}"#, "boot_id"),
        ("a", "{{include .name}}", "*"),
        ("a.hbs", "{{name}} {{! rackboot.token }}", ""),
        ("a.hbs", "{{this.rackboot.url}} {{quote rackboot.[token]}}", "token url"),
        (
            "a.hbs",
            "{{#each keys}}{{../rackboot.url}}{{@root.rackboot.token}}{{/each}}",
            "token url",
        ),
        ("a.hbs", "{{#with rackboot}}{{token}}{{/with}}", "*"),
        ("a.hbs", r#"{{indent 2 (include "loop")}}"#, "boot_id"),
    ] {
        let path = format!("generic/{name}");
        let endless = r#"{{.rackboot.boot_id}}{{include "loop"}}"#;
        let catalog = Catalog::of(&[(&path, source), ("generic/loop", endless)]);
        let keys = catalog.templates[&path].as_ref().unwrap().rackboot_keys(&catalog);
        assert_eq!(Vec::from_iter(keys).join(" "), wanted, "{source}");
    }
}

#[test]
fn a_generic_file_keeps_bytes_that_are_not_utf_8() {
    let mut catalog = Catalog::default();
    catalog.put("generic/a", b"caf\xe9 {{.name}} \xf4\x8f\xbf\xa9");
    let body = catalog.render("generic/a", &variables()).unwrap().body;
    assert_eq!(body, b"caf\xe9 node1 \xf4\x8f\xbf\xa9"[..]);
}

#[test]
fn metadata_is_sorted_and_leaves_out_lists() {
    let variables = json!({"b": {"c-d": true, "e": [1], "f": null}, "a": 1_000_000, "ß": "x"});
    assert_eq!(metadata(variables.as_object().unwrap()), "A=1000000\nB_C-D=true\nß=x\n");
}
