//! Who is calling.

use std::{fmt, net::IpAddr, sync::Arc};

use nix::unistd::{Uid, User};

use crate::model::{ClientCertificate, Role, text};

#[derive(Clone, Debug)]
pub struct Actor {
    /// Who it is, wherever it calls from.
    pub(super) holder: Arc<str>,
    pub(super) place: Arc<str>,
    pub role: Role,
    pub(super) certificate: Option<Arc<ClientCertificate>>,
}

impl Actor {
    /// Whoever can enter the state directory can read its keys, so there is nothing to deny them.
    pub fn local(uid: Uid) -> Self {
        let name =
            User::from_uid(uid).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name);
        let holder = format!("local user {name}").into();
        Self { holder, place: "".into(), role: Role::Admin, certificate: None }
    }

    /// Someone who has proved nothing.
    pub fn unknown() -> Self {
        let holder = "an unknown caller".into();
        Self { holder, place: "".into(), role: Role::ReadOnly, certificate: None }
    }

    /// Whether it called with a certificate or from the page, and so may have no right to the server's files.
    pub fn is_remote(&self) -> bool {
        self.certificate.is_some() || !self.place.is_empty()
    }

    pub fn certificate_key(&self) -> Option<&str> {
        self.certificate.as_ref().map(|certificate| certificate.key.as_str())
    }

    pub fn holder(&self) -> &str {
        &self.holder
    }

    pub(super) fn on_the_page(self, peer: IpAddr) -> Self {
        Self { place: format!(" on the web page at {peer}").into(), ..self }
    }
}

impl fmt::Display for Actor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", text::one_line(&self.holder), self.place)
    }
}
