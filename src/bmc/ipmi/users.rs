//! Users, and what each may do on a channel (IPMI 2.0, sections 22.26 to 22.29).

use super::{Ipmi, Privilege, fields::Padded, latin1};
use crate::bmc::{Cause, rmcp::Request};

// The flags of Get and Set User Access.
const CHANGES_FLAGS: u8 = 0x80;
const CALLBACK_ONLY: u8 = 0x40;
const LINK_AUTH: u8 = 0x20;
const MESSAGING: u8 = 0x10;

pub type UserName = Padded<16>;

pub struct User {
    pub id: u8,
    pub name: String,
    pub access: Access,
}

#[derive(Clone, Copy, Default)]
pub struct UserCounts {
    pub slots: u8,
    pub enabled: u8,
    /// The users up to this id cannot be renamed.
    pub fixed_names: u8,
}

#[derive(Clone, Copy)]
pub enum UserStatus {
    Unknown,
    Enabled,
    Disabled,
    Reserved,
}

/// What one user may do on one channel.
pub struct Access {
    /// Those of the whole channel.
    pub counts: UserCounts,
    pub status: UserStatus,
    pub call_in: bool,
    pub link_auth: bool,
    pub messaging: bool,
    pub limit: Privilege,
}

/// What is `None` stays as it is.
#[derive(Default)]
pub struct AccessChange {
    pub call_in: Option<bool>,
    pub link_auth: Option<bool>,
    pub messaging: Option<bool>,
    pub limit: Option<Privilege>,
}

impl Ipmi {
    pub async fn user_access(&mut self, channel: u8, id: u8) -> Result<Access, Cause> {
        use UserStatus::{Disabled, Enabled, Reserved, Unknown};
        let [slots, enabled, fixed, flags] =
            self.fetch(Request::app("Get User Access", 0x44, &[channel, id])).await?;
        Ok(Access {
            counts: UserCounts {
                slots: slots & 0x3f,
                enabled: enabled & 0x3f,
                fixed_names: fixed & 0x3f,
            },
            status: [Unknown, Enabled, Disabled, Reserved][usize::from(enabled >> 6)],
            call_in: flags & CALLBACK_ONLY == 0,
            link_auth: flags & LINK_AUTH != 0,
            messaging: flags & MESSAGING != 0,
            limit: Privilege(flags & 0x0f),
        })
    }

    pub async fn user(&mut self, channel: u8, id: u8) -> Result<User, Cause> {
        let access = self.user_access(channel, id).await?;
        Ok(User { id, name: self.user_name(id).await?, access })
    }

    async fn user_name(&mut self, id: u8) -> Result<String, Cause> {
        match self.call(Request::app("Get User Name", 0x46, &[id])).await {
            // That is how some BMCs describe a slot that was never used.
            Err(Cause::Refused { code: 0xcc, .. }) => Ok(String::new()),
            name => Ok(latin1(&name?)),
        }
    }

    /// Whether a login with this name is that of the user with this id.
    pub async fn is_user(&mut self, id: u8, name: &str) -> Result<bool, Cause> {
        // Every unused slot is nameless too.
        if name.is_empty() {
            return Ok(id == 1);
        }
        Ok(self.user_name(id).await? == latin1(name.as_bytes()))
    }

    /// Every slot, the empty ones too.
    pub async fn users(&mut self, channel: u8) -> Result<Vec<User>, Cause> {
        let mut users = vec![self.user(channel, 1).await?];
        while let Some(last) = users.last().filter(|last| last.id < last.access.counts.slots) {
            users.push(self.user(channel, last.id + 1).await?);
        }
        Ok(users)
    }

    pub async fn set_user_name(&mut self, id: u8, name: &UserName) -> Result<(), Cause> {
        self.call(Request::app("Set User Name", 0x45, &[&[id], &name.0[..]].concat()))
            .await
            .map(drop)
    }

    pub async fn set_privilege(
        &mut self,
        channel: u8,
        id: u8,
        limit: Privilege,
    ) -> Result<(), Cause> {
        self.call(set_access(channel, id, limit)).await.map(drop)
    }

    /// Returns the limit that the user then has.
    pub async fn change_access(
        &mut self,
        channel: u8,
        id: u8,
        change: AccessChange,
    ) -> Result<Privilege, Cause> {
        let old = self.user_access(channel, id).await?;
        // Supermicro wants the limit set before messaging is, and refuses its own reserved default.
        if let Some(limit) = change.limit {
            self.set_privilege(channel, id, limit).await?;
        }
        let kept = if old.limit.0 == 0 { Privilege::NO_ACCESS } else { old.limit };
        let limit = change.limit.unwrap_or(kept);
        let flag = |bit: u8, is_set: bool| if is_set { bit } else { 0 };
        let flags = flag(CALLBACK_ONLY, !change.call_in.unwrap_or(old.call_in))
            | flag(LINK_AUTH, change.link_auth.unwrap_or(old.link_auth))
            | flag(MESSAGING, change.messaging.unwrap_or(old.messaging));
        self.call(set_access(CHANGES_FLAGS | flags | channel, id, limit)).await?;
        Ok(limit)
    }
}

fn set_access(flags_and_channel: u8, id: u8, limit: Privilege) -> Request {
    Request::app("Set User Access", 0x43, &[flags_and_channel, id, limit.0, 0])
}
