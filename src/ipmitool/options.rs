//! ipmitool's flags. As with getopt, they may be joined, and may follow the command.

use std::{env, ffi::OsString, path::PathBuf, time::Duration};

use jiff::tz::TimeZone;

use super::{
    process_list::Hidden,
    words::{number, pick},
};
use crate::{
    bmc::{
        IPMI_PORT, PATIENCE,
        ipmi::{Addressing, is_selector},
        rmcp::{AuthType, Hop, Login, Suite},
    },
    model::{IpmiInterface, Privilege},
};

const TAKE_A_VALUE: &str = "IHpdUPfCLkyANRleobtBTmS";
const LONG_WITH_A_VALUE: [&str; 3] = ["--busy-wait", "--uefi-disk-selector", "--machine"];
/// Those of every command that calls the server.
const SERVER_FLAGS: [&str; 7] = [
    "--data-path",
    "--state-path",
    "--context",
    "--endpoint",
    "--ca-file",
    "--cert-file",
    "--key-file",
];
/// What a machine's file settles.
const LOGIN_FLAGS: &str = "-I -H -p -d -U -P -E -f -a -C -L -k -K -y -A -N -R --ignore-checksums";

pub enum Target {
    Local(PathBuf),
    Remote {
        host: String,
        port: u16,
    },
    /// A declared machine, through the server.
    Machine(String),
}

pub enum Password {
    Given(Vec<u8>),
    File(PathBuf),
    Ask,
}

pub struct Options {
    pub target: Target,
    pub server_flags: Vec<String>,
    pub login: Login,
    pub password: Password,
    pub patience: Duration,
    pub uefi_disk_selector: Option<u8>,
    pub addressing: Addressing,
    pub target_channel: u8,
    /// A file from `sdr dump`.
    pub records_file: Option<String>,
    pub lun: u8,
    pub escape: u8,
    pub zone: TimeZone,
    pub csv: bool,
    pub json: bool,
    pub verbose: bool,
    pub version: bool,
    pub words: Vec<String>,
    pub hidden: Vec<Hidden>,
}

impl Options {
    pub fn parse(args: Vec<OsString>) -> Result<Self, String> {
        let args: Result<Vec<_>, _> = args.into_iter().map(OsString::into_string).collect();
        let Split { flags, words, hidden } =
            split(args.map_err(|_| "an argument is not UTF-8 text")?)?;
        let last =
            |name: &str| flags.iter().rfind(|flag| flag.0 == name).map(|flag| flag.1.as_str());
        let channel = |flag| {
            let channel = last(flag).map_or(Ok(0), |text| number(text, flag))?;
            if channel < 16 { Ok(channel) } else { Err(format!("{flag} needs a channel up to 15")) }
        };
        // The address 0 stands for none.
        let address = |flag| {
            let address = last(flag).map(|text| number::<u8>(text, flag)).transpose();
            address.map(|address| address.filter(|address| *address != 0))
        };
        let (target_channel, transit_channel) = (channel("-b")?, channel("-B")?);
        let addressing = Addressing {
            own: address("-m")?,
            transit: address("-T")?.map(|address| Hop { channel: transit_channel, address }),
            target: address("-t")?.map(|address| Hop { channel: target_channel, address }),
        };
        if addressing.transit.is_some() && addressing.target.is_none() {
            return Err("-T only passes commands on; name their target with -t".into());
        }
        let mut options = Self {
            target: Target::Local(
                format!("/dev/ipmi{}", last("-d").map_or(Ok(0u8), |it| number(it, "-d"))?).into(),
            ),
            server_flags: Vec::new(),
            login: Login::default(),
            password: Password::Ask,
            patience: PATIENCE,
            uefi_disk_selector: None,
            addressing,
            target_channel,
            records_file: last("-S").map(String::from),
            lun: 0,
            escape: b'~',
            zone: TimeZone::system(),
            csv: false,
            json: false,
            verbose: false,
            version: false,
            words,
            hidden,
        };
        let machine = last("--machine");
        for (flag, value) in &flags {
            if machine.is_some() && LOGIN_FLAGS.split(' ').any(|it| it == flag) {
                return Err(format!(
                    "with --machine, the server has the address and the login; drop {flag}"
                ));
            }
            options.set(flag, value)?;
        }
        if let Some(name) = machine {
            return Ok(Self { target: Target::Machine(name.into()), ..options });
        }
        // The command would otherwise go to this machine's own BMC.
        if !options.server_flags.is_empty() {
            return Err("a server is named, but no machine; give --machine NAME".into());
        }
        let interface = last("-I")
            .map(|name| pick(name, &["lanplus", "lan", "open"], "the interface"))
            .transpose()?;
        match (interface, last("-H")) {
            (Some("open") | None, None) => {}
            // Acting on this machine when another was named could power off the wrong one.
            (Some("open"), Some(_)) => {
                return Err("-I open is this machine's own BMC; drop it, or drop -H".into());
            }
            (_, None | Some("")) => return Err("no BMC is named; give -H HOST".into()),
            (_, Some(host)) => {
                let port = last("-p").map_or(Ok(IPMI_PORT), |it| number(it, "-p"))?;
                options.target =
                    Target::Remote { host: host.trim_matches(['[', ']']).into(), port };
            }
        }
        // Scripts often carry this one, though it changes only how IPMI 1.5 logs in.
        if last("-o").is_some_and(|vendor| vendor != "supermicro" || interface == Some("lan")) {
            return Err("-o is supported only as -o supermicro with lanplus; drop it".into());
        }
        if interface == Some("lan") {
            options.login.interface = IpmiInterface::Lan;
        }
        Ok(options)
    }

    fn set(&mut self, flag: &str, value: &str) -> Result<(), String> {
        let login = &mut self.login;
        match flag {
            "-I" | "-H" | "-p" | "-d" | "-o" | "-b" | "-t" | "-B" | "-T" | "-m" | "-S" => {}
            "--machine" => {}
            _ if SERVER_FLAGS.contains(&flag) => self.server_flags.push(format!("{flag}={value}")),
            "-U" => login.username = value.into(),
            "-P" => self.password = Password::Given(value.into()),
            "-E" => self.password = Password::Given(variable(flag, "PASSWORD")?),
            "-f" => self.password = Password::File(value.into()),
            "-a" => self.password = Password::Ask,
            "-C" => login.suites = vec![Suite::from_id(number(value, flag)?)?],
            "-L" => {
                let names = ["callback", "user", "operator", "administrator", "oem"];
                // A plus asks ipmitool for a lookup by privilege too, which finds the same user.
                login.privilege =
                    match pick(value.trim_end_matches('+'), &names, "the privilege level")? {
                        "callback" => Privilege::Callback,
                        "user" => Privilege::User,
                        "operator" => Privilege::Operator,
                        "administrator" => Privilege::Administrator,
                        _ => Privilege::Oem,
                    };
            }
            "-k" => login.kg = value.into(),
            "-K" => login.kg = variable(flag, "KGKEY")?,
            "-y" => login.kg = Login::parse_kg(value).map_err(|cause| cause.to_string())?,
            "-A" => {
                login.auth_type = Some(
                    match pick(value, &["md5", "password", "none"], "the authentication type")? {
                        "md5" => AuthType::Md5,
                        "password" => AuthType::Password,
                        _ => AuthType::None,
                    },
                );
            }
            // As in ipmitool, 0 asks for the default.
            "-N" if value.parse() == Ok(0.0) => login.timeout = Login::default().timeout,
            "-R" if number(value, flag) == Ok(0u8) => login.tries = Login::default().tries,
            "-N" => {
                let seconds = value.parse().ok().filter(|it| (0.001..=3600.0).contains(it));
                login.timeout = Duration::from_secs_f64(
                    seconds.ok_or("-N needs a number of seconds, up to 3600")?,
                );
            }
            "-R" => login.tries = number::<u32>(value, flag)?.min(255) as u8,
            "-l" => {
                self.lun = number(value, flag)
                    .ok()
                    .filter(|lun| *lun < 4)
                    .ok_or("-l needs 0, 1, 2 or 3")?
            }
            "-e" => {
                [self.escape] = value.as_bytes().try_into().map_err(|_| "-e needs one character")?
            }
            "--json" | "--ignore-checksums" if !value.is_empty() => {
                return Err(format!("{flag} takes no value; give it alone, or leave it out"));
            }
            "-c" => self.csv = true,
            "-v" => self.verbose = true,
            "-Z" => self.zone = TimeZone::UTC,
            "-V" | "--version" => self.version = true,
            "-h" | "--help" => self.words = vec!["help".into()],
            "--json" => self.json = true,
            "--ignore-checksums" => login.ignore_checksums = true,
            "--busy-wait" => {
                self.patience = Duration::from_secs(number::<u32>(value, flag)?.into())
            }
            "--uefi-disk-selector" => {
                let selector = number(value, flag).ok().filter(|it| is_selector(*it));
                self.uefi_disk_selector = Some(
                    selector.ok_or("--uefi-disk-selector needs a selector such as 0x08 or 0x24")?,
                );
            }
            _ => return Err(format!("the flag {flag} is not supported; see rackboot ipmi --help")),
        }
        Ok(())
    }

    /// The BMC, as errors name it.
    pub fn address(&self) -> String {
        match &self.target {
            Target::Machine(name) => format!("of {name}"),
            Target::Local(path) => path.display().to_string(),
            Target::Remote { host, port } if host.contains(':') => format!("[{host}]:{port}"),
            Target::Remote { host, port } => format!("{host}:{port}"),
        }
    }
}

#[derive(Default)]
struct Split {
    flags: Vec<(String, String)>,
    words: Vec<String>,
    hidden: Vec<Hidden>,
}

/// Separates flags, each with its value if it takes one, from the command's words.
fn split(args: Vec<String>) -> Result<Split, String> {
    let (Split { mut flags, mut words, mut hidden }, mut args) =
        (Split::default(), args.into_iter());
    while let Some(arg) = args.next() {
        if arg == "--" {
            words.extend(args.by_ref());
        } else if let Some((flag, value)) = arg.split_once('=').filter(|_| arg.starts_with("--")) {
            flags.push((flag.into(), value.into()));
        } else if LONG_WITH_A_VALUE.iter().chain(&SERVER_FLAGS).any(|flag| *flag == arg) {
            flags.push((arg.clone(), value_of(&arg, &mut args)?));
        } else if arg.starts_with("--") {
            flags.push((arg, String::new()));
        } else if let Some(letters) = arg.strip_prefix('-').filter(|it| !it.is_empty()) {
            let mut letters = letters.chars();
            while let Some(letter) = letters.next() {
                let flag = format!("-{letter}");
                let value = match TAKE_A_VALUE.contains(letter) {
                    true if letters.as_str().is_empty() => value_of(&flag, &mut args)?,
                    true => letters.by_ref().collect(),
                    false => String::new(),
                };
                if "Pky".contains(letter) {
                    hidden.push(Hidden { followed_by: args.len(), length: value.len() });
                }
                flags.push((flag, value));
            }
        } else {
            words.push(arg);
        }
    }
    Ok(Split { flags, words, hidden })
}

fn value_of(flag: &str, args: &mut impl Iterator<Item = String>) -> Result<String, String> {
    args.next().ok_or(format!("{flag} needs a value"))
}

fn variable(flag: &str, name: &str) -> Result<Vec<u8>, String> {
    let value =
        env::var_os(format!("IPMITOOL_{name}")).or_else(|| env::var_os(format!("IPMI_{name}")));
    value
        .map(OsString::into_encoded_bytes)
        .ok_or(format!("{flag} reads IPMI_{name}, which is not set"))
}
