//! The rules of `docs/architecture.md` that the compiler does not check.

mod circles;
mod imports;

use std::{collections::BTreeSet, fs, path::Path};

/// From the bottom. A module may import only from rows below its own.
const ROWS: [&[&str]; 20] = [
    &["model", "proto", "host"],
    &["disks", "document", "transport", "terminal", "metrics"],
    &["render", "token", "tpm"],
    &["snapshot"],
    &["boot"],
    &["state", "bmc", "settings", "assets", "tasks"],
    &["catalog", "leases", "images", "replicas", "publishers"],
    &["access", "addresses", "presence", "timeline"],
    &["keys", "records"],
    &["secrets"],
    &["identity", "power"],
    &["configs"],
    &["checks", "netboot", "status"],
    &["console", "doctor"],
    &["inventory", "operations", "client"],
    &["dhcp", "dns", "tftp", "http", "grpc", "web", "agent", "ramdisk"],
    // Above the listeners, so that none of them can hold every part.
    &["parts"],
    &["maintenance", "ipmitool"],
    &["server"],
    &["cli"],
];
const PURE: [&str; 6] = ["document", "render", "token", "tpm", "snapshot", "boot"];
const IMPURE: [&str; 7] =
    ["std::fs", "fs::", "tokio", "Timestamp::now", "Instant::now", "SystemTime::now", "fastrand"];

/// Each file of a module, less its tests, fuzz targets and comments.
fn sources(path: &Path) -> Vec<(String, String)> {
    if path.is_dir() {
        return fs::read_dir(path)
            .unwrap()
            .flat_map(|entry| sources(&entry.unwrap().path()))
            .collect();
    }
    let name = path.to_str().unwrap();
    if !name.ends_with(".rs") || name.contains("tests") || name.ends_with("/fuzz.rs") {
        return Vec::new();
    }
    let text = fs::read_to_string(path).unwrap();
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    vec![(
        name.into(),
        code.lines()
            .filter(|line| !line.trim_start().starts_with("//"))
            .collect::<Vec<_>>()
            .join("\n"),
    )]
}

/// The first name of each path that starts with `crate::`, braces included.
fn imports(code: &str) -> BTreeSet<String> {
    let name = |text: &str| {
        text.trim_start()
            .chars()
            .take_while(|c| c.is_alphanumeric() || *c == '_')
            .collect::<String>()
    };
    let mut found = BTreeSet::new();
    for rest in code.split("crate::").skip(1) {
        found.insert(name(rest));
        let mut depth = 0;
        for (at, c) in rest.char_indices() {
            depth += i32::from(c == '{') - i32::from(c == '}');
            match (depth, c) {
                (0, _) => break,
                (1, '{' | ',') => _ = found.insert(name(&rest[at + 1..])),
                _ => {}
            }
        }
    }
    found.remove("");
    found
}

#[test]
fn imports_are_found_inside_braces() {
    let found = imports("use crate::{a::{x, y}, b};\nlet z = crate::c::f({d, e});");
    assert_eq!(Vec::from_iter(found), ["a", "b", "c"]);
}

#[test]
fn a_module_imports_only_from_the_rows_below_it() {
    let row = |module: &str| {
        ROWS.iter()
            .position(|row| row.contains(&module))
            .unwrap_or_else(|| panic!("{module} has no row"))
    };
    for dir in
        fs::read_dir("src").unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir())
    {
        let module = dir.file_name().unwrap().to_str().unwrap();
        for (file, code) in sources(&dir) {
            for import in imports(&code).iter().filter(|import| *import != module) {
                assert!(row(import) < row(module), "{file} imports {import}");
                assert!(
                    import != "proto" || ["grpc", "client"].contains(&module),
                    "{file} imports proto"
                );
            }
        }
    }
}

#[test]
fn pure_modules_touch_no_file_clock_or_randomness() {
    for (file, code) in PURE.iter().flat_map(|module| sources(&Path::new("src").join(module))) {
        assert_eq!(IMPURE.iter().find(|word| code.contains(**word)), None, "{file}");
    }
}

/// Whatever else wants an IPMI command must find it in `bmc`.
#[test]
fn the_ipmitool_front_end_builds_no_request_but_a_raw_one() {
    let sources = sources(Path::new("src/ipmitool")).into_iter();
    let builds_one = |code: &str| code.contains("Request::") || code.contains("Request {");
    let files = sources.filter(|(_, code)| builds_one(code)).map(|(file, _)| file);
    assert_eq!(Vec::from_iter(files), ["src/ipmitool/raw.rs"]);
}
