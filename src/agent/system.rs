//! Asking systemd.

use std::{
    process::{Output, Stdio},
    time::Duration,
};

use anyhow::{Context, ensure};
use tokio::{process::Command, time::timeout};

const ANSWER_TIME: Duration = Duration::from_secs(30);

async fn ask(args: &[&str]) -> anyhow::Result<Output> {
    let mut command = Command::new("systemctl");
    Ok(timeout(ANSWER_TIME, command.args(args).stdin(Stdio::null()).kill_on_drop(true).output())
        .await??)
}

pub async fn systemctl(args: &[&str]) -> anyhow::Result<()> {
    let run = async {
        let output = ask(args).await?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
        Ok(())
    };
    run.await.with_context(|| format!("`systemctl {}` failed", args.join(" ")))
}

pub async fn is_shutting_down() -> bool {
    ask(&["is-system-running"]).await.is_ok_and(|output| output.stdout.trim_ascii() == b"stopping")
}
