//! The HTTP listener: matchbox's routes and our own.

mod assets;
mod boots;
mod call;
mod content;
mod forwarded;
mod identity;
mod matchbox;
mod network;
mod ramdisk;
mod reply;
mod routes;
mod signing;
mod sniff;

use std::{borrow::Cow, time::Instant};

use bytes::Bytes;
use call::{Answer, Call};
use hyper::{Method, body::Incoming};
use percent_encoding::percent_decode_str;
use reply::Reply;
pub use routes::Routes;
pub use signing::Signer;

use crate::{
    boot,
    netboot::Via,
    transport::http::{Handler, Link},
};

impl Handler for Routes {
    const MAX_CONNECTIONS: usize = 20_000;

    async fn answer(
        &self,
        request: hyper::Request<Incoming>,
        Link { peer, local, outbox }: Link,
    ) -> Reply {
        let (began, (head, body)) = (Instant::now(), request.into_parts());
        let query = head.uri.query().unwrap_or_default().to_owned();
        let peer = forwarded::client_address(peer, &head.headers, &self.settings.trusted_proxies);
        let mut call = Call {
            method: head.method,
            query,
            headers: head.headers,
            body,
            peer,
            local,
            outbox,
            is_patient: false,
        };
        let mut reply = self.route(head.uri.path(), &mut call).await.unwrap_or_else(reply::refusal);
        let (method, status) = (&call.method, reply.status());
        tracing::debug!("{peer} HTTP {method} {} {}", loggable(head.uri.path()), status.as_u16());
        self.metrics.http(route_name(head.uri.path()), status.as_str(), began.elapsed());
        if call.method == Method::HEAD {
            *reply.body_mut() = reply::whole(Bytes::new());
        }
        reply
    }
}

impl Routes {
    async fn route(&self, raw_path: &str, call: &mut Call) -> Answer {
        let decoded = percent_decode_str(raw_path).decode_utf8().map_err(|_| reply::no_route())?;
        let path = clean(&decoded);
        let segments: Vec<_> = path.split('/').skip(1).collect();
        match segments.as_slice() {
            // Ours come first because they never redirect: Ignition would drop its headers.
            ["boot", ticket, rest @ ..] => self.by_ticket(ticket, rest, call).await,
            ["unknown", _, "ramdisk"] if call.method != hyper::Method::POST => {
                Ok(boots::post_only())
            }
            ["unknown", mac, "ramdisk"] => self.unknown_host_report(mac, call).await,
            ["cloud-init", mac, file] => self.seed_by_mac(mac, file, call).await,
            ["approved", "ignition"] => {
                self.patient_ignition(Via::Labels(self.labels(call)?), call).await
            }
            ["agent", hash] => self.agent_binary(hash, call),
            ["v1", name] => self.identity(name, call).await,
            [".well-known", name] => self.well_known(name, call),
            ["healthz"] => Ok(reply::text("ok\n")),
            ["readyz"] => self.identity.ready().map(|()| reply::text("ok\n")),
            ["loaders", name] => self.loader(name, call).await,
            ["start.ipxe"] => Ok(reply::text(boot::script::ipxe::start())),
            ["machine.ipxe"] => self.machine_script(call).await,
            _ if clean(raw_path) != raw_path => Ok(reply::redirect(&clean(raw_path), &call.query)),
            ["assets", ..] => self.asset(&path["/assets".len()..], call).await,
            [name] => self.matchbox(name, call).await,
            _ => Err(reply::no_route()),
        }
    }
}

/// The path with no empty, `.` or `..` segment. A final slash stays.
fn clean(path: &str) -> Cow<'_, str> {
    if path.starts_with('/') && !path.contains("//") && !path.contains("/.") {
        return path.into();
    }
    let mut kept = Vec::new();
    for segment in path.split('/') {
        match segment {
            "" | "." => {}
            ".." => _ = kept.pop(),
            name => kept.push(name),
        }
    }
    let slash = if path.ends_with('/') && !kept.is_empty() { "/" } else { "" };
    format!("/{}{slash}", kept.join("/")).into()
}

/// One of a fixed few, so that no client can add a series to the metrics.
fn route_name(path: &str) -> &'static str {
    const NAMES: [&str; 18] = [
        "agent",
        "assets",
        "boot",
        "boot.ipxe",
        "cloud",
        "cloud-init",
        "generic",
        "grub",
        "healthz",
        "ignition",
        "ipxe",
        "loaders",
        "machine.ipxe",
        "metadata",
        "readyz",
        "start.ipxe",
        "v1",
        ".well-known",
    ];
    let first = path.split('/').nth(1).unwrap_or_default();
    NAMES.into_iter().find(|name| *name == first).unwrap_or("other")
}

/// The path without its ticket. The query is left out too, since a client may put a token there.
fn loggable(path: &str) -> String {
    let is_ticket = |segment: &str| segment.bytes().filter(u8::is_ascii_hexdigit).count() >= 32;
    let segments = path.split('/').map(|segment| if is_ticket(segment) { "..." } else { segment });
    segments.collect::<Vec<_>>().join("/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_cleaned_as_in_go() {
        let cases = [
            ("//ipxe", "/ipxe"),
            ("/a/../../b/", "/b/"),
            ("/a/.", "/a"),
            ("/..//", "/"),
            ("*", "/*"),
        ];
        for (path, want) in cases {
            assert_eq!(clean(path), want);
        }
    }
}
