use std::{net::IpAddr, path::PathBuf};

use serde::{Deserialize, Serialize};

use super::{BmcAddress, BmcScheme, IPMI_PORT, MacAddr, Sensitive};

/// How to reach a machine's management controller.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BmcConfig {
    /// `ipmi://HOST[:PORT]` or `redfish://HOST[:PORT][/SYSTEM-PATH]`.
    pub address: String,
    pub username: String,
    /// DHCP reserves the host of `address` for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mac: Option<MacAddr>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password: Option<Sensitive>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password_file: Option<PathBuf>,
    /// Overrides the mode learnt from the machine's DHCP requests.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub boot_mode: Option<BootMode>,
    /// IPMI 2.0 unless set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interface: Option<IpmiInterface>,
    /// Suite 17 and then suite 3 are tried unless set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cipher_suite: Option<u8>,
    /// A file that holds the BMC key (Kg) in hexadecimal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kg_file: Option<PathBuf>,
    /// Administrator unless set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub privilege: Option<Privilege>,
    /// The least time between two commands, for BMCs that crash when polled quickly.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pacing_ms: Option<u32>,
    /// How long to wait for the first answer to a request. Each repeat waits longer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout_ms: Option<u32>,
    /// How many times an unanswered IPMI request is sent in all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tries: Option<u8>,
    /// How long a power change may take.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub power_timeout_seconds: Option<u32>,
    /// Overrides the vendor's boot device selector for a UEFI disk.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uefi_disk_selector: Option<u8>,
    /// The SHA-256 fingerprint of the BMC's own certificate, which is then the only one trusted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls_pin: Option<String>,
    /// The authorities that may sign the BMC's certificate, in place of the system's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls_ca_file: Option<PathBuf>,
    /// Where IPMI listens, for what Redfish refuses to do without a licence. 623 unless set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ipmi_port: Option<u16>,
    /// False leaves Serial-over-LAN free for other programs while the machine is provisioned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub record_console: Option<bool>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workarounds: Vec<Workaround>,
}

impl BmcConfig {
    /// The host of its address, unless that is a name.
    pub fn ip(&self) -> Option<IpAddr> {
        let host = BmcAddress::parse(&self.address).ok()?.host;
        host.parse().ok().map(|address: IpAddr| address.to_canonical())
    }

    /// Where a login goes, and whether it goes in the clear. One BMC answers on each scheme's own port.
    pub fn destination(&self) -> String {
        let Ok(BmcAddress { scheme, host, port, .. }) = BmcAddress::parse(&self.address) else {
            return self.address.clone();
        };
        let port = (port != scheme.default_port()).then(|| format!(" port {port}"));
        let clear =
            if scheme == (BmcScheme::Redfish { tls: false }) { " over plain HTTP" } else { "" };
        let ipmi = self.ipmi_port.filter(|port| *port != IPMI_PORT && scheme != BmcScheme::Ipmi);
        let ipmi = ipmi.map(|port| format!(" with IPMI on port {port}")).unwrap_or_default();
        format!("{}{}{clear}{ipmi}", host.to_ascii_lowercase(), port.unwrap_or_default())
    }

    /// The keys that name a file on the server.
    pub fn files(&self) -> [(&'static str, Option<&PathBuf>); 3] {
        [
            ("password_file", self.password_file.as_ref()),
            ("kg_file", self.kg_file.as_ref()),
            ("tls_ca_file", self.tls_ca_file.as_ref()),
        ]
    }
}

/// The IPMI version, under the names that ipmitool gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum IpmiInterface {
    /// IPMI 1.5.
    Lan,
    /// IPMI 2.0.
    Lanplus,
}

/// An IPMI privilege level. The values are those on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Privilege {
    Callback = 1,
    User = 2,
    Operator = 3,
    Administrator = 4,
    Oem = 5,
}

/// A firmware fault that is tolerated only on request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Workaround {
    /// Some Supermicro X9 boards send IPMI replies with wrong checksums.
    IgnoreChecksums,
    /// Some HPE BMCs refuse a Redfish boot override that names a mode.
    OmitBootMode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BootMode {
    Bios,
    Uefi,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BootDevice {
    Network,
    Disk,
    Cd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PowerAction {
    On,
    Off,
    Cycle,
    /// Asks the operating system to shut down.
    Soft,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PowerState {
    On,
    Off,
}

impl PowerState {
    pub fn name(self) -> &'static str {
        match self {
            Self::On => "on",
            Self::Off => "off",
        }
    }
}
