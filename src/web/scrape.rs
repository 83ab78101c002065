//! The metrics that are read at each scrape.

use std::sync::Arc;

use prometheus::{Registry, TextEncoder};

use crate::{
    boot::{Lifecycle, Refusal, Result},
    leases::Leases,
    metrics::{Metrics, counter, gauge, single},
    model::{ClientCertificate, TemplateKind},
    presence::Presence,
    records::Records,
    snapshot::Severity,
};

pub struct Scraper {
    pub leases: Arc<Leases>,
    pub metrics: Arc<Metrics>,
    pub presence: Arc<Presence>,
    pub records: Arc<Records>,
}

impl Scraper {
    /// In Prometheus's text format. It blocks.
    pub fn scrape(&self) -> Result<String> {
        let text = || {
            let now = Registry::new();
            self.read_catalog(&now)?;
            self.read_state(&now)?;
            self.read_network(&now)?;
            TextEncoder.encode_to_string(&[self.metrics.gather(), now.gather()].concat())
        };
        text().map_err(Refusal::broken)
    }

    fn read_catalog(&self, now: &Registry) -> prometheus::Result<()> {
        let snapshot = self.records.snapshot();
        let objects = [
            ("group", snapshot.groups.list().len()),
            ("profile", snapshot.profiles.len()),
            ("machine", snapshot.machines.iter().count()),
            (
                "template",
                TemplateKind::ALL.iter().map(|kind| snapshot.templates[*kind].len()).sum(),
            ),
        ];
        let about = ("catalog_objects", "What the data directory declares.", "kind");
        gauge(now, about, objects.map(|(kind, count)| (kind, count as f64)))?;
        let faults =
            [("error", Severity::Error), ("warning", Severity::Warning)].map(|(name, severity)| {
                (
                    name,
                    snapshot.faults.values().flatten().filter(|it| it.severity == severity).count()
                        as f64,
                )
            });
        gauge(now, ("catalog_file_faults", "Faults found in loading files.", "severity"), faults)
    }

    fn read_state(&self, now: &Registry) -> prometheus::Result<()> {
        use Lifecycle::*;
        let counts =
            self.records.store().ok().and_then(|store| store.read(|tx| tx.lifecycles()).ok());
        let is_up = u8::from(counts.is_some() && self.records.state.fault().is_none()).into();
        single(now, "rackboot_state_up", "Whether the database can be read and written.", is_up)?;
        let online = self.presence.count_online() as f64;
        single(now, "rackboot_agents_online", "Agents that are checking in.", online)?;
        let Some(counts) = counts else { return Ok(()) };
        let known =
            self.records.store().ok().and_then(|store| store.read(|tx| tx.certificates()).ok());
        let in_use = ClientCertificate::in_use(known.unwrap_or_default());
        if let Some(first) = in_use.iter().map(|certificate| certificate.expires.seconds()).min() {
            let help = "When the first of the clients' certificates expires.";
            single(now, "rackboot_client_certificate_expiry_seconds", help, first as f64)?;
        }
        let count = |name| counts.iter().find(|it| it.0 == name).map_or(0.0, |it| it.1 as f64);
        let machines =
            [Discovered, Installing, Installed, Failed].map(|it| (it.name(), count(it.name())));
        gauge(now, ("machines", "Machines that have been seen.", "lifecycle"), machines)
    }

    fn read_network(&self, now: &Registry) -> prometheus::Result<()> {
        let help = "What became of DHCP and TFTP datagrams.";
        let datagrams = counter(now, "network_events_total", help, &["protocol", "event"])?;
        for (protocol, event, count) in self.metrics.network.read() {
            datagrams.with_label_values(&[protocol, event]).inc_by(count);
        }
        let pools = self.leases.pools();
        let about = ("dhcp_pool_addresses", "The size of a subnet's ranges.", "network");
        gauge(now, about, pools.iter().map(|it| (it.network, it.size as f64)))?;
        let about = ("dhcp_pool_held_addresses", "Those that are leased or offered.", "network");
        gauge(now, about, pools.iter().map(|it| (it.network, it.held as f64)))
    }
}
