//! `dcmi power`.

use serde_json::json;

use crate::bmc::ipmi::{dcmi::Period, dcmi_settings::PowerLimit};
use crate::ipmitool::{
    Context, Failure, Outcome, Report, Words,
    report::{Sheet, Time},
};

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
    match words.keyword(&["reading", "get_limit", "set_limit", "activate", "deactivate"])? {
        "reading" => reading(cx, words).await,
        "get_limit" => limit(cx, words).await,
        "set_limit" => {
            // The words are checked before the login.
            let pairs = words.one_or_more("a setting such as limit 400")?;
            changed(PowerLimit::default(), Words::new(pairs))?;
            let ipmi = cx.ipmi().await?;
            let wanted = changed(ipmi.power_limit().await?, Words::new(pairs))?;
            ipmi.set_power_limit(wanted).await?;
            limit(cx, words).await
        }
        verb => {
            words.end()?;
            cx.ipmi().await?.activate_power_limit(verb == "activate").await?;
            let text = format!("\n    Power limit successfully {verb}d\n");
            Ok(Report::new(text, json!({"active": verb == "activate"})))
        }
    }
}

fn changed(mut limit: PowerLimit, mut words: Words<'_>) -> Result<PowerLimit, Failure> {
    while words.peek().is_some() {
        match words.keyword(&["action", "limit", "correction", "sample"])? {
            "action" => {
                let choice = words.choice(&["no_action", "power_off", "sel_logging"])?;
                limit.action = [0, 1, 0x11][usize::from(choice)];
            }
            "limit" => limit.watts = words.number("a limit in watts")?,
            "correction" => limit.correction_ms = words.number("a time in milliseconds")?,
            _ => limit.sample_seconds = words.number("a time in seconds")?,
        }
    }
    Ok(limit)
}

async fn limit(cx: &mut Context, words: Words<'_>) -> Outcome {
    words.end()?;
    let (limit, mut sheet) = (cx.ipmi().await?.power_limit().await?, Sheet::aligned(25));
    sheet.line("");
    let states = ["Power Limit Active", "No Active Power Limit"];
    sheet.flag("    Current Limit State", limit.is_active, states);
    let action = match limit.action {
        0 => "No Action".into(),
        1 => "Hard Power Off & Log Event to SEL".into(),
        0x11 => "Log Event to SEL".into(),
        code => format!("OEM reserved ({code:02x}h)"),
    };
    sheet.add("    Exception actions", action);
    sheet.amount("    Power Limit", limit.watts, "Watts");
    sheet.amount("    Correction time", limit.correction_ms, "milliseconds");
    sheet.amount("    Sampling period", limit.sample_seconds, "seconds");
    sheet.line("");
    Ok(sheet.finish())
}

async fn reading(cx: &mut Context, mut words: Words<'_>) -> Outcome {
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
    sheet.line("");
    Ok(sheet.finish())
}
