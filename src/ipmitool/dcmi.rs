//! `dcmi power reading`.

use super::{
    Context, Outcome, Words,
    report::{Sheet, Time},
};
use crate::bmc::ipmi::dcmi::Period;

/// The rolling averages of a power reading.
const PERIODS: [(&str, Period); 9] = [
    ("5_sec", Period::Seconds(5)),
    ("15_sec", Period::Seconds(15)),
    ("30_sec", Period::Seconds(30)),
    ("1_min", Period::Minutes(1)),
    ("3_min", Period::Minutes(3)),
    ("7_min", Period::Minutes(7)),
    ("15_min", Period::Minutes(15)),
    ("30_min", Period::Minutes(30)),
    ("1_hour", Period::Hours(1)),
];

pub async fn run(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    words.keyword(&["power"])?;
    words.keyword(&["reading"])?;
    let chosen = words.peek().map(|_| words.choice(&PERIODS.map(|(name, _)| name))).transpose()?;
    let (name, period) = chosen.map(|at| PERIODS[usize::from(at)]).unzip();
    words.end()?;
    let reading = cx.ipmi().await?.power_reading(period).await?;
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
    let figures = [reading.current, reading.minimum, reading.maximum, reading.average];
    for (label, watts) in labels.into_iter().zip(figures) {
        add(label, format!("{watts:8} Watts"), watts.into());
    }
    let (time, period) = (Time(reading.time), reading.period_ms / 1000);
    add("IPMI timestamp", time.numeric(&cx.options.zone), time.json());
    match name {
        Some(name) => add("Sampling period", format!("{name} "), name.into()),
        None => add("Sampling period", format!("{period:08} Seconds."), period.into()),
    }
    let state = if reading.is_measuring { "activated" } else { "deactivated" };
    add("Power reading state is", state.into(), state.into());
    sheet.line("\n");
    Ok(sheet.finish())
}
