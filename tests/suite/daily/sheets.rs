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
        ("S009X;;1", "bmc discover --sheet"),
    ] {
        import(&server, &format!("Serial Number;MAC;Rack\n{row}\n"), "")
            .fails_with(&["row 2", cause]);
    }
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
