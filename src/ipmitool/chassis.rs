//! `power` and `chassis`.

use serde_json::json;

use super::{
    Context, Outcome, Report, Words, boot, mailbox,
    mc::self_test,
    names, note,
    report::{Sheet, set_bits},
};
use crate::bmc::ipmi::chassis::{Control, Identify, PowerOnTime, RestorePolicy};

const POLICIES: [&str; 4] = ["always-off", "previous", "always-on", "list"];

const RESTART_CAUSES: &str = "unknown|chassis power control command|reset via pushbutton|\
    power-up via pushbutton|watchdog expired|OEM|power-up due to always-restore power policy|\
    power-up due to restore-previous power policy|reset via PEF|power-cycle via PEF|soft reset|\
    power-up via RTC wakeup";

pub async fn run(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    match words.keyword(&[
        "status",
        "power",
        "identify",
        "policy",
        "bootdev",
        "bootparam",
        "bootmbox",
        "poh",
        "restart_cause",
        "selftest",
    ])? {
        "status" => status(cx, words).await,
        "power" => power(cx, words).await,
        "identify" => identify(cx, words).await,
        "policy" => policy(cx, words).await,
        "bootdev" => boot::device(cx, words).await,
        "bootmbox" => mailbox::run(cx, words).await,
        "poh" => power_on_time(cx, words).await,
        "restart_cause" => restart_cause(cx, words).await,
        "selftest" => self_test::of_chassis(cx, words).await,
        _ => boot::parameter(cx, words).await,
    }
}

pub async fn power(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    let verb = words.keyword(&[
        "status", "on", "up", "off", "down", "cycle", "reset", "diag", "soft", "acpi",
    ])?;
    words.end()?;
    let ipmi = cx.ipmi().await?;
    let (asked, name) = match verb {
        "on" | "up" => (Control::On, "Up/On"),
        "off" | "down" => (Control::Off, "Down/Off"),
        "cycle" => (Control::Cycle, "Cycle"),
        "reset" => (Control::Reset, "Reset"),
        "diag" => (Control::Diagnostic, "Diag"),
        "soft" | "acpi" => (Control::Soft, "Soft"),
        _ => {
            let state = ipmi.power_state().await?.name();
            return Ok(Report::new(format!("Chassis Power is {state}\n"), json!({"power": state})));
        }
    };
    let control = ipmi.workable_control(asked).await?;
    if control != asked {
        note("the machine is off, so it is turned on instead");
    }
    ipmi.ensure_control(control).await?;
    let sent = format!("{control:?}").to_lowercase();
    Ok(Report::new(format!("Chassis Power Control: {name}\n"), json!({"sent": sent})))
}

async fn status(cx: &mut Context, words: Words<'_>) -> Outcome {
    words.end()?;
    let status = cx.ipmi().await?.chassis_status().await?;
    let active = ["active", "inactive"];
    let mut sheet = Sheet::new(21);
    sheet.add("System Power", status.power.name());
    sheet.add("Power Overload", status.overload);
    sheet.flag("Power Interlock", status.interlock, active);
    sheet.add("Main Power Fault", status.main_power_fault);
    sheet.add("Power Control Fault", status.control_fault);
    sheet.add(
        "Power Restore Policy",
        status.restore_policy.map_or("unknown", |policy| POLICIES[policy as usize]),
    );
    let events = set_bits(
        status.last_power_events,
        &["ac-failed ", "overload ", "interlock ", "fault ", "command"],
    );
    sheet.add_as(
        "Last Power Event",
        &events.concat(),
        events.iter().map(|it| it.trim()).collect::<Vec<_>>(),
    );
    sheet.flag("Chassis Intrusion", status.intrusion, active);
    sheet.flag("Front-Panel Lockout", status.panel_lockout, active);
    sheet.add("Drive Fault", status.drive_fault);
    sheet.add("Cooling/Fan Fault", status.cooling_fault);
    match status.buttons {
        None => {}
        Some(buttons)
            if buttons.iter().all(|button| !button.may_be_disabled && !button.is_disabled) =>
        {
            sheet.add("Front Panel Control", "none")
        }
        Some(buttons) => {
            let named = ["Sleep", "Diag", "Reset", "Power"].into_iter().zip(buttons);
            for (name, button) in named.clone() {
                let label = format!("{name} Button Disable");
                sheet.flag(&label, button.may_be_disabled, ["allowed", "not allowed"]);
            }
            for (name, button) in named {
                sheet.add(&format!("{name} Button Disabled"), button.is_disabled);
            }
        }
    }
    Ok(sheet.finish())
}

async fn identify(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    let (time, interval) = match words.peek() {
        None => (Identify::Default, "default (15 seconds)".to_owned()),
        Some(word) if word.starts_with(char::is_alphabetic) => {
            words.keyword(&["force"])?;
            (Identify::Indefinitely, "indefinite".into())
        }
        Some(_) => match words.number("an interval of up to 255 seconds")? {
            0 => (Identify::Seconds(0), "off".into()),
            seconds => (Identify::Seconds(seconds), format!("{seconds} seconds")),
        },
    };
    words.end()?;
    cx.ipmi().await?.identify(time).await?;
    Ok(Report::new(
        format!("Chassis identify interval: {interval}\n"),
        json!({"interval": interval}),
    ))
}

async fn policy(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    let choice = words.choice(&POLICIES)?;
    words.end()?;
    let policy = RestorePolicy::ALL.get(usize::from(choice)).copied();
    let has = cx.ipmi().await?.set_restore_policy(policy).await?;
    let name = POLICIES[usize::from(choice)];
    if policy.is_some() {
        return Ok(Report::new(
            format!("Set chassis power restore policy to {name}\n"),
            json!({"policy": name}),
        ));
    }
    let supported =
        Vec::from_iter(POLICIES.into_iter().zip(has).filter_map(|(name, has)| has.then_some(name)));
    let listed = ["always-off ", "always-on ", "previous"].into_iter();
    let text: String = listed.filter(|name| supported.contains(&name.trim())).collect();
    Ok(Report::new(
        format!("Supported chassis power policy:  {text}\n"),
        json!({"supported": supported}),
    ))
}

async fn power_on_time(cx: &mut Context, words: Words<'_>) -> Outcome {
    words.end()?;
    let PowerOnTime { minutes, counts_minutes } = cx.ipmi().await?.power_on_time().await?;
    let (days, hours) = (minutes / 1440, minutes / 60 % 24);
    let rest = if counts_minutes { format!(", {} minutes", minutes % 60) } else { String::new() };
    let text = format!("POH Counter  : {days} days, {hours} hours{rest}\n");
    Ok(Report::new(text, json!({"minutes": minutes})))
}

async fn restart_cause(cx: &mut Context, words: Words<'_>) -> Outcome {
    words.end()?;
    let code = cx.ipmi().await?.restart_cause().await?;
    let mut sheet = Sheet::new(0);
    sheet.add("System restart cause", names::or_unknown(names::nth(RESTART_CAUSES, code), code));
    Ok(sheet.finish())
}
