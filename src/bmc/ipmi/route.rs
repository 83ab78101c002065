//! Which controller a request is for, when that is not the BMC (IPMI 2.0, section 6.13).

use crate::bmc::rmcp::Hop;

/// The address of the BMC itself.
pub const BMC: u8 = 0x20;

/// The controller that commands go to. The default is the BMC.
#[derive(Clone, Copy, Default)]
pub struct Addressing {
    /// The BMC's own address, if it is not the usual one.
    pub own: Option<u8>,
    /// A controller that passes requests on to the target.
    pub transit: Option<Hop>,
    pub target: Option<Hop>,
}

impl Addressing {
    pub(super) fn route(self) -> Vec<Hop> {
        let is_other = |hop: &Hop| hop.address != self.own.unwrap_or(BMC);
        let transit = self.transit.filter(is_other);
        // Behind another controller, the BMC's address is someone else's.
        let target = self.target.filter(|hop| transit.is_some() || is_other(hop));
        transit.into_iter().chain(target).collect()
    }

    /// The way to the controller that a record names as its owner.
    pub(super) fn of_owner(self, owner: Hop) -> Self {
        match self.target {
            // A controller's own records call it channel 0, wherever it is.
            Some(target) if target.address == owner.address && owner.channel == 0 => self,
            _ => Self { target: Some(owner), ..self },
        }
    }
}
