//! `mc watchdog`.

use serde_json::json;

use crate::{
    bmc::ipmi::watchdog::Watchdog,
    ipmitool::{
        Context, Failure, Outcome, Report, Words,
        names::nth,
        report::Sheet,
        words::{pick, position},
    },
};

const USES: [&str; 6] = ["none", "frb2", "post", "osload", "sms", "oem"];
const USE_NAMES: &str = "|BIOS FRB2|BIOS/POST|OS Load|SMS/OS|OEM";

pub async fn run(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    let verb = words.keyword(&["get", "set", "off", "reset"])?;
    let wanted = if verb == "set" { parse(&mut words)? } else { Watchdog::harmless() };
    words.end()?;
    let ipmi = cx.ipmi().await?;
    let text = match verb {
        "get" => return Ok(describe(ipmi.watchdog().await?)),
        "reset" => {
            ipmi.restart_watchdog().await?;
            "IPMI Watchdog Timer Reset -  countdown restarted!\n"
        }
        _ => {
            ipmi.set_watchdog(wanted).await?;
            if verb == "off" { "Watchdog Timer Shutoff successful -- timer stopped\n" } else { "" }
        }
    };
    Ok(Report::new(text, json!({"watchdog": verb})))
}

fn parse(words: &mut Words<'_>) -> Result<Watchdog, Failure> {
    let names =
        ["timeout", "pretimeout", "interrupt", "use", "clear", "action", "nolog", "dontstop"];
    let mut watchdog = Watchdog::default();
    for word in words.rest() {
        let (name, value) = word.split_once('=').unwrap_or((word, ""));
        let name = pick(name, &names, "the watchdog's setting")?;
        let code = |choices: &[&'static str]| {
            pick(value, choices, &format!("the {name}")).map(|choice| position(choice, choices))
        };
        let seconds = |most: u16| {
            let seconds = value.parse().ok().filter(|seconds| (1..=most).contains(seconds));
            seconds.ok_or(format!("the {name} must be from 1 to {most} seconds"))
        };
        match name {
            "timeout" => watchdog.countdown_tenths = seconds(6553)? * 10,
            "pretimeout" => watchdog.pretimeout_seconds = seconds(255)? as u8,
            "interrupt" => watchdog.interrupt = code(&["none", "smi", "nmi", "msg"])?,
            "use" => watchdog.timer_use = code(&USES)?,
            "clear" => watchdog.expired |= 1 << code(&USES)?,
            "action" => watchdog.action = code(&["none", "reset", "poweroff", "cycle"])?,
            _ if !value.is_empty() => return Err(format!("{name} takes no value").into()),
            "nolog" => watchdog.is_unlogged = true,
            _ => watchdog.is_running = true,
        }
    }
    // With no time to count down, it would act as soon as it runs.
    if watchdog.countdown_tenths == 0 {
        return Err("mc watchdog set needs timeout=SECONDS".into());
    }
    Ok(watchdog)
}

fn describe((watchdog, left): (Watchdog, Option<u16>)) -> Report {
    let name = |names, code| nth(names, code).unwrap_or("Reserved");
    let mut sheet = Sheet::aligned(24);
    let timer_use = name(USE_NAMES, watchdog.timer_use);
    let text = format!("{timer_use} ({:#04x})", watchdog.use_byte());
    sheet.add_as("Watchdog Timer Use", &text, timer_use);
    sheet.add("Watchdog Timer Is", if watchdog.is_running { "Started/Running" } else { "Stopped" });
    sheet.flag("Watchdog Timer Logging", !watchdog.is_unlogged, ["On", "Off"]);
    let action = name("No action|Hard Reset|Power Down|Power Cycle", watchdog.action);
    let text = format!("{action} ({:#04x})", watchdog.action_byte());
    sheet.add_as("Watchdog Timer Action", &text, action);
    let interrupt = name("None|SMI|NMI/Diagnostic|Messaging", watchdog.interrupt);
    sheet.add("Pre-timeout interrupt", interrupt);
    sheet.amount("Pre-timeout interval", watchdog.pretimeout_seconds, "seconds");
    let expired = (0..8).filter(|bit| watchdog.expired >> bit & 1 == 1);
    let expired = Vec::from_iter(expired.map(|bit| name(USE_NAMES, bit)));
    let text =
        format!("{}({:#04x})", if expired.is_empty() { "None " } else { "" }, watchdog.expired);
    sheet.add_as("Timer Expiration Flags", &text, &expired[..]);
    expired.iter().for_each(|name| sheet.line(&format!("{:24}* {name}", "")));
    for (label, tenths) in [("Initial", Some(watchdog.countdown_tenths)), ("Present", left)] {
        let seconds = tenths.map(|tenths| f64::from(tenths) / 10.0);
        let text = seconds.map_or("unknown".into(), |seconds| format!("{seconds:.1} sec"));
        sheet.add_as(&format!("{label} Countdown"), &text, seconds);
    }
    sheet.finish()
}
