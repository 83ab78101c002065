//! The logins that a BMC holds (IPMI 2.0, section 22.20).

use std::net::SocketAddrV4;

use super::{Ipmi, Privilege};
use crate::{
    bmc::{Cause, rmcp::Request},
    model::MacAddr,
};

const GET_INFO: &str = "Get Session Info";

#[derive(Clone, Copy)]
pub enum SessionChoice {
    Own,
    /// Counted from 1.
    Index(u8),
    Handle(u8),
    Id(u32),
}

pub struct SessionInfo {
    pub handle: u8,
    pub slots: u8,
    pub active: u8,
    /// `None` for a free slot.
    pub login: Option<SessionLogin>,
}

pub struct SessionLogin {
    pub user: u8,
    pub privilege: Privilege,
    pub is_ipmi_2: bool,
    pub channel: u8,
    /// Where it comes from, on a LAN channel.
    pub console: Option<(SocketAddrV4, MacAddr)>,
}

impl SessionLogin {
    fn of(data: &[u8]) -> Option<Self> {
        let (&[user, privilege, channel], rest) = data.split_first_chunk()?;
        let console = match *rest {
            [a, b, c, d, ref mac @ .., low, high] => mac.try_into().ok().map(|mac| {
                let port = u16::from_le_bytes([low, high]);
                (SocketAddrV4::new([a, b, c, d].into(), port), MacAddr(mac))
            }),
            _ => None,
        };
        Some(Self {
            user: user & 0x3f,
            privilege: Privilege(privilege & 0x0f),
            is_ipmi_2: channel >> 4 != 0,
            channel: channel & 0x0f,
            console,
        })
    }
}

impl Ipmi {
    pub async fn session(&mut self, choice: SessionChoice) -> Result<SessionInfo, Cause> {
        let data = match choice {
            SessionChoice::Own => vec![0],
            SessionChoice::Index(index) => vec![index],
            SessionChoice::Handle(handle) => vec![0xfe, handle],
            SessionChoice::Id(id) => [&[0xff], &id.to_le_bytes()[..]].concat(),
        };
        let reply = self.call(Request::app(GET_INFO, 0x3d, &data)).await?;
        let [handle, slots, active, ref rest @ ..] = reply[..] else {
            return Err(Cause::Malformed(GET_INFO));
        };
        let login = SessionLogin::of(rest);
        Ok(SessionInfo { handle, slots: slots & 0x3f, active: active & 0x3f, login })
    }

    /// Every slot that the BMC will describe.
    pub async fn sessions(&mut self) -> Result<Vec<SessionInfo>, Cause> {
        let mut all = vec![self.session(SessionChoice::Index(1)).await?];
        for index in 2..=all[0].slots {
            match self.session(SessionChoice::Index(index)).await {
                // That is how some BMCs describe a free slot.
                Err(Cause::Refused { code: 0xcb | 0xcc, .. }) => {}
                outcome => all.push(outcome?),
            }
        }
        Ok(all)
    }
}
