//! `init`, and `machine import`, `export` and `hosts`.

use std::{collections::BTreeSet, fs, path::Path, process::Command};

use serde_json::json;

use crate::support::{Data, Ran, assert_has, run};

const SHEET: &str = "Delivery 7;;;;;;\n\nName;MAC Address;IP;IPMI IP;IPMI User;IPMI Password; Rack \n\
    n1;0C-C4-7A-00-00-01;192.0.2.11;192.0.2.111;ADMIN;FIRSTWORD;007\n\
    n2;0CC47A000002;;192.0.2.112;;SECONDWORD;=1+1\n";

fn import(data: &Data, sheet: &str, flags: &[&str]) -> Ran {
    let file = data.scratch("sheet.csv");
    fs::write(&file, sheet).unwrap();
    run(data.command(&["machine", "import"]).arg(file).args(flags))
}

#[test]
fn an_import_can_be_rehearsed_repeated_and_exported() {
    let data = Data::with(&[(
        "machines/n2.yaml",
        "macs: [0cc47a000002]\nip: 192.0.2.12\nlabels: {kept: a}\ntrust: armed\n",
    )]);
    import(&data, SHEET, &[]).fails_with(&["row 4 has a password", "start `rackboot serve`"]);
    let server = data.serve(&[]);
    assert_has(
        &import(&data, SHEET, &["--dry-run"]).ok(),
        &[
            "would add n1\n  bmc.address: ipmi://192.0.2.111\n  bmc.password: (hidden)\n",
            "would change n2\n",
            "  labels.rack: (none) -> =1+1\n1 new, 1 changed, 0 unchanged\n",
        ],
    );
    assert!(!data.path("machines/n1.json").exists());
    assert_has(&import(&data, SHEET, &[]).ok(), &["added n1\nchanged n2\n"]);
    assert_eq!(import(&data, SHEET, &[]).ok(), "0 new, 0 changed, 2 unchanged\n");
    let n2 = server.machine("n2")["machine"].take();
    assert_eq!(
        [&n2["labels"], &n2["ip"], &n2["trust"]],
        [&json!({"kept": "a", "rack": "=1+1"}), &json!("192.0.2.12"), &json!("armed")]
    );
    assert!(!fs::read_to_string(data.path("machines/n1.json")).unwrap().contains("FIRSTWORD"));

    let exported = server.cli(&["machine", "export"]).ok();
    assert_has(
        &exported,
        &["n1,0c:c4:7a:00:00:01,192.0.2.11,ipmi://192.0.2.111,ADMIN,,,007\n", ",a,'=1+1\n"],
    );
    assert_eq!(import(&data, &exported, &[]).ok(), "0 new, 0 changed, 2 unchanged\n");
    assert_has(
        &import(&data, &SHEET.replace("FIRSTWORD", "ANOTHER"), &[]).ok(),
        &["changed n1\n", "1 unchanged"],
    );

    assert_eq!(
        server.cli(&["machine", "hosts", "--domain=a.test"]).ok(),
        "192.0.2.11 n1.a.test n1\n192.0.2.12 n2.a.test n2\n"
    );
    assert_eq!(
        server.cli(&["machine", "hosts", "--zone"]).ok(),
        "n1 IN A 192.0.2.11\nn2 IN A 192.0.2.12\n"
    );
}

#[test]
fn one_bad_row_imports_nothing() {
    let data = Data::with(&[("machines/old.yaml", "macs: [0cc47a000099]\n")]);
    let server = data.serve(&[]);
    let rows = [
        ("n3;5,254E+11", "into the number"),
        ("n3;0c:c4:7a:00:00:01", "row 4 has the MAC 0c:c4:7a:00:00:01 too"),
        ("n3;0cc47a000099", "machine \"old\" has the MAC"),
        ("N1;0cc47a000003", "row 4 has the name n1 too"),
        ("n3;0cc47a000003;192.0.2.11", "row 4 has the address"),
        ("n3;0cc47a000003;;192.0.2.111", "row 4 has the BMC"),
        ("n3;0cc47a000003;;;ADMIN", "address"),
        ("../n3;0cc47a000003", "name"),
        ("n3;ffffffffffff", "not the address of one network card"),
        ("n3;0cc47a000003;;192.0.2.113;;a-password-that-is-far-too-long", "password"),
    ];
    for (row, cause) in rows {
        let ran = import(&data, &format!("{SHEET}{row}\n"), &[]);
        ran.fails_with(&["nothing was imported", "row 6: ", cause]);
        assert!(!ran.stderr.contains("far-too-long"));
    }
    assert_eq!(server.cli(&["machine", "list", "--json"]).json().as_array().unwrap().len(), 1);
}

fn files(dir: &Path) -> BTreeSet<String> {
    let find = "find cloud generic groups ignition profiles -type f 2>/dev/null; true";
    run(Command::new("sh").args(["-c", find]).current_dir(dir))
        .ok()
        .lines()
        .map(String::from)
        .collect()
}

#[test]
fn each_example_stands_alone_and_init_overwrites_nothing() {
    let (checkout, mut all) = (Path::new(env!("CARGO_MANIFEST_DIR")), BTreeSet::new());
    for profile in fs::read_dir(checkout.join("profiles")).unwrap() {
        let (name, data) =
            (profile.unwrap().path().file_stem().unwrap().to_owned(), Data::with(&[]));
        let init =
            || run(data.command(&["init"]).arg(data.path("")).arg("--example").arg(&name)).ok();
        assert_has(&init(), &["wrote profiles/", "rackboot assets fetch "]);
        data.cli(&["check"]).ok();
        all.extend(files(&data.path("")));

        let edited = format!("profiles/{}.yaml", name.display());
        data.write(&edited, "mine");
        assert!(!init().contains("wrote"));
        assert_eq!(fs::read(data.path(&edited)).unwrap(), b"mine");
    }
    assert_eq!(all, files(checkout));
}
