//! `power` and `chassis`.

use serde_json::json;

use super::{
    Context, Outcome, Report, Words, boot, note,
    report::{Sheet, set_bits},
};
use crate::{
    bmc::{Cause, ipmi::Control, rmcp::Request},
    model::PowerState,
};

const POLICIES: [&str; 4] = ["always-off", "previous", "always-on", "list"];

pub async fn run(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    match words.keyword(&["status", "power", "identify", "policy", "bootdev", "bootparam"])? {
        "status" => status(cx, words).await,
        "power" => power(cx, words).await,
        "identify" => identify(cx, words).await,
        "policy" => policy(cx, words).await,
        "bootdev" => boot::device(cx, words).await,
        _ => boot::parameter(cx, words).await,
    }
}

pub async fn power(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    let verb = words.keyword(&[
        "status", "on", "up", "off", "down", "cycle", "reset", "diag", "soft", "acpi",
    ])?;
    words.end()?;
    let ipmi = cx.ipmi().await?;
    let (mut control, name) = match verb {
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
    // When off, Supermicro refuses a cycle, and accepts a reset but does nothing.
    if matches!(control, Control::Cycle | Control::Reset)
        && ipmi.power_state().await? == PowerState::Off
    {
        note("the machine is off, so it is turned on instead");
        control = Control::On;
    }
    let goal = match control {
        Control::On => Some(PowerState::On),
        Control::Off | Control::Soft => Some(PowerState::Off),
        _ => None,
    };
    match ipmi.control(control).await {
        // Some BMCs refuse to do what is already so.
        Err(Cause::Refused { .. }) if goal.is_some() && ipmi.power_state().await.ok() == goal => {}
        outcome => outcome?,
    }
    let sent = format!("{control:?}").to_lowercase();
    Ok(Report::new(format!("Chassis Power Control: {name}\n"), json!({"sent": sent})))
}

async fn status(cx: &mut Context, words: Words<'_>) -> Outcome {
    words.end()?;
    let data = cx.ipmi().await?.call(Request::chassis("Get Chassis Status", 0x01, &[])).await?;
    let [power, event, state, ref panel @ ..] = data[..] else {
        return Err(Cause::Malformed("Get Chassis Status").into());
    };
    let active = ["active", "inactive"];
    let mut sheet = Sheet::new(21);
    sheet.add("System Power", if power & 1 != 0 { "on" } else { "off" });
    sheet.add("Power Overload", power & 2 != 0);
    sheet.flag("Power Interlock", power & 4 != 0, active);
    sheet.add("Main Power Fault", power & 8 != 0);
    sheet.add("Power Control Fault", power & 0x10 != 0);
    sheet.add(
        "Power Restore Policy",
        *POLICIES[..3].get(usize::from(power >> 5 & 3)).unwrap_or(&"unknown"),
    );
    let events = set_bits(event, &["ac-failed ", "overload ", "interlock ", "fault ", "command"]);
    sheet.add_as(
        "Last Power Event",
        &events.concat(),
        events.iter().map(|it| it.trim()).collect::<Vec<_>>(),
    );
    sheet.flag("Chassis Intrusion", state & 1 != 0, active);
    sheet.flag("Front-Panel Lockout", state & 2 != 0, active);
    sheet.add("Drive Fault", state & 4 != 0);
    sheet.add("Cooling/Fan Fault", state & 8 != 0);
    let buttons = [("Sleep", 8), ("Diag", 4), ("Reset", 2), ("Power", 1)];
    match panel {
        [] => {}
        [0, ..] => sheet.add("Front Panel Control", "none"),
        [panel, ..] => {
            for (name, bit) in buttons {
                sheet.flag(
                    &format!("{name} Button Disable"),
                    panel >> 4 & bit != 0,
                    ["allowed", "not allowed"],
                );
            }
            for (name, bit) in buttons {
                sheet.add(&format!("{name} Button Disabled"), panel & bit != 0);
            }
        }
    }
    Ok(sheet.finish())
}

async fn identify(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    let (data, interval) = match words.peek() {
        None => (vec![], "default (15 seconds)".to_owned()),
        Some(word) if word.starts_with(char::is_alphabetic) => {
            words.keyword(&["force"])?;
            (vec![0, 1], "indefinite".into())
        }
        Some(_) => match words.number("an interval of up to 255 seconds")? {
            0 => (vec![0], "off".into()),
            seconds => (vec![seconds], format!("{seconds} seconds")),
        },
    };
    words.end()?;
    cx.ipmi().await?.call(Request::chassis("Chassis Identify", 0x04, &data)).await?;
    Ok(Report::new(
        format!("Chassis identify interval: {interval}\n"),
        json!({"interval": interval}),
    ))
}

async fn policy(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    let choice = words.choice(&POLICIES)?;
    words.end()?;
    let data = cx
        .ipmi()
        .await?
        .call(Request::chassis("Set Power Restore Policy", 0x06, &[choice]))
        .await?;
    let name = POLICIES[usize::from(choice)];
    if name != "list" {
        return Ok(Report::new(
            format!("Set chassis power restore policy to {name}\n"),
            json!({"policy": name}),
        ));
    }
    let bits = data.first().copied().unwrap_or(0);
    let text =
        [set_bits(bits, &["always-off ", "", "always-on "]), set_bits(bits, &["", "previous"])]
            .concat()
            .concat();
    Ok(Report::new(
        format!("Supported chassis power policy:  {text}\n"),
        json!({"supported": set_bits(bits, &POLICIES[..3])}),
    ))
}
