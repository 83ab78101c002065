//! Files that are nearly right, which get further into the code than random text does.

use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
};

use super::*;
use crate::render::testing::RECORDED;

/// Between bars, what tends to sit at the edge of a check.
const EDGES: &str = "0|-1|1.5|1e999|0x7fffffffffffffff|9223372036854775807|-9223372036854775808|\
    18446744073709551615|4294967296|null|true|\"\"|é|\"é\"|\"\u{10ffff}\"|/|..|[]|{}|[[]]|&a x|*a|!!binary|\
    data:|data:,%|data:;base64,é|sha512-|http://[|.service|@.|.name|.keys|.net|.size|.empty|$|nil|'é'";
const FUNCTIONS: &str = "and call eq ge html index js len lt ne not or print printf println slice \
    urlquery b64enc default include indent nindent quote toJson toYaml range with if";

fn edge() -> impl Strategy<Value = &'static str> {
    select(Vec::from_iter(EDGES.split('|')))
}

#[track_caller]
fn assert_renders_or_names_the_file(path: &str, source: &str) {
    if let Err(error) = render(path, source) {
        assert!(error.starts_with(path) && !error.contains('\n'), "{error}");
    }
}

proptest! {
    #[test]
    fn a_recorded_case_with_words_replaced(case: Index, edits in vec((any::<Index>(), edge()), 1..4)) {
        let (path, source) = case.get(&RECORDED);
        let is_gap = |c: char| c.is_whitespace() || ",[]{}".contains(c);
        let mut words = Vec::from_iter(source.split_inclusive(is_gap).map(String::from));
        words.push(String::new());
        for (at, edge) in edits {
            let word = at.get_mut(&mut words);
            word.replace_range(..word.trim_end_matches(is_gap).len(), edge);
        }
        assert_renders_or_names_the_file(path, &words.concat());
    }

    #[test]
    fn a_call_with_any_arguments(
        function in select(Vec::from_iter(FUNCTIONS.split(' '))),
        format in r#"("(%[-+# 0]{0,2}(\*|\[[0-9]\]|[0-9]{1,20})?(\.(\*|[0-9]{0,20}))?[a-zEGTUXé%]){1,2}")?"#,
        arguments in vec(edge(), 0..4),
    ) {
        let call = format!("{{{{{function} {format} {}}}}}", arguments.join(" "));
        assert_renders_or_names_the_file("generic/a", &call);
        assert_renders_or_names_the_file("generic/a", &format!("{call}{{{{.}}}}{{{{end}}}}"));
        assert_renders_or_names_the_file("generic/a.hbs", &call.replace(" .", " "));
    }
}
