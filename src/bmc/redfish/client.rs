//! Requests to one Redfish service: its login, its redirects, and what its refusals mean.

use std::{sync::Arc, time::Duration};

use hyper::{Method, StatusCode};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    http::{Auth, Http, Response},
    json::{clip, link},
};
use crate::{
    bmc::{
        Cause,
        backoff::{Backoff, PATIENCE},
        config::read_password,
        lock::BmcLock,
    },
    model::{BmcAddress, BmcConfig},
};

/// How long a read is tried again after the service's own fault.
const HICCUP: Duration = Duration::from_secs(2);
/// The standard's id, and Dell's.
const NO_SLOT: [&str; 2] = ["SessionLimitExceeded", "RAC0218"];

#[derive(Clone)]
struct Session {
    token: String,
    /// Where it is deleted.
    path: Option<String>,
}

/// It logs out when dropped.
pub struct Client {
    http: Arc<Http>,
    lock: Arc<BmcLock>,
    username: String,
    password: String,
    /// With none, each request carries the password, and there is no login to leak.
    session: Mutex<Option<Session>>,
}

impl Client {
    pub async fn new(
        config: &BmcConfig,
        address: &BmcAddress,
        lock: Arc<BmcLock>,
    ) -> Result<Self, Cause> {
        let client = Self {
            http: Http::new(config, address).await?.into(),
            lock,
            username: config.username.clone(),
            password: read_password(config).await?,
            session: Mutex::default(),
        };
        let known = client.lock.memory().sessions.clone();
        if let Some(sessions) = known {
            client.log_in(&sessions).await?;
        }
        Ok(client)
    }

    pub async fn get(&self, path: &str) -> Result<Response, Cause> {
        let response = self.send(Method::GET, path, None, None).await?;
        self.accept(&format!("reading {}", clip(path)), response)
    }

    /// Changes what `read` came from. Some BMCs need its ETag, some refuse a weak one, and some any.
    pub async fn patch(
        &self,
        path: &str,
        read: &Response,
        change: &Value,
    ) -> Result<Response, Cause> {
        let etag = read.etag.as_deref().or(read.body["@odata.etag"].as_str());
        let etag = etag.filter(|tag| !tag.trim_start_matches("W/").trim_matches('"').is_empty());
        let strong = etag.and_then(|tag| tag.strip_prefix("W/"));
        let (mut tags, mut refusal) = (etag.into_iter().chain(strong), None);
        loop {
            let tag = tags.next();
            let response = self.send(Method::PATCH, path, Some(change), tag).await?;
            match response.status.as_u16() {
                400 if tag.is_some() && !is_passing(&response) => {
                    refusal = refusal.or(Some(response))
                }
                412 if tag.is_some() => {}
                // The tag was right, then, and the first refusal was about the change.
                412 | 428 => return Ok(refusal.unwrap_or(response)),
                _ => return Ok(response),
            }
        }
    }

    /// Logs in if the service wants a session, or has forgotten ours.
    pub async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
        etag: Option<&str>,
    ) -> Result<Response, Cause> {
        let send = async || {
            let session = self.session.lock().clone();
            let auth = match &session {
                Some(session) => Auth::Token(&session.token),
                None => Auth::Basic(&self.username, &self.password),
            };
            self.exchange(auth, method.clone(), path, (body, etag)).await
        };
        let response = send().await?;
        // One that offers Basic has refused the password, and a second try could lock the user out.
        let had_session = self.session.lock().is_some();
        if response.status != StatusCode::UNAUTHORIZED || (response.offers_basic && !had_session) {
            return Ok(response);
        }
        let root = self.exchange(Auth::None, Method::GET, "/redfish/v1/", (None, None)).await;
        let root = root.unwrap_or_default();
        let Some(sessions) = link(&root.body["Links"]["Sessions"]) else { return Ok(response) };
        self.log_in(sessions).await?;
        send().await
    }

    async fn log_in(&self, sessions: &str) -> Result<(), Cause> {
        // A forgotten one needs no logout.
        *self.session.lock() = None;
        let login = json!({"UserName": self.username, "Password": self.password});
        let response =
            self.exchange(Auth::None, Method::POST, sessions, (Some(&login), None)).await?;
        if response.status != StatusCode::UNAUTHORIZED {
            self.lock.memory().sessions = response.status.is_success().then(|| sessions.to_owned());
        }
        let Response { token, location, body, .. } = self.accept("the login", response)?;
        let token = token.ok_or(Cause::Malformed("the login"))?;
        let path = location.or_else(|| link(&body).map(String::from));
        *self.session.lock() = Some(Session { token, path });
        Ok(())
    }

    pub async fn close(&self) {
        self.log_out().await;
    }

    /// The next in the queue waits until it is done.
    fn log_out(&self) -> impl Future<Output = ()> + use<> {
        let (http, lock, session) =
            (self.http.clone(), self.lock.clone(), self.session.lock().take());
        async move {
            if let Some(Session { token, path: Some(path) }) = session {
                lock.pace().await;
                drop(http.send(Auth::Token(&token), Method::DELETE, &path, None, None).await);
            }
        }
    }

    /// Follows one redirect, and waits out a BMC that says it is busy and so has done nothing.
    async fn exchange(
        &self,
        auth: Auth<'_>,
        method: Method,
        path: &str,
        (body, etag): (Option<&Value>, Option<&str>),
    ) -> Result<Response, Cause> {
        let (mut busy, mut faulty, mut moved) = (Backoff::new(PATIENCE), None, None);
        loop {
            self.lock.pace().await;
            let path = moved.as_deref().unwrap_or(path);
            let response = self.http.send(auth, method.clone(), path, body, etag).await?;
            let (status, is_read) = (response.status, method == Method::GET);
            // HPE's BMCs redirect to the same path with a slash at its end. After a 302 or a 303,
            // a change may have been made.
            let redirects =
                matches!(status.as_u16(), 301 | 307 | 308) || (is_read && status.is_redirection());
            if redirects && moved.is_none() && response.location.is_some() {
                moved = response.location;
                continue;
            }
            let tries_again = if matches!(status.as_u16(), 429 | 503) || response.names(&NO_SLOT) {
                busy.wait().await
            } else {
                is_read
                    && is_passing(&response)
                    && faulty.get_or_insert_with(|| Backoff::new(HICCUP)).wait().await
            };
            if !tries_again {
                return Ok(response);
            }
        }
    }

    pub fn accept(&self, what: &str, response: Response) -> Result<Response, Cause> {
        let Response { status, body, .. } = &response;
        if status.is_success() {
            return Ok(response);
        }
        let (error, user) = (&body["error"], &self.username);
        let message =
            error["@Message.ExtendedInfo"][0]["Message"].as_str().or(error["message"].as_str());
        // The standard's messages quote the value that was refused.
        let message =
            message.filter(|text| self.password.is_empty() || !text.contains(&self.password));
        let detail = message.map(|text| format!(" ({})", clip(text))).unwrap_or_default();
        let failed = |advice| format!("{what} failed with HTTP {status}{detail}; {advice}");
        Err(match *status {
            _ if response.names(&["OemLicenseNotPassed", "LicenseRequired"]) => {
                Cause::Licence(what.to_owned())
            }
            _ if response.names(&["PasswordChangeRequired"]) => Cause::Denied(format!(
                "the password of user {user:?} must be changed before it can be used; change it on the BMC's own page"
            )),
            _ if response.names(&NO_SLOT) => Cause::NoSlot,
            StatusCode::UNAUTHORIZED => {
                Cause::Denied(format!("wrong password, or unknown user {user:?}; check both"))
            }
            _ if is_passing(&response) => {
                Cause::NotNow(failed("try again later, or reset the BMC"))
            }
            StatusCode::FORBIDDEN => {
                Cause::Other(failed("give the user the Operator or Administrator role"))
            }
            StatusCode::NOT_FOUND => {
                Cause::Rejected(failed("check the address, and that the BMC has Redfish"))
            }
            _ if status.is_redirection() => {
                Cause::Other(failed("check the address, and use redfish:// if it needs TLS"))
            }
            _ => Cause::Rejected(failed("look at the BMC's own log")),
        })
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let has_session = self.session.get_mut().is_some();
        if let (true, Ok(runtime)) = (has_session, tokio::runtime::Handle::try_current()) {
            runtime.spawn(self.log_out());
        }
    }
}

fn is_passing(response: &Response) -> bool {
    matches!(response.status.as_u16(), 409 | 429 | 500 | 502..=504) || response.asks_for_time()
}
