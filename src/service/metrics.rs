//! Prometheus metrics. No label names a machine, and none takes its value from a request.

use std::time::Duration;

use prometheus::{
    Gauge, GaugeVec, HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry, TextEncoder,
};

use super::{Result, Service};
use crate::{
    boot::{Lifecycle, Refusal},
    model::{Event, Outcome, Stage, TemplateKind, Timestamp},
    snapshot::Severity,
};

const HTTP_SECONDS: [f64; 9] = [0.0005, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.5, 2.5, 10.0];

/// What is counted as it happens. The rest is read at each scrape.
pub struct Metrics {
    registry: Registry,
    events: IntCounterVec,
    http: IntCounterVec,
    http_seconds: HistogramVec,
    grpc: IntCounterVec,
    tasks: IntCounterVec,
}

fn counter(
    registry: &Registry,
    name: &str,
    help: &str,
    labels: &[&str],
) -> prometheus::Result<IntCounterVec> {
    let counter = IntCounterVec::new(Opts::new(name, help).namespace("rackboot"), labels)?;
    registry.register(Box::new(counter.clone())).map(|()| counter)
}

fn gauge(
    registry: &Registry,
    (name, help, label): (&str, &str, &str),
    values: impl IntoIterator<Item = (impl ToString, f64)>,
) -> prometheus::Result<()> {
    let gauge = GaugeVec::new(Opts::new(name, help).namespace("rackboot"), &[label])?;
    values
        .into_iter()
        .for_each(|(key, value)| gauge.with_label_values(&[key.to_string()]).set(value));
    registry.register(Box::new(gauge))
}

fn single(registry: &Registry, name: &str, help: &str, value: f64) -> prometheus::Result<()> {
    let gauge = Gauge::new(name, help)?;
    gauge.set(value);
    registry.register(Box::new(gauge))
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();
        let build = ("build_info", "The running release.", "version");
        gauge(&registry, build, [(env!("CARGO_PKG_VERSION"), 1.0)])?;
        let started = Timestamp::now().seconds() as f64;
        single(&registry, "process_start_time_seconds", "When the server started.", started)?;
        let seconds =
            HistogramOpts::new("rackboot_http_response_seconds", "The time until a reply begins.");
        let http_seconds = HistogramVec::new(seconds.buckets(HTTP_SECONDS.into()), &["route"])?;
        registry.register(Box::new(http_seconds.clone()))?;
        let events =
            counter(&registry, "events_total", "Lines added to timelines.", &["stage", "outcome"])?;
        // A series that starts at 1 hides its first step from `increase`.
        for stage in Stage::ALL {
            for outcome in [Outcome::Done, Outcome::Warning, Outcome::Failed] {
                events.with_label_values(&[stage.name(), outcome.name()]);
            }
        }
        Ok(Self {
            events,
            http_seconds,
            http: counter(
                &registry,
                "http_requests_total",
                "Requests on --address.",
                &["route", "code"],
            )?,
            grpc: counter(
                &registry,
                "grpc_calls_total",
                "Calls of the API, by the status that they began with.",
                &["method", "code"],
            )?,
            tasks: counter(
                &registry,
                "machine_tasks_total",
                "What was asked of machines, and how it ended.",
                &["task", "outcome"],
            )?,
            registry,
        })
    }

    pub(super) fn event(&self, event: &Event) {
        self.events.with_label_values(&[event.stage.name(), event.outcome.name()]).inc();
    }

    pub fn http(&self, route: &'static str, status: &str, took: Duration) {
        self.http.with_label_values(&[route, status]).inc();
        self.http_seconds.with_label_values(&[route]).observe(took.as_secs_f64());
    }

    pub fn grpc(&self, method: &str, code: &str) {
        self.grpc.with_label_values(&[method, code]).inc();
    }

    pub(super) fn task(&self, task: &'static str, worked: bool) {
        self.tasks.with_label_values(&[task, if worked { "done" } else { "failed" }]).inc();
    }
}

impl Service {
    /// In Prometheus's text format. It blocks.
    pub fn scrape(&self) -> Result<String> {
        let text = || {
            let now = Registry::new();
            self.read_catalog(&now)?;
            self.read_state(&now)?;
            self.read_network(&now)?;
            TextEncoder.encode_to_string(&[self.metrics.registry.gather(), now.gather()].concat())
        };
        text().map_err(Refusal::broken)
    }

    fn read_catalog(&self, now: &Registry) -> prometheus::Result<()> {
        let snapshot = self.snapshot();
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
        let counts = self.store().ok().and_then(|store| store.read(|tx| tx.lifecycles()).ok());
        let is_up = u8::from(counts.is_some()).into();
        single(now, "rackboot_state_up", "Whether the database can be read.", is_up)?;
        let online = self.presence.count_online() as f64;
        single(now, "rackboot_agents_online", "Agents that are checking in.", online)?;
        let Some(counts) = counts else { return Ok(()) };
        let count = |name| counts.iter().find(|it| it.0 == name).map_or(0.0, |it| it.1 as f64);
        let machines =
            [Discovered, Installing, Installed, Failed].map(|it| (it.name(), count(it.name())));
        gauge(now, ("machines", "Machines that have been seen.", "lifecycle"), machines)
    }

    fn read_network(&self, now: &Registry) -> prometheus::Result<()> {
        let help = "What became of DHCP and TFTP datagrams.";
        let datagrams = counter(now, "network_events_total", help, &["protocol", "event"])?;
        for (protocol, event, count) in self.network.counters.read() {
            datagrams.with_label_values(&[protocol, event]).inc_by(count);
        }
        let pools = self.pools();
        let about = ("dhcp_pool_addresses", "The size of a subnet's ranges.", "network");
        gauge(now, about, pools.iter().map(|it| (it.network, it.size as f64)))?;
        let about = ("dhcp_pool_held_addresses", "Those that are leased or offered.", "network");
        gauge(now, about, pools.iter().map(|it| (it.network, it.held as f64)))
    }
}
