//! Prometheus metrics. No label names a machine, and none takes its value from a request.

use std::time::Duration;

use prometheus::{
    Gauge, GaugeVec, HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry,
    proto::MetricFamily,
};

use super::datagrams::Counters;
use crate::model::{Event, Outcome, Stage, Timestamp};

const HTTP_SECONDS: [f64; 9] = [0.0005, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.5, 2.5, 10.0];

/// What is counted as it happens. The rest is read at each scrape.
pub struct Metrics {
    pub network: Counters,
    registry: Registry,
    events: IntCounterVec,
    http: IntCounterVec,
    http_seconds: HistogramVec,
    grpc: IntCounterVec,
    tasks: IntCounterVec,
}

pub fn counter(
    registry: &Registry,
    name: &str,
    help: &str,
    labels: &[&str],
) -> prometheus::Result<IntCounterVec> {
    let counter = IntCounterVec::new(Opts::new(name, help).namespace("rackboot"), labels)?;
    registry.register(Box::new(counter.clone())).map(|()| counter)
}

pub fn gauge(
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

pub fn single(registry: &Registry, name: &str, help: &str, value: f64) -> prometheus::Result<()> {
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
            network: Counters::default(),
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

    pub fn gather(&self) -> Vec<MetricFamily> {
        self.registry.gather()
    }

    pub fn event(&self, event: &Event) {
        self.events.with_label_values(&[event.stage.name(), event.outcome.name()]).inc();
    }

    pub fn http(&self, route: &'static str, status: &str, took: Duration) {
        self.http.with_label_values(&[route, status]).inc();
        self.http_seconds.with_label_values(&[route]).observe(took.as_secs_f64());
    }

    pub fn grpc(&self, method: &str, code: &str) {
        self.grpc.with_label_values(&[method, code]).inc();
    }

    pub fn task(&self, task: &'static str, worked: bool) {
        self.tasks.with_label_values(&[task, if worked { "done" } else { "failed" }]).inc();
    }
}
