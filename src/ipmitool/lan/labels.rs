//! The words that `lan print` and `lan set` share.

pub const AUTH_TYPES: [&str; 6] = ["NONE", "MD2", "MD5", "", "PASSWORD", "OEM"];
pub const LEVELS: [&str; 5] = ["Callback", "User", "Operator", "Admin", "OEM"];
/// A cipher suite's highest privilege, by level.
pub const LETTERS: &str = "XcuoaO";

pub const AUTH_ENABLED: &str = "Auth Type Enable";
pub const SOURCE: &str = "IP Address Source";
pub const ADDRESS: &str = "IP Address";
pub const NETMASK: &str = "Subnet Mask";
pub const MAC: &str = "MAC Address";
pub const COMMUNITY: &str = "SNMP Community String";
pub const ARP: &str = "BMC ARP Control";
pub const ARP_INTERVAL: &str = "Gratituous ARP Intrvl";
pub const GATEWAY: &str = "Default Gateway IP";
pub const GATEWAY_MAC: &str = "Default Gateway MAC";
pub const BACKUP_GATEWAY: &str = "Backup Gateway IP";
pub const BACKUP_GATEWAY_MAC: &str = "Backup Gateway MAC";
pub const VLAN: &str = "802.1q VLAN ID";
pub const VLAN_PRIORITY: &str = "802.1q VLAN Priority";
pub const SUITE_LIMITS: &str = "Cipher Suite Priv Max";
