//! `user`.

mod password;

use serde_json::json;

use super::{Context, Outcome, Report, Words, words::privilege};
use crate::bmc::ipmi::users::{Access, User, UserCounts, UserName};

pub async fn run(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    match words.keyword(&["list", "summary", "set", "enable", "disable", "priv", "test"])? {
        "list" => list(cx, words.last_channel()?).await,
        "summary" => summary(cx, words.last_channel()?).await,
        "set" => match words.keyword(&["name", "password", "random-password"])? {
            "name" => set_name(cx, words).await,
            "password" => password::set(cx, words).await,
            _ => password::set_random(cx, words).await,
        },
        "test" => password::test(cx, words).await,
        "priv" => {
            let (id, level) = (words.user_id()?, privilege(words.text("a privilege level")?)?);
            let channel = words.last_channel()?;
            cx.ipmi().await?.set_privilege(channel, id, level).await?;
            let text = format!("Set Privilege Level command successful (user {id})\n");
            Ok(Report::new(text, json!({"id": id, "privilege": level.to_string()})))
        }
        verb => {
            let (id, enable) = (words.user_id()?, verb == "enable");
            words.end()?;
            cx.ipmi().await?.set_user_enabled(id, enable).await?;
            Ok(Report::new("", json!({"id": id, "enabled": enable})))
        }
    }
}

async fn list(cx: &mut Context, channel: u8) -> Outcome {
    let users = cx.ipmi().await?.users(channel).await?;
    let mut report = Report::list(users.iter().map(|user| {
        let User { id, name, access } = user;
        let Access { call_in: callin, link_auth: link, messaging: ipmi, .. } = access;
        let limit = access.limit.to_string();
        let text = match cx.options.csv {
            true => format!("{id},{name},{callin},{link},{ipmi},{limit}\n"),
            false => format!("{id:<4}{name:17}{callin:<8}{link:<11}{ipmi:<11}{limit}\n"),
        };
        Report::new(text, json!({"id": id, "name": name, "callin": callin, "link_auth": link, "ipmi_messaging": ipmi, "privilege": limit}))
    }));
    if !cx.options.csv {
        report
            .text
            .insert_str(0, "ID  Name\t     Callin  Link Auth\tIPMI Msg   Channel Priv Limit\n");
    }
    Ok(report)
}

async fn summary(cx: &mut Context, channel: u8) -> Outcome {
    let UserCounts { slots: most, enabled, fixed_names: fixed } =
        cx.ipmi().await?.user_access(channel, 1).await?.counts;
    let text = match cx.options.csv {
        true => format!("{most},{enabled},{fixed}\n"),
        false => format!(
            "Maximum IDs\t    : {most}\nEnabled User Count  : {enabled}\nFixed Name Count    : {fixed}\n"
        ),
    };
    Ok(Report::new(
        text,
        json!({"maximum_ids": most, "enabled_user_count": enabled, "fixed_name_count": fixed}),
    ))
}

async fn set_name(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    let (id, name) = (words.user_id()?, words.text("a name")?);
    words.end()?;
    let padded = UserName::new(name).ok_or("a user name holds at most 16 bytes")?;
    cx.ipmi().await?.set_user_name(id, &padded).await?;
    Ok(Report::new("", json!({"id": id, "name": name})))
}
