//! Where a BMC is, and how to speak to it.

use url::{Host, Url};

pub const IPMI_PORT: u16 = 623;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BmcScheme {
    Ipmi,
    Redfish { tls: bool },
}

impl BmcScheme {
    pub fn default_port(self) -> u16 {
        match self {
            Self::Ipmi => IPMI_PORT,
            Self::Redfish { tls: true } => 443,
            Self::Redfish { tls: false } => 80,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BmcAddress {
    pub scheme: BmcScheme,
    /// An IPv6 address has no brackets here.
    pub host: String,
    pub port: u16,
    /// The Redfish system, where a BMC has several.
    pub system: Option<String>,
}

impl BmcAddress {
    pub fn parse(text: &str) -> Result<Self, String> {
        let fault = |why: &str| format!("{why}; write ipmi://HOST[:PORT] or redfish://HOST[:PORT]");
        if text.contains('@') {
            return Err(fault("the user name and password do not belong in the address"));
        }
        let scheme = match text.split_once("://").map(|parts| parts.0) {
            Some("ipmi") => BmcScheme::Ipmi,
            Some("redfish" | "redfish+https") => BmcScheme::Redfish { tls: true },
            Some("redfish+http") => BmcScheme::Redfish { tls: false },
            _ => return Err(fault("the address has no known scheme")),
        };
        let url = Url::parse(text).map_err(|error| fault(&format!("bad address: {error}")))?;
        let host = match url.host().ok_or_else(|| fault("the address has no host"))? {
            Host::Ipv6(ip) => ip.to_string(),
            host => host.to_string(),
        };
        let path = url.path().trim_end_matches('/');
        let fits = path.is_empty()
            || (scheme != BmcScheme::Ipmi && path.starts_with("/redfish/v1/Systems/"));
        if !fits || url.query().is_some() || url.fragment().is_some() {
            return Err(fault("only a Redfish system's path may follow the host"));
        }
        if url.port() == Some(0) {
            return Err(fault("the port is 0"));
        }
        let system = (!path.is_empty()).then(|| path.to_owned());
        Ok(Self { scheme, host, port: url.port().unwrap_or(scheme.default_port()), system })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_ports_and_systems_are_read() {
        let parts = |text| BmcAddress::parse(text).map(|it| (it.host, it.port, it.system)).unwrap();
        assert_eq!(parts("ipmi://192.0.2.1"), ("192.0.2.1".into(), 623, None));
        assert_eq!(parts("ipmi://[2001:db8::1]:6230/"), ("2001:db8::1".into(), 6230, None));
        let system = Some("/redfish/v1/Systems/2".into());
        assert_eq!(parts("redfish://bmc/redfish/v1/Systems/2/"), ("bmc".into(), 443, system));
    }

    #[test]
    fn anything_else_is_refused() {
        for text in [
            "",
            "bmc",
            "http://bmc",
            "ipmi://",
            "ipmi://bmc:0",
            "ipmi://bmc:99999",
            "ipmi://bmc/x",
            "ipmi://a b",
            "redfish://bmc?x",
            "ipmi://root:hunter2@bmc",
        ] {
            let error = BmcAddress::parse(text).unwrap_err();
            assert!(error.contains("write ipmi://") && !error.contains("hunter2"), "{error}");
        }
    }
}
