//! `chassis bootmbox`.

use serde_json::json;

use super::{Context, Outcome, Report, Words, makers, report::Sheet, words::number};
use crate::bmc::ipmi::{
    BootOption, latin1,
    mailbox::{BLOCK, MAILBOX},
};

pub async fn run(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    let verb = words.keyword(&["get", "set"])?;
    let is_text = words.skip("text");
    let block = words.skip("block").then(|| words.number::<u8>("a block")).transpose()?;
    if verb == "set" {
        return set(cx, words, is_text, block).await;
    }
    words.end()?;
    let ipmi = cx.ipmi().await?;
    let blocks = match block {
        Some(block) => vec![ipmi.boot_option([MAILBOX, block, 0]).await?],
        None => ipmi.mailbox().await?,
    };
    Ok(Report::list(blocks.iter().enumerate().map(|(at, option)| {
        let mut sheet = if at == 0 { heading(option) } else { Sheet::new(0) };
        describe(&mut sheet, &option.data, is_text, block.is_none());
        sheet.finish()
    })))
}

/// What every boot parameter begins with.
pub fn heading(BootOption { version, number, is_locked, data }: &BootOption) -> Sheet {
    let mut sheet = Sheet::new(0);
    sheet.add("Boot parameter version", *version);
    let locked = if *is_locked { "invalid/locked" } else { "valid/unlocked" };
    sheet.line(&format!("Boot parameter {number} is {locked}"));
    sheet.add("Boot parameter data", hex::encode(data));
    sheet
}

pub fn describe(sheet: &mut Sheet, data: &[u8], is_text: bool, is_in_list: bool) {
    let [block, ref bytes @ ..] = *data else { return };
    if !is_in_list {
        sheet.add(" Selector       ", block);
    }
    let bytes = match *bytes {
        [low, middle, high, ref rest @ ..] if block == 0 => {
            let maker = u32::from_le_bytes([low, middle, high, 0]);
            sheet.add_as(" IANA PEN       ", &format!("{maker} [{}]", makers::name(maker)), maker);
            rest
        }
        _ => bytes,
    };
    let label =
        if is_in_list { format!(" Block {block:3} Data ") } else { " Block Data     ".into() };
    let value = if is_text { latin1(bytes) } else { hex::encode(bytes) };
    sheet.row(&label, &if is_text { format!("'{value}'") } else { value.clone() });
    sheet.key("data", value);
}

async fn set(cx: &mut Context, mut words: Words<'_>, is_text: bool, block: Option<u8>) -> Outcome {
    let maker = words.number::<u32>("an enterprise number")?.to_le_bytes();
    if maker[3] != 0 {
        return Err("an enterprise number has three bytes; check it".into());
    }
    let mut bytes = if block.unwrap_or(0) == 0 { maker[..3].to_vec() } else { Vec::new() };
    if is_text {
        bytes.extend(words.text("a text")?.bytes().chain([0]));
    } else {
        for word in words.one_or_more("bytes")? {
            bytes.push(number(word, "a byte")?);
        }
    }
    words.end()?;
    let most = if block.is_some() { BLOCK } else { BLOCK * 256 };
    if bytes.len() > most {
        return Err(format!("that is {} bytes, and only {most} fit", bytes.len()).into());
    }
    cx.ipmi().await?.write_mailbox(block.unwrap_or(0), &bytes).await?;
    Ok(Report::new("", json!({"bytes": bytes.len()})))
}
