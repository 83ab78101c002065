//! Events in files, and events that the operator makes up.

use super::rows::Reader;
use crate::{
    bmc::ipmi::sel::{Entry, EventMessage},
    ipmitool::{Context, Outcome, Report, Words, files, names, words::number},
};

/// What `event 1`, `2` and `3` send.
const SAMPLES: [(&str, EventMessage); 3] = [
    ("Temperature - Upper Critical - Going High", [4, 0x01, 0x30, 0x01, 9, 0xff, 0xff]),
    ("Voltage Threshold - Lower Critical - Going Low", [4, 0x02, 0x60, 0x01, 2, 0xff, 0xff]),
    ("Memory - Correctable ECC", [4, 0x0c, 0x53, 0x6f, 0, 0xff, 0xff]),
];

/// `save` writes text that `add` and `event file` read, and `writeraw` bytes for `readraw`.
pub async fn save(cx: &mut Context, path: &str, is_raw: bool) -> Outcome {
    let entries = cx.ipmi().await?.events(usize::MAX).await?;
    let reader = Reader::naming(cx, &[]).await?;
    let line = |entry: &Entry| {
        let event = entry.event()?;
        let bytes: String = entry.0[9..].iter().map(|byte| format!("{byte:#04x} ")).collect();
        let (kind, number) = (names::sensor_type(event.sensor_type), event.sensor_number);
        let text = Some(event.description(reader.board)).filter(|text| !text.is_empty());
        Some(format!("{bytes}# {kind} #{number:#04x} {}\n", text.as_deref().unwrap_or("Unknown")))
    };
    let bytes: Vec<u8> = match is_raw {
        true => entries.iter().flat_map(|entry| turned(entry.0)).collect(),
        false => entries.iter().filter_map(line).collect::<String>().into(),
    };
    files::write(path, &bytes).await?;
    Ok(reader.list(&entries, &cx.options))
}

/// ipmitool's files have a vendor's number the other way round.
fn turned(mut bytes: [u8; 16]) -> [u8; 16] {
    if Entry(bytes).manufacturer().is_some() {
        bytes.swap(7, 9);
    }
    bytes
}

pub async fn read_raw(cx: &mut Context, path: &str, extended: bool) -> Outcome {
    let bytes = files::read(path).await?;
    let (entries, []) = bytes.as_chunks() else {
        return Err(format!("{path} is not a whole file from sel writeraw; check the name").into());
    };
    let entries = Vec::from_iter(entries.iter().map(|bytes| Entry(turned(*bytes))));
    Ok(Reader::naming(cx, if extended { &entries } else { &[] }).await?.list(&entries, &cx.options))
}

/// Seven bytes on each line, and perhaps a comment.
async fn read_messages(path: &str) -> Result<Vec<EventMessage>, String> {
    let mut messages = Vec::new();
    for (at, line) in (1..).zip(files::read_text(path).await?.lines()) {
        let words = line.split('#').next().unwrap_or_default().split_whitespace();
        let bytes: Result<Vec<u8>, _> = words.map(|word| number(word, "a byte")).collect();
        let bytes = bytes.map_err(|why| format!("{path}:{at}: {why}"))?;
        if !bytes.is_empty() {
            let message = bytes.try_into();
            messages.push(message.map_err(|_| format!("{path}:{at}: an event has seven bytes"))?);
        }
    }
    Ok(messages)
}

pub async fn add(cx: &mut Context, path: &str) -> Outcome {
    let entries = Vec::from_iter(read_messages(path).await?.into_iter().map(Entry::of));
    let reader = Reader::naming(cx, &[]).await?;
    for entry in &entries {
        cx.ipmi().await?.add_event(entry).await?;
    }
    Ok(Report::list(entries.iter().map(|entry| reader.row(entry, &cx.options))))
}

/// `event`.
pub async fn raise(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    let (heading, messages) =
        match SAMPLES.get(usize::from(words.choice(&["1", "2", "3", "file"])?)) {
            Some((name, message)) => (format!("Sending SAMPLE event: {name}\n"), vec![*message]),
            None => (String::new(), read_messages(words.text("a file")?).await?),
        };
    words.end()?;
    let (reader, mut rows) = (Reader::with_all_records(cx).await?, Vec::new());
    for message in messages {
        cx.ipmi().await?.raise_event(message).await?;
        rows.push(reader.row(&Entry::of(message), &cx.options));
    }
    let report = Report::list(rows);
    Ok(Report { text: heading + &report.text, ..report })
}
