//! Setting and testing a user's password.

use std::io::{self, Write};

use serde_json::json;

use crate::{
    bmc::ipmi::passwords::{Password, PasswordSize, Verdict},
    ipmitool::{Context, Failure, Outcome, Report, Words},
    terminal,
};

fn password_size(words: &mut Words<'_>) -> Result<PasswordSize, Failure> {
    // The word is not echoed, since it may be the second half of an unquoted password.
    match words.take() {
        Some("16") => Ok(PasswordSize::Short),
        Some("20") => Ok(PasswordSize::Long),
        _ => Err("the password's size must be 16 or 20".into()),
    }
}

pub async fn set(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    let id = words.user_id()?;
    let prompt = format!("Password for user {id}: ");
    let password = match words.take() {
        Some(password) => password.to_owned(),
        None => Some(terminal::ask_secret(&prompt).await?)
            .zip(Some(terminal::ask_secret(&prompt).await?))
            .and_then(|(first, second)| (first == second).then_some(first))
            .ok_or("the two passwords differ; try again")?,
    };
    let fitting = PasswordSize::fitting(&password);
    let size = if words.peek().is_some() { password_size(&mut words)? } else { fitting };
    words.end()?;
    let password = Password::new(password, size)?;
    cx.ipmi().await?.set_password(id, &password).await?;
    Ok(Report::new(
        format!("Set User Password command successful (user {id})\n"),
        json!({"id": id, "password_size": size as u8}),
    ))
}

pub async fn set_random(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    let id = words.user_id()?;
    words.end()?;
    cx.ipmi().await?;
    let password = Password::random();
    let text = match cx.options.json {
        true => format!("{:#}", json!({"id": id, "password": password.expose()})),
        false => password.expose().to_owned(),
    };
    // It is printed first, so that no lost reply or full disk leaves a password that nobody knows.
    writeln!(io::stdout(), "{text}")
        .map_err(|error| format!("cannot write, so the password was not changed: {error}"))?;
    cx.ipmi().await?.set_password(id, &password).await?;
    Ok(Report::plain(""))
}

pub async fn test(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    let (id, size) = (words.user_id()?, password_size(&mut words)?);
    let password = match words.take() {
        Some(password) => password.to_owned(),
        None => terminal::ask_secret(&format!("Password for user {id}: ")).await?,
    };
    words.end()?;
    let password = Password::new(password, size)?;
    let verdict = cx.ipmi().await?.test_password(id, &password).await?;
    let text = match verdict {
        Verdict::Correct => "Success\n",
        Verdict::Incorrect => "Failure: password incorrect\n",
        Verdict::WrongSize => "Failure: wrong password size\n",
    };
    let correct = verdict == Verdict::Correct;
    Ok(Report { failed: !correct, ..Report::new(text, json!({"id": id, "correct": correct})) })
}
