//! `sensor thresh`.

use serde_json::json;

use super::rows::{LEVELS, THRESHOLDS};
use crate::{
    bmc::ipmi::{
        sdr::{self, Record},
        thresholds::Threshold,
    },
    ipmitool::{Context, Failure, Outcome, Report, Words, words::position},
};

pub async fn run(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    let name = words.text("a sensor's name")?;
    let places = match words.keyword(&[&LEVELS[..], &["lower", "upper"]].concat())? {
        "lower" => 0..=2,
        "upper" => 3..=5,
        level => usize::from(position(level, &LEVELS))..=usize::from(position(level, &LEVELS)),
    };
    let mut wanted = Vec::new();
    for threshold in &Threshold::ALL[places] {
        let word = words.text(&format!("a value for {}", LEVELS[*threshold as usize]))?;
        let value = word.parse().ok().filter(|value: &f64| value.is_finite());
        wanted.push((*threshold, value.ok_or(format!("{word:?} is not a number"))?));
    }
    words.end()?;
    let record = cx.ipmi().await?.sensors_named(&[name]).await?.pop().flatten();
    let mut report = Report::new(format!("Locating sensor record '{name}'...\n"), json!([]));
    let checked = match &record {
        Some(record) => check(cx, record, &wanted).await.map(|raws| (record, raws)),
        None => Err(format!("there is no sensor {name:?}; see sensor list").into()),
    };
    let (record, raws) = match checked {
        Ok(checked) => checked,
        Err(failure) => return Ok(Report { failed: !cx.show(Err(failure))?, ..report }),
    };
    let mut set = Vec::new();
    // Recent boards let only some be set, so one refusal does not stop the others.
    for ((threshold, value), raw) in wanted.into_iter().zip(raws) {
        let label = THRESHOLDS[threshold as usize];
        report.text += &format!("Setting sensor \"{name}\" {label} threshold to {value:.3}\n");
        match cx.ipmi().await?.set_threshold(record, threshold, raw).await {
            Ok(()) => set.push(
                json!({"threshold": LEVELS[threshold as usize], "value": record.convert(raw)}),
            ),
            Err(cause) => {
                cx.complain(cause);
                report.failed = true;
            }
        }
    }
    Ok(Report { json: Some(set.into()), ..report })
}

/// The raw values, if the sensor can take them all.
async fn check(
    cx: &mut Context,
    record: &Record,
    wanted: &[(Threshold, f64)],
) -> Result<Vec<u8>, Failure> {
    let name = record.name();
    if record.kind() != sdr::FULL || !record.has_thresholds() {
        return Err(format!("the sensor {name:?} has no thresholds; see sensor list").into());
    }
    if let [(threshold, value)] = *wanted {
        let limits = cx.ipmi().await?.thresholds(record).await?;
        let limits = limits.ok_or(format!("the thresholds of {name:?} cannot be read"))?;
        for (other, raw) in Threshold::ALL.into_iter().zip(limits) {
            let Some(bound) = raw.and_then(|raw| record.convert(raw)) else { continue };
            let is_below = (threshold as usize) < other as usize;
            let is_in_order = if is_below { value < bound } else { value > bound };
            if limits[threshold as usize].is_some() && threshold.bounds(other) && !is_in_order {
                let [own, other] = [threshold, other].map(|level| LEVELS[level as usize]);
                let side = if is_below { "below" } else { "above" };
                return Err(format!(
                    "{own} of {name:?} must stay {side} {other}, which is {bound:.3}; change that first"
                )
                .into());
            }
        }
    }
    let raw = |(_, value): &(Threshold, f64)| {
        let off_scale = || format!("{value} is off the scale of {name:?}; see sdr get").into();
        record.nearest_raw(*value).ok_or_else(off_scale)
    };
    wanted.iter().map(raw).collect()
}
