//! `sol`.

mod set;

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use serde_json::json;
use tokio::{io::AsyncWriteExt, time::timeout};

use super::{
    Context, Failure, Outcome, Report, Words,
    context::server,
    names, note,
    options::Target,
    report::Sheet,
    terminal::{Key, Keyboard, Mode},
};
use crate::{
    bmc::{Console, ConsoleInput},
    client::console::Viewer,
};

/// How long what was typed gets to reach the BMC, once the queue is full or `~.` has come.
const FLUSH: Duration = Duration::from_secs(10);

pub async fn run(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    match words.keyword(&["activate", "deactivate", "info", "set", "payload"])? {
        "activate" => activate(cx, words).await,
        "info" => info(cx, words.last_channel()?).await,
        "set" => set::setting(cx, words).await,
        "payload" => set::payload(cx, words).await,
        _ => {
            words.skip("instance=1");
            words.end()?;
            let deactivated = cx.ipmi().await?.deactivate_sol().await?;
            if !deactivated {
                // bmclib and Ironic look for these very words.
                note("Info: SOL payload already de-activated");
            }
            Ok(Report {
                failed: !deactivated,
                ..Report::new("", json!({"deactivated": deactivated}))
            })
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
    // The console would keep the keyboard afterwards.
    if cx.is_in_shell {
        return Err("sol activate cannot run in the shell; run it as a command of its own".into());
    }
    let (address, escape) = (cx.options.address(), cx.options.escape);
    // The server holds the BMC's one stream, and shares it.
    if let Target::Machine(name) = &cx.options.target {
        let viewer = Viewer { name, force: take_over, escape, json: false };
        viewer.attach(&server(&cx.options, cx.connect).await?).await?;
        return Ok(Report::plain(""));
    }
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
        Target::Local(_) | Target::Machine(_) => crate::bmc::IPMI_PORT,
    };
    let sol = cx.ipmi().await?.sol_settings(channel).await?;
    let channel = sol.channel;
    let rate = |code: u8| names::or_unknown(crate::bmc::ipmi::sol_settings::rate_name(code), code);
    let mut sheet = Sheet::new(32);
    sheet.add(
        "Set in progress",
        ["set-complete", "set-in-progress", "commit-write", "Unknown (0x03)"]
            [sol.progress as usize],
    );
    sheet.add("Enabled", sol.is_enabled);
    sheet.add("Force Encryption", sol.forces_encryption);
    sheet.add("Force Authentication", sol.forces_authentication);
    sheet.add("Privilege Level", sol.privilege.to_string());
    sheet.add("Character Accumulate Level (ms)", sol.accumulate_ms);
    sheet.add("Character Send Threshold", sol.send_threshold);
    sheet.add("Retry Count", sol.retries);
    sheet.add("Retry Interval (ms)", sol.retry_ms);
    sheet.add("Volatile Bit Rate (kbps)", rate(sol.live_rate));
    sheet.add("Non-Volatile Bit Rate (kbps)", rate(sol.stored_rate));
    let text =
        if cx.options.csv { channel.to_string() } else { format!("{channel} ({channel:#04x})") };
    sheet.add_as("Payload Channel", &text, channel);
    sheet.add("Payload Port", sol.port.unwrap_or(fallback_port));
    Ok(if cx.options.csv { sheet.finish_as_csv() } else { sheet.finish() })
}
