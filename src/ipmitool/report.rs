//! What a command prints, as ipmitool's text and as JSON.

use std::io::{self, Write};

use jiff::{Timestamp, tz::TimeZone};
use serde_json::{Map, Value};

use crate::bmc::{Cause, ipmi::passwords::TooLong};

pub const ENABLED: [&str; 2] = ["enabled", "disabled"];
pub const YES: [&str; 2] = ["yes", "no"];

pub type Outcome = Result<Report, Failure>;

pub enum Failure {
    Usage(String),
    Bmc(Cause),
    Login(Cause),
    /// The server could not be reached, or could not log in.
    Server(String),
    Help,
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self::Usage(message)
    }
}

impl From<&str> for Failure {
    fn from(message: &str) -> Self {
        Self::Usage(message.into())
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::Server(crate::client::describe(&error))
    }
}

impl From<TooLong> for Failure {
    fn from(error: TooLong) -> Self {
        Self::Usage(error.to_string())
    }
}

impl From<Cause> for Failure {
    fn from(cause: Cause) -> Self {
        Self::Bmc(cause)
    }
}

pub struct Report {
    pub text: String,
    pub json: Option<Value>,
    /// Set when there is output to print, and yet the exit status is 1.
    pub failed: bool,
}

impl Report {
    pub fn new(text: impl Into<String>, json: impl Into<Value>) -> Self {
        Self { text: text.into(), json: Some(json.into()), failed: false }
    }

    /// Text that has no JSON form.
    pub fn plain(text: &str) -> Self {
        Self { text: text.into(), json: None, failed: false }
    }

    pub fn list(items: impl IntoIterator<Item = Self>) -> Self {
        let (text, json): (String, Vec<_>) = items.into_iter().map(|it| (it.text, it.json)).unzip();
        Self::new(text, json)
    }
}

/// A reader that has left is no failure.
pub fn print(text: &str) -> Result<(), String> {
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("cannot write: {error}"))
        }
        _ => Ok(()),
    }
}

/// Lines of `Label : value`. In JSON the labels become keys, in snake case.
pub struct Sheet {
    width: usize,
    /// Whether each colon follows its label at once.
    aligns_values: bool,
    text: String,
    json: Map<String, Value>,
}

impl Sheet {
    /// `width` is the column of the colon.
    pub fn new(width: usize) -> Self {
        Self { width, aligns_values: false, text: String::new(), json: Map::new() }
    }

    /// Lines of `Label: value`, where `width` is the column of the value.
    pub fn aligned(width: usize) -> Self {
        Self { aligns_values: true, ..Self::new(width) }
    }

    /// A number, whose unit is only in the text.
    pub fn amount(&mut self, label: &str, value: impl Into<u64>, unit: &str) {
        let value = value.into();
        self.add_as(label, &format!("{value} {unit}"), value);
    }

    pub fn nest(&mut self, label: &str, part: Report) {
        self.text += &part.text;
        self.key(label, part.json);
    }

    pub fn add(&mut self, label: &str, value: impl Into<Value>) {
        let value = value.into();
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        self.add_as(label, &text, value);
    }

    /// A flag that ipmitool words in its own way.
    pub fn flag(&mut self, label: &str, set: bool, [yes, no]: [&str; 2]) {
        self.add_as(label, if set { yes } else { no }, set);
    }

    pub fn add_as(&mut self, label: &str, text: &str, value: impl Into<Value>) {
        self.row(label, text);
        self.key(label, value);
    }

    /// Adds to the text alone.
    pub fn row(&mut self, label: &str, text: &str) {
        self.line(&match self.aligns_values {
            true => format!("{:1$}{text}", format!("{label}:"), self.width),
            false => format!("{label:0$}: {text}", self.width),
        });
    }

    pub fn line(&mut self, text: &str) {
        self.text.extend([text, "\n"]);
    }

    /// Adds to the JSON alone.
    pub fn key(&mut self, label: &str, value: impl Into<Value>) {
        let words: Vec<_> =
            label.split(|c: char| !c.is_alphanumeric()).filter(|it| !it.is_empty()).collect();
        self.json.insert(words.join("_").to_lowercase(), value.into());
    }

    /// With the values alone, on one line.
    pub fn finish_as_csv(self) -> Report {
        let values = self.text.lines().filter_map(|line| Some(line.split_once(": ")?.1));
        Report::new(Vec::from_iter(values).join(",") + "\n", self.json)
    }

    pub fn finish(self) -> Report {
        Report::new(self.text, self.json)
    }
}

/// The names whose bits are set, from bit 0 up. An empty name is a bit that means nothing.
pub fn set_bits<'a>(bits: impl Into<u16>, names: &[&'a str]) -> Vec<&'a str> {
    let bits = bits.into();
    let named =
        names.iter().zip(0..16).filter(|(name, bit)| bits >> bit & 1 == 1 && !name.is_empty());
    named.map(|(name, _)| *name).collect()
}

/// Seconds since 1970, or below `Time::SET` since the BMC started.
#[derive(Clone, Copy)]
pub struct Time(pub u32);

impl Time {
    pub const SET: u32 = 0x2000_0000;

    pub fn format(self, pattern: &str, zone: &TimeZone) -> String {
        match Timestamp::from_second(self.0.into()) {
            Ok(time) if self.0 != u32::MAX => {
                time.to_zoned_datetime(zone.clone()).strftime(pattern).to_string()
            }
            _ => "Unspecified".into(),
        }
    }

    pub fn numeric(self, zone: &TimeZone) -> String {
        match self.0 {
            0..86_400 => self.format("S+ %H:%M:%S", &TimeZone::UTC),
            86_400..Self::SET => self.format("S+ %y/%j %H:%M:%S", &TimeZone::UTC),
            _ => self.format("%m/%d/%y %H:%M:%S %Z", zone),
        }
    }

    /// RFC 3339, or null when the BMC's clock was not set.
    pub fn json(self) -> Value {
        let known = (Self::SET..u32::MAX).contains(&self.0);
        known.then(|| self.format("%Y-%m-%dT%H:%M:%SZ", &TimeZone::UTC)).into()
    }
}

/// A number with `places` decimals, or none if it is whole.
pub fn figure(value: f64, places: usize) -> String {
    format!("{value:.*}", if value.fract() == 0.0 { 0 } else { places })
}
