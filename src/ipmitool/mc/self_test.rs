//! `mc selftest` and `chassis selftest`, which word one result in two ways.

use serde_json::{Value, json};

use crate::{
    bmc::ipmi::mc::SelfTest,
    ipmitool::{Context, Outcome, Report, Words, report::set_bits},
};

const PARTS: [&str; 8] = [
    "firmware corrupted",
    "boot block corrupted",
    "FRU Internal Use Area corrupted",
    "SDR Repository empty",
    "IPMB not responding",
    "cannot access BMC FRU",
    "cannot access SDR Repository",
    "cannot access SEL Device",
];

pub async fn of_chassis(cx: &mut Context, words: Words<'_>) -> Outcome {
    words.end()?;
    let result = cx.ipmi().await?.self_test().await?;
    let text = match result {
        SelfTest::Passed => "passed".into(),
        SelfTest::NotImplemented => "not implemented".into(),
        SelfTest::Faulty(bits) => {
            let lines =
                set_bits(bits, &PARTS).into_iter().map(|part| format!("\n{:23}[{part}]", ""));
            format!("device error{}", lines.collect::<String>())
        }
        SelfTest::Fatal(code) => format!("Fatal hardware error: {code:02x}h"),
        SelfTest::Other(kind, code) => format!("Device-specific failure {kind:02x}h:{code:02x}h"),
    };
    Ok(Report::new(format!("Self Test Results    : {text}\n"), json(result)))
}

pub async fn of_controller(cx: &mut Context, words: Words<'_>) -> Outcome {
    words.end()?;
    let result = cx.ipmi().await?.self_test().await?;
    let parts = [
        "controller operational firmware corrupted\n",
        "Controller update boot block corrupted\n",
        "Internal Use Area corrupted\n",
        "SDR repository empty\n",
        "IPMB signal lines do not respond\n",
        "FRU device not accessible\n",
        " -> SDR repository not accessible\n",
        " -> SEL device not accessible\n",
    ];
    let (text, failed) = match result {
        SelfTest::Passed => (": passed\n".into(), false),
        SelfTest::NotImplemented => (": not implemented\n".into(), true),
        SelfTest::Faulty(bits) => {
            let lines: String = set_bits(bits, &parts).into_iter().rev().collect();
            (format!(": device corrupted\n{lines}"), true)
        }
        SelfTest::Fatal(code) => (format!("     : fatal error\nFailure code : {code:02x}\n"), true),
        SelfTest::Other(0xff, _) => (": N/A".into(), true),
        SelfTest::Other(kind, code) => {
            (format!("     : device specific ({kind:02X}h)\nFailure code : {code:02X}h\n"), false)
        }
    };
    Ok(Report { failed, ..Report::new(format!("Selftest{text}"), json(result)) })
}

fn json(result: SelfTest) -> Value {
    let bits = if let SelfTest::Faulty(bits) = result { bits } else { 0 };
    json!({"passed": result == SelfTest::Passed, "faults": set_bits(bits, &PARTS)})
}
