//! `chassis bootdev` and `chassis bootparam`.

use serde_json::json;

use super::{
    Context, Failure, Outcome, Report, Words, mailbox, note,
    report::{Sheet, Time, set_bits},
    words::{pick, position},
};
use crate::bmc::{
    Cause,
    ipmi::{BootFlags, CD, DISK, GET_BOOT_OPTIONS, NETWORK},
};

/// The name, the selector, and how `bootparam get` describes it.
const DEVICES: [(&str, u8, &str); 12] = [
    ("none", 0x00, "No override"),
    ("pxe", NETWORK, "Force PXE"),
    ("disk", DISK, "Force Boot from default Hard-Drive"),
    ("safe", 0x0c, "Force Boot from default Hard-Drive, request Safe-Mode"),
    ("diag", 0x10, "Force Boot from Diagnostic Partition"),
    ("cdrom", CD, "Force Boot from CD/DVD"),
    ("bios", 0x18, "Force Boot into BIOS Setup"),
    ("floppy", 0x3c, "Force Boot from Floppy/primary removable media"),
    ("remote-floppy", 0x1c, "Force Boot from remotely connected Floppy/primary removable media"),
    ("remote-cdrom", 0x20, "Force Boot from remotely connected CD/DVD"),
    ("remote-media", 0x24, "Force Boot from primary remote media"),
    ("remote-disk", 0x2c, "Force Boot from remotely connected Hard-Drive"),
];

/// The name, the byte of the boot flags, and the bits that it sets there.
const OPTIONS: [(&str, usize, u8); 17] = [
    ("valid", 0, 0x80),
    ("persistent", 0, 0x40),
    ("efiboot", 0, 0x20),
    ("clear-cmos", 1, 0x80),
    ("lockkbd", 1, 0x40),
    ("screenblank", 1, 0x02),
    ("lockoutreset", 1, 0x01),
    ("lockout_power", 2, 0x80),
    ("verbose=default", 2, 0x00),
    ("verbose=no", 2, 0x20),
    ("verbose=yes", 2, 0x40),
    ("force_pet", 2, 0x10),
    ("upw_bypass", 2, 0x08),
    ("lockout_sleep", 2, 0x04),
    ("cons_redirect=default", 2, 0x00),
    ("cons_redirect=skip", 2, 0x01),
    ("cons_redirect=enable", 2, 0x02),
];

/// The device as typed or spelt out, and its flags. `clear` withdraws the override altogether.
fn parse_device(words: &mut Words<'_>) -> Result<(String, BootFlags), Failure> {
    let word = words.text("a device such as pxe or disk")?;
    if word == "help" {
        return Err(Failure::Help);
    }
    let (prefix, word) = word.strip_prefix("force_").map_or(("", word), |rest| ("force_", rest));
    let name = pick(word, &[&DEVICES.map(|it| it.0)[..], &["clear"]].concat(), "the boot device")?;
    let device = DEVICES.iter().find(|device| device.0 == name);
    Ok((
        format!("{prefix}{name}"),
        device.map(|it| BootFlags::new(it.1, false, false)).unwrap_or_default(),
    ))
}

fn option_list(word: &str) -> Result<impl Iterator<Item = &str>, Failure> {
    let list = match word {
        "clear-cmos=yes" => "clear-cmos",
        "clear-cmos=no" => "",
        _ => word.strip_prefix("options=").ok_or("write boot options as options=NAME,NAME")?,
    };
    Ok(list.split(',').filter(|name| !name.is_empty()))
}

pub async fn device(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    let (name, mut flags) = parse_device(&mut words)?;
    while let Some(word) = words.take() {
        for option in option_list(word)? {
            // Not abbreviated: "clear" must not come to mean "clear-cmos".
            let Some((_, at, bits)) = OPTIONS.iter().find(|it| it.0 == option) else {
                let known = OPTIONS.map(|it| it.0).join(", ");
                return Err(format!(
                    "the boot option {option:?} is not supported; use any of: {known}"
                )
                .into());
            };
            flags.0[*at] |= bits;
        }
    }
    set(cx, &name, flags).await
}

async fn set(cx: &mut Context, name: &str, flags: BootFlags) -> Outcome {
    match cx.ipmi().await?.set_boot_flags(flags).await {
        Err(cause @ Cause::Refused { what: GET_BOOT_OPTIONS, .. }) => {
            note(format_args!("the boot device was accepted, but cannot be read back: {cause}"));
        }
        outcome => outcome?,
    }
    let text = if flags.is_valid() {
        format!("Set Boot Device to {name}\n")
    } else {
        "Cleared the boot override\n".into()
    };
    Ok(Report::new(
        text,
        json!({"device": name, "uefi": flags.is_uefi(), "persistent": flags.is_persistent()}),
    ))
}

pub async fn parameter(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    if words.keyword(&["get", "set"])? == "get" {
        let number = words.within("a parameter number", 0, 127)?;
        let mut request = [number, 0, 0];
        for selector in &mut request[1..] {
            if words.peek().is_some() {
                *selector = words.number("a set or block selector")?;
            }
        }
        words.end()?;
        return get(cx, request).await;
    }
    words.keyword(&["bootflag"])?;
    let (name, flags) = parse_device(&mut words)?;
    // Each bit of parameter 3 stops one kind of restart from clearing the override.
    let (events, mut keep) = (["power", "reset", "watchdog", "timeout", "PEF"], None);
    for option in option_list(words.take().unwrap_or("options="))? {
        let event = pick(option.trim_start_matches("no-"), &events, "the boot flag option")?;
        let (bit, bits) = (1 << position(event, &events), keep.unwrap_or(0x08));
        keep = Some(if option.starts_with("no-") { bits | bit } else { bits & !bit });
    }
    words.end()?;
    let report = set(cx, &name, flags).await?;
    if let Some(bits) = keep {
        cx.ipmi().await?.keep_boot_flags_through(bits).await?;
    }
    Ok(report)
}

async fn get(cx: &mut Context, request @ [number, ..]: [u8; 3]) -> Outcome {
    let option = cx.ipmi().await?.boot_option(request).await?;
    let (data, mut sheet) = (&option.data[..], mailbox::heading(&option));
    let byte = |at: usize| data.get(at).copied().unwrap_or(0);
    let mut list = |title: &str, indent: usize, items: Vec<&str>| {
        sheet.line(&format!(" {title} :"));
        items.iter().for_each(|item| sheet.line(&format!("{:indent$}- {item}", "")));
        if items.is_empty() {
            sheet.line("     No flag set");
        }
        sheet.key(title, items);
    };
    let from_top = |bits, names: &[&'static str]| set_bits(bits, names).into_iter().rev().collect();
    match number {
        0 => sheet.add(
            " Set In Progress ",
            ["set complete", "set in progress", "commit write", "error, reserved bit"]
                [usize::from(byte(0) & 3)],
        ),
        1 if byte(0) == 0 => sheet.add(" Service Partition Selector ", "unspecified"),
        1 => sheet.add(" Service Partition Selector ", byte(0)),
        2 => list(
            "Service Partition Scan",
            5,
            set_bits(byte(0), &["Request BIOS to scan", "Service Partition Discovered"]),
        ),
        3 => list(
            "BMC boot flag valid bit clearing",
            5,
            from_top(
                byte(0),
                &[
                    "Don't clear valid bit on power up via power push button or wake event",
                    "Don't clear valid bit on push button reset // soft reset",
                    "Don't clear valid bit on reset/power cycle cause by watchdog",
                    "Don't automatically clear boot flag valid bit on timeout",
                    "Don't clear valid bit on reset/power cycle cause by PEF",
                ],
            ),
        ),
        4 => list(
            "Boot Info Acknowledge",
            4,
            from_top(
                byte(1),
                &[
                    "BIOS/POST has handled boot info",
                    "OS Loader has handled boot info",
                    "OS // service partition has handled boot info",
                    "SMS has handled boot info",
                    "OEM has handled boot info",
                ],
            ),
        ),
        5 => describe(&mut sheet, cx.ipmi().await?.read_boot_flags(data).await?),
        6 => {
            sheet.line(" Boot Initiator Info :");
            sheet.add("    Channel Number ", byte(0) & 0x0f);
            sheet.add(
                "    Session Id     ",
                format!("{:08X}h", u32::from_le_bytes([1, 2, 3, 4].map(byte))),
            );
            let time = Time(
                data.get(5..)
                    .and_then(<[u8]>::first_chunk)
                    .map_or(u32::MAX, |seconds| u32::from_le_bytes(*seconds)),
            );
            sheet.add_as("    Timestamp      ", &time.numeric(&cx.options.zone), time.json());
        }
        7 => mailbox::describe(&mut sheet, data, false, false),
        _ => sheet.line(&format!(" Unsupported parameter {number}")),
    }
    Ok(sheet.finish())
}

fn describe(sheet: &mut Sheet, flags: BootFlags) {
    let [_, second, third, fourth, _] = flags.0;
    let device = DEVICES.iter().find(|device| device.1 == flags.selector());
    let either = |set: bool, yes: &str, no: &str| (if set { yes } else { no }).to_owned();
    let when = |bits: u8, text: &str| either(bits != 0, text, "");
    let one_of = |label: &str, index: u8, names: [&str; 3]| {
        format!("{label} : {}", names.get(usize::from(index)).unwrap_or(&"Flag error"))
    };
    let lines = [
        either(flags.is_valid(), "Boot Flag Valid", "Boot Flag Invalid"),
        either(
            flags.is_persistent(),
            "Options apply to all future boots",
            "Options apply to only next boot",
        ),
        either(flags.is_uefi(), "BIOS EFI boot ", "BIOS PC Compatible (legacy) boot "),
        when(second & 0x80, "CMOS Clear"),
        when(second & 0x40, "Lock Keyboard"),
        format!("Boot Device Selector : {}", device.map_or("Flag error", |it| it.2)),
        when(second & 0x02, "Screen blank"),
        when(second & 0x01, "Lock out Reset buttons"),
        when(third & 0x80, "Lock out (power off/sleep request) via Power Button"),
        one_of(
            "BIOS verbosity",
            third >> 5 & 3,
            ["System Default", "Request Quiet Display", "Request Verbose Display"],
        ),
        when(third & 0x10, "Force progress event traps"),
        when(third & 0x08, "User password bypass"),
        when(third & 0x04, "Lock Out Sleep Button"),
        one_of(
            "Console Redirection control",
            third & 3,
            [
                "Console redirection occurs per BIOS configuration setting (default)",
                "Suppress (skip) console redirection if enabled",
                "Request console redirection be enabled",
            ],
        ),
        when(fourth & 0x08, "BIOS Shared Mode Override"),
        one_of(
            "BIOS Mux Control Override",
            fourth & 7,
            [
                "BIOS uses recommended setting of the mux at the end of POST",
                "Requests BIOS to force mux to BMC at conclusion of POST/start of OS boot",
                "Requests BIOS to force mux to system at conclusion of POST/start of OS boot",
            ],
        ),
    ];
    sheet.line(" Boot Flags :");
    lines
        .iter()
        .filter(|line| !line.is_empty())
        .for_each(|line| sheet.line(&format!("   - {line}")));
    sheet.key("valid", flags.is_valid());
    sheet.key("persistent", flags.is_persistent());
    sheet.key("uefi", flags.is_uefi());
    sheet.key("device", device.map(|it| it.0));
}
