//! Medians, tables and verdicts.

use std::{fs, process::Command};

use anyhow::{Result, ensure};

use crate::{
    Options,
    process::{Cost, output},
};

const RECEIVE_LIMIT: &str = "/proc/sys/net/core/rmem_max";

pub fn hardware(options: &Options) -> Result<()> {
    let cpus = fs::read_to_string("/proc/cpuinfo")?;
    let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    let disk = output(Command::new("findmnt").args(["-no", "FSTYPE", "-T"]).arg(&options.work))?;
    println!(
        "{}, Linux {}, state on {}, net.core.rmem_max {}; medians of {} rounds",
        model.map_or("An unknown CPU", |it| it.1.trim()),
        fs::read_to_string("/proc/sys/kernel/osrelease")?.trim(),
        disk.trim(),
        fs::read_to_string(RECEIVE_LIMIT).as_deref().map_or("not shown", str::trim),
        options.rounds
    );
    Ok(())
}

pub fn heading(text: &str) {
    println!("\n== {text}");
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    (values[values.len() / 2] + values[(values.len() - 1) / 2]) / 2.0
}

/// Measures each contender once a round, so that a drift of the machine touches all alike.
pub async fn alternate<C, T>(
    options: &Options,
    contenders: &[C],
    mut measure: impl AsyncFnMut(&C) -> Result<T>,
) -> Result<Vec<Vec<T>>> {
    let mut all: Vec<Vec<T>> = contenders.iter().map(|_| Vec::new()).collect();
    for _ in 0..options.rounds {
        for (contender, results) in contenders.iter().zip(&mut all) {
            results.push(measure(contender).await?);
        }
    }
    Ok(all)
}

/// One contender's medians.
#[derive(Clone, Copy)]
pub struct Summary {
    pub rate: f64,
    pub cpu_each: f64,
    pub load_bound: bool,
}

/// Prints one contender's line. `unit` names an operation.
pub fn summarise(name: &str, unit: &str, costs: &[Cost]) -> Summary {
    let rates = || costs.iter().map(Cost::rate);
    let (rate, cpu_each) = (median(rates()), median(costs.iter().map(Cost::cpu_each)));
    let load_bound = costs.iter().filter(|it| it.load_bound).count() * 2 > costs.len();
    println!(
        "{name:<32} {rate:>7.0} {unit}/s ({:.0} to {:.0}), {:.1} µs of CPU each, peak {:.0} MiB{}",
        rates().fold(f64::MAX, f64::min),
        rates().fold(0.0, f64::max),
        cpu_each * 1e6,
        median(costs.iter().map(|it| it.peak_mib)),
        if load_bound { "; the load generator is the limit" } else { "" },
    );
    Summary { rate, cpu_each, load_bound }
}

pub fn verdict(is_met: bool, text: &str) {
    println!("  {} {text}", if is_met { "met:    " } else { "MISSED: " });
}

/// For what is wrong, and not merely slow.
pub fn require(holds: bool, text: &str) -> Result<()> {
    verdict(holds, text);
    ensure!(holds, "it does not hold that {text}");
    Ok(())
}

pub fn at_least(what: &str, figure: f64, target: f64) {
    verdict(figure >= target, &format!("{what}: {figure:.3}, for at least {target}"));
}

pub fn at_most(what: &str, figure: f64, target: f64) {
    verdict(figure <= target, &format!("{what}: {figure:.3}, for at most {target}"));
}

pub fn skipped(what: &str) {
    println!("  SKIPPED: {what}");
}

/// Compares rates, or server CPU where a rate says more about the load generator.
pub fn speed(peer: &str, ours: Summary, theirs: Summary, target: f64) {
    let (by_rate, by_cpu) = (ours.rate / theirs.rate, theirs.cpu_each / ours.cpu_each);
    if ours.load_bound || theirs.load_bound {
        let what = format!("speed against {peer} by server CPU (by rate, {by_rate:.2})");
        at_least(&what, by_cpu, target);
    } else {
        at_least(&format!("speed against {peer} (by server CPU, {by_cpu:.2})"), by_rate, target);
    }
}
