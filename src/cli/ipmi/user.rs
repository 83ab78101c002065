//! `user` and `channel` (IPMI 2.0, sections 22.26 to 22.30).

use std::io::{self, Write};

use rand::{
    distributions::{Alphanumeric, DistString},
    rngs::OsRng,
};
use serde_json::json;

use super::{
    Context, Failure, Outcome, Report, Words,
    names::privilege,
    report::Sheet,
    terminal,
    words::{number, pick},
};
use crate::bmc::{
    Cause,
    ipmi::{Ipmi, fru::latin1},
    rmcp::Request,
};

// The flags of Get and Set User Access.
const CALLBACK_ONLY: u8 = 0x40;
const LINK_AUTH: u8 = 0x20;
const MESSAGING: u8 = 0x10;
const NO_ACCESS: u8 = 0x0f;

// The operations of Set User Password.
const SET: u8 = 2;
const TEST: u8 = 3;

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
            "password" => set_password(cx, words).await,
            _ => set_random_password(cx, words).await,
        },
        "test" => test_password(cx, words).await,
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
            cx.ipmi().await?.call(password_request(id, enable.into(), "", 16)?).await?;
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
            name => 1 + names.iter().take_while(|it| **it != name).count() as u8,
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

/// A password that was cut to fit would lock its owner out, so a long one is refused.
fn password_request(
    id: u8,
    operation: u8,
    password: &str,
    size: usize,
) -> Result<Request, Failure> {
    if password.len() > size {
        return Err(
            format!("the password is longer than {size} bytes; choose a shorter one").into()
        );
    }
    let mut data = [&[id | u8::from(size == 20) << 7, operation], password.as_bytes()].concat();
    data.resize(2 + size, 0);
    Ok(Request::app("Set User Password", 0x47, &data))
}

fn password_size(words: &mut Words<'_>) -> Result<usize, Failure> {
    // The word is not echoed, since it may be the second half of an unquoted password.
    match words.take() {
        Some("16") => Ok(16),
        Some("20") => Ok(20),
        _ => Err("the password's size must be 16 or 20".into()),
    }
}

async fn set_password(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    let id = user_id(&mut words)?;
    let prompt = format!("Password for user {id}: ");
    let password = match words.take() {
        Some(password) => password.to_owned(),
        None => Some(terminal::ask_secret(&prompt).await?)
            .zip(Some(terminal::ask_secret(&prompt).await?))
            .and_then(|(first, second)| (first == second).then_some(first))
            .ok_or("the two passwords differ; try again")?,
    };
    let fitting = if password.len() > 16 { 20 } else { 16 };
    let size = if words.peek().is_some() { password_size(&mut words)? } else { fitting };
    words.end()?;
    change_password(cx, id, &password, size).await?;
    Ok(Report::new(
        format!("Set User Password command successful (user {id})\n"),
        json!({"id": id, "password_size": size}),
    ))
}

async fn set_random_password(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    let id = user_id(&mut words)?;
    words.end()?;
    cx.ipmi().await?;
    let password = random_password();
    let text = match cx.options.json {
        true => format!("{:#}", json!({"id": id, "password": password})),
        false => password.clone(),
    };
    // It is printed first, so that no lost reply or full disk leaves a password that nobody knows.
    writeln!(io::stdout(), "{text}")
        .map_err(|error| format!("cannot write, so the password was not changed: {error}"))?;
    change_password(cx, id, &password, 16).await?;
    Ok(Report::plain(""))
}

/// Sixteen bytes fit every BMC. Some want a digit and both cases, and some refuse punctuation.
fn random_password() -> String {
    let kinds = [u8::is_ascii_digit, u8::is_ascii_lowercase, u8::is_ascii_uppercase];
    loop {
        let password = Alphanumeric.sample_string(&mut OsRng, 16);
        if kinds.iter().all(|is_of_kind| password.as_bytes().iter().any(is_of_kind)) {
            return password;
        }
    }
}

/// `lan set CHANNEL user`: lets the nameless user 1 be an administrator.
pub async fn allow_default(cx: &mut Context, channel: u8) -> Outcome {
    set_access(cx.ipmi().await?, [channel, 1, 4]).await?;
    let text = format!("Set User Access for channel {channel} was successful.");
    Ok(Report::new(text, json!({"id": 1, "privilege": privilege(4)})))
}

/// Sets a password, and has the BMC test it.
pub async fn change_password(
    cx: &mut Context,
    id: u8,
    password: &str,
    size: usize,
) -> Result<(), Failure> {
    let (set, test) =
        (password_request(id, SET, password, size)?, password_request(id, TEST, password, size)?);
    let ipmi = cx.ipmi().await?;
    ipmi.call(set).await?;
    if matches!(ipmi.send(&test).await?.code, 0x80 | 0x81) {
        return Err(Cause::NotDone(format!(
            "it accepted user {id}'s password but does not recognise it; keep the old one to hand, and set one of up to 16 bytes"
        )).into());
    }
    Ok(())
}

async fn test_password(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    let (id, size) = (user_id(&mut words)?, password_size(&mut words)?);
    let password = match words.take() {
        Some(password) => password.to_owned(),
        None => terminal::ask_secret(&format!("Password for user {id}: ")).await?,
    };
    words.end()?;
    let request = password_request(id, TEST, &password, size)?;
    let code = cx.ipmi().await?.send(&request).await?.code;
    let text = match code {
        0 => "Success\n",
        0x80 => "Failure: password incorrect\n",
        0x81 => "Failure: wrong password size\n",
        _ => return Err(Cause::Refused { what: request.what, code }.into()),
    };
    Ok(Report { failed: code != 0, ..Report::new(text, json!({"id": id, "correct": code == 0})) })
}

pub async fn channel(cx: &mut Context, mut words: Words<'_>) -> Outcome {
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
