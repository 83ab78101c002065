//! Setting and testing a user's password.

use std::io::{self, Write};

use serde_json::json;

use super::user_id;
use crate::{
    bmc::{Cause, ipmi::Ipmi, rmcp::Request},
    host,
    ipmitool::{Context, Failure, Outcome, Report, Words},
    terminal,
};

// The operations of Set User Password.
const SET: u8 = 2;
const TEST: u8 = 3;

/// A password that was cut to fit would lock its owner out, so a long one is refused.
pub fn request(id: u8, operation: u8, password: &str, size: usize) -> Result<Request, Failure> {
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

pub async fn set(cx: &mut Context, mut words: Words<'_>) -> Outcome {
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
    change(cx, id, &password, size).await?;
    Ok(Report::new(
        format!("Set User Password command successful (user {id})\n"),
        json!({"id": id, "password_size": size}),
    ))
}

pub async fn set_random(cx: &mut Context, mut words: Words<'_>) -> Outcome {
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
    change(cx, id, &password, 16).await?;
    Ok(Report::plain(""))
}

/// Sixteen bytes fit every BMC. Some want a digit and both cases, and some refuse punctuation.
fn random_password() -> String {
    let kinds = [u8::is_ascii_digit, u8::is_ascii_lowercase, u8::is_ascii_uppercase];
    loop {
        let bytes = std::iter::repeat_with(host::random_bytes::<64>).flatten();
        let password: String =
            bytes.filter(u8::is_ascii_alphanumeric).take(16).map(char::from).collect();
        if kinds.iter().all(|is_of_kind| password.as_bytes().iter().any(is_of_kind)) {
            return password;
        }
    }
}

/// Sets a password, and has the BMC test it.
pub async fn change(cx: &mut Context, id: u8, password: &str, size: usize) -> Result<(), Failure> {
    let (set, test) = (request(id, SET, password, size)?, request(id, TEST, password, size)?);
    let ipmi = cx.ipmi().await?;
    ipmi.call(set).await?;
    if matches!(verdict(ipmi, test).await?, 0x80 | 0x81) {
        return Err(Cause::NotDone(format!(
            "it accepted user {id}'s password but does not recognise it; keep the old one to hand, and set one of up to 16 bytes"
        )).into());
    }
    Ok(())
}

/// The completion code of a test, once the BMC has had time for it.
async fn verdict(ipmi: &mut Ipmi, test: Request) -> Result<u8, Cause> {
    match ipmi.call(test).await {
        Err(ref cause @ Cause::Refused { code, .. }) if !cause.is_busy() => Ok(code),
        outcome => outcome.map(|_| 0),
    }
}

pub async fn test(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    let (id, size) = (user_id(&mut words)?, password_size(&mut words)?);
    let password = match words.take() {
        Some(password) => password.to_owned(),
        None => terminal::ask_secret(&format!("Password for user {id}: ")).await?,
    };
    words.end()?;
    let request = request(id, TEST, &password, size)?;
    let (what, code) = (request.what, verdict(cx.ipmi().await?, request).await?);
    let text = match code {
        0 => "Success\n",
        0x80 => "Failure: password incorrect\n",
        0x81 => "Failure: wrong password size\n",
        _ => return Err(Cause::Refused { what, code }.into()),
    };
    Ok(Report { failed: code != 0, ..Report::new(text, json!({"id": id, "correct": code == 0})) })
}
