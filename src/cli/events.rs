//! `events` and `audit`.

use std::io::{self, Write};

use jiff::{Span, SpanRelativeTo, Timestamp, tz::TimeZone};
use serde_json::json;

use super::{Output, Server, output};
use crate::client::v1::{
    AuditEntry, ListAuditRequest, WatchEventsRequest, watch_events_response::Kind,
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rackboot events --selector rack=7
  rackboot events --problems --json")]
pub struct Events {
    /// Only machines that have this label; repeat it to require several
    #[arg(long, short = 'l', value_name = "KEY=VALUE")]
    #[arg(value_delimiter = ',', value_parser = output::parse_pair)]
    selector: Vec<(String, String)>,
    /// Only warnings and failures
    #[arg(long)]
    problems: bool,
}

impl Events {
    pub async fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        let request = WatchEventsRequest {
            selector: super::fleet::labels(self.selector)?,
            problems: self.problems,
        };
        let mut stream =
            server.connect().await?.operations().watch_events(request).await?.into_inner();
        output::note("watching; Ctrl-C ends it");
        while let Some(response) = stream.message().await? {
            match response.kind {
                Some(Kind::Event(event)) => output.event(&event)?,
                Some(Kind::Missed(count)) if output.json => {
                    writeln!(io::stdout(), "{}", json!({"missed": count}))?
                }
                Some(Kind::Missed(count)) => {
                    output::note(format_args!("{count} events came too fast; timelines have them"))
                }
                None => {}
            }
        }
        Ok(())
    }
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rackboot audit node7
  rackboot audit denied --since 2d
  rackboot audit --limit 200000 --json")]
pub struct Audit {
    /// Only entries whose caller, action, target or result contains this text
    text: Option<String>,
    /// Only entries since this long ago (90m, 2d), or since this date or RFC 3339 time
    #[arg(long, value_name = "WHEN", value_parser = since)]
    since: Option<Timestamp>,
    /// How many of the latest entries to show
    #[arg(long, short = 'n', default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
}

fn since(text: &str) -> Result<Timestamp, &'static str> {
    let ago = || {
        let span =
            text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
        Timestamp::now().checked_sub(span.abs()).ok()
    };
    let local = || TimeZone::system().to_timestamp(text.parse().ok()?).ok();
    text.parse()
        .ok()
        .or_else(ago)
        .or_else(local)
        .ok_or("write it as 90m, 2d, 2030-01-31 or 2030-01-31T09:00:00Z")
}

impl Audit {
    pub async fn run(self, server: &Server, output: &Output) -> anyhow::Result<()> {
        let request = ListAuditRequest {
            text: self.text.unwrap_or_default(),
            since: self.since.map(|it| it.to_string()).unwrap_or_default(),
            limit: self.limit,
        };
        let entries =
            server.connect().await?.operations().list_audit(request).await?.into_inner().entries;
        let row = |AuditEntry { time, who, action, target, result, detail }| {
            let result = if detail.is_empty() { result } else { format!("{result}: {detail}") };
            [time, who, action, target, result]
        };
        let heading = ["TIME", "WHO", "ACTION", "TARGET", "RESULT"];
        output.either(&entries, || output::table(heading, entries.iter().cloned().map(row)))
    }
}
