//! `dcmi power reading`.

use super::{
    Context, Outcome, Words,
    report::{Sheet, Time, short},
};
use crate::bmc::rmcp::Request;

/// The rolling averages of a power reading. The top two bits of each code are its unit.
const PERIODS: [(&str, u8); 9] = [
    ("5_sec", 0x05),
    ("15_sec", 0x0f),
    ("30_sec", 0x1e),
    ("1_min", 0x41),
    ("3_min", 0x43),
    ("7_min", 0x47),
    ("15_min", 0x4f),
    ("30_min", 0x5e),
    ("1_hour", 0x81),
];

pub async fn run(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    words.keyword(&["power"])?;
    words.keyword(&["reading"])?;
    let request = match words.peek() {
        None => [0xdc, 1, 0, 0],
        Some(_) => [0xdc, 2, PERIODS[usize::from(words.choice(&PERIODS.map(|it| it.0))?)].1, 0],
    };
    words.end()?;
    let data: [u8; 18] =
        cx.ipmi().await?.fetch(Request::new("Get Power Reading", 0x2c, 0x02, &request)).await?;
    let mut sheet = Sheet::new(0);
    sheet.line("");
    let mut add = |label: &str, text: String, value: serde_json::Value| {
        sheet.line(&format!("    {:42}{text}", format!("{label}:")));
        sheet.key(label, value);
    };
    let labels = [
        "Instantaneous power reading",
        "Minimum during sampling period",
        "Maximum during sampling period",
        "Average power reading over sample period",
    ];
    for (label, watts) in labels.into_iter().zip([1, 3, 5, 7].map(|at| short(&data, at))) {
        add(label, format!("{watts:8} Watts"), watts.into());
    }
    let (time, period) =
        (Time::at(&data, 9), u32::from_le_bytes([data[13], data[14], data[15], data[16]]) / 1000);
    add("IPMI timestamp", time.numeric(&cx.options.zone), time.json());
    match PERIODS.iter().find(|it| it.1 == request[2]) {
        Some((name, _)) => add("Sampling period", format!("{name} "), (*name).into()),
        None => add("Sampling period", format!("{period:08} Seconds."), period.into()),
    }
    let state = if data[17] & 0x40 != 0 { "activated" } else { "deactivated" };
    add("Power reading state is", state.into(), state.into());
    sheet.line("\n");
    Ok(sheet.finish())
}
