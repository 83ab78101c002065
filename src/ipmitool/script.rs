//! `exec` and `shell`, which run many commands on one login, and `echo` and `set` for them.

use std::io::{self, IsTerminal};

use super::{
    Context, Failure, Outcome, Report, Words,
    commands::{self, COMMANDS},
    files,
    report::print,
};
use crate::bmc::rmcp::Hop;

/// A file may run itself.
const DEEPEST: usize = 8;

/// Runs one command. `depth` counts the files and shells around it.
pub async fn dispatch(cx: &mut Context, mut words: Words<'_>, depth: usize) -> Outcome {
    match words.keyword(&[&COMMANDS[..], &["exec", "shell", "echo", "set"]].concat())? {
        "exec" | "shell" if depth >= DEEPEST => {
            Err(format!("more than {DEEPEST} files run inside each other; check for a loop").into())
        }
        "exec" => Box::pin(exec(cx, words, depth + 1)).await,
        "shell" => Box::pin(shell(cx, words, depth + 1)).await,
        "echo" => {
            let text: String = words.rest().iter().map(|word| format!("{word} ")).collect();
            Ok(Report::plain(&(text + "\n")))
        }
        "set" => set(cx, words),
        command => commands::run(cx, command, words).await,
    }
}

async fn exec(cx: &mut Context, mut words: Words<'_>, depth: usize) -> Outcome {
    let path = words.text("a file of commands")?;
    words.end()?;
    let mut failed = false;
    for line in files::read_text(path).await?.lines() {
        failed |= run_line(cx, line, depth).await? == Some(false);
    }
    Ok(Report { failed, ..Report::plain("") })
}

async fn shell(cx: &mut Context, words: Words<'_>, depth: usize) -> Outcome {
    words.end()?;
    cx.is_in_shell = true;
    let mut worked = true;
    loop {
        print("ipmitool> ")?;
        let line = tokio::task::spawn_blocking(|| io::stdin().lines().next().transpose()).await;
        let line = line.map_err(io::Error::other).flatten();
        let Some(line) = line.map_err(|error| format!("cannot read a command: {error}"))? else {
            return Ok(Report { failed: !worked, ..Report::plain("\n") });
        };
        // Programs that drive ipmitool through a pipe expect their line back.
        if !io::stdin().is_terminal() {
            print(&format!("{line}\n"))?;
        }
        let line = match line.trim() {
            "quit" | "exit" => return Ok(Report::plain("")),
            "?" => "help",
            line => line,
        };
        worked = run_line(cx, line, depth).await?.unwrap_or(worked);
    }
}

/// Whether its command worked, if it has one. After a refused login nothing more is tried, since
/// each line would count towards locking the user out.
async fn run_line(cx: &mut Context, line: &str, depth: usize) -> Result<Option<bool>, Failure> {
    let outcome = match split(line) {
        Ok(words) if words.is_empty() => return Ok(None),
        Ok(words) => dispatch(cx, Words::new(&words), depth).await,
        Err(message) => Err(message.into()),
    };
    let is_lost = matches!(&outcome, Err(Failure::Bmc(cause)) if cause.is_silence());
    if is_lost || cx.console.is_some() {
        cx.close().await;
    }
    match outcome {
        Err(failure @ (Failure::Login(_) | Failure::Server(_))) => Err(failure),
        outcome => Ok(Some(cx.show(outcome)?)),
    }
}

/// Quotes hold a word together, and a word that begins with `#` begins a comment. Elsewhere in a
/// word, which may be a password, every character stands for itself.
fn split(mut line: &str) -> Result<Vec<String>, &'static str> {
    let mut words = Vec::new();
    loop {
        line = line.trim_start();
        let (word, rest) = match line.chars().next() {
            None | Some('#') => return Ok(words),
            Some(quote @ ('"' | '\'')) => {
                line[1..].split_once(quote).ok_or("a quote is not closed; add the second")?
            }
            Some(_) => line.split_once(char::is_whitespace).unwrap_or((line, "")),
        };
        words.push(word.to_owned());
        line = rest;
    }
}

fn set(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    let setting = words.keyword(&["csv", "verbose", "localaddr", "targetaddr"])?;
    let value = match setting {
        "csv" | "verbose" if words.peek().is_none() => 1,
        _ => words.number::<u8>("a value")?,
    };
    words.end()?;
    let options = &mut cx.options;
    let side = match setting {
        "csv" => {
            options.csv = value != 0;
            None
        }
        "verbose" => {
            options.verbose = value != 0;
            None
        }
        "localaddr" => {
            options.addressing.own = Some(value).filter(|address| *address != 0);
            Some("local")
        }
        _ => {
            let target = Hop { channel: options.target_channel, address: value };
            options.addressing.target = (value != 0).then_some(target);
            Some("remote")
        }
    };
    let text = side.map(|side| format!("Set {side} IPMB address to {value:#04x}\n"));
    Ok(Report::plain(&text.unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::split;

    #[test]
    fn a_password_keeps_every_character() {
        let words = split(r#" set  a#b\c~ "it's two" '' # a comment"#).unwrap();
        assert_eq!(words, ["set", r"a#b\c~", "it's two", ""]);
        assert!(split("user set password 3 'half").is_err());
    }
}
