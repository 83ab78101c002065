//! `channel`: what each user may do on one.

use serde_json::json;

use super::{
    CALLBACK_ONLY, LINK_AUTH, MESSAGING, NO_ACCESS, User, get_access, level, set_access, user_id,
    users,
};
use crate::ipmitool::{
    Context, Outcome, Report, Words, names::privilege, report::Sheet, words::pick,
};

pub async fn run(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    let verb = words.keyword(&["setaccess", "getaccess"])?;
    let channel = words.channel()?;
    if verb == "getaccess" {
        let only = words.peek().map(|_| user_id(&mut words)).transpose()?;
        words.end()?;
        return Ok(describe_access(&users(cx.ipmi().await?, channel, only).await?));
    }
    let id = user_id(&mut words)?;
    let (mut changed, mut flags, mut limit) = (0, 0, None);
    let first = words.text("a setting such as privilege=4 or ipmi=on")?;
    for word in std::iter::once(first).chain(std::iter::from_fn(|| words.take())) {
        let (name, value) = word.split_once('=').ok_or(format!("write {word:?} as NAME=VALUE"))?;
        let flag = match pick(name, &["callin", "link", "ipmi", "privilege"], "the setting")? {
            "callin" => CALLBACK_ONLY,
            "link" => LINK_AUTH,
            "ipmi" => MESSAGING,
            _ => {
                limit = Some(level(value)?);
                continue;
            }
        };
        let on = matches!(
            pick(value, &["on", "off", "yes", "no", "enable", "disable"], "the value")?,
            "on" | "yes" | "enable"
        );
        changed |= flag;
        flags = if on != (flag == CALLBACK_ONLY) { flags | flag } else { flags & !flag };
    }
    let ipmi = cx.ipmi().await?;
    let [.., old] = get_access(ipmi, channel, id).await?;
    // Supermicro wants the limit set before messaging is, and refuses its own reserved default.
    if let Some(limit) = limit {
        set_access(ipmi, [channel, id, limit]).await?;
    }
    let limit = limit.or(Some(old & 0x0f).filter(|it| *it != 0)).unwrap_or(NO_ACCESS);
    set_access(ipmi, [0x80 | old & 0x70 & !changed | flags | channel, id, limit]).await?;
    let text = format!("Set User Access (channel {channel} id {id}) successful.\n");
    Ok(Report::new(text, json!({"channel": channel, "id": id, "privilege": privilege(limit)})))
}

fn describe_access(users: &[User]) -> Report {
    let mut report = Report::list(users.iter().map(|user| {
        let mut sheet = Sheet::new(21);
        sheet.line("");
        sheet.add("User ID", user.id);
        sheet.add("User Name", user.name.as_str());
        sheet.flag("Fixed Name", user.id <= user.access[2] & 0x3f, ["Yes", "No"]);
        sheet.add(
            "Access Available",
            if user.has(CALLBACK_ONLY) { "callback" } else { "call-in / callback" },
        );
        sheet.flag("Link Authentication", user.has(LINK_AUTH), ["enabled", "disabled"]);
        sheet.flag("IPMI Messaging", user.has(MESSAGING), ["enabled", "disabled"]);
        sheet.add("Privilege Level", user.limit());
        sheet.add(
            "Enable Status",
            ["unknown", "enabled", "disabled", "reserved"][usize::from(user.access[1] >> 6)],
        );
        sheet.finish()
    }));
    let [most, enabled, ..] = users.first().map_or([0; 4], |user| user.access.map(|it| it & 0x3f));
    report.text.insert_str(
        0,
        &format!("Maximum User IDs     : {most}\nEnabled User IDs     : {enabled}\n"),
    );
    report
}
