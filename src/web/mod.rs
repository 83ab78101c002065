//! The admin listener: the web page, the calls behind it, and the metrics.

mod adoption;
mod call;
mod catalog_faults;
mod console;
mod dashboard;
mod files;
mod mended;
mod power_poll;
mod reply;
mod routes;
mod rpc;
mod scrape;
mod session;
mod viewers;
mod views;

use call::{Answer, Call};
pub use dashboard::DashboardCache;
use hyper::{Method, Request, StatusCode, body::Incoming};
pub use power_poll::PowerPoll;
pub use routes::Web;
pub use scrape::Scraper;

use crate::{
    boot::Refusal,
    model::quotations::withheld,
    transport::http::{Amend, Handler, Link, Reply},
};

impl Handler for Web {
    const MAX_CONNECTIONS: usize = 1024;

    async fn answer(&self, request: Request<Incoming>, Link { peer, .. }: Link) -> Reply {
        let (head, body) = request.into_parts();
        let query = head.uri.query().unwrap_or_default().into();
        let mut call = Call { query, headers: head.headers, body, peer };
        if let Some(Ok(host)) = head.uri.authority().map(|it| it.as_str().parse()) {
            call.headers.insert("host", host);
        }
        let answer = self.route(&head.method, head.uri.path(), &mut call).await;
        let reply = reply::guarded(answer.unwrap_or_else(reply::refusal));
        // hyper leaves the body out by itself only in HTTP/1.
        if head.method == Method::HEAD { reply::without_body(reply) } else { reply }
    }
}

impl Web {
    async fn route(&self, method: &Method, path: &str, call: &mut Call) -> Answer {
        if let Some(name) = path.strip_prefix("/api/") {
            return self.api(method.as_str(), name, call).await;
        }
        if ![Method::GET, Method::HEAD].contains(method) {
            let refusal = reply::failure(StatusCode::METHOD_NOT_ALLOWED, "only GET is served here");
            return Ok(refusal.header(hyper::header::ALLOW, "GET, HEAD"));
        }
        match path {
            "/metrics" => {
                let text = self.scrapes.take(Some(call.peer), || self.scraper.scrape()).await?;
                Ok(reply::typed("text/plain; version=0.0.4; charset=utf-8", text))
            }
            _ => files::find(path).ok_or_else(no_route),
        }
    }

    async fn api(&self, method: &str, name: &str, call: &mut Call) -> Answer {
        session::require_own_origin(call)?;
        if (method, name) == ("POST", "session") {
            return self.sign_in(call).await;
        }
        let session = session::of(call);
        let Some((actor, session)) =
            session.and_then(|it| Some((self.sessions.signed_in(&it)?, it)))
        else {
            return Ok(reply::failure(StatusCode::UNAUTHORIZED, "run `rackboot ui` to sign in"));
        };
        let reader = actor.role;
        let answer = match (method, name) {
            ("GET", "session") => Ok(self.describe(&actor)),
            ("DELETE", "session") => Ok(self.sign_out(call, &session)),
            ("GET", "board") => self.board(call).await,
            ("GET", "machine") => self.machine(&actor, call).await,
            ("GET", "config") => self.config(&actor, call).await,
            ("GET", "catalog") => self.catalog(reader).await,
            ("GET", "profiles") => Ok(self.rescue_profiles()),
            ("GET", "console") => self.console_log(&actor, call).await,
            ("POST", "console") => self.watch_console(&actor, session, call).await,
            ("POST", "keys") => self.send_keys(&actor, call).await,
            ("POST", "call") => self.relay(actor, call).await,
            ("POST", "login") => self.try_login(&actor, call).await,
            ("POST", "adopt") => self.adopt(&actor, call).await,
            _ => Err(no_route()),
        };
        answer.map_err(|refusal| match withheld(&refusal.message, reader) {
            Some(message) => Refusal::new(refusal.kind, message),
            None => refusal,
        })
    }
}

fn no_route() -> Refusal {
    Refusal::absent("no such route")
}
