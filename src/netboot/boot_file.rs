//! What a DHCP client is told to fetch next.

use std::{fmt, net::IpAddr};

use url::Url;

use super::Netboot;
use crate::{
    assets::{FROM_IPXE_ORG, MAX_BOOT_FILE, SCRIPT_PATH, loader_name, loader_path},
    model::{Architecture, BootClient, Firmware, Loader},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BootFile {
    Tftp {
        server: IpAddr,
        name: String,
    },
    /// A loader for UEFI HTTP boot, or a script for iPXE.
    Url(String),
}

impl BootFile {
    pub fn needs_dns(&self) -> bool {
        matches!(self, Self::Url(url) if Url::parse(url).is_ok_and(|url| url.domain().is_some()))
    }
}

impl fmt::Display for BootFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Tftp { name: text, .. } | Self::Url(text)) = self;
        f.write_str(text)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoBoot {
    #[error("no group matches it; add one whose selector does")]
    NoGroup,
    #[error("it boots its own disk: {0}")]
    LocalDisk(String),
    #[error(
        "there is no loader for architecture {0}; give the machine the label rackboot.loader=file:PATH"
    )]
    UnknownArchitecture(Architecture),
    /// Something should boot, and cannot until the operator acts.
    #[error("{0}")]
    Broken(String),
}

impl Netboot {
    /// What a client should fetch next. `server` is our address as the client sees it.
    pub(super) fn next_file(
        &self,
        client: &BootClient,
        loader: &Loader,
        server: IpAddr,
    ) -> Result<BootFile, NoBoot> {
        let url = |path: &str| BootFile::Url(self.settings.base_url(server) + path);
        // Handed a loader, iPXE would ask again as iPXE, for ever.
        if client.runs_scripts {
            return Ok(url(SCRIPT_PATH));
        }
        let over_http = client.architecture.boots_over_http() && !client.is_ipxe;
        let (name, then) = match (client.architecture.firmware(), loader) {
            (_, Loader::File(path)) => (path.as_str(), None),
            (None, _) => return Err(NoBoot::UnknownArchitecture(client.architecture)),
            // The UNDI build cannot run on top of the drivers of an iPXE in ROM.
            (Some(Firmware::Bios), _) if client.is_ipxe => {
                loader_name(Firmware::Bios, &Loader::IpxeNative)
            }
            (Some(_), Loader::Grub) if over_http => {
                let why = "GRUB cannot follow UEFI HTTP boot; set the firmware to PXE, or use the loader ipxe-shim";
                return Err(NoBoot::Broken(why.into()));
            }
            (Some(firmware), _) => loader_name(firmware, loader),
        };
        if let Some(fault) =
            [name].into_iter().chain(then).find_map(|name| self.assets.loader_fault(name))
        {
            return Err(NoBoot::Broken(fault));
        }
        // U-Boot can run a UEFI program, so a machine's own label is believed where we cannot judge.
        let firmware = client.architecture.firmware();
        if let Loader::File(path) = loader
            && (firmware.is_some() || *loader == self.settings.network.load().boot.loader)
            && self.assets.is_for_other_firmware(path, firmware)
        {
            return Err(NoBoot::Broken(format!(
                "{path} is built for other firmware; give the machine a label rackboot.loader of its own"
            )));
        }
        // The distribution's file of that name is not signed, and the shim would refuse it.
        let unsigned =
            |name: &&str| *loader == Loader::IpxeShim && self.assets.own_loader(name).is_none();
        if let Some(name) = then.filter(unsigned) {
            return Err(NoBoot::Broken(format!(
                "iPXE's shim needs its own {name}; {FROM_IPXE_ORG}, and put it beside the shim"
            )));
        }
        let tftp = self
            .settings
            .network
            .load()
            .tftp_address
            .filter(|it| it.is_ipv4() == server.is_ipv4())
            .unwrap_or(server);
        let file = if over_http {
            url(&loader_path(name))
        } else {
            BootFile::Tftp { server: tftp, name: name.into() }
        };
        if file.to_string().len() > MAX_BOOT_FILE {
            return Err(NoBoot::Broken(format!(
                "{file} is longer than DHCP's {MAX_BOOT_FILE} bytes; shorten it"
            )));
        }
        Ok(file)
    }
}
