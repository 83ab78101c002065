//! A spreadsheet, as far as the machines that would be written, and their export.

use super::merge_rows;
use crate::{
    boot::Result, catalog::Key, document::sheet, fuzz::Target, inventory::clashes::check,
    model::Machine, snapshot::Snapshot,
};

pub const TARGET: Target = Target { name: "import", run, seeds };

const DELIVERY: &str = "sep=;\r\nDelivery 7;;\r\n\r\n\
    ;Host Name;LAN1 MAC Address;MAC2;IP Address;IPMI IP;IPMI User;IPMI Default Password;IPMI MAC;Site\r\n\
    ;n1;0CC47A000001;c:c4:7a:0:0:2;192.0.2.1/24;192.0.2.101;ADMIN;'=a,b;0C:C4:7A:00:00:FF;=\"007\"\r\n\
    ;n2;5254.001e.0001;;;redfish://[2001:db8::1]:8443;;;;Zürich €\r\n";

fn import(sheet: sheet::Sheet) -> Result<Vec<Machine>> {
    let rows = sheet.rows.into_iter().map(|(number, row)| (format!("row {number}"), row)).collect();
    let rows = merge_rows(&Snapshot::default(), &Default::default(), rows, true)?;
    check(&Snapshot::default(), &rows)?;
    Ok(rows.into_iter().map(|(_, machine)| machine).collect())
}

fn run(input: &[u8]) -> bool {
    let choices = sheet::Choices { labels: vec!["*".into()], ..Default::default() };
    let Ok(sheet) = sheet::read(input, &choices) else { return false };
    let mut machines = match import(sheet) {
        Ok(machines) => machines,
        Err(refusal) => {
            assert!(refusal.to_string().starts_with("row "), "{refusal}");
            return false;
        }
    };
    for Machine { name, .. } in &machines {
        let loaded = Key::of_path(&format!("machines/{name}.yaml")).map(|key| key.name);
        assert!(!name.contains('/') && loaded.as_ref() == Some(name), "{name:?} would not load");
    }
    machines.iter_mut().flat_map(|it| &mut it.bmc).for_each(|bmc| bmc.password = None);
    let again = sheet::read(&sheet::write(&machines, b',').unwrap(), &Default::default());
    let again = import(again.unwrap()).unwrap();
    assert_eq!(again, machines, "an export reads back the same");
    true
}

fn seeds() -> Vec<Vec<u8>> {
    let tabs = format!("\u{feff}{}", DELIVERY.replace(';', "\t"));
    vec![
        DELIVERY.into(),
        tabs.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        b"name,mac,ip,bmc,bmc password file,rack\nn1,\"525400000001 525400000002\",192.0.2.1,bmc.example,/a,\x80\n".into(),
        b"S/N,mac\nS1,525400000001\n".into(),
        b"name,mac\n.n2,525400000001\n".into(),
        b"name,mac\n._n2,525400000001\n".into(),
        b"name|mac|password\nn|5,254E+11|1.23457E+11\n".into(),
    ]
}
