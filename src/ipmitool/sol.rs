//! `sol`.

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use serde_json::json;
use tokio::{io::AsyncWriteExt, time::timeout};

use super::{
    Context, Failure, Outcome, Report, Words, names,
    options::Target,
    report::Sheet,
    terminal::{Key, Keyboard, Mode},
};
use crate::bmc::{Cause, Console, ConsoleInput, rmcp::Request};

/// How long what was typed gets to reach the BMC, once the queue is full or `~.` has come.
const FLUSH: Duration = Duration::from_secs(10);

pub async fn run(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    match words.keyword(&["activate", "deactivate", "info"])? {
        "activate" => activate(cx, words).await,
        "info" => info(cx, words.last_channel()?).await,
        _ => {
            words.end()?;
            if !cx.ipmi().await?.deactivate_sol().await? {
                return Err(Cause::Other("Serial-over-LAN is not active".into()).into());
            }
            Ok(Report::new("", json!({"deactivated": true})))
        }
    }
}

async fn activate(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    let mut take_over = false;
    while words.peek().is_some() {
        // ipmitool's other words choose how it keeps the login alive, which needs no choice here.
        take_over |=
            words.keyword(&["force", "usesolkeepalive", "nokeepalive", "instance=1"])? == "force";
    }
    let (address, escape) = (cx.options.address(), cx.options.escape);
    let console = cx.ipmi().await?.activate_sol(&address, take_over).await?;
    let console = cx.console.insert(console);
    let _raw = Mode::raw();
    let input = console.input();
    tokio::select! {
        failure = show(console, escape) => Err(failure),
        () = type_into(input, escape) => Ok(Report::plain("")),
    }
}

async fn show(console: &mut Console, escape: u8) -> Failure {
    let mut stdout = tokio::io::stdout();
    let mut text = format!("[SOL Session operational.  Use {}? for help]\r\n", char::from(escape))
        .into_bytes();
    loop {
        if let Err(error) = stdout.write_all(&text).await.and(stdout.flush().await) {
            return format!("cannot write: {error}").into();
        }
        match console.read().await {
            Ok(next) => text = next,
            Err(error) => return error.cause.into(),
        }
    }
}

/// Returns when the user leaves.
async fn type_into(input: ConsoleInput, escape: u8) {
    let (mut keyboard, mut patience) = (Keyboard::new(escape), FLUSH);
    let is_terminal = io::stdin().is_terminal();
    loop {
        let key = keyboard.next().await;
        // A failure to send shows on the reading side.
        let send = async {
            match &key {
                Key::Text(text) => input.write(text).await,
                Key::Break => input.send_break().await,
                Key::Leave => input.flush().await,
            }
        };
        if key == Key::Leave {
            return drop(timeout(patience, send).await);
        }
        // A host that is off takes no keys. They are then dropped, so that `~.` is still seen.
        let limit = if is_terminal { patience } else { Duration::MAX };
        patience = if timeout(limit, send).await.is_ok() { FLUSH } else { Duration::ZERO };
    }
}

async fn info(cx: &mut Context, channel: u8) -> Outcome {
    let fallback_port = match cx.options.target {
        Target::Remote { port, .. } => port,
        Target::Local(_) => crate::bmc::IPMI_PORT,
    };
    let mut values = [[0; 2]; 9];
    (values[7], values[8]) = ([channel, 0], fallback_port.to_le_bytes());
    for (number, value) in (0..).zip(&mut values) {
        let request =
            Request::new("Get SOL Configuration Parameters", 0x0c, 0x22, &[channel, number, 0, 0]);
        match cx.ipmi().await?.call(request).await {
            Ok(data) => {
                value.iter_mut().zip(data.iter().skip(1)).for_each(|(to, from)| *to = *from)
            }
            Err(Cause::Refused { code: 0x80, .. }) => {}
            Err(cause) => return Err(cause.into()),
        }
    }
    let [
        [progress, _],
        [enabled, _],
        [security, _],
        [wait, threshold],
        [retries, interval],
        [stored, _],
        [live, _],
        [channel, _],
        port,
    ] = values;
    let rate = |code: u8| {
        names::or_unknown(
            names::nth("IPMI-Over-Serial-Setting||||||9.6|19.2|38.4|57.6|115.2", code & 0x0f),
            code & 0x0f,
        )
    };
    let mut sheet = Sheet::new(32);
    sheet.add(
        "Set in progress",
        names::or_unknown(names::nth("set-complete|set-in-progress|commit-write", progress & 3), 3),
    );
    sheet.add("Enabled", enabled & 1 != 0);
    sheet.add("Force Encryption", security & 0x80 != 0);
    sheet.add("Force Authentication", security & 0x40 != 0);
    sheet.add("Privilege Level", names::privilege(security & 0x0f));
    sheet.add("Character Accumulate Level (ms)", u16::from(wait) * 5);
    sheet.add("Character Send Threshold", threshold);
    sheet.add("Retry Count", retries & 7);
    sheet.add("Retry Interval (ms)", u16::from(interval) * 10);
    sheet.add("Volatile Bit Rate (kbps)", rate(live));
    sheet.add("Non-Volatile Bit Rate (kbps)", rate(stored));
    let text =
        if cx.options.csv { channel.to_string() } else { format!("{channel} ({channel:#04x})") };
    sheet.add_as("Payload Channel", &text, channel);
    sheet.add("Payload Port", u16::from_le_bytes(port));
    let mut report = sheet.finish();
    if cx.options.csv {
        let values: Vec<_> =
            report.text.lines().filter_map(|line| Some(line.split_once(": ")?.1)).collect();
        report.text = values.join(",") + "\n";
    }
    Ok(report)
}
