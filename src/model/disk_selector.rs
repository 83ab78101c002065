//! Naming a disk by what it is.

use std::{fmt, str::FromStr};

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, MapAccess, Visitor, value::MapAccessDeserializer},
};

use super::{named_agent::TEXT_OR_MAP, physical_disk::PhysicalDisk};

const KEYS: &str = "serial, wwn, model, path, rotational, min_size, max_size or pick";
const UNITS: [(&str, f64); 7] = [
    ("", 1.0),
    ("mb", 1e6),
    ("gb", 1e9),
    ("tb", 1e12),
    ("mib", (1u64 << 20) as f64),
    ("gib", (1u64 << 30) as f64),
    ("tib", (1u64 << 40) as f64),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Pick {
    Smallest,
    Largest,
}

/// A size, with the words that it was given in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Size {
    bytes: u64,
    text: String,
}

impl From<Size> for String {
    fn from(size: Size) -> Self {
        size.text
    }
}

impl TryFrom<String> for Size {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let unit = unit.trim().to_lowercase();
        let factor = UNITS.iter().find(|(name, _)| {
            // Disks are sold in decimal units, so that is what a lone G or T means.
            *name == unit || name.strip_suffix('b') == Some(&unit)
        });
        let bytes = number.trim().parse::<f64>().ok().zip(factor).map(|(n, unit)| n * unit.1);
        // Less than a megabyte is a number whose unit was left out.
        match bytes.filter(|bytes| (1e6..1e18).contains(bytes)) {
            Some(bytes) => Ok(Self { bytes: bytes as u64, text }),
            None => Err(format!("{text:?} is not a disk's size; write it as in 480GB or 1.5TiB")),
        }
    }
}

/// Every key that is set must hold. One that sets only `path` is written as that alone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(remote = "Self", default, deny_unknown_fields)]
pub struct DiskSelector {
    #[serde(skip_serializing_if = "Option::is_none")]
    serial: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    wwn: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    path: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rotational: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    min_size: Option<Size>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_size: Option<Size>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pick: Option<Pick>,
}

/// Tools write one WWN as `0x5000c5`, `naa.5000c5` and `50:00:C5`.
fn plain_wwn(text: &str) -> String {
    let text = text.trim().to_lowercase().replace(':', "");
    let prefixes = ["wwn-", "nvme-", "0x", "naa.", "eui."];
    prefixes.iter().fold(&*text, |text, prefix| text.trim_start_matches(prefix)).into()
}

/// udev writes a model's spaces as underscores.
fn plain_words(text: &str) -> Vec<String> {
    text.split([' ', '_']).filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
}

impl DiskSelector {
    fn of_path(path: &str) -> Self {
        Self { path: Some(path.into()), ..Self::default() }
    }

    /// Its path, if it sets nothing else.
    pub fn lone_path(&self) -> Option<&str> {
        self.path.as_deref().filter(|path| *self == Self::of_path(path))
    }

    /// Whether it goes by a name that the kernel gives anew in each boot.
    pub fn uses_kernel_name(&self) -> bool {
        self.path.as_ref().is_some_and(|path| !path.starts_with("/dev/disk/"))
    }

    /// Whether it names one disk, and does not merely describe some.
    pub fn names_a_disk(&self) -> bool {
        self.serial.is_some() || self.wwn.is_some() || self.path.is_some()
    }

    fn check(self) -> Result<Self, String> {
        let texts = [&self.serial, &self.wwn, &self.model, &self.path];
        if self == Self::default() || texts.into_iter().flatten().any(|text| text.trim().is_empty())
        {
            return Err(format!("the disk selector has a blank; give a value for {KEYS}"));
        }
        let is_device = |path: &String| {
            path.starts_with("/dev/") && !path.contains(|c: char| c.is_whitespace() || c == ',')
        };
        if let Some(path) = self.path.as_ref().filter(|path| !is_device(path)) {
            return Err(format!(
                "{path:?} is not one disk's path; write it as in /dev/disk/by-id/NAME, or select by {KEYS}"
            ));
        }
        match (&self.min_size, &self.max_size) {
            (Some(least), Some(most)) if least.bytes > most.bytes => {
                Err("the disk selector's min_size is above its max_size; swap them".into())
            }
            _ => Ok(self),
        }
    }

    pub fn matches(&self, disk: &PhysicalDisk) -> bool {
        let Self { serial, wwn, model, path, rotational, min_size, max_size, .. } = self;
        (disk.is_fixed() || self.names_a_disk())
            && serial.iter().all(|serial| serial.trim().eq_ignore_ascii_case(&disk.serial))
            && wwn.iter().all(|wwn| !disk.wwn.is_empty() && plain_wwn(wwn) == plain_wwn(&disk.wwn))
            && model.iter().all(|model| plain_words(model) == plain_words(&disk.model))
            && path.iter().all(|path| *path == disk.device() || disk.paths.contains(path))
            && rotational.is_none_or(|rotational| rotational == disk.rotational)
            && min_size.iter().all(|least| disk.size_bytes >= least.bytes)
            && max_size.iter().all(|most| disk.size_bytes <= most.bytes)
    }

    /// The one disk that `selector` means; with none, the only fixed one. The error lists the disks.
    pub fn choose<'a>(
        selector: Option<&Self>,
        disks: &'a [PhysicalDisk],
    ) -> Result<&'a PhysicalDisk, String> {
        let any = Self::default();
        let wanted = selector.unwrap_or(&any);
        let mut found = Vec::from_iter(disks.iter().filter(|disk| wanted.matches(disk)));
        let sizes = found.iter().map(|disk| disk.size_bytes);
        let size = match wanted.pick {
            Some(Pick::Smallest) => sizes.min(),
            Some(Pick::Largest) => sizes.max(),
            None => None,
        };
        found.retain(|disk| size.is_none_or(|size| size == disk.size_bytes));
        let fault = match (&found[..], selector) {
            ([disk], _) => return Ok(disk),
            ([], None) => "it has no fixed disk".into(),
            (several, None) => format!("it has {} fixed disks and no disk selector", several.len()),
            ([], Some(selector)) => format!("no disk matches {selector}"),
            (several, Some(selector)) => format!("{} disks match {selector}", several.len()),
        };
        Err(format!("{fault}. It has {}", PhysicalDisk::list(disks)))
    }
}

/// As in a sheet or a flag: a path, or `KEY=VALUE,KEY=VALUE`.
impl FromStr for DiskSelector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().trim_start_matches('{').trim_end_matches('}').trim();
        if text.starts_with('/') || !text.contains(['=', ':']) {
            return Self::of_path(text).check();
        }
        let mut fields = serde_json::Map::new();
        for pair in text.split([',', ';']) {
            let (key, value) = pair.split_once(['=', ':']).unwrap_or((pair, ""));
            let (key, value) = (key.trim().to_lowercase().replace(['-', ' '], "_"), value.trim());
            let value = match (key.as_str(), value.to_lowercase().as_str()) {
                ("rotational", "true" | "yes") => true.into(),
                ("rotational", "false" | "no") => false.into(),
                ("pick", word) => word.into(),
                _ => value.into(),
            };
            if fields.insert(key.clone(), value).is_some() {
                return Err(format!("the disk selector has {key} twice; remove one"));
            }
        }
        serde_json::from_value(fields.into()).map_err(|error| error.to_string())
    }
}

impl fmt::Display for DiskSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let serde_json::Value::Object(fields) = serde_json::json!(self) else {
            return f.write_str(self.lone_path().unwrap_or_default());
        };
        let pair = |(key, value): (&String, &serde_json::Value)| match value.as_str() {
            Some(text) => format!("{key}={text}"),
            None => format!("{key}={value}"),
        };
        f.write_str(&Vec::from_iter(fields.iter().map(pair)).join(","))
    }
}

impl Serialize for DiskSelector {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.lone_path() {
            Some(path) => serializer.serialize_str(path),
            None => Self::serialize(self, serializer),
        }
    }
}

impl<'de> Deserialize<'de> for DiskSelector {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_newtype_struct(TEXT_OR_MAP, PathOrMap)
    }
}

struct PathOrMap;

impl<'de> Visitor<'de> for PathOrMap {
    type Value = DiskSelector;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a path, or a map of {KEYS}")
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, inner: D) -> Result<Self::Value, D::Error> {
        inner.deserialize_any(self)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        let selector = DiskSelector::deserialize(MapAccessDeserializer::new(map))?;
        selector.check().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Bus;

    fn disks() -> Vec<PhysicalDisk> {
        let disk = |name: &str, gigabytes: u64, bus, rotational| PhysicalDisk {
            name: name.into(),
            serial: format!("S-{name}"),
            size_bytes: gigabytes * 1_000_000_000,
            bus,
            rotational,
            ..PhysicalDisk::default()
        };
        let mut all = vec![
            disk("nvme0n1", 480, Bus::Nvme, false),
            disk("sda", 8000, Bus::Sata, true),
            disk("sdb", 8000, Bus::Sata, true),
            disk("sdc", 16, Bus::Usb, false),
            disk("sdd", 9000, Bus::FibreChannel, true),
            disk("sde", 9500, Bus::Network, true),
        ];
        (all[0].model, all[2].wwn) = ("Fast  Disk 480".into(), "0x5000c5ab".into());
        all[1].paths = vec!["/dev/disk/by-path/pci-0000:00:17.0-ata-1".into()];
        all
    }

    fn choose(text: &str) -> Result<String, String> {
        let selector: DiskSelector = text.parse()?;
        assert_eq!(selector.to_string().parse(), Ok(selector.clone()));
        DiskSelector::choose(Some(&selector), &disks()).map(|disk| disk.name.clone())
    }

    #[test]
    fn each_key_finds_its_disk_however_it_is_spelt() {
        for (text, name) in [
            ("serial=s-SDB", "sdb"),
            ("{Serial: S-sdb}", "sdb"),
            ("wwn=naa.5000C5AB", "sdb"),
            ("wwn=50:00:c5:ab", "sdb"),
            ("model=fast_disk_480", "nvme0n1"),
            ("/dev/sda", "sda"),
            ("/dev/disk/by-path/pci-0000:00:17.0-ata-1", "sda"),
            ("rotational=No", "nvme0n1"),
            ("min-size=400G; max size=0.5 TiB", "nvme0n1"),
            ("pick=Smallest", "nvme0n1"),
            ("serial=S-sdc", "sdc"),
            ("path=/dev/sdd", "sdd"),
        ] {
            assert_eq!(choose(text).as_deref(), Ok(name), "{text}");
        }
    }

    #[test]
    fn nothing_is_guessed() {
        for (text, words) in [
            ("rotational=true", "2 disks match rotational=true. It has nvme0n1 (480 GB"),
            ("pick=largest", "2 disks match"),
            ("min_size=8.5TB", "no disk matches"),
            ("max_size=20GB", "sdc (16 GB, serial=S-sdc, usb, not fixed)"),
            ("serial=S-sda,rotational=false", "no disk matches"),
            ("model=Fast", "no disk matches"),
            ("min_size=500", "write it as in 480GB"),
            ("min_size=2TB,max_size=1TB", "swap them"),
            ("sdb", "not one disk's path"),
            ("/dev/sda /dev/sdb", "not one disk's path"),
            ("serial=", "has a blank"),
            ("serial=a,serial=b", "twice"),
            ("size=1TB", "unknown field"),
        ] {
            let fault = choose(text).unwrap_err();
            assert!(fault.contains(words), "{text}: {fault}");
        }
    }

    #[test]
    fn with_no_selector_there_must_be_one_fixed_disk() {
        let all = disks();
        assert!(DiskSelector::choose(None, &all).unwrap_err().starts_with("it has 3 fixed disks"));
        assert_eq!(DiskSelector::choose(None, &all[2..]).unwrap().name, "sdb");
        assert!(DiskSelector::choose(None, &all[3..]).unwrap_err().starts_with("it has no fixed"));
    }
}
