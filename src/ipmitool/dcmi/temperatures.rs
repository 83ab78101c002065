//! `dcmi sensors`, `get_temp_reading` and `thermalpolicy`.

use serde_json::json;

use crate::{
    bmc::{
        Cause,
        ipmi::{
            dcmi::{Place, Temperature},
            dcmi_settings::ThermalLimit,
        },
    },
    ipmitool::{Context, Outcome, Report, Words, sensors::brief},
};

const PLACES: [(Place, &str, &str); 3] = [
    (Place::Inlet, "Inlet", "Inlet air temperature(40h)"),
    (Place::Processor, "CPU", "CPU temperature sensors(41h)"),
    (Place::Baseboard, "Baseboard", "Baseboard temperature sensors(42h)"),
];

pub async fn sensors(cx: &mut Context, words: Words<'_>) -> Outcome {
    words.end()?;
    let (records, mut places) = (cx.ipmi().await?.sensor_records().await?, Vec::new());
    for (place, name, _) in PLACES {
        let ids = match cx.ipmi().await?.temperature_records(place).await {
            // A board may lack the first two.
            Err(cause @ Cause::Refused { .. }) if name != "Baseboard" => {
                cx.complain(cause);
                continue;
            }
            outcome => outcome?,
        };
        let mut rows = Vec::new();
        for id in &ids {
            let row = match records.iter().find(|record| record.id() == *id && record.is_readable())
            {
                Some(record) => brief(cx, record).await?,
                None => Report::plain("\n"),
            };
            rows.push(Report { text: format!("Record ID {id:#06x}: {}", row.text), ..row });
        }
        let (rows, count, plural) =
            (Report::list(rows), ids.len(), if ids.len() > 1 { "s" } else { "" });
        let text = format!("\n{name}: {count} temperature sensor{plural} found:\n{}", rows.text);
        places.push(Report::new(text, json!({"entity": name, "sensors": rows.json})));
    }
    Ok(Report::list(places))
}

pub async fn readings(cx: &mut Context, words: Words<'_>) -> Outcome {
    words.end()?;
    let mut rows = Vec::new();
    for (place, name, title) in PLACES {
        match cx.ipmi().await?.temperatures(place).await {
            Err(cause @ Cause::Refused { .. }) => cx.complain(cause),
            outcome => rows.extend(outcome?.iter().map(|Temperature { instance, degrees }| {
                let json = json!({"entity": name, "instance": instance, "degrees": degrees});
                Report::new(format!("\n{title}\t\t{instance}\t\t{degrees:+} C"), json)
            })),
        }
    }
    let mut report = Report::list(rows);
    report.text.insert_str(0, "\n\tEntity ID\t\t\tEntity Instance\t   Temp. Readings");
    Ok(report)
}

pub async fn policy(cx: &mut Context, mut words: Words<'_>) -> Outcome {
    let verb = words.keyword(&["get", "set"])?;
    let entity @ [id, instance] = [words.number("an entity")?, words.number("an instance")?];
    if verb == "set" {
        let mut flag = |on, off| words.keyword(&[on, off, "disabled"]).map(|word| word == on);
        let limit = ThermalLimit {
            is_stored: flag("nonvolatile", "volatile")?,
            powers_off: flag("poweroff", "nopoweroff")?,
            logs: flag("sel", "nosel")?,
            degrees: words.number("a temperature")?,
            seconds: words.number("a time in seconds")?,
        };
        words.end()?;
        cx.ipmi().await?.set_thermal_limit(entity, limit).await?;
        let text = format!("\nThermal policy {instance} for {id:X}h entity successfully set.\n\n");
        return Ok(Report::new(text, json!({"entity": entity})));
    }
    words.end()?;
    let ThermalLimit { is_stored, powers_off, logs, degrees, seconds } =
        cx.ipmi().await?.thermal_limit(entity).await?;
    let stored = if is_stored { "set" } else { "notset" };
    let [off, log] = [powers_off, logs].map(|on| if on { "active" } else { "inactive" });
    let lines = [
        format!("Persistence flag is:                      {stored}"),
        "Exception Actions, taken if the Temperature Limit exceeded:".into(),
        format!("    Hard Power Off system and log event:  {off}"),
        format!("    Log event to SEL only:                {log}"),
        format!("Temperature Limit                         {degrees} degrees"),
        format!("Exception Time                            {seconds} seconds"),
    ];
    let json = json!({"nonvolatile": is_stored, "poweroff": powers_off, "sel": logs, "degrees": degrees, "seconds": seconds});
    Ok(Report::new(format!("\n    {}\n\n\n", lines.join("\n    ")), json))
}
