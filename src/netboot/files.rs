//! TFTP's tree: the assets directory, the loaders, and the files that we make up.

use std::{
    fs::{File, Metadata},
    net::IpAddr,
    sync::Arc,
    time::Instant,
};

use tokio::sync::Semaphore;

use super::Netboot;
use crate::{
    boot::{
        Action, Refusal, Request, Result,
        script::{Flavour, grub, ipxe},
    },
    model::{EventKind, Outcome, Stage},
    tasks::Blocking,
};

pub enum Contents {
    /// With what it was like when it was opened.
    File(File, Metadata),
    Generated(String),
}

impl Contents {
    pub fn size(&self) -> u64 {
        match self {
            Self::File(_, opened) => opened.len(),
            Self::Generated(text) => text.len() as u64,
        }
    }
}

/// What a download means for a machine's timeline.
pub enum Role {
    Loader(String),
    Asset(String),
    Script,
}

pub struct TftpFile {
    pub contents: Contents,
    pub role: Role,
}

/// A name as a path below the root. Firmware sends backslashes, GRUB a leading slash, and some
/// ROMs the end marker that followed the name in DHCP.
fn path_of(name: &[u8]) -> Option<String> {
    let name = str::from_utf8(name.strip_suffix(&[0xff]).unwrap_or(name)).ok()?;
    let parts: Vec<_> = name.split(['/', '\\']).filter(|part| !["", "."].contains(part)).collect();
    (!parts.contains(&"..")).then(|| parts.join("/"))
}

impl Netboot {
    /// Finds what a TFTP client asked for. It holds one of `readers` while it waits for the disk.
    pub async fn tftp_file(
        self: &Arc<Self>,
        name: &[u8],
        peer: IpAddr,
        local: IpAddr,
        readers: &Semaphore,
    ) -> Result<TftpFile> {
        let script = |text| TftpFile { contents: Contents::Generated(text), role: Role::Script };
        let base_url = self.settings.base_url(local);
        if let Some(facts) = grub::facts_in(name) {
            let request = self.identify(facts, peer, base_url)?;
            return self.script(request, Flavour::Grub).await.map(script);
        }
        if let Some(mac) = grub::asks_for_firmware(&String::from_utf8_lossy(name)) {
            let is_expected = self.firmware_boots.expect(peer, mac, Instant::now());
            return Ok(script(if is_expected { grub::RESTART } else { "" }.into()));
        }
        let path =
            path_of(name).ok_or_else(|| Refusal::absent("that is no path below the root"))?;
        if ["shimx64.efi", "shimaa64.efi"].contains(&path.as_str())
            && let Some(mac) = self.firmware_boots.arrived(peer, Instant::now())
            // It may have been provisioned meanwhile.
            && !matches!(self.records.decide(&Request::for_mac(mac)).action, Action::Boot(_))
        {
            let detail = "local disk: it gets no loader, so that its firmware chooses the disk";
            self.timeline.record(mac, EventKind::LocalDisk, Outcome::Done, detail);
            return Err(Refusal::absent("it boots its own disk"));
        }
        let _reader = readers.acquire().await;
        self.blocking(move |netboot| {
            let file =
                |(file, opened), role| TftpFile { contents: Contents::File(file, opened), role };
            if let Some(loader) = netboot.assets.open_loader(&path) {
                return Ok(file(loader, Role::Loader(path)));
            }
            // A profile's `/assets/NAME` works over TFTP as it does over HTTP.
            let asset = path.strip_prefix("assets/").unwrap_or(&path);
            let open = |path: &str| netboot.assets.open(path).ok().filter(|(_, it)| it.is_file());
            let program = netboot.programs.open(asset).and_then(|program| program.ok());
            if let Some(found) = program.or_else(|| open(asset)).or_else(|| open(&path)) {
                return Ok(file(found, Role::Asset(asset.into())));
            }
            match path.rsplit('/').next() {
                Some("autoexec.ipxe") => Ok(script(ipxe::autoexec(&base_url, local.is_ipv4()))),
                Some("grub.cfg") => Ok(script(grub::START.into())),
                _ => {
                    netboot.note_asset(peer, asset, None);
                    Err(Refusal::absent("there is no such file"))
                }
            }
        })
        .await
    }

    /// Adds a download to the timeline of the machine at that address.
    pub fn note_download(&self, peer: IpAddr, role: &Role, size: u64) {
        match role {
            Role::Loader(name) => self.note_loader(peer, name, size),
            Role::Asset(path) => self.note_asset(peer, path, Some(size)),
            Role::Script => {}
        }
    }

    pub fn note_loader(&self, peer: IpAddr, name: &str, size: u64) {
        let detail = format!("{name}, {size} bytes");
        match self.timeline.mac_at(peer) {
            Some(mac) => self.timeline.record(mac, Stage::Loader, Outcome::Done, detail),
            None => self.timeline.record_request(
                (None, Some(peer)),
                Stage::Loader,
                Outcome::Done,
                detail,
            ),
        }
    }
}

impl Netboot {
    /// Adds a request for an asset to the timeline of the machine whose script named it. `size` is
    /// `None` if the file could not be opened.
    pub fn note_asset(&self, peer: IpAddr, path: &str, size: Option<u64>) {
        let Some(client_at) = self.timeline.client_at(peer) else { return };
        let path = path.trim_start_matches('/');
        let Some(file) = client_at.expected.iter().find(|file| file.path == path) else { return };
        match size {
            Some(size) => self.timeline.record(
                client_at.mac,
                file.stage,
                Outcome::Done,
                format!("{path}, {size} bytes"),
            ),
            None => {
                let cause =
                    self.assets.fault(file).unwrap_or_else(|| format!("cannot open {path}"));
                self.timeline.record(client_at.mac, file.stage, Outcome::Failed, cause);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_name_gives_one_path_and_none_climbs() {
        for name in [&b"a/b.efi"[..], b"/a/b.efi", b"\\a\\b.efi", b"//a/./b.efi", b"a/b.efi\xff"] {
            assert_eq!(path_of(name).unwrap(), "a/b.efi");
        }
        for name in [&b"../a"[..], b"a\\..\\..\\b", b"/..", b"..\xff", b"\xc2\x01"] {
            assert_eq!(path_of(name), None);
        }
    }
}
