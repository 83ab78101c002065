//! Adding the agent to a config, and leaving the rest of it as it was.

#[cfg(test)]
mod tests;

use std::io::Read;

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use bytes::Bytes;
use flate2::read::GzDecoder;
use serde_json::json;

use super::{
    cloud,
    expansion::MAX_OUTPUT,
    ignition_edit::{at, list, open},
};
use crate::model::AgentConfig;

pub const AGENT_UNIT: &str = "rackboot-agent.service";
const START_PATH: &str = "/etc/rackboot/start-agent";
const UNIT_PATH: &str = "/etc/systemd/system/rackboot-agent.service";
/// Ubuntu's installer runs what is here once the disk is written, and before it is unmounted.
const SUBIQUITY_HOOK: &str = "/etc/subiquity/postinst.d/50-rackboot-agent";
const BOUNDARY: &str = "rackboot-agent-7f3a9c1e5b";

/// The unit that runs `command`.
pub fn agent_unit(command: &str) -> String {
    include_str!("unit.service").replace("@COMMAND@", command)
}

/// All that a machine needs to fetch and run its agent.
pub struct AgentFiles {
    config: String,
    start: String,
}

impl AgentFiles {
    /// `binaries` are pairs of an architecture, as `uname -m` gives it, and a SHA-256.
    pub fn new(config: &AgentConfig, base_url: &str, binaries: &[(&str, String)]) -> Self {
        let cases: String =
            binaries.iter().map(|(arch, hash)| format!("{arch}) hash={hash} ;;\n")).collect();
        let start = include_str!("start.sh").replace("# @CASES@\n", &cases);
        Self { config: format!("{}\n", json!(config)), start: start.replace("@URL@", base_url) }
    }

    fn unit() -> String {
        agent_unit(&format!("/bin/sh {START_PATH}"))
    }

    /// A shell script that installs the agent under the root directory that is its argument.
    pub fn script(&self) -> String {
        include_str!("install.sh")
            .replace("@UNIT@\n", &Self::unit())
            .replace("@START@\n", &self.start)
            .replace("@CONFIG@\n", &self.config)
    }

    /// The error says why this config cannot take it.
    pub fn add_to_ignition(&self, body: &[u8]) -> Result<Bytes, String> {
        let mut config = open(body)?;
        if !at(&config, "ignition.version").as_str().is_some_and(|it| it.starts_with("3.")) {
            return Err("it is not of Ignition's spec 3; translate it".into());
        }
        let nodes = ["storage.files", "storage.directories", "storage.links"];
        let nodes = nodes.iter().filter_map(|list| at(&config, list).as_array()).flatten();
        let mut paths = nodes.filter_map(|node| at(node, "path").as_str());
        if let Some(path) = paths.find(|it| [AgentConfig::PATH, START_PATH, UNIT_PATH].contains(it))
        {
            return Err(format!("it writes {path} itself; remove that entry"));
        }
        for (path, text, mode) in
            [(AgentConfig::PATH, &self.config, 0o600), (START_PATH, &self.start, 0o644)]
        {
            let contents = json!({"source": format!("data:;base64,{}", BASE64.encode(text))});
            let file = json!({"path": path, "mode": mode, "overwrite": true, "contents": contents});
            list(&mut config, "storage", "files")?.push(file);
        }
        let units = list(&mut config, "systemd", "units")?;
        if units.iter().all(|it| at(it, "name") != AGENT_UNIT) {
            units.push(json!({"name": AGENT_UNIT}));
        }
        // An entry of the user's keeps its drop-ins, and whatever else it sets.
        for unit in units.iter_mut().filter(|it| at(it, "name") == AGENT_UNIT) {
            for (key, value) in [("enabled", true.into()), ("contents", Self::unit().into())] {
                if at(unit, key).is_null() {
                    unit[key] = value;
                }
            }
        }
        Ok(config.to_string().into())
    }

    /// User-data is never touched. In an installer, the agent goes to the disk and does not run.
    pub fn add_to_vendor_data(&self, body: &[u8], installer: bool) -> Bytes {
        let script = match installer {
            false => self.script(),
            true => {
                let hook = self.script().replacen('\n', "\nset -- \"$TARGET_MOUNT_POINT\"\n", 1);
                format!(
                    "#!/bin/sh\numask 077\nmkdir -p \"$(dirname {SUBIQUITY_HOOK})\"\n\
                     cat >{SUBIQUITY_HOOK} <<'END_OF_HOOK'\n{hook}END_OF_HOOK\nchmod 700 {SUBIQUITY_HOOK}\n"
                )
            }
        };
        let part = |kind: &str, bytes: &[u8]| {
            let lines: Vec<_> = bytes.chunks(57).map(|line| BASE64.encode(line)).collect();
            let head = format!("Content-Type: {kind}\nContent-Transfer-Encoding: base64");
            format!("{head}\n\n{}\n", lines.join("\n")).into_bytes()
        };
        // cloud-init garbles a compressed part that is not ASCII.
        let mut plain = Vec::new();
        let unpacked = GzDecoder::new(body).take(MAX_OUTPUT as u64).read_to_end(&mut plain);
        let body = if unpacked.is_ok_and(|size| size < MAX_OUTPUT) { &plain } else { body };
        let theirs = match body {
            [] => None,
            _ if body.starts_with(cloud::GZIP_MAGIC) => Some(part("application/x-gzip", body)),
            _ if cloud::is_mime(&String::from_utf8_lossy(body)) => Some([body, b"\n"].concat()),
            // cloud-init tells the type of such a part from its first line.
            _ => Some(part("text/plain; charset=utf-8", body)),
        };
        // Unlike a cloud config's lists, a boot hook is not overridden by the user-data's.
        let ours = part("text/cloud-boothook", script.as_bytes());
        let head = format!("Content-Type: multipart/mixed; boundary=\"{BOUNDARY}\"");
        let mut archive = format!("{head}\nMIME-Version: 1.0\n\n").into_bytes();
        for part in theirs.into_iter().chain([ours]) {
            archive.extend(format!("--{BOUNDARY}\n").bytes().chain(part));
        }
        archive.extend(format!("--{BOUNDARY}--\n").bytes());
        archive.into()
    }
}
