//! These run on a test thread's 2 MiB of stack, which is what a request has.

use super::*;

#[test]
fn recursion_ends() {
    let deep = |open: &str, inner: &str, close: &str, times| {
        format!("{}{inner}{}", open.repeat(times), close.repeat(times))
    };
    for (path, source) in [
        ("generic/a", r#"{{define "d"}}{{template "d"}}{{end}}{{template "d"}}"#.to_owned()),
        ("generic/a", r#"{{range 1}}{{print (include "a")}}{{end}}"#.to_owned()),
        ("generic/a.hbs", r#"{{include "a.hbs"}}"#.to_owned()),
        ("generic/a.hbs", deep("{{#if name}}", r#"{{include "a.hbs"}}"#, "{{/if}}", 20)),
    ] {
        assert_fails(render(path, &source), "templates nest too deeply");
    }
    let parentheses = ["{{print ", &deep("(print ", "1", ")", 50_000), "}}"].concat();
    for (path, source) in [
        ("generic/a", deep("{{if 1}}", "", "{{end}}", 50_000)),
        ("generic/a", deep("{{block \"b\" .}}", "", "{{end}}", 50_000)),
        ("generic/a", ["{{if 0}}", &"{{else if 0}}".repeat(50_000), "{{end}}"].concat()),
        ("generic/a", parentheses.clone()),
        ("generic/a.hbs", deep("{{#if name}}", "", "{{/if}}", 50_000)),
        ("generic/a.hbs", ["{{#if a}}", &"{{else if a}}".repeat(50_000), "{{/if}}"].concat()),
        ("generic/a.hbs", parentheses),
        ("ignition/a", deep("- ", "a", "", 50_000)),
        ("ignition/a", deep("[", "", "]", 50_000)),
        ("ignition/a.ign", deep("[", "", "]", 50_000)),
    ] {
        assert_fails(render(path, &source), path);
    }
}

#[test]
fn a_comment_or_a_string_hides_no_depth() {
    let go = ["{{/* {{end}} */}}", r#"{{"\"{{end}}"}}"#, "{{`{{end}}`}}", "{{'''}}", "{{end_x}}"];
    for filler in go {
        let source = ["{{if 0}}", &format!("{{{{else if 0}}}}{filler}").repeat(50_000), "{{end}}"];
        assert_fails(render("generic/a", &source.concat()), "a chain of else");
    }
    for (start, level) in [
        ("", "{{#if a}}{{!-- }} {{/if}} --}}"),
        ("", "{{#if a}}{{! {{/if}}"),
        ("", r"{{#if a}}\{{/if}}"),
        ("", r#"{{#if "{{/if}}"}}"#),
        ("", "{{#if [{{/if}}]}}"),
        ("", "{{#if [it's]}}"),
        ("", "{{#if a}}{{{{raw}}}}{{/if}}{{{{/raw}}}}"),
        ("{{#if a}}", "{{else _a b}}"),
        ("{{a ", r#"(a ")" "#),
        ("{{a ", "(a '{{' "),
        ("{{a ", "(a [)] "),
        ("{{a ", r#"[1,"]","#),
    ] {
        let source = [start, &level.repeat(50_000)].concat();
        assert_fails(render("generic/a.hbs", &source), "blocks nest more than");
    }
}

#[test]
fn a_comment_or_a_string_adds_no_depth() {
    assert_eq!(render("generic/a", &"{{/* {{else}} */}}".repeat(200)).unwrap(), "");
    let source = r#"{{!-- {{#if a}} --}}{{#if name}}{{default "(" empty}}{{/if}}"#.repeat(50);
    assert_eq!(render("generic/a.hbs", &source).unwrap(), "(".repeat(50));
}

#[test]
fn output_and_work_end() {
    let doubling = r#"{{$a := "x"}}{{range 64}}{{$a = print $a $a}}{{end}}"#;
    assert_fails(render("generic/a", doubling), "longer than 16 MiB");
    let long = format!("{{{{range 1000}}}}{}{{{{end}}}}", "x".repeat(100_000));
    assert_fails(render("generic/a", &long), "longer than 16 MiB");
    assert_fails(render("generic/a", "{{range 99999999999}}{{end}}"), "too much work");

    let nested = |inner: &str| "{{#each @root.keys}}".repeat(30) + inner + &"{{/each}}".repeat(30);
    assert_fails(render("generic/a.hbs", &nested(&"x".repeat(100_000))), "longer than 16 MiB");
    assert_fails(render("generic/a.hbs", &nested("")), "too much work");
}

#[test]
fn aliases_cannot_multiply() {
    let mut bomb = format!("{BUTANE}a0: &a0 {}\n", "x".repeat(1000));
    for level in 1..40 {
        bomb += &format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1);
    }
    assert_fails(render("ignition/a", &bomb), "aliases expand to more than");
}
