//! Signing in to the web page: one-time links, and the sessions that they open. A restart ends both.

use std::{
    collections::{HashMap, VecDeque},
    net::IpAddr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use tokio::time::Instant;

use super::{actor::Actor, audit::Change, certificates::Access};
use crate::{
    boot::{Refusal, Result},
    host,
    model::{Role, Sensitive},
};

pub const LINK_LIFETIME: Duration = Duration::from_secs(600);
pub const SESSION_LIFETIME: Duration = Duration::from_secs(12 * 3600);
/// Of links, and of sessions. A holder who opens more loses their own oldest.
const EACH_HOLDER: usize = 32;
const IN_ALL: usize = 4096;
/// Wrong links from one address, after which it waits for the period to end.
const TRIES: u32 = 10;
const TRIES_PERIOD: Duration = Duration::from_secs(60);

pub struct Sessions {
    access: Arc<Access>,
    /// Where the page is, if it is served.
    pub url: OnceLock<String>,
    links: Mutex<Passes>,
    open: Mutex<Passes>,
    failures: Mutex<Failures>,
}

/// Secrets that each stand for someone, oldest first. Only their hashes are kept and compared.
#[derive(Default)]
struct Passes(VecDeque<(Vec<u8>, Instant, Actor)>);

fn hash(secret: &str) -> Vec<u8> {
    digest(&SHA256, secret.as_bytes()).as_ref().into()
}

fn random() -> String {
    hex::encode(host::random_bytes::<16>())
}

impl Passes {
    fn add(&mut self, secret: &str, actor: Actor, lifetime: Duration) -> Result<()> {
        self.0.retain(|(_, ends, _)| Instant::now() < *ends);
        let own: Vec<_> =
            (0..self.0.len()).filter(|at| self.0[*at].2.holder() == actor.holder()).collect();
        if own.len() >= EACH_HOLDER {
            self.0.remove(own[0]);
        }
        if self.0.len() >= IN_ALL {
            return Err(Refusal::unavailable("too many are signed in; try again later"));
        }
        self.0.push_back((hash(secret), Instant::now() + lifetime, actor));
        Ok(())
    }

    fn position(&self, secret: &str) -> Option<usize> {
        let (wanted, now) = (hash(secret), Instant::now());
        self.0.iter().position(|(hash, ends, _)| *hash == wanted && now < *ends)
    }

    fn take(&mut self, secret: &str) -> Option<Actor> {
        self.0.remove(self.position(secret)?).map(|(.., actor)| actor)
    }
}

#[derive(Default)]
struct Failures(HashMap<IpAddr, (Instant, u32)>);

impl Failures {
    fn may_try(&mut self, peer: IpAddr) -> bool {
        self.0.retain(|_, (since, _)| since.elapsed() < TRIES_PERIOD);
        self.0.get(&peer).map_or(self.0.len() < IN_ALL, |(_, count)| *count < TRIES)
    }

    fn add(&mut self, peer: IpAddr) {
        self.0.entry(peer).or_insert_with(|| (Instant::now(), 0)).1 += 1;
    }
}

/// A browser sends cookies to every port of a host, and with requests that other sites prompt.
/// So a session takes both halves, and only the page's own script can read the second.
pub struct Session {
    pub cookie: Sensitive,
    pub proof: Sensitive,
}

impl Session {
    fn secret(&self) -> String {
        format!("{} {}", self.cookie.expose(), self.proof.expose())
    }
}

impl Sessions {
    pub fn new(access: &Arc<Access>) -> Arc<Self> {
        let (url, links, open, failures) = Default::default();
        Arc::new(Self { access: access.clone(), url, links, open, failures })
    }

    /// The page's URL, and a code that signs in once as the caller, with `role` at most.
    pub fn sign_in_link(&self, actor: &Actor, role: Role) -> Result<(&str, Sensitive)> {
        let url = self.url.get().ok_or_else(|| {
            Refusal::broken("the web page is off; start the server with --admin-address HOST:PORT")
        })?;
        self.access.allow(actor, role)?;
        let (code, mut actor) = (random(), actor.clone());
        actor.role = role;
        self.links.lock().add(&code, actor, LINK_LIFETIME)?;
        Ok((url, code.into()))
    }

    pub fn sign_in(&self, code: &str, peer: IpAddr) -> Result<Session> {
        let actor = {
            let mut failures = self.failures.lock();
            if !failures.may_try(peer) {
                return Err(Refusal::unavailable("too many wrong links; try again in a minute"));
            }
            self.links.lock().take(code).ok_or_else(|| {
                failures.add(peer);
                tracing::warn!("{peer} tried to sign in with a link that is used, old or wrong");
                Refusal::denied("this link has been used or has expired; run `rackboot ui` again")
            })?
        };
        let actor = actor.on_the_page(peer);
        // Its certificate may have been revoked since the link was made.
        self.access.authorize(&actor, &Change::new(Role::ReadOnly, "sign in", ""))?;
        let session = Session { cookie: random().into(), proof: random().into() };
        tracing::info!("{actor} signed in as {}", actor.role);
        self.open.lock().add(&session.secret(), actor, SESSION_LIFETIME)?;
        Ok(session)
    }

    /// Whose a session is, unless it has ended or the certificate that it came from has.
    pub fn signed_in(&self, session: &Session) -> Option<Actor> {
        let open = self.open.lock();
        let (.., actor) = &open.0[open.position(&session.secret())?];
        self.access.allow(actor, Role::ReadOnly).ok().map(|()| actor.clone())
    }

    pub fn sign_out(&self, session: &Session) {
        self.open.lock().take(&session.secret());
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_pass_works_once_and_not_after_its_time() {
        let mut passes = Passes::default();
        for secret in ["a", "b"] {
            passes.add(secret, Actor::unknown(), LINK_LIFETIME).unwrap();
        }
        advance(LINK_LIFETIME - Duration::from_secs(1)).await;
        assert!(passes.take("a").is_some() && passes.take("a").is_none());
        advance(Duration::from_secs(1)).await;
        assert!(passes.take("b").is_none());
    }

    #[test]
    fn a_holder_pushes_out_only_their_own() {
        let mut passes = Passes::default();
        passes.add("other", Actor::local(0.into()), LINK_LIFETIME).unwrap();
        for number in 0..=EACH_HOLDER {
            passes.add(&number.to_string(), Actor::unknown(), LINK_LIFETIME).unwrap();
        }
        assert_eq!(["other", "0", "1"].map(|it| passes.take(it).is_some()), [true, false, true]);
    }

    #[tokio::test(start_paused = true)]
    async fn an_address_that_guesses_waits_and_others_do_not() {
        let (mut failures, [guesser, other]) =
            (Failures::default(), [1, 2].map(|it| IpAddr::from([192, 0, 2, it])));
        (0..TRIES).for_each(|_| failures.add(guesser));
        assert!(!failures.may_try(guesser) && failures.may_try(other));
        advance(TRIES_PERIOD).await;
        assert!(failures.may_try(guesser));
    }
}
