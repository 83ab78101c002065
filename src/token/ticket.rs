//! Unguessable text that names one boot. It is derived from the boot's id, so none is stored.

use ring::hmac;
use serde::{Deserialize, Serialize};

use crate::model::Sensitive;

/// 128 bits of the tag keep a kernel command line short.
const TAG_BYTES: usize = 16;

/// What a ticket is good for. One made for one purpose is worthless for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// Fetches the boot's configs.
    Config,
    /// Enrols a key for one boot of a diskless machine.
    Boot,
    /// Enrols the key of the disk that an installer wrote.
    Disk,
    /// Those two, in a config that was fetched by MAC. They never lead to a secret.
    BootByMac,
    DiskByMac,
    /// Enrols a machine that is already installed.
    Join,
}

pub struct TicketKey {
    current: hmac::Key,
    /// They issue nothing, and what they issued still counts.
    former: Vec<Self>,
}

impl TicketKey {
    pub fn new(secret: &[u8]) -> Self {
        Self { current: hmac::Key::new(hmac::HMAC_SHA256, secret), former: Vec::new() }
    }

    pub fn with_former<'a>(self, secrets: impl Iterator<Item = &'a [u8]>) -> Self {
        Self { former: secrets.map(Self::new).collect(), ..self }
    }

    pub fn issue(&self, purpose: Purpose, boot_id: &str) -> Sensitive {
        let label = match purpose {
            Purpose::Config => "config",
            Purpose::Boot => "boot",
            Purpose::Disk => "disk",
            Purpose::BootByMac => "boot-by-mac",
            Purpose::DiskByMac => "disk-by-mac",
            Purpose::Join => "join",
        };
        let tag = hmac::sign(&self.current, format!("{label} {boot_id}").as_bytes());
        format!("{boot_id}{}", hex::encode(&tag.as_ref()[..TAG_BYTES])).into()
    }

    /// The secret of a TPM's challenge, which any replica can derive again from what it is about.
    pub fn challenge_secret(&self, about: &str) -> [u8; 32] {
        let tag = hmac::sign(&self.current, format!("tpm {about}").as_bytes());
        std::array::from_fn(|index| tag.as_ref()[index])
    }

    /// What enrols a key through one of a machine's invitations.
    pub fn credential(&self, purpose: Purpose, machine: i64, invitation: &str) -> Sensitive {
        self.issue(purpose, &format!("{machine}.{invitation}."))
    }

    /// The purpose, machine and invitation of a genuine credential.
    pub fn check_credential<'a>(&self, credential: &'a str) -> Option<(Purpose, i64, &'a str)> {
        use Purpose::*;
        [Boot, Disk, BootByMac, DiskByMac, Join].into_iter().find_map(|purpose| {
            let (machine, invitation) = self.check(purpose, credential)?.split_once('.')?;
            Some((purpose, machine.parse().ok()?, invitation.strip_suffix('.')?))
        })
    }

    /// The id of the boot that a genuine ticket names.
    pub fn check<'a>(&self, purpose: Purpose, ticket: &'a str) -> Option<&'a str> {
        let boot_id = ticket.get(..ticket.len().checked_sub(TAG_BYTES * 2)?)?;
        // Comparing through a second tag takes the same time wherever the two differ.
        let want = hmac::sign(&self.current, self.issue(purpose, boot_id).expose().as_bytes());
        let own =
            hmac::verify(&self.current, ticket.as_bytes(), want.as_ref()).ok().map(|()| boot_id);
        own.or_else(|| self.former.iter().find_map(|key| key.check(purpose, ticket)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_exact_ticket_names_its_boot() {
        let key = TicketKey::new(b"one");
        let ticket = key.issue(Purpose::Config, "b007");
        let ticket = ticket.expose();
        assert_eq!(key.check(Purpose::Config, ticket), Some("b007"));
        assert_eq!(TicketKey::new(b"two").check(Purpose::Config, ticket), None);
        for wrong in
            [&ticket.replacen("b007", "b008", 1), &ticket[..35], "b007", "", &"é".repeat(17)]
        {
            assert_eq!(key.check(Purpose::Config, wrong), None, "{wrong}");
        }
    }
}
