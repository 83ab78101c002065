//! The lines that make somebody else's DHCP server send machines here.

use std::net::Ipv4Addr;

use anyhow::ensure;
use serde_json::json;

use crate::{
    assets::{SCRIPT_PATH, check_boot_url, loader_name, loader_path},
    model::{Architecture, Loader},
};

pub struct Snippet {
    pub product: Product,
    pub server: Ipv4Addr,
    pub public_url: Option<String>,
    pub loader: Loader,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Product {
    Dnsmasq,
    Kea,
    Isc,
}

/// In option 175, this spares iPXE 2 s of waiting for a proxy.
const NO_PROXY: &str = "b0:01:01";

/// What firmware of one architecture is told.
struct Rule {
    code: u16,
    file: String,
    over_http: bool,
}

impl Snippet {
    pub fn lines(&self) -> anyhow::Result<Vec<String>> {
        let server = self.server;
        ensure!(
            !server.is_unspecified() && !server.is_loopback(),
            "machines cannot reach {server}; change --server"
        );
        let url = self.public_url.clone().unwrap_or_else(|| format!("http://{server}:8080"));
        check_boot_url(&url).map_err(anyhow::Error::msg)?;
        let rule = |code| {
            let (architecture, loader) = (Architecture(code), &self.loader);
            let (name, over_http) =
                (loader_name(architecture.firmware()?, loader).0, architecture.boots_over_http());
            let file = if over_http { url.clone() + &loader_path(name) } else { name.into() };
            (!over_http || *loader != Loader::Grub).then_some(Rule { code, file, over_http })
        };
        let rules: Vec<_> = [0, 6, 7, 9, 11, 16, 19].into_iter().filter_map(rule).collect();
        let script = format!("{url}{SCRIPT_PATH}");
        let (place, lines) = match self.product {
            Product::Dnsmasq => ("to dnsmasq.conf", dnsmasq(server, &script, &rules)),
            Product::Kea => ("inside \"Dhcp4\" in kea-dhcp4.conf", kea(server, &script, &rules)),
            Product::Isc => ("to dhcpd.conf", isc(server, &script, &rules)),
        };
        // Left to itself, HTTP listens on loopback.
        let http = match &self.public_url {
            Some(url) => format!("--public-url {url} --address HOST:PORT"),
            None => format!("--address {server}:8080"),
        };
        let heading =
            format!("# Add this {place}, and run rackboot with {http} --tftp-address {server}:69.");
        Ok([heading].into_iter().chain(lines).collect())
    }
}

fn dnsmasq(server: Ipv4Addr, script: &str, rules: &[Rule]) -> Vec<String> {
    let mut lines = vec![
        // Otherwise the file name moves to option 67, which old ROMs do not read.
        "dhcp-no-override".into(),
        "dhcp-userclass=set:rackboot-ipxe,iPXE".into(),
        format!("dhcp-boot=tag:rackboot-ipxe,{script},,{server}"),
        "dhcp-option-force=tag:rackboot-ipxe,encap:175,176,1b".into(),
    ];
    for Rule { code, file, over_http } in rules {
        let tags = format!("tag:rackboot-{code},tag:!rackboot-ipxe");
        lines.push(format!("dhcp-match=set:rackboot-{code},option:client-arch,{code}"));
        lines.push(format!("dhcp-boot={tags},{file},,{server}"));
        lines.extend(over_http.then(|| format!("dhcp-option-force={tags},60,HTTPClient")));
    }
    lines
}

fn kea(server: Ipv4Addr, script: &str, rules: &[Rule]) -> Vec<String> {
    let class = |name: String, test: String, file: &str| json!({"name": name, "test": test, "next-server": server, "boot-file-name": file});
    let mut ipxe = class("rackboot-ipxe".into(), "option[77].hex == 'iPXE'".into(), script);
    ipxe["option-data"] = json!([{"code": 175, "csv-format": false, "data": NO_PROXY}]);
    let mut classes = vec![ipxe];
    for Rule { code, file, over_http } in rules {
        let test = format!("option[93].hex == {code:#06x} and not member('rackboot-ipxe')");
        let mut class = class(format!("rackboot-{code}"), test, file);
        if *over_http {
            class["option-data"] = json!([{"name": "vendor-class-identifier", "data": "HTTPClient", "always-send": true}]);
        }
        classes.push(class);
    }
    format!("\"client-classes\": {:#},", json!(classes)).lines().map(String::from).collect()
}

fn isc(server: Ipv4Addr, script: &str, rules: &[Rule]) -> Vec<String> {
    let body = |file: &str| [format!("  next-server {server};"), format!("  filename \"{file}\";")];
    let mut lines = vec![
        "option pxe-architecture code 93 = unsigned integer 16;".into(),
        "if exists user-class and option user-class = \"iPXE\" {".into(),
    ];
    lines.extend(body(script));
    // By number, since the site may have a name of its own for this option.
    lines.push(format!("  option unknown-175 {NO_PROXY};"));
    for Rule { code, file, over_http } in rules {
        lines.push(format!("}} elsif option pxe-architecture = 00:{code:02x} {{"));
        lines.extend(body(file));
        lines.extend(over_http.then(|| "  option vendor-class-identifier \"HTTPClient\";".into()));
    }
    lines.push("}".into());
    lines
}
