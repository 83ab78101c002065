//! Who makes a call.

use std::fmt;

use nix::unistd::Uid;

use crate::{access::Actor, model::Role};

/// Who is at the other end of a connection.
#[derive(Clone, Debug)]
pub struct Caller(pub(super) Actor);

impl Caller {
    pub fn of<T>(request: &tonic::Request<T>) -> Self {
        request.extensions().get().cloned().unwrap_or_else(|| Self(Actor::unknown()))
    }

    /// Only an admin is shown what may hold a password: templates, metadata and the commands of hooks.
    pub(super) fn is_admin(&self) -> bool {
        self.0.role == Role::Admin
    }

    pub(super) fn user(uid: Uid) -> Self {
        Self(Actor::local(uid))
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
