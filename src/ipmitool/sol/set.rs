//! `sol set` and `sol payload`.

use serde_json::json;

use crate::{
    bmc::ipmi::{Privilege, Progress, channels::CURRENT, sol_settings::SolChange},
    ipmitool::{Context, Failure, Outcome, Report, Words},
};

pub async fn setting(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    let name = words.keyword(&[
        "set-in-progress",
        "enabled",
        "force-encryption",
        "force-authentication",
        "privilege-level",
        "character-accumulate-level",
        "character-send-threshold",
        "retry-count",
        "retry-interval",
        "non-volatile-bit-rate",
        "volatile-bit-rate",
    ])?;
    let change = parse(name, &mut words)?;
    let has_channel = words.peek().is_some_and(|word| word != "noguard");
    let channel = if has_channel { words.channel()? } else { CURRENT };
    let is_guarded = !words.skip("noguard") && !matches!(change, SolChange::Progress(_));
    words.end()?;
    let ipmi = cx.ipmi().await?;
    match is_guarded {
        true => ipmi.change_sol(channel, change).await?,
        false => ipmi.write_sol(channel, change).await?,
    }
    Ok(Report::new("", json!({"channel": channel, "set": name})))
}

fn parse(name: &str, words: &mut Words<'_>) -> Result<SolChange, Failure> {
    let flag = |words: &mut Words| words.keyword(&["true", "false"]).map(|word| word == "true");
    let rate = |words: &mut Words| {
        let choice = words.choice(&["serial", "9.6", "19.2", "38.4", "57.6", "115.2"]);
        choice.map(|choice| if choice == 0 { 0 } else { choice + 5 })
    };
    Ok(match name {
        "set-in-progress" => {
            let states = [Progress::Complete, Progress::Changing, Progress::Committing];
            let choice = words.choice(&["set-complete", "set-in-progress", "commit-write"])?;
            SolChange::Progress(states[usize::from(choice)])
        }
        "enabled" => SolChange::Enabled(flag(words)?),
        "force-encryption" => SolChange::ForcesEncryption(flag(words)?),
        "force-authentication" => SolChange::ForcesAuthentication(flag(words)?),
        "privilege-level" => SolChange::Privilege(Privilege(
            2 + words.choice(&["user", "operator", "admin", "oem"])?,
        )),
        "character-accumulate-level" => SolChange::Accumulate(words.within("a level", 1, 255)?),
        "character-send-threshold" => SolChange::SendThreshold(words.number("a threshold")?),
        "retry-count" => SolChange::Retries(words.within("a count", 0, 7)?),
        "retry-interval" => SolChange::RetryInterval(words.number("an interval")?),
        "non-volatile-bit-rate" => SolChange::StoredRate(rate(words)?),
        _ => SolChange::LiveRate(rate(words)?),
    })
}

pub async fn payload(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    let verb = words.keyword(&["enable", "disable", "status"])?;
    let channel = if words.peek().is_some() { words.channel()? } else { CURRENT };
    let user = if words.peek().is_some() { words.user_id()? } else { 1 };
    words.end()?;
    let ipmi = cx.ipmi().await?;
    let (enabled, text) = if verb == "status" {
        let enabled = ipmi.may_use_sol(channel, user).await?;
        let state = if enabled { "enabled" } else { "disabled" };
        (enabled, format!("User {user} on channel {channel} is {state}\n"))
    } else {
        ipmi.allow_sol(channel, user, verb == "enable").await?;
        (verb == "enable", String::new())
    };
    Ok(Report::new(text, json!({"channel": channel, "id": user, "enabled": enabled})))
}
