use proptest::prelude::*;

use super::*;

fn with_number(path: &str, source: &str, number: &str) -> Result<String, String> {
    let text = format!(r#"{{"n": {number}, "l": [{number}], "m": {{"k": {number}}}}}"#);
    let mut variables = serde_json::from_str(&text).unwrap();
    spell_out_numbers(&mut variables);
    Catalog::of(&[(path, source)]).text(path, &variables)
}

#[test]
fn a_whole_number_keeps_its_digits() {
    let go = r#"{{.n}} {{.l}} {{.m}} {{print .n}} {{println .n}}{{printf "%v %s %d %.0f %.1f" .n .n .n .n .n}}
        {{printf "%v %d" .m .l}} {{toJson .m}} {{toYaml .l}} {{quote .n}} {{default 1 .n}} {{urlquery .n}}"#;
    let go_gives = r#"N [N] map[k:N] N N
N N N N N.0
        map[k:N] [N] {"k":N} - N "N" N N"#;
    let handlebars = "{{n}} {{l}} {{#each m}}{{this}}{{/each}} {{toJson m}} {{quote n}}";
    for (written, digits) in [
        ("3", "3"),
        ("1048576", "1048576"),
        ("-1048576", "-1048576"),
        ("1048576.0", "1048576"),
        ("1e6", "1000000"),
        ("1.048576E+06", "1048576"),
        ("2500e-2", "25"),
        ("0.05e2", "5"),
        ("9007199254740993", "9007199254740993"),
        ("18446744073709551617", "18446744073709551617"),
        ("-9223372036854775809.00", "-9223372036854775809"),
        ("1e23", "100000000000000000000000"),
    ] {
        assert_eq!(with_number("generic/a", go, written).unwrap(), go_gives.replace('N', digits));
        assert_eq!(
            with_number("generic/a.hbs", handlebars, written).unwrap(),
            r#"N [N] N {"k":N} "N""#.replace('N', digits)
        );
    }
}

#[test]
fn a_fraction_or_a_version_stays_as_it_was() {
    for (written, go, handlebars) in [
        ("0.25", "0.25 0.25", "0.25"),
        ("1048576.5", "1.0485765e+06 1048576.5", "1048576.5"),
        ("0.00001", "1e-05 0.00001", "0.00001"),
        ("9.0", "9 9.0", "9.0"),
        ("1e+999999999999", "+Inf 1e+999999999999", "1e+999999999999"),
    ] {
        assert_eq!(with_number("generic/a", "{{.n}} {{toJson .n}}", written).unwrap(), go);
        assert_eq!(with_number("generic/a.hbs", "{{n}}", written).unwrap(), handlebars);
    }
}

#[test]
fn numbers_compare_by_value_and_take_each_verb() {
    for (number, source, wanted) in [
        ("3", "{{eq .n 3}} {{eq .n 3.0}} {{ne 3 .n}} {{eq .n 1 2}}", "true true false false"),
        ("2.5", "{{lt .n 3}} {{ge .n 2}} {{eq .n 2}}", "true true false"),
        ("-10", "{{lt .n -9}} {{lt .n 1}} {{gt .n -11}}", "true true true"),
        ("9007199254740993", "{{eq .n 9007199254740992}}", "false"),
        ("9007199254740993", "{{eq .n 9007199254740993.0}}", "true"),
        ("18446744073709551617", "{{gt .n 9223372036854775807}} {{eq .n .m.k}}", "true true"),
        (
            "255",
            r#"{{printf "%05d %#x %o %5s|%-5v|%.2e" .n .n .n .n .n .n}}"#,
            "00255 0xff 377   255|255  |2.55e+02",
        ),
        ("0", "{{.n}} {{1e6}} {{default 1048576.0 .n | quote}}", r#"0 1000000 "1048576""#),
    ] {
        assert_eq!(with_number("generic/a", source, number).unwrap(), wanted, "{source}");
    }
    let source = "{{eq n 1000000}} {{eq n 1000000.0}} {{gt n 999999}}";
    assert_eq!(with_number("generic/a.hbs", source, "1e6").unwrap(), "true true true");
    assert_fails(with_number("generic/a", r#"{{printf "%x" .n}}"#, "1e40"), "up to 128 bits");
}

proptest! {
    #[test]
    fn any_integer_prints_and_compares_as_rust_has_it(number: i128, other: i64) {
        let number = number >> (other & 127);
        let source = format!("{{{{.n}}}} {{{{lt .n {other}}}}}");
        let printed = with_number("generic/a", &source, &format!("{number}.0e0")).unwrap();
        prop_assert_eq!(printed, format!("{number} {}", number < other.into()));
    }
}
