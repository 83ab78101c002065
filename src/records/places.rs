//! Where a machine is, and whether an address is its own.

use std::net::IpAddr;

use super::Records;
use crate::{
    boot::{MachineRecord, MachineRef, Placement, Request, Whereabouts},
    model::Trust,
    snapshot::Snapshot,
};

impl Records {
    pub fn trust(&self, subject: Option<&MachineRef>) -> Trust {
        let own = subject.and_then(|subject| subject.declared.as_ref()?.trust);
        own.unwrap_or(self.settings.trust)
    }

    /// `None` where addresses have no say: under open trust, and with no state to protect.
    pub fn whereabouts(
        &self,
        snapshot: &Snapshot,
        subject: &MachineRef,
        peer: Option<IpAddr>,
    ) -> Option<Whereabouts> {
        let has_say = self.has_state() && self.trust(Some(subject)) != Trust::Open;
        has_say.then(|| self.addresses.whereabouts(snapshot, subject, peer))
    }

    /// Adds the evidence on its address to a request by MAC.
    pub fn with_whereabouts(
        &self,
        snapshot: &Snapshot,
        subject: Option<&MachineRef>,
        request: Request,
    ) -> Request {
        let subject = subject.filter(|_| request.peer.is_some());
        let whereabouts =
            subject.and_then(|subject| self.whereabouts(snapshot, subject, request.peer));
        Request { whereabouts, ..request }
    }

    pub fn placement(
        &self,
        subject: &MachineRef,
        record: &MachineRecord,
        address: IpAddr,
    ) -> Placement {
        let request = Request { peer: Some(address), ..Request::default() };
        record.place(&self.with_whereabouts(&self.snapshot(), Some(subject), request))
    }
}
