//! `user` (IPMI 2.0, sections 22.26 to 22.30).

pub mod channel;
pub mod password;

use serde_json::json;

use super::{
    Context, Failure, Outcome, Report, Words,
    names::privilege,
    words::{number, pick, position},
};
use crate::bmc::{
    Cause,
    ipmi::{Ipmi, latin1},
    rmcp::Request,
};

// The flags of Get and Set User Access.
const CALLBACK_ONLY: u8 = 0x40;
const LINK_AUTH: u8 = 0x20;
const MESSAGING: u8 = 0x10;
const NO_ACCESS: u8 = 0x0f;

struct User {
    id: u8,
    name: String,
    /// The reply to Get User Access.
    access: [u8; 4],
}

impl User {
    fn has(&self, flag: u8) -> bool {
        self.access[3] & flag != 0
    }

    fn limit(&self) -> String {
        privilege(self.access[3] & 0x0f)
    }
}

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
            let (id, level) = (user_id(&mut words)?, level(words.text("a privilege level")?)?);
            let channel = words.last_channel()?;
            set_access(cx.ipmi().await?, [channel, id, level]).await?;
            let text = format!("Set Privilege Level command successful (user {id})\n");
            Ok(Report::new(text, json!({"id": id, "privilege": privilege(level)})))
        }
        verb => {
            let (id, enable) = (user_id(&mut words)?, verb == "enable");
            words.end()?;
            cx.ipmi().await?.call(password::request(id, enable.into(), "", 16)?).await?;
            Ok(Report::new("", json!({"id": id, "enabled": enable})))
        }
    }
}

fn user_id(words: &mut Words<'_>) -> Result<u8, Failure> {
    words.within("a user id", 1, 63)
}

fn level(word: &str) -> Result<u8, Failure> {
    let names = ["callback", "user", "operator", "administrator", "oem", "no_access"];
    match number(word, "") {
        Ok(level @ (1..=5 | NO_ACCESS)) => Ok(level),
        _ => Ok(match pick(word, &names, "the privilege level")? {
            "no_access" => NO_ACCESS,
            name => 1 + position(name, &names),
        }),
    }
}

async fn get_access(ipmi: &mut Ipmi, channel: u8, id: u8) -> Result<[u8; 4], Cause> {
    ipmi.fetch(Request::app("Get User Access", 0x44, &[channel, id])).await
}

async fn set_access(ipmi: &mut Ipmi, [flags, id, limit]: [u8; 3]) -> Result<(), Cause> {
    ipmi.call(Request::app("Set User Access", 0x43, &[flags, id, limit, 0])).await.map(drop)
}

/// One user, or all of them.
async fn users(ipmi: &mut Ipmi, channel: u8, only: Option<u8>) -> Result<Vec<User>, Cause> {
    let mut users = Vec::new();
    for id in only.unwrap_or(1).. {
        let access = get_access(ipmi, channel, id).await?;
        let name = match ipmi.call(Request::app("Get User Name", 0x46, &[id])).await {
            // That is how some BMCs describe a slot that was never used.
            Err(Cause::Refused { code: 0xcc, .. }) => String::new(),
            name => latin1(&name?),
        };
        users.push(User { id, name, access });
        if only.is_some() || id >= access[0] & 0x3f {
            break;
        }
    }
    Ok(users)
}

async fn list(cx: &mut Context, channel: u8) -> Outcome {
    let users = users(cx.ipmi().await?, channel, None).await?;
    let mut report = Report::list(users.iter().map(|user| {
        let (User { id, name, .. }, limit) = (user, user.limit());
        let (callin, link, ipmi) = (!user.has(CALLBACK_ONLY), user.has(LINK_AUTH), user.has(MESSAGING));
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
    let [most, enabled, fixed, _] =
        get_access(cx.ipmi().await?, channel, 1).await?.map(|it| it & 0x3f);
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
    let (id, name) = (user_id(&mut words)?, words.text("a name")?);
    words.end()?;
    if name.len() > 16 {
        return Err("a user name holds at most 16 bytes".into());
    }
    let mut data = [&[id], name.as_bytes()].concat();
    data.resize(17, 0);
    cx.ipmi().await?.call(Request::app("Set User Name", 0x45, &data)).await?;
    Ok(Report::new("", json!({"id": id, "name": name})))
}

/// `lan set CHANNEL user`: lets the nameless user 1 be an administrator.
pub async fn allow_default(cx: &mut Context, channel: u8) -> Outcome {
    set_access(cx.ipmi().await?, [channel, 1, 4]).await?;
    let text = format!("Set User Access for channel {channel} was successful.");
    Ok(Report::new(text, json!({"id": 1, "privilege": privilege(4)})))
}
