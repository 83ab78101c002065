//! `channel getaccess` and `setaccess`: what each user may do on one.

use serde_json::json;

use crate::{
    bmc::ipmi::users::{AccessChange, User, UserCounts},
    ipmitool::{
        Context, Outcome, Report, Words,
        report::Sheet,
        words::{pick, privilege},
    },
};

pub async fn run(cx: &mut Context, verb: &str, mut words: Words<'_>) -> Outcome {
    let channel = words.channel()?;
    if verb == "getaccess" {
        let only = words.peek().map(|_| words.user_id()).transpose()?;
        words.end()?;
        let ipmi = cx.ipmi().await?;
        return Ok(describe_access(&match only {
            Some(id) => vec![ipmi.user(channel, id).await?],
            None => ipmi.users(channel).await?,
        }));
    }
    let id = words.user_id()?;
    let mut change = AccessChange::default();
    for word in words.one_or_more("a setting such as privilege=4 or ipmi=on")? {
        let (name, value) = word.split_once('=').ok_or(format!("write {word:?} as NAME=VALUE"))?;
        let flag = match pick(name, &["callin", "link", "ipmi", "privilege"], "the setting")? {
            "callin" => &mut change.call_in,
            "link" => &mut change.link_auth,
            "ipmi" => &mut change.messaging,
            _ => {
                change.limit = Some(privilege(value)?);
                continue;
            }
        };
        let on = matches!(
            pick(value, &["on", "off", "yes", "no", "enable", "disable"], "the value")?,
            "on" | "yes" | "enable"
        );
        *flag = Some(on);
    }
    let limit = cx.ipmi().await?.change_access(channel, id, change).await?;
    let text = format!("Set User Access (channel {channel} id {id}) successful.\n");
    Ok(Report::new(text, json!({"channel": channel, "id": id, "privilege": limit.to_string()})))
}

fn describe_access(users: &[User]) -> Report {
    let mut report = Report::list(users.iter().map(|user| {
        let mut sheet = Sheet::new(21);
        sheet.line("");
        sheet.add("User ID", user.id);
        sheet.add("User Name", user.name.as_str());
        sheet.flag("Fixed Name", user.id <= user.access.counts.fixed_names, ["Yes", "No"]);
        sheet.add(
            "Access Available",
            if user.access.call_in { "call-in / callback" } else { "callback" },
        );
        sheet.flag("Link Authentication", user.access.link_auth, ["enabled", "disabled"]);
        sheet.flag("IPMI Messaging", user.access.messaging, ["enabled", "disabled"]);
        sheet.add("Privilege Level", user.access.limit.to_string());
        sheet.add(
            "Enable Status",
            ["unknown", "enabled", "disabled", "reserved"][user.access.status as usize],
        );
        sheet.finish()
    }));
    let UserCounts { slots: most, enabled, .. } =
        users.first().map(|user| user.access.counts).unwrap_or_default();
    report.text.insert_str(
        0,
        &format!("Maximum User IDs     : {most}\nEnabled User IDs     : {enabled}\n"),
    );
    report
}
