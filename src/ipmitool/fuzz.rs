//! The commands that read a BMC, from its replies to the text that they print.

use std::time::Duration;

use super::{Context, Options, Words, script::dispatch};
use crate::{
    bmc::{
        Cause,
        ipmi::Ipmi,
        rmcp::{Reply, Request},
    },
    fuzz::{Target, messages, seed},
};

pub const TARGET: Target = Target { name: "ipmi", run, seeds };

const COMMANDS: &[&str] = &[
    "sdr list all",
    "sdr elist all",
    "-v sdr list all",
    "-c sdr",
    "-c -v sdr",
    "sdr type Temperature",
    "sensor",
    "-v sensor",
    "-c sensor",
    "fru",
    "fru print 0",
    "sel list",
    "sel elist",
    "-v sel list",
    "-v sel elist",
    "-c sel elist last 1",
    "sel info",
    "sdr info",
    "mc info",
    "mc guid",
    "chassis status",
    "chassis policy list",
    "chassis bootparam get 5",
    "lan print",
    "user list",
    "channel getaccess 1",
    "dcmi power reading",
    "sol info",
    "-v fru",
    "fru print 2 -v",
    "sel get 1 2",
    "sel delete 1",
    "sel time get",
    "event 3",
    "-t 0x2c -b 6 sdr",
    "sensor thresh 12V lower 1 2 3",
    "sensor thresh 12V ucr 13",
    "chassis poh",
    "chassis restart_cause",
    "chassis selftest",
    "chassis bootmbox get text",
    "chassis bootparam get 7",
    "mc selftest",
    "mc guid ipmi",
    "mc getenables",
    "mc setenables oem0=on",
    "mc getsysinfo os_name",
    "mc watchdog get",
    "lan stats get",
    "lan set 1 vlan id off",
    "channel info 1",
    "channel authcap 1 4",
    "channel getciphers ipmi",
    "session info all",
    "-c session info active",
    "sol set retry-count 3",
    "sol payload status",
    "dcmi discover",
    "dcmi sensors",
    "dcmi get_temp_reading",
    "dcmi thermalpolicy get 0x40 1",
    "dcmi power get_limit",
    "dcmi power set_limit limit 400",
    "dcmi asset_tag",
    "dcmi get_mc_id_string",
    "dcmi get_conf_param",
];
/// In the first control byte: no read is served from the stored record.
const UNRULY: u8 = 0x80;
/// A BMC's lists may be endless.
const REPLIES: usize = 200;

/// The first message picks the command, and holds the BMC's one sensor record or its inventory.
/// The others are completion codes and replies, given in turn.
fn run(input: &[u8]) -> bool {
    let mut messages = messages(input);
    let Some((choice, stored)) = messages.next() else { return false };
    let replies = Vec::from_iter(messages.map(|(code, data)| Reply { code, data: data.into() }));
    let (mut replies, stored) = (replies.into_iter().cycle(), stored.to_vec());
    let mut left = 0..REPLIES;
    let bmc = move |request: Request| {
        left.next().ok_or(Cause::NoAnswer)?;
        let read = read(&stored, &request).filter(|_| choice & UNRULY == 0);
        read.map(|data| Reply { code: 0, data }).or_else(|| replies.next()).ok_or(Cause::NoAnswer)
    };
    let command = COMMANDS[usize::from(choice & !UNRULY) % COMMANDS.len()];
    let options = Options::parse(command.split(' ').map(Into::into).collect()).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(async {
        let (words, mut ipmi) = (options.words.clone(), Ipmi::answered_by(bmc));
        ipmi.patience = Duration::ZERO;
        let mut context = Context { ipmi: Some(ipmi), ..Context::new(options) };
        let Ok(report) = dispatch(&mut context, Words::new(&words), 0).await else { return false };
        let drives_a_terminal = |c: char| c.is_control() && !"\n\t".contains(c);
        assert!(!report.text.contains(drives_a_terminal), "{command}: {:?}", report.text);
        true
    })
}

fn read(stored: &[u8], request: &Request) -> Option<Vec<u8>> {
    let part = |at: usize, count: u8| stored.iter().skip(at).take(count.into()).copied();
    Some(match (request.netfn, request.command, &request.data[..]) {
        (0x0a, 0x10, _) => [&(stored.len() as u16).to_le_bytes()[..], &[0]].concat(),
        (0x0a, 0x11, &[_, low, high, count]) => {
            [count].into_iter().chain(part(u16::from_le_bytes([low, high]).into(), count)).collect()
        }
        (0x0a, 0x23, &[.., at, count]) => {
            [0xff; 2].into_iter().chain(part(at.into(), count)).collect()
        }
        _ => return None,
    })
}

/// Every command with each record, inventory and event of the simulator's BMC that suits it.
fn seeds() -> Vec<Vec<u8>> {
    let script = include_str!("../../tests/data/bmc/bmc.emu").replace("\\\n", "");
    let bytes_of = |verb: &str, skipped| {
        let byte = |word: &str| u8::from_str_radix(word.trim_start_matches("0x"), 16).unwrap();
        let lines = script.lines().filter(|line| line.starts_with(verb));
        Vec::from_iter(
            lines.map(|it| Vec::from_iter(it.split_whitespace().skip(skipped).map(byte))),
        )
    };
    let (records, reading) = (bytes_of("main_sdr_add", 2), [&[0x3f, 0xc0][..], &[1; 18]].concat());
    let mut seeds = Vec::new();
    for (choice, command) in (0..).zip(COMMANDS.iter()) {
        let with = |stored: &Vec<u8>| seed([(choice, stored), (0, &reading)]);
        seeds.push(with(&records[0]));
        if command.contains("fru") {
            seeds.extend(bytes_of("mc_add_fru_data", 5).iter().map(with));
        } else if command.contains("sel") {
            seeds.extend(bytes_of("sel_add", 2).iter().map(|event| {
                seed([(choice, &records[0]), (0, &[&[0xff, 0xff, 1, 0], &event[..]].concat())])
            }));
        } else if command.contains("sdr") || command.contains("sensor") {
            seeds.extend(records[1..].iter().map(with));
        }
    }
    seeds
}
