//! Adding MACs to a machine's file, and leaving the rest of it as the operator wrote it.

use std::fs;

use serde_json::{Value, json};

use super::{Catalog, Home, Key, Kind, Parsed, errors::refusal, parse};
use crate::{
    boot::Refusal,
    document::Format,
    model::{MacAddr, Machine, text},
};

fn with_macs(bytes: &[u8], format: Format, macs: &[MacAddr]) -> Option<String> {
    let text = text::decode(bytes).ok()?;
    if let Ok(Value::Object(mut keys)) = serde_json::from_str(&text) {
        keys.insert("macs".into(), json!(macs));
        return serde_json::to_string_pretty(&keys).ok();
    }
    let kept = text.lines().filter(|line| !line.starts_with("macs:"));
    let kept: String = kept.flat_map(|line| [line, "\n"]).collect();
    (format == Format::Yaml).then(|| format!("{kept}macs: {}\n", json!(macs)))
}

impl Catalog {
    /// For a machine that has none. It blocks.
    pub fn add_macs(&self, name: &str, macs: &[MacAddr]) -> Result<(), Refusal> {
        let key = Key::new(Kind::Machine, name).map_err(Refusal::invalid)?;
        let _exclusive = self.machine_puts.lock();
        let (path, bytes) = self.source(&key)?;
        let by_hand = |why: &str| {
            Refusal::broken(format!("{path} {why}; put `macs: {}` in that file", json!(macs)))
        };
        match &self.home {
            Home::Directory(disk) => {
                let found = fs::symlink_metadata(disk.root.join(&path))
                    .map_err(|error| refusal(&path, &error))?;
                if found.is_symlink() || found.permissions().readonly() {
                    return Err(by_hand("is read-only, or a link"));
                }
            }
            Home::Database(shared) if shared.is_synced(&key)? => {
                return Err(by_hand("belongs to `rackboot database sync`"));
            }
            _ => {}
        }
        let read = |bytes: &[u8]| match parse(&key, &path, bytes) {
            Ok((Parsed::Machine(machine), _)) => Some(machine),
            _ => None,
        };
        let before = read(&bytes).filter(|machine| machine.macs.is_empty());
        let wanted = Machine { macs: macs.into(), ..before.ok_or_else(|| by_hand("has changed"))? };
        let edited = with_macs(&bytes, Format::of(&path).unwrap_or(Format::Json), macs)
            .filter(|edited| read(edited.as_bytes()).as_ref() == Some(&wanted))
            .ok_or_else(|| by_hand("is written in a way that cannot be added to"))?;
        self.store(&key, path.clone(), edited.as_bytes())
            .map_err(|cause| by_hand(&format!("cannot be written ({cause})")))
    }
}
