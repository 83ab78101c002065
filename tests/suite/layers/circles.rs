//! No files import each other in a circle.

use std::{fs, path::Path};

use super::imports::{circles, graph};

/// The files under `dir`, by their paths from `root`, less the tests and the fuzz targets.
fn read(root: &Path, dir: &Path) -> Vec<(String, String)> {
    let mut files = Vec::new();
    for path in fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.strip_prefix(root).unwrap().to_str().unwrap();
        let stem = path.file_stem().unwrap().to_str().unwrap();
        if stem.ends_with("tests") || ["testing", "fuzz"].contains(&stem) {
            continue;
        } else if path.is_dir() {
            files.extend(read(root, &path));
        } else if name.ends_with(".rs") && !(name == "main.rs" && root.join("lib.rs").exists()) {
            files.push((name.into(), fs::read_to_string(&path).unwrap()));
        }
    }
    files
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let mut report = String::new();
    for root in ["src", "provider/src"] {
        let graph = graph(&read(root.as_ref(), root.as_ref()));
        assert!(graph.values().any(|used| !used.is_empty()), "no import was found in {root}");
        for circle in &circles(&graph) {
            report += &format!("\nIn {root}:\n");
            for file in circle {
                for (other, names) in &graph[*file] {
                    if circle.contains(&other.as_str()) {
                        report += &format!("  {file} uses {other}: {names:?}\n");
                    }
                }
            }
        }
    }
    assert!(report.is_empty(), "move what these share to a file of its own:\n{report}");
}

#[test]
fn each_kind_of_circle_is_found() {
    // The texts of m/mod.rs, m/a.rs and m/b.rs, and the files of the circle.
    let cases = [
        (["", "use super::b::B; struct A;", "use crate::m::a::A; struct B;"], "a b"),
        (["", "use super::b::B; struct A;", "struct B;"], ""),
        // Through re-exports, which are no imports themselves.
        (["pub use {a::A, b::B as C};", "use super::C; struct A;", "struct B(super::A);"], "a b"),
        (["pub use a::*; pub use b::*;", "struct A(super::B);", "struct B(crate::m::A);"], "a b"),
        (["mod a; pub use a::A; struct M;", "struct A(super::M);", ""], ""),
        // A parent and its child.
        (["pub use a::A; struct M(A);", "struct A(super::M);", ""], "a mod"),
        (["const M: u8 = 0; fn f() { m!(a::f()) }", "use super::*; fn f() { M }", ""], "a mod"),
        (
            ["fn f() { a::f() }", "use super::b; fn f() { b::f() }", "fn f() { super::f() }"],
            "a b mod",
        ),
        // One type's methods, in several files.
        (
            ["struct M; impl M { fn f(&self) { self.g() } }", "impl super::M { fn g() {} }", ""],
            "a mod",
        ),
        (["struct M; impl M { fn f(&self) { self.g } }", "impl super::M { fn g() {} }", ""], ""),
        (
            [
                "struct M;",
                "impl super::M { fn f() { Self::g() } }",
                "use super::M; impl M { fn g() { M::f() } }",
            ],
            "a b",
        ),
        // Tests may use anything.
        (
            [
                "",
                "struct A; #[cfg(test)] mod tests { struct T(crate::m::b::B); }",
                "struct B(super::a::A);",
            ],
            "",
        ),
    ];
    for (texts, expected) in cases {
        let files = ["m/mod.rs", "m/a.rs", "m/b.rs", "lib.rs"]
            .into_iter()
            .zip(texts.into_iter().chain([""]));
        let graph = graph(&Vec::from_iter(files.map(|(file, text)| (file.into(), text.into()))));
        let found = Vec::from_iter(circles(&graph).into_iter().flatten()).join(" ");
        assert_eq!(found.replace("m/", "").replace(".rs", ""), expected, "{texts:?}");
    }
}
