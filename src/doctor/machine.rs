//! `rackboot doctor --machine`: what a provision needs of one BMC, by reads alone.
//!
//! The report is meant for a public bug, so it does not even say whether the password is the factory's.

use std::time::Instant;

use super::Finding;
use crate::{
    bmc::{Bmc, BmcError, Cause, Manner, Survey},
    boot::{MachineRef, Result},
    model::{BmcConfig, BootMode, MacAddr},
    power::Power,
    records::Records,
    snapshot::Severity,
};

pub async fn examine(power: &Power, records: &Records, name: &str) -> Result<Vec<Finding>> {
    let subject = records.known(name).await?;
    let config = power.bmc_of(&subject).map_err(|it| it.reworded(format_args!("{name}: {it}")))?;
    let (version, arch) = (env!("CARGO_PKG_VERSION"), std::env::consts::ARCH);
    let mut findings = vec![
        Finding::ok("rackboot", format!("version {version} on {arch}")),
        Finding::ok("settings", settings(&config)),
    ];
    let began = Instant::now();
    match power.connect(&subject, &config, Manner::InTurn).await {
        Ok(mut bmc) => {
            findings.extend(examine_bmc(&mut bmc, &subject, began).await);
            bmc.close().await;
            let learnt = records.record_of(&records.snapshot(), &subject).ok();
            findings.push(boot_mode(&config, learnt.and_then(|it| it.machine().boot_mode)));
            findings.push(console(power, &subject, &config).await);
        }
        // No other login is tried, since a wrong password could lock the user out.
        Err(error) => findings.push(Finding::error("login", error.cause)),
    }
    Ok(findings)
}

/// The scheme, and the options that are set. Those that name a login or a file are left out.
fn settings(config: &BmcConfig) -> String {
    let scheme = config.address.split_once("://").map_or("ipmi", |(scheme, _)| scheme);
    let all = serde_json::to_value(config).unwrap_or_default();
    let options = all.as_object().into_iter().flatten();
    let shown = options.filter_map(|(key, value)| match key.as_str() {
        "boot_mode" | "interface" | "privilege" | "workarounds" => Some(format!("{key}={value}")),
        _ if value.is_number() || value.is_boolean() => Some(format!("{key}={value}")),
        "kg_file" | "tls_pin" | "tls_ca_file" => Some(format!("{key} is set")),
        _ => None,
    });
    Vec::from_iter([format!("{scheme}://")].into_iter().chain(shown)).join(", ")
}

fn finding(
    check: &'static str,
    outcome: std::result::Result<String, Cause>,
    severity: Severity,
) -> Finding {
    match outcome {
        Ok(message) => Finding::ok(check, message),
        Err(cause) => Finding { severity: Some(severity), ..Finding::ok(check, cause) },
    }
}

async fn examine_bmc(bmc: &mut Bmc, subject: &MachineRef, began: Instant) -> Vec<Finding> {
    let milliseconds = began.elapsed().as_millis();
    let abilities = match bmc.abilities().await {
        Ok(abilities) => abilities,
        Err(error) => return vec![Finding::error("login", error.cause)],
    };
    let mut findings = vec![
        Finding::ok("login", format!("{}, in {milliseconds} ms", abilities.login)),
        finding("firmware", abilities.firmware, Severity::Warning),
        finding("power", abilities.power, Severity::Error),
        finding("boot device", abilities.boot_device, Severity::Error),
    ];
    match bmc.survey().await {
        Ok(survey) => {
            let declared = subject.declared.as_ref().map_or(&[][..], |machine| &machine.macs);
            findings.extend([board(&survey), macs(&survey.macs, declared)]);
        }
        Err(error) => findings.push(Finding::warning("board", error.cause)),
    }
    findings
}

fn board(survey: &Survey) -> Finding {
    let [vendor, model] =
        [&survey.vendor, &survey.model].map(|it| it.as_deref().unwrap_or("not given"));
    Finding::ok("board", format!("the maker is {vendor}, and the model is {model}"))
}

/// A BMC may list only the cards on the board, so a mismatch proves nothing.
fn macs(listed: &[MacAddr], declared: &[MacAddr]) -> Finding {
    const CHECK: &str = "macs";
    match listed.iter().filter(|mac| declared.contains(mac)).count() {
        _ if listed.is_empty() => Finding::ok(CHECK, "the BMC lists none of its host's MACs"),
        0 => Finding::warning(
            CHECK,
            "none of the MACs that the BMC lists is this machine's, so a provision may restart another server; check the BMC's address and the machine's MACs",
        ),
        shared => Finding::ok(
            CHECK,
            format!("this machine has {shared} of the {} that the BMC lists", listed.len()),
        ),
    }
}

fn boot_mode(config: &BmcConfig, learnt: Option<BootMode>) -> Finding {
    const CHECK: &str = "boot mode";
    let name = |mode| if mode == BootMode::Uefi { "UEFI" } else { "BIOS" };
    match (config.boot_mode, learnt) {
        (Some(mode), _) => Finding::ok(CHECK, format!("{}, from boot_mode", name(mode))),
        (_, Some(mode)) => Finding::ok(CHECK, format!("{}, from its last boot", name(mode))),
        _ => Finding::warning(
            CHECK,
            "it is not known yet, so a provision may ask for UEFI; if the machine uses BIOS, set the BMC's boot_mode",
        ),
    }
}

/// A provision does without the console, so a fault here is only a warning.
async fn console(power: &Power, subject: &MachineRef, config: &BmcConfig) -> Finding {
    let read = async {
        let mut ipmi =
            power.connect_ipmi(subject, config).await.map_err(|BmcError { cause, .. }| cause)?;
        let ability = ipmi.console_ability().await;
        ipmi.close().await;
        ability
    };
    match config.record_console {
        Some(false) => Finding::ok("console", "it was not tried, since record_console is false"),
        _ => finding("console", read.await, Severity::Warning),
    }
}
