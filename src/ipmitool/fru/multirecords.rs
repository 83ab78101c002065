//! A power supply's records, which `-v fru print` adds.

use crate::{
    bmc::ipmi::multirecord::{Multirecord, PowerSupply, Rail},
    ipmitool::{
        Report,
        names::{nth, or_unknown},
        report::{Sheet, set_bits},
    },
};

pub fn describe(record: &Multirecord) -> Report {
    let mut sheet = Sheet::new(29);
    let title = match record {
        Multirecord::PowerSupply(_) => "Power Supply",
        Multirecord::Output { .. } => "DC Output",
        Multirecord::Load(_) => "DC Load",
    };
    sheet.line(&format!(" {title} Record"));
    sheet.key("type", title);
    match record {
        Multirecord::PowerSupply(supply) => power_supply(&mut sheet, supply),
        Multirecord::Output { rail, is_on_standby } => {
            sheet.add("  Output Number", rail.number);
            sheet.flag("  Standby power", *is_on_standby, ["Yes", "No"]);
            levels(&mut sheet, rail, ["Max negative deviation", "Max positive deviation"], "draw");
        }
        Multirecord::Load(rail) => {
            sheet.add("  Output Number", rail.number);
            levels(&mut sheet, rail, ["Min voltage allowed", "Max voltage allowed"], "load");
        }
    }
    sheet.finish()
}

fn levels(sheet: &mut Sheet, rail: &Rail, [low, high]: [&str; 2], current: &str) {
    for (label, volts) in ["Nominal voltage", low, high].into_iter().zip(rail.volts) {
        sheet.add_as(&format!("  {label}"), &format!("{volts:.2} V"), volts);
    }
    sheet.amount("  Ripple and noise pk-pk", rail.ripple_millivolts, "mV");
    for (end, amperes) in ["Minimum", "Maximum"].into_iter().zip(rail.amperes) {
        sheet.add_as(&format!("  {end} current {current}"), &format!("{amperes:.3} A"), amperes);
    }
}

fn power_supply(sheet: &mut Sheet, supply: &PowerSupply) {
    sheet.amount("  Capacity", supply.watts, "W");
    sheet.amount("  Peak VA", supply.peak_volt_amperes, "VA");
    sheet.amount("  Inrush Current", supply.inrush_amperes, "A");
    sheet.amount("  Inrush Interval", supply.inrush_ms, "ms");
    for (number, [low, high]) in (1..).zip(supply.input_volts) {
        let label = format!("  Input Voltage Range {number}");
        sheet.add_as(&label, &format!("{low}-{high} V"), vec![low, high]);
    }
    let [low, high] = supply.input_hertz;
    sheet.add_as("  Input Frequency Range", &format!("{low}-{high} Hz"), vec![low, high]);
    sheet.amount("  A/C Dropout Tolerance", supply.dropout_ms, "ms");
    let names = ["Predictive fail", "Power factor correction", "Autoswitch voltage", "Hot swap"];
    let (flags, predicts) = (set_bits(supply.flags, &names), supply.flags & 1 != 0);
    let mut text: String = flags.iter().map(|name| format!("'{name}' ")).collect();
    if predicts {
        text += match (supply.least_fan_speed, supply.flags & 0x10 != 0) {
            (0, false) => "'Failure on pin assertion'",
            (0, true) => "'Failure on pin de-assertion'",
            (_, false) => "'One pulse per rotation'",
            (_, true) => "'Two pulses per rotation'",
        };
    }
    sheet.add_as("  Flags", &text, flags);
    sheet.amount("  Peak capacity", supply.peak_watts, "W");
    sheet.amount("  Peak capacity holdup", supply.peak_seconds, "s");
    match supply.combined {
        (_, 0) => sheet.add_as("  Combined capacity", "not specified", ()),
        (codes, watts) => {
            let [first, second] =
                codes.map(|code| or_unknown(nth("12 V|-12 V|5 V|3.3 V", code), code));
            sheet.amount("  Combined capacity", watts, &format!("W ({first} and {second})"));
        }
    }
    if predicts {
        sheet.amount("  Fan lower threshold", supply.least_fan_speed, "RPS");
    }
}
