//! A session in HTTP: its cookie, its header, and the refusal of other sites' requests.

use serde::Deserialize;
use serde_json::json;

use super::{Answer, Call, Web, reply};
use crate::{
    access::{SESSION_LIFETIME, Session},
    boot::Refusal,
    transport::http::{Amend, Reply},
};

const PROOF_HEADER: &str = "x-rackboot-csrf";

/// A second guard beside the proof, and the only one that signing in has.
pub fn require_own_origin(call: &Call) -> Result<(), Refusal> {
    // Browsers send the first only to HTTPS and to localhost, but a proxy cannot spoil it.
    let is_own = match (call.header("sec-fetch-site"), call.header("origin")) {
        (Some(site), _) => site == "same-origin",
        (None, Some(origin)) => {
            origin.split_once("://").is_some_and(|(_, host)| Some(host) == call.header("host"))
        }
        (None, None) => true,
    };
    is_own.then_some(()).ok_or_else(|| {
        Refusal::denied(
            "this request came from another site; behind a proxy, pass the Host header on",
        )
    })
}

/// Cookies ignore ports, so two servers on one host would otherwise sign each other out.
fn cookie_name(call: &Call) -> String {
    let port = call.header("host").and_then(|host| host.rsplit_once(':')?.1.parse::<u16>().ok());
    format!("rackboot-{}", port.unwrap_or(0))
}

pub fn of(call: &Call) -> Option<Session> {
    let start = format!("{}=", cookie_name(call));
    let headers =
        call.headers.get_all("cookie").iter().map(|it| String::from_utf8_lossy(it.as_bytes()));
    let cookie = headers.into_iter().find_map(|header| {
        header.split(';').find_map(|pair| pair.trim().strip_prefix(&start).map(String::from))
    })?;
    Some(Session { cookie: cookie.into(), proof: call.header(PROOF_HEADER)?.to_owned().into() })
}

fn with_cookie(reply: Reply, call: &Call, value: &str, seconds: u64) -> Reply {
    // The origin tells of HTTPS at a proxy too.
    let is_secure = call.header("origin").is_some_and(|it| it.starts_with("https:"));
    let secure = if is_secure { "; Secure" } else { "" };
    let cookie = format!(
        "{}={value}; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}",
        cookie_name(call)
    );
    reply.header(hyper::header::SET_COOKIE, cookie)
}

#[derive(Deserialize)]
struct Link {
    code: String,
}

impl Web {
    pub(super) async fn sign_in(&self, call: &mut Call) -> Answer {
        let Link { code } = call.form().await?;
        let Session { cookie, proof } = self.sessions.sign_in(&code, call.peer)?;
        let reply = reply::json(&json!({"proof": proof.expose()}));
        Ok(with_cookie(reply, call, cookie.expose(), SESSION_LIFETIME.as_secs()))
    }

    pub(super) fn sign_out(&self, call: &Call, session: &Session) -> Reply {
        self.sessions.sign_out(session);
        with_cookie(reply::json(&json!({})), call, "", 0)
    }
}
