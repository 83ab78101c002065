use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;

fn read(bytes: &[u8]) -> Result<Sheet, String> {
    super::read(bytes, &Choices::default())
}

fn rows(text: impl AsRef<[u8]>) -> Value {
    let sheet = read(text.as_ref()).unwrap();
    sheet.rows.into_iter().map(|(_, it)| json!([it.name, it])).collect()
}

#[test]
fn every_way_of_saving_a_sheet_gives_the_same_machines() {
    let want = json!([["n1", {
        "macs": ["0c:c4:7a:00:00:01", "0c:c4:7a:00:00:02"],
        "ip": "192.0.2.1",
        "labels": {"ipmi mac": "0C:C4:7A:00:00:FF", "rack unit": "007", "site": "Zürich €"},
        "bmc": {"address": "192.0.2.101", "username": "ADMIN", "password": "=a,b"},
    }]]);
    let plain = "name,mac,ip,bmc,user,password,ipmi mac,rack unit,site\nn1,0c:c4:7a:00:00:01 0c:c4:7a:00:00:02,192.0.2.1,192.0.2.101,ADMIN,\"=a,b\",0C:C4:7A:00:00:FF,007,Zürich €\n";
    let delivery = "sep=;\r\nDelivery 7, by name, with MAC;;\r\n\r\n\
        ;Host Name;LAN1 MAC Address;MAC2;IP Address;IPMI IP;IPMI User;IPMI Default Password;IPMI MAC; Rack  Unit ;SITE;\r\n;;;\r\n\
        ; n1\u{a0};0CC47A000001;c:c4:7a:0:0:2;192.0.2.1/24;192.0.2.101;ADMIN;'=a,b;0C:C4:7A:00:00:FF;=\"007\";Zürich €;\r\n";
    let utf16: Vec<u8> = format!("\u{feff}{}", delivery.replace(';', "\t"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let legacy: Vec<u8> = plain.chars().map(|c| if c == '€' { 0x80 } else { c as u8 }).collect();
    for bytes in [
        plain.into(),
        format!("\u{feff}{plain}").into(),
        plain.replace('\n', "\r").into(),
        delivery.into(),
        utf16,
        legacy,
    ] {
        assert_eq!(rows(bytes), want);
    }
}

#[test]
fn a_mac_is_read_in_any_spelling() {
    let spellings = [
        "52-54-00-1E-00-01",
        "5254.001e.0001",
        "5254-001e-0001",
        "525400-1e0001",
        "52 54 00 1e 00 01",
        "5254001E0001",
        "'5254001E0001",
        "0x5254001e0001",
    ];
    for mac in spellings {
        assert_eq!(
            rows(format!("name,mac\nn,{mac}"))[0][1]["macs"],
            json!(["52:54:00:1e:00:01"]),
            "{mac}"
        );
    }
}

#[test]
fn a_fault_names_its_row() {
    let cases = [
        ("n;5,254E+11", "turned the MAC into the number"),
        ("n;5.25400E+11", "turned the MAC into the number"),
        ("n;2590123456", "turned the MAC into the number"),
        ("n;525400000001.00", "turned the MAC into the number"),
        ("n;525,400,000,001", "turned the MAC into the number"),
        ("n;52:54:00:00:01", "not a MAC"),
        (";525400000002", "no name"),
        ("#REF!;525400000002", "a formula has failed"),
        ("n;525400000002;192168001010", "not an IPv4"),
        ("n;525400000002;;1.23457E+11", "the password for a number"),
        ("n;525400000002;;;x", "column 5 has a value and no heading"),
        ("\"n;525400000002\nm;525400000003", "close its quote"),
    ];
    for (row, cause) in cases {
        let text =
            format!("Title\n\nname;mac;bmc;password\nok;\"525400000001\n525400000009\"\n\n{row}\n");
        let error = read(text.as_bytes()).err().unwrap();
        assert!(error.starts_with("row 6: ") && error.contains(cause), "{row}: {error}");
    }
    let headings = [
        ("name,mac,Hostname", "mean the same"),
        ("name,mac,Root Password", "no secret"),
        ("a,b", "no row has"),
    ];
    for (headings, cause) in headings {
        assert!(
            read(format!("{headings}\nn,525400000001\n").as_bytes()).err().unwrap().contains(cause)
        );
    }
}

proptest! {
    #[test]
    fn an_export_holds_no_formula_and_reads_back(
        labels in prop::collection::btree_map("Name|ip|password|[a-z=@+-]{1,3}", "[a=+@'\",;-]([a ,;\"=]{0,3}[a\"])?", 0..4),
        tabs: bool,
    ) {
        let delimiter = if tabs { b'\t' } else { b',' };
        let machine = Machine { name: "=n".into(), macs: vec!["525400000001".parse().unwrap()], labels, ..Machine::default() };
        let bytes = write(std::slice::from_ref(&machine), delimiter).unwrap();
        let mut reader = csv::ReaderBuilder::new().has_headers(false).delimiter(delimiter).from_reader(&bytes[..]);
        for record in reader.records() {
            prop_assert!(record.unwrap().iter().all(|cell| !cell.starts_with(['=', '+', '-', '@'])));
        }
        prop_assert_eq!(&read(&bytes).unwrap().rows[0].1, &machine);
    }

    #[test]
    fn no_file_causes_a_panic(tail in prop::collection::vec(prop_oneof![any::<u8>(), prop::sample::select(&b"\",;\r\n=e+5"[..])], 0..80)) {
        let _ = read(&[b"name,mac,bmc\n", &tail[..]].concat());
    }
}

#[test]
fn vendors_headings_never_make_a_bmc_the_host() {
    let cases = [
        (
            "XCC MAC|IMM2 MAC Address|Dedicated LAN MAC|BMCMAC|Mgmt MAC|Management IP|IPv6|OS|BMC Version",
            "a label",
        ),
        ("iDRAC9 IP|iLO 5 IP|BMC IP (static)|BMC LAN IP|IPMI|CIMC Address", "the BMC's address"),
        ("BMC User ID|Username", "the BMC's user"),
        ("BMCPWD1|IPMI Unique Password", "the BMC's password"),
        ("eth0 IP|Host IP|IPv4 Address", "the address"),
        ("NIC1 MAC|Immediate MAC", "a MAC that boots"),
    ];
    for (headings, want) in cases {
        for heading in headings.split('|') {
            let sheet = read(format!("name,mac,{heading}\nn,525400000001\n").as_bytes()).unwrap();
            assert_eq!(sheet.reading[2], format!("{heading:?} is {want}"));
        }
    }
    for top in [
        "name,mac,IPMI Kennwort",
        "name,mac,BMC Credentials",
        "name,mac,RootPW",
        "name,mac,OS Password",
        "Server,,BMC\nname,mac,mac",
    ] {
        assert!(read(format!("{top}\nn,525400000001\n").as_bytes()).is_err(), "{top}");
    }
}

#[test]
fn a_column_becomes_a_label_only_if_it_is_known_or_asked_for() {
    let sheet = |heading: &str| format!("name,mac,{heading}\nn,525400000001,calvin\n").into_bytes();
    let with = |heading: &str, choices| {
        super::read(&sheet(heading), &choices).map(|it| it.rows[0].1.clone())
    };
    let all = || Choices { labels: vec!["*".into()], ..Choices::default() };
    for heading in
        "Passwort|Hasło|Пароль BMC|密码|パスワード|비밀번호|Mot de passe|Salasana".split('|')
    {
        let error = with(heading, all()).unwrap_err();
        assert!(error.contains("seems to hold passwords") && !error.contains("calvin"), "{error}");
    }
    for heading in "Nenosiri|Lykilorð|BMC Code|Notes|Admin|Default|Rack Code|2".split('|') {
        let error = with(heading, Choices::default()).unwrap_err();
        assert!(error.contains(&format!("--skip '{heading}'")), "{error}");
        assert_eq!(with(heading, all()).unwrap().labels.len(), 1);
    }
    let named = vec!["nenosiri".to_owned()];
    let labelled = with("Nenosiri", Choices { labels: named.clone(), ..Choices::default() });
    assert_eq!(labelled.unwrap().labels["nenosiri"], "calvin");
    let skipped = || Choices { skipped: named.clone(), ..all() };
    assert!(with("Nenosiri", skipped()).unwrap().labels.is_empty());
    assert!(with("Nenosili", skipped()).unwrap_err().contains("no column is headed \"nenosiri\""));
    let columns = vec![("Nenosiri".into(), "BMC Password".into())];
    let machine = with("Nenosiri", Choices { columns, ..Choices::default() }).unwrap();
    assert_eq!(machine.bmc.unwrap().password.unwrap().expose(), "calvin");
}

#[test]
fn headings_are_found_with_a_name_or_a_serial_number_alone() {
    let labels = |text: &str| rows(text)[0][1]["labels"].clone();
    assert_eq!(labels("Server,R650\nName,Rack\nnode1,7\n"), json!({"rack": "7"}));
    assert_eq!(labels("Name;Model\nnode1;Mac mini\n"), json!({"model": "Mac mini"}));
    let sheet = read(b"Disk Serial,Chassis S/N,Service Tag,MAC\nD,C,T,525400000001\n").unwrap();
    assert_eq!(serial_in(&sheet.rows[0].1.labels), Some("T"));
    for (text, cause) in [
        ("node1,7\nnode2,8\n", "no row has"),
        ("Disk Serial,MAC\nD,525400000001\n", "no row has"),
        ("Serial,MAC\n1.23457E+15,525400000001\n", "turned the serial number"),
        ("Serial,MAC\nTo Be Filled By O.E.M.,525400000001\n", "no serial number"),
    ] {
        assert!(read(text.as_bytes()).err().unwrap().contains(cause), "{text}");
    }
}
