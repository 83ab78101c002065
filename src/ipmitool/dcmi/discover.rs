//! `dcmi discover`.

use crate::ipmitool::{
    Context, Outcome, Words,
    report::{Sheet, set_bits},
};

const MANDATORY: [&str; 4] = [
    "Identification support available",
    "SEL logging available",
    "Chassis power available",
    "Temperature monitor available",
];
const ACCESS: [&str; 6] = [
    "In-band KCS channel available",
    "Out-of-band serial TMODE available",
    "Out-of-band secondary LAN channel available",
    "Out-of-band primary LAN channel available",
    "SOL enabled",
    "VLAN capable",
];

pub async fn run(cx: &mut Context, words: Words<'_>) -> Outcome {
    words.end()?;
    let (ipmi, mut sheet) = (cx.ipmi().await?, Sheet::new(0));
    let [mandatory, optional, access, _] = ipmi.dcmi_capabilities(1).await?;
    sheet.line("    Supported DCMI capabilities:");
    list(&mut sheet, "Mandatory platform capabilities", mandatory, &MANDATORY);
    list(&mut sheet, "Optional platform capabilities", optional, &["Power management available"]);
    list(&mut sheet, "Managebility access capabilities", access, &ACCESS);

    let [low, high, names, temperatures] = ipmi.dcmi_capabilities(2).await?;
    let (rolls_over, entries) = (high & 0x80 != 0, u16::from_le_bytes([low, high & 0x0f]));
    sheet.line("\n    Mandatory platform attributes:\n\n         SEL Attributes: ");
    let state = if rolls_over { "enabled" } else { "not present" };
    sheet
        .line(&format!("{0:15}SEL automatic rollover is {state}\n{0:15}{entries} SEL entries", ""));
    sheet.key("SEL rollover", rolls_over);
    sheet.key("SEL entries", entries);
    list(&mut sheet, "Identification Attributes: ", names, &["GUID", "DHCP hostname", "Asset tag"]);
    let places = ["inlet", "cpu", "baseboard"];
    list(&mut sheet, "Temperature Monitoring Attributes: ", temperatures, &places);

    let [address, place, ..] = ipmi.dcmi_capabilities(3).await?;
    sheet.line("\n    Optional Platform Attributes: \n\n         Power Management:");
    let owner = match address {
        0x40 => "20h (BMC)".into(),
        _ => format!("{address:x}h (8bits)(Satellite/External controller)"),
    };
    sheet.line(&format!("{:16}Slave address of device: {owner}", ""));
    let aside = if place >> 4 == 0 { "(Primary BMC)" } else { "" };
    sheet.line(&format!("{:16}Channel number is {:x}h {aside}", "", place >> 4));
    sheet.line(&format!("{:20}Device revision is {} ", "", place & 0x0f));

    let channels = ipmi.dcmi_capabilities(4).await?;
    sheet.line("\n    Manageability Access Attributes: ");
    for (name, channel) in ["Primary LAN", "Secondary LAN", "Serial"].into_iter().zip(channels) {
        let text = match (name, channel) {
            ("Serial", 0xff) => "No serial channel is available".into(),
            (_, 0xff) => format!("{name} channel is not available for OOB"),
            _ => format!("{name} channel number: {channel} is available"),
        };
        sheet.line(&format!("{:9}{text}", ""));
        sheet.key(&format!("{name} channel"), (channel != 0xff).then_some(channel));
    }
    Ok(sheet.finish())
}

fn list(sheet: &mut Sheet, title: &str, bits: u8, names: &[&str]) {
    let names = set_bits(bits, names);
    sheet.line(&format!("\n{:9}{title}", ""));
    names.iter().for_each(|name| sheet.line(&format!("{:8}{name}", "")));
    sheet.key(title, names);
}
