//! An import, and then what operators do each day, with a few machines and with very many.

use std::{
    fmt::Write,
    fs::{self, File},
    path::Path,
    time::Instant,
};

use anyhow::{Result, ensure};

use crate::{
    Options, catalog,
    load::page::Page,
    network::hall_address,
    process::{Process, timed},
    report::{self, median},
    servers::{Server::Rackboot, rackboot_command, rackboot_text_command},
    terraform::Tofu,
};

const SIZES: [u32; 3] = [10, 1000, 100_000];
const LIST: &str = "machine list";
/// Each asks no BMC, and is held to three times a list.
const FOR_ALL: [&str; 5] = [
    "machine lock --all",
    "machine unlock --all",
    "machine cancel --all",
    "machine provision --all --dry-run",
    "machine export",
];
const OTHERS: [&str; 20] = [
    "machine show node7",
    "machine timeline node7",
    "explain node7",
    "render node7",
    "machine set node7 --metadata seat=1",
    "machine label node7 seat=1",
    "machine rename node8 spare",
    "machine delete spare",
    "machine list node7",
    "machine list --selector rack=0",
    "machine list --state locked",
    "machine inventory --format ansible",
    "machine hosts",
    "rollout start --selector rack=0 --until config --dry-run",
    "allocation claim owner --selector rack=0",
    "allocation list",
    "operation list",
    "audit",
    "check",
    "machine label * hall=a",
];

/// Seconds, under what was done.
type Times = Vec<(String, f64)>;

pub async fn run(options: &Options) -> Result<()> {
    report::heading("Milliseconds with 10, 1,000 and 100,000 machines");
    let mut all = Vec::new();
    for size in SIZES {
        all.push(measure(options, size).await?);
    }
    let of = |name: &str| -> Vec<f64> {
        all.iter().flatten().filter(|(what, _)| what == name).map(|(_, time)| *time).collect()
    };
    for (name, _) in &all[0] {
        let cells = of(name).into_iter().map(|time| format!("{:>10.1}", time * 1e3));
        println!("{name:<48}{}", String::from_iter(cells));
    }
    let worst = |name, floor| {
        let ratios = of(name).into_iter().zip(of(floor)).map(|(time, floor)| time / floor);
        ratios.skip(1).fold(0.0, f64::max)
    };
    report::at_most(
        "an import, over the writing of its files",
        worst("machine import", "its files, and a sync"),
        8.0,
    );
    for name in FOR_ALL {
        report::at_most(&format!("{name}, over a list"), worst(name, LIST), 3.0);
    }
    let largest = |name: &str| of(name).last().copied().unwrap_or(f64::NAN);
    report::at_most(
        "the page's board after one edit, over the board in full",
        largest("the page: its board after a machine's edit")
            / largest("the page: its board, in full"),
        0.01,
    );
    let growth = all[0].iter().map(|(name, _)| (largest(name) / of(name)[1], name));
    if let Some((most, name)) = growth.max_by(|one, two| one.0.total_cmp(&two.0)) {
        let what = format!("growth with 100 times the machines, at worst ({name})");
        report::at_most(&what, most, 200.0);
    }
    Ok(())
}

async fn measure(options: &Options, size: u32) -> Result<Times> {
    let (data, sheet) = (catalog::plain(options, "fleet")?, options.work.join("sheet.csv"));
    let mut rows = String::from("name,mac,ip,bmc address,bmc username,bmc password,serial,rack\n");
    for number in 0..size {
        let [ip, bmc] = [number, size + number].map(hall_address);
        let (mac, rack) = (catalog::mac_text(number, ":"), number / 40);
        writeln!(rows, "node{number},{mac},{ip},{bmc},ADMIN,PW{number:08},S{number:09},{rack}")?;
    }
    fs::write(&sheet, rows)?;
    let server = Rackboot.start_with(options, &data, &[("RACKBOOT_POWER_POLL", "0")]).await?;
    let run = async |line: &str| {
        server.settle().await?;
        timed(rackboot_command(options, &Vec::from_iter(line.split(' ')))).await
    };
    run("automation resume").await?;
    let import = format!("machine import {} --label rack", sheet.display());
    let mut times = vec![("machine import".into(), run(&import).await?.0)];
    server.settle().await?;
    times.push(("its files, and a sync".into(), write_again(&data.join("machines"), options)?));

    let export = rackboot_text_command(options, &["machine", "export"]);
    fs::write(&sheet, timed(export).await?.1)?;
    let (seconds, said) = run(&format!("machine import {}", sheet.display())).await?;
    let unchanged =
        serde_json::from_str::<serde_json::Value>(&said)?["unchanged"].as_array().map(Vec::len);
    ensure!(unchanged == Some(size as usize), "an export of {size} does not read back");
    times.push(("an import of its export".into(), seconds));

    let mut lists = Vec::new();
    for _ in 0..options.rounds {
        lists.push(run(LIST).await?.0);
    }
    times.push((LIST.into(), median(lists)));
    for line in FOR_ALL.into_iter().chain(OTHERS) {
        times.push((line.into(), run(line).await?.0));
    }
    let backup = options.work.join(format!("backup-{size}"));
    times.push((
        "backup".into(),
        run(&format!("backup {} --data-path {}", backup.display(), data.display())).await?.0,
    ));
    times.extend(terraform(options).await?);
    times.extend(page(options, &server, &data).await?);
    println!("With {size} machines, the server's peak was {:.0} MiB", server.peak_mib()?);
    Ok(times)
}

/// The floor of an import: the same files, written to the same disk.
fn write_again(machines: &Path, options: &Options) -> Result<f64> {
    let read = |entry: fs::DirEntry| Ok((entry.file_name(), fs::read(entry.path())?));
    let files: Vec<_> = fs::read_dir(machines)?.flatten().map(read).collect::<Result<_>>()?;
    let dir = options.work.join(format!("floor-{}", files.len()));
    fs::create_dir(&dir)?;
    nix::unistd::syncfs(File::open(&dir)?)?;
    let began = Instant::now();
    files.iter().try_for_each(|(name, bytes)| fs::write(dir.join(name), bytes))?;
    nix::unistd::syncfs(File::open(&dir)?)?;
    Ok(began.elapsed().as_secs_f64())
}

async fn terraform(options: &Options) -> Result<Times> {
    if !Tofu::is_there(options) {
        return Ok(Vec::new());
    }
    let tofu = Tofu::new(
        options,
        r#"resource "rackboot_machine" "more" {
             count = 50
             name  = "more${count.index}"
             macs  = [format("02:00:00:00:00:%02x", count.index)]
           }
           resource "rackboot_provision" "more" {
             count   = 50
             machine = rackboot_machine.more[count.index].name
             until   = "power"
           }
        "#,
    )?;
    let mut times = Vec::new();
    for words in [&["apply", "-auto-approve"][..], &["plan"], &["destroy", "-auto-approve"]] {
        times.push((format!("tofu {}, of 50 more", words[0]), timed(tofu.command(words)).await?.0));
    }
    Ok(times)
}

async fn page(options: &Options, server: &Process, data: &Path) -> Result<Times> {
    let (mut page, began) = (Page::open(options).await?, Instant::now());
    page.catch_up().await?;
    let mut times = vec![("the page: its board, in full".into(), began.elapsed().as_secs_f64())];
    let began = Instant::now();
    page.get("machine?name=node7").await?;
    times.push(("the page: one machine".into(), began.elapsed().as_secs_f64()));

    let file = data.join("machines/node7.json");
    let relabelled = fs::read_to_string(&file)?.replace("\"hall\": \"a\"", "\"hall\": \"b\"");
    let own_group =
        format!("{{profile: plain, selector: {{mac: '{}'}}}}", catalog::mac_text(7, ":"));
    for (what, edit) in [
        ("no edit", None),
        ("a machine's edit", Some((&file, relabelled))),
        ("its new group", Some((&data.join("groups/own.yaml"), own_group))),
    ] {
        server.settle().await?;
        edit.iter().try_for_each(|(path, text)| fs::write(path, text))?;
        // As long as the page waits between two calls.
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        let began = Instant::now();
        let sent = page.catch_up().await?;
        times.push((format!("the page: its board after {what}"), began.elapsed().as_secs_f64()));
        ensure!(edit.is_none() || sent > 0, "the page did not hear of {what}");
    }
    Ok(times)
}
