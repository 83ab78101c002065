//! What the ramdisk and an installer's disk script ask for.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use serde_json::Value;
use tokio::sync::Semaphore;

use super::{
    Answer, Call, Routes,
    content::Content,
    reply::{self, Amend},
};
use crate::{
    boot::Refusal,
    model::ramdisk::{Instruction, Report},
};

/// Enough for some hundreds of disks.
const MOST_BYTES: usize = 512 << 10;
const BODY_TIME: Duration = Duration::from_secs(30);
const LONGEST_TEXT: usize = 2000;
/// Bounds the memory of the reports that come with no ticket.
static UNKNOWN_HOSTS: Semaphore = Semaphore::const_new(64);

async fn body(call: &mut Call) -> Result<Bytes, Refusal> {
    let whole = Limited::new(&mut call.body, MOST_BYTES).collect();
    let read = tokio::time::timeout(BODY_TIME, whole).await.ok().and_then(Result::ok);
    let fault =
        || Refusal::invalid(format!("the body must be whole, and at most {MOST_BYTES} bytes"));
    read.map(|body| body.to_bytes()).ok_or_else(fault)
}

/// A report's text ends up in labels, timelines and terminals.
fn tidy(value: &mut Value) {
    match value {
        Value::String(text) => {
            let is_plain = |c: &char| !c.is_control() && !matches!(c, '\u{2028}' | '\u{2029}');
            *text = text.chars().filter(is_plain).take(LONGEST_TEXT).collect()
        }
        Value::Array(items) => items.iter_mut().for_each(tidy),
        Value::Object(fields) => fields.values_mut().for_each(tidy),
        _ => {}
    }
}

async fn read_report(call: &mut Call) -> Result<Report, Refusal> {
    let mut report = serde_json::from_slice(&body(call).await?).map_err(Refusal::invalid)?;
    tidy(&mut report);
    serde_json::from_value(report).map_err(Refusal::invalid)
}

impl Routes {
    pub(super) async fn unknown_host_report(&self, mac: &str, call: &mut Call) -> Answer {
        let mac = mac.parse().map_err(Refusal::invalid)?;
        let answer = match self.netboot.is_searching() {
            true => {
                let _place = UNKNOWN_HOSTS.try_acquire().map_err(Refusal::unavailable)?;
                self.netboot.unknown_host_report(mac, read_report(call).await?).await
            }
            false => Instruction::Stop,
        };
        Ok(reply::json(&serde_json::json!(answer)).private())
    }

    pub(super) async fn ramdisk_report(&self, ticket: &str, call: &mut Call) -> Answer {
        self.netboot.boot_of_ticket(ticket)?;
        let report = read_report(call).await?;
        let answer =
            self.netboot.ramdisk_report(self.netboot.boot_of_ticket(ticket)?, report).await?;
        Ok(reply::json(&serde_json::json!(answer)).private())
    }

    pub(super) async fn ramdisk_image(&self, ticket: &str, call: &Call) -> Answer {
        let file = self.netboot.ramdisk_image(self.netboot.boot_of_ticket(ticket)?).await?;
        let found = file.metadata().map_err(Refusal::unavailable)?;
        Ok(Content::file(reply::BINARY, file, &found).reply(call).private())
    }

    pub(super) async fn choose_disk(&self, ticket: &str, call: &mut Call) -> Answer {
        let (boot, listing) = (self.netboot.boot_of_ticket(ticket)?, body(call).await?);
        let answer = self.netboot.choose_disk(boot, &String::from_utf8_lossy(&listing)).await?;
        Ok(reply::text(answer + "\n").private())
    }
}
