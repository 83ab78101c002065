//! `machine import` of workbooks, and of sheets that say only a little.

use std::process::Command;

use serde_json::json;

use super::*;
use crate::support::{assert_has, python, run};

fn import(server: &Server, sheet: &str, flags: &str) -> Ran {
    let file = server.data.scratch("sheet.csv");
    fs::write(&file, sheet).unwrap();
    cli(server, format!("machine import {} {flags}", file.display()).trim_end())
}

#[test]
fn a_sheet_keyed_by_name_changes_only_what_it_mentions() {
    let server = rack().serve(&[]);
    let mut want = server.machine("n1")["machine"].take();
    let sheet = "Name,Password,MAC,Rack\nn1,another,02:00:00:00:01:01,9\nn2,,,\n";
    assert_eq!(
        import(&server, sheet, "--dry-run").ok(),
        "would change n1\n  bmc.password: (hidden) -> (hidden)\n  labels.rack: 7 -> 9\n0 new, 1 changed, 1 unchanged\n"
    );
    assert_eq!(file(&server.data, "n1.yaml"), N1);
    import(&server, sheet, "").ok();
    want["labels"]["rack"] = "9".into();
    assert_eq!(server.machine("n1")["machine"], want);
    let kept = file(&server.data, "n1.yaml");
    assert!(kept.contains("# by the door") && !kept.contains("password"), "{kept}");
    assert_has(&import(&server, "Name,Password\nn1,another\n", "").ok(), &["1 unchanged"]);

    import(&server, "Name,Rack\nn1,1\nn7,1\n", "")
        .fails_with(&["row 3: \"n7\" is new", "correct the name"]);
    let swap = "Name,MAC\nn1,02:00:00:00:00:77\n";
    import(&server, swap, "").fails_with(&["row 2", "--replace-macs"]);
    assert_eq!(server.machine("n1")["machine"], want);
    assert_has(&import(&server, swap, "--replace-macs").stderr, &["--same-machine"]);
    assert_eq!(server.machine("n1")["machine"]["macs"], json!(["02:00:00:00:00:77"]));
}

#[test]
fn a_sheet_with_serial_numbers_names_new_machines_and_finds_old_ones() {
    let server = rack().serve(&[]);
    let sheet = "Serial Number;MAC;Rack\nS001X;;1\nS002X;02:00:00:00:00:02;2\nS/003 X;02:00:00:00:00:04;3\n";
    let said = import(&server, sheet, "").ok();
    assert_has(&said, &["changed n1\n", "changed n2\n", "added node-s-003-x\n"]);
    cli(&server, "machine rename node-s-003-x n3").ok();
    assert_has(&import(&server, sheet, "").ok(), &["0 new, 0 changed, 3 unchanged"]);
    for (row, cause) in [
        ("S001X;02:00:00:00:00:03;1", "fit both \"c1\" and \"n1\""),
        ("S009X;02:00:00:00:00:02;1", "whose serial number is \"S002X\""),
        ("S009X;N/A;1", "bmc discover --sheet"),
        ("S009X;020000000091;1\nS009X;020000000092;1", "put its MACs in one row"),
    ] {
        import(&server, &format!("Serial Number;MAC;Rack\n{row}\n"), "")
            .fails_with(&["row 2", cause]);
    }
}

#[test]
fn a_serial_number_that_is_shared_or_stale_is_named() {
    let server = rack().serve(&[]);
    let shared = import(&server, "Name,Serial Number\nn2,s001x\nTotal: 1 unit,\n", "--dry-run");
    assert_has(&shared.stderr, &["n2 and n1 both have the serial number"]);
    let stale = import(&server, "Name,Service Tag,MB S/N\nn1,NEW,B1\n", "");
    assert_has(&stale.stderr, &["n1 keeps the serial number \"S001X\""]);
    assert_eq!(import(&server, "Name,Rack\nn1,9\n", "").stderr, "");
    for heading in ["ŞİFRE", "PIN", "BMC Key", "كلمة السر"] {
        import(&server, &format!("Name,{heading}\nn1,x\n"), "--label *")
            .fails_with(&["seems to hold passwords"]);
    }
}

#[test]
fn a_bare_host_keeps_the_way_that_its_bmc_is_spoken_to() {
    let server = rack().serve(&[]);
    for (declared, cell, want) in [
        ("redfish://192.0.2.7", "192.0.2.7", "redfish://192.0.2.7"),
        ("redfish://[2001:db8::7]", "2001:db8::7", "redfish://[2001:db8::7]"),
        ("redfish://bmc7:8443", "bmc7:8443", "redfish://bmc7:8443"),
        ("redfish://bmc7", "ipmi://bmc7", "ipmi://bmc7"),
        ("redfish://bmc7", "bmc8", "ipmi://bmc8"),
    ] {
        cli(&server, &format!("machine set n2 --bmc {declared}")).ok();
        import(&server, &format!("Name,BMC IP\nn2,{cell}\n"), "").ok();
        assert_eq!(server.machine("n2")["machine"]["bmc"]["address"], want);
    }
}

#[test]
fn a_file_that_cannot_be_changed_in_place_is_left_alone() {
    let (data, flow) = (rack(), "{macs: [020000000044]} # holds the backups\n");
    data.write("machines/flow.yaml", flow);
    fs::rename(data.path("machines/n2.json"), data.scratch("n2.json")).unwrap();
    std::os::unix::fs::symlink(data.scratch("n2.json"), data.path("machines/n2.json")).unwrap();
    let server = data.serve(&[]);
    import(&server, "Name,Rack\nn2,1\n", "")
        .fails_with(&["machines/n2.json is read-only, or a link"]);
    import(&server, "Name,Rack\nflow,1\n", "").fails_with(&["cannot be changed here"]);
    assert_eq!(file(&server.data, "flow.yaml"), flow);
}

/// Each workbook is a vendor's, with one more thing done to it.
const WORKBOOKS: &str = r#"
import datetime, openpyxl, zipfile
def save(name, edit=lambda book, sheet: None):
    book = openpyxl.Workbook()
    book.active.append(["Thank you for your order"])
    sheet = book.create_sheet("Servers")
    sheet["B1"] = "Delivery 7"
    sheet.append([])
    sheet.append([None, "System S/N", "LAN1 MAC", "IPMI IP", "密码", "Rack", "Delivery Date"])
    sheet.append([None, "S7", "0CC47A000007", "192.0.2.107", "0123", 7, datetime.date(2026, 3, 1)])
    sheet.append([None, 1008, 525400000008, "192.0.2.108", "WORD", None, None])
    sheet.merge_cells("F4:F5")
    book.copy_worksheet(sheet).sheet_state = "hidden"
    edit(book, sheet)
    book.save(name + ".xlsx")
save("good")
save("two", lambda book, sheet: book.copy_worksheet(sheet))
save("parts", lambda book, sheet: book.create_sheet("Parts").append(["Serial Number", "Model"]))
save("formula", lambda book, sheet: sheet.cell(4, 6, "=3+4"))
save("number", lambda book, sheet: sheet.cell(4, 5, 123))
save("mac", lambda book, sheet: sheet.cell(5, 3, 5254000001E2))
save("far", lambda book, sheet: sheet.cell(1048576, 16384, "x"))
save("wide", lambda book, sheet: [sheet.cell(row, 16384, "x") for row in range(6, 200)])
save("bomb")
with zipfile.ZipFile("bomb.xlsx", "a", zipfile.ZIP_DEFLATED, compresslevel=1) as bomb:
    bomb.writestr("xl/padding.xml", b" " * (65 << 20))
with open("good.xlsx", "rb") as whole, open("cut.xlsx", "wb") as cut:
    cut.write(whole.read()[:2000])
"#;

#[test]
fn a_vendors_workbook_is_read_as_it_was_sent() {
    let Some(python) = python("openpyxl") else { return };
    let server = Data::with(&[]).serve(&[]);
    run(Command::new(python).args(["-c", WORKBOOKS]).current_dir(server.data.scratch(""))).ok();
    let import = |name: &str, flags: &[&str]| {
        let file = server.data.scratch(&format!("{name}.xlsx"));
        run(server.data.command(&["machine", "import"]).arg(file).args(flags))
    };
    import("good", &[]).fails_with(&["row 3: the column \"密码\" seems to hold passwords"]);
    let column = "--column=密码=BMC Password";
    for (name, cause) in [
        ("two", "choose one with --worksheet"),
        ("parts", "choose one with --worksheet"),
        ("formula", "row 4: \"Rack\" holds a formula that was never computed"),
        ("number", "row 4: a spreadsheet has taken the password for a number"),
        ("mac", "row 5: a spreadsheet has turned the MAC into the number"),
        ("far", "row 1048576: column 16384 has a value and no heading"),
        ("wide", "too large"),
        ("bomb", "too large"),
        ("cut", "not an .xlsx workbook"),
    ] {
        import(name, &[column]).fails_with(&["nothing was imported", cause]);
    }
    assert_has(&import("good", &[column, "--dry-run"]).stderr, &["worksheet \"Servers\" is read"]);
    assert_eq!(
        import("good", &[column]).ok(),
        "added node-s7\nadded node-1008\n2 new, 0 changed, 0 unchanged\n"
    );
    let labels = ["S7", "1008"].map(|serial| server.machine(serial)["machine"]["labels"].take());
    assert_eq!(labels[0], json!({"system s/n": "S7", "rack": "7", "delivery date": "2026-03-01"}));
    assert_eq!(labels[1], json!({"system s/n": "1008", "rack": "7"}));
    assert_has(&import("two", &[column, "--worksheet=Servers"]).ok(), &["2 unchanged"]);
}
