//! `mc getenables`, `setenables`, `getsysinfo` and `setsysinfo`.

use serde_json::json;

use crate::{
    bmc::ipmi::mc::SYSTEM_INFO_BYTES,
    ipmitool::{
        Context, Outcome, Report, Words,
        report::{ENABLED, Sheet},
        words::{pick, position},
    },
};

/// The name, the bit and the label.
const ENABLES: [(&str, u8, &str); 7] = [
    ("recv_msg_intr", 0x01, "Receive Message Queue Interrupt"),
    ("event_msg_intr", 0x02, "Event Message Buffer Full Interrupt"),
    ("event_msg", 0x04, "Event Message Buffer"),
    ("system_event_log", 0x08, "System Event Logging"),
    ("oem0", 0x20, "OEM 0"),
    ("oem1", 0x40, "OEM 1"),
    ("oem2", 0x80, "OEM 2"),
];

pub async fn enables(cx: &mut Context, words: Words<'_>) -> Outcome {
    words.end()?;
    let (bits, mut sheet) = (cx.ipmi().await?.global_enables().await?, Sheet::new(41));
    ENABLES.iter().for_each(|(_, bit, label)| sheet.flag(label, bits & bit != 0, ENABLED));
    Ok(sheet.finish())
}

pub async fn set_enables(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    let (names, mut text, mut changes) = (ENABLES.map(|row| row.0), String::new(), Vec::new());
    for word in words.one_or_more("a setting such as system_event_log=on")? {
        let (name, value) = word.split_once('=').ok_or(format!("write {word:?} as NAME=on"))?;
        let name = pick(name, &names, "the setting")?;
        let (_, bit, label) = ENABLES[usize::from(position(name, &names))];
        let on = pick(value, &["on", "off"], "the value")? == "on";
        text += &format!("{} {label}\n", if on { "Enabling" } else { "Disabling" });
        changes.push((bit, on));
    }
    let ipmi = cx.ipmi().await?;
    let old = ipmi.global_enables().await?;
    let new =
        changes.iter().fold(old, |bits, (bit, on)| if *on { bits | bit } else { bits & !bit });
    if new == old {
        text += "\nNothing to change...\n";
    } else {
        ipmi.set_global_enables(new).await?;
        text += "\nVerifying...\n";
    }
    let report = enables(cx, words).await?;
    Ok(Report { text: text + &report.text, ..report })
}

pub async fn system_info(cx: &mut Context, is_change: bool, mut words: Words<'_>) -> Outcome {
    let names = ["system_fw_version", "system_name", "primary_os_name", "os_name"];
    let choice = words.choice(&names)?;
    let (name, parameter) = (names[usize::from(choice)], choice + 1);
    let text = is_change.then(|| words.text_within("a text", SYSTEM_INFO_BYTES)).transpose()?;
    words.end()?;
    let ipmi = cx.ipmi().await?;
    if let Some(text) = text {
        ipmi.set_system_info(parameter, text).await?;
        return Ok(Report::new("", json!({name: text})));
    }
    let text = ipmi.system_info(parameter).await?;
    Ok(Report::new(format!("{text}\n"), json!({name: text})))
}
