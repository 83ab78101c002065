//! `raw`.

use serde_json::json;

use super::{
    Context, Outcome, Report, Words,
    words::{number, pick},
};
use crate::bmc::{
    Cause,
    rmcp::{Reply, Request},
};

pub async fn run(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    let names =
        ["chassis", "bridge", "sensorevent", "application", "firmware", "storage", "transport"];
    let netfn = match words.peek() {
        Some(word) if word.starts_with(char::is_alphabetic) && pick(word, &names, "").is_ok() => {
            words.choice(&names)? * 2
        }
        _ => words.within("a network function", 0, 63)?,
    };
    let command = words.number("a command byte")?;
    let data: Result<Vec<u8>, _> = words.rest().iter().map(|word| number(word, "a byte")).collect();
    let request =
        Request { lun: cx.options.lun, ..Request::new("The raw command", netfn, command, &data?) };
    if request.data.len() > Request::MAX_DATA {
        return Err(format!("a request holds at most {} bytes", Request::MAX_DATA).into());
    }
    let Reply { code, data } = cx.ipmi().await?.send(&request).await?;
    if code != 0 {
        return Err(Cause::Refused { what: request.what, code }.into());
    }
    let lines: Vec<String> = data
        .chunks(16)
        .map(|line| line.iter().map(|byte| format!(" {byte:02x}")).collect())
        .collect();
    Ok(Report::new(lines.join("\n") + "\n", json!({"data": data})))
}
