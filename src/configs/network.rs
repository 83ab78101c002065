//! A machine's addresses and its `network`, in its configs and for its templates.

use std::net::IpAddr;

use bytes::Bytes;
use serde_json::{Value, json};

use super::context::RenderContext;
use crate::{
    boot::{ConfigKind, Refusal, Result},
    model::network::{Interfaces, Subnet},
    render::network,
    settings::Settings,
};

impl RenderContext {
    fn network(&self) -> Option<&Interfaces> {
        self.subject.as_ref()?.declared.as_ref()?.network.as_deref()
    }

    /// A part that the machine's `network` makes whole, whatever template the profile has for it.
    pub(super) fn network_part(&self, part: ConfigKind) -> Option<Bytes> {
        match part {
            // JSON is YAML, and keeps a MAC from being read as a number.
            ConfigKind::NetworkConfig => {
                Some(format!("{:#}\n", network::cloud_config(self.network()?)).into())
            }
            ConfigKind::NetworkScript => Some(network::script(self.network()).into()),
            _ => None,
        }
    }

    /// An installer itself keeps the network that it booted with.
    pub(super) fn add_network(&self, part: ConfigKind, body: Bytes) -> Result<Bytes> {
        let is_for_system = part == ConfigKind::DiskIgnition
            || (part == ConfigKind::Ignition && !self.ignition_is_installers());
        let Some(own) = self.network().filter(|_| is_for_system) else { return Ok(body) };
        network::add_to_ignition(own, &body).map_err(|cause| {
            let key = &self.profile.key;
            Refusal::broken(format!(
                "the {part} config of profile {key:?} cannot take the machine's network: {cause}"
            ))
        })
    }

    /// Adds `ip`, `macs`, `network` and `subnet` to the `rackboot` variable. What the machine lacks is
    /// left out, so that a template which needs it fails.
    pub(super) fn add_address_variables(
        &self,
        variable: &mut Value,
        settings: &Settings,
        is_preview: bool,
    ) {
        let Some(subject) = &self.subject else { return };
        variable["macs"] = json!(subject.macs);
        variable["network"] = self.network().map(network::cloud_config).into();
        let declared = subject.declared.as_deref();
        // `check` tries a group on a made-up machine, and may not know the server's subnets.
        let made_up = IpAddr::from([192, 0, 2, 11]);
        let own = declared
            .and_then(|machine| machine.ip.map(IpAddr::from).or(machine.addresses().next()));
        let Some(ip) = own.or((is_preview && declared.is_none()).then_some(made_up)) else {
            return;
        };
        variable["ip"] = json!(ip);

        let subnets = &settings.network.load().subnets;
        let served = subnets.iter().find(|subnet| subnet.network.contains(&ip)).cloned();
        let stand_in = || {
            let network = ipnet::IpNet::new(ip, if ip.is_ipv4() { 24 } else { 64 }).ok()?.trunc();
            let (router, dns) = (Some([192, 0, 2, 1].into()), vec![[192, 0, 2, 53].into()]);
            let (domain, mtu) = (Some("example.com".into()), Some(1500));
            Some(Subnet { router, ntp: dns.clone(), dns, domain, mtu, ..Subnet::new(network) })
        };
        let is_unknowable = is_preview && (own.is_none() || settings.is_offline);
        let subnet = served
            .or_else(|| self.network()?.subnet_of(ip))
            .or_else(|| stand_in().filter(|_| is_unknowable));
        if let Some(Subnet { network, router, dns, ntp, domain, mtu, .. }) = subnet {
            let (prefix, netmask) = (network.prefix_len(), network.netmask());
            variable["subnet"] = json!({
                "network": network, "prefix": prefix, "netmask": netmask, "dns": dns, "ntp": ntp,
                "router": router, "domain": domain, "mtu": mtu,
            });
            variable["subnet"]
                .as_object_mut()
                .into_iter()
                .for_each(|keys| keys.retain(|_, value| !value.is_null()));
        }
    }
}
