//! What an enrolled key earns. It works from any address.

use super::verdict::{Credentials, Verdict};

#[derive(Clone, Copy, Debug)]
pub struct KeyEvidence {
    pub is_approved: bool,
}

impl KeyEvidence {
    pub(super) fn credentials(self) -> Credentials {
        Credentials { token: Verdict::Granted, secrets: Verdict::granted_if(self.is_approved) }
    }
}
