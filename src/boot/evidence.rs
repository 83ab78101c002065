//! From a claim and its evidence to the credentials that follow.

mod key;
mod verdict;

pub use key::KeyEvidence;
pub use verdict::{Credentials, Verdict};

use super::{Boot, MachineRecord, Placement, Request};
use crate::model::{Timestamp, Trust};

/// Who a caller says that it is, and what speaks for that.
#[derive(Clone, Copy, Debug)]
pub enum Claim {
    Mac {
        placement: Placement,
        /// An operation or an operator has a place for this address.
        is_expected: bool,
        /// The machine's tokens belong to the key on its disk.
        is_keyed: bool,
        is_pinned: bool,
    },
    /// `placement` is that of the address that began the boot. The ticket works from any.
    Ticket {
        placement: Placement,
        ordered_by: Orderer,
        is_pinned: bool,
    },
    Key(KeyEvidence),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Orderer {
    Nobody,
    Automation,
    /// By an order, or by an approval.
    Operator,
}

pub fn credentials(trust: Trust, claim: Claim) -> Credentials {
    let suffices = |placement, has_operation: bool| match trust {
        Trust::Open => true,
        Trust::Network => placement == Placement::Confirmed || has_operation,
        Trust::Armed => false,
    };
    match claim {
        Claim::Mac { placement, is_expected, is_keyed, is_pinned } => {
            let is_contradicted = placement == Placement::Contradicted && trust != Trust::Open;
            let token = match is_keyed || is_contradicted || trust == Trust::Armed {
                true => Verdict::Refused,
                false => Verdict::granted_if(suffices(placement, is_expected)),
            };
            Credentials::new(token, Verdict::Refused).for_pinned(is_pinned)
        }
        Claim::Ticket { placement, ordered_by, is_pinned } => {
            let is_armed = ordered_by == Orderer::Operator;
            let has_operation = ordered_by != Orderer::Nobody;
            let token = Verdict::granted_if(is_armed || suffices(placement, has_operation));
            Credentials::new(token, Verdict::granted_if(is_armed)).for_pinned(is_pinned)
        }
        Claim::Key(evidence) => evidence.credentials(),
    }
}

impl Claim {
    /// `has_ticket` says that the machine itself has a better way to ask. `from_disc` says that this
    /// is an installer which an operation awaits, and which will replace the disk and its key.
    pub fn of_request(
        record: &MachineRecord,
        request: &Request,
        (has_ticket, from_disc): (bool, bool),
        now: Timestamp,
    ) -> Self {
        let machine = &record.machine;
        let has_operation = machine.live_operation(now).is_some_and(|live| live.expects_requests());
        let began_boot = record.open_boot(now).is_some_and(|boot| {
            boot.claimant == request.peer && (boot.confirmed || boot.armed.is_some())
        });
        // A system may have another address than its firmware had, but only one.
        let is_untaken = record.open_boot(now).is_none_or(|boot| boot.taker.is_none());
        Self::Mac {
            placement: record.place(request),
            is_expected: (has_operation && is_untaken && (from_disc || !has_ticket))
                || began_boot
                || machine.addresses.admits(request.peer, now),
            is_keyed: record.is_keyed() && !from_disc,
            is_pinned: record.is_pinned_diskless(),
        }
    }

    /// `claimant` places the boot's address now, since an operator may have given it an `ip` since.
    pub fn of_ticket(record: &MachineRecord, boot: &Boot, claimant: Placement) -> Self {
        let ordered_by = match (&boot.armed, &boot.approved) {
            (Some(_), _) => Orderer::Operator,
            (None, Some(_)) => Orderer::Automation,
            (None, None) => Orderer::Nobody,
        };
        let placement = if boot.confirmed { Placement::Confirmed } else { claimant };
        Self::Ticket { placement, ordered_by, is_pinned: record.is_pinned_diskless() }
    }
}

/// What a request by MAC may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Everything,
    /// It is contradicted, but only by a router's or a container host's card perhaps, and the machine
    /// has nothing to lose. So its boots show, as those of any plain catalog do.
    Timeline,
    Nothing,
}

impl Reach {
    pub fn of_config(record: &MachineRecord, request: &Request) -> Self {
        if record.place(request) != Placement::Contradicted {
            return Self::Everything;
        }
        let machine = &record.machine;
        let mut known = request.whereabouts.iter();
        let is_placed = known.any(|at| at.addresses(&machine.addresses.approved).next().is_some());
        match is_placed || machine.boots > 0 || machine.operation.is_some() {
            true => Self::Nothing,
            false => Self::Timeline,
        }
    }

    /// A script begins a boot, so here an unknown address also yields to a boot that a confirmed one
    /// has under way.
    pub fn of_script(record: &MachineRecord, request: &Request, now: Timestamp) -> Self {
        let is_booting = record.machine.live_operation(now).is_some_and(|live| live.has_script());
        let is_outranked = record.boot().is_some_and(|boot| {
            let is_under_way = is_booting || (boot.is_open(now) && !boot.config_fetched);
            boot.confirmed && boot.scripted && is_under_way && boot.claimant != request.peer
        });
        match record.place(request) {
            Placement::Unknown if is_outranked && request.whereabouts.is_some() => Self::Nothing,
            _ => Self::of_config(record, request),
        }
    }
}

#[cfg(test)]
mod tests {
    use Placement::*;

    use super::*;

    /// The token's verdict and the secrets', under `network`, `armed` and `open`.
    fn verdicts(claim: Claim) -> String {
        let letters = [Trust::Network, Trust::Armed, Trust::Open].map(|trust| {
            let Credentials { token, enrolment, secrets } = credentials(trust, claim);
            assert_eq!(enrolment, token);
            [token, secrets].map(|verdict| &verdict.name()[..1]).concat()
        });
        letters.join(" ")
    }

    #[test]
    fn a_mac_gets_a_token_only_with_evidence_and_never_a_secret() {
        for (placement, is_expected, is_keyed, wanted) in [
            (Confirmed, false, false, "gr rr gr"),
            (Unknown, false, false, "wr rr gr"),
            (Unknown, true, false, "gr rr gr"),
            (Contradicted, false, false, "rr rr gr"),
            (Contradicted, true, false, "rr rr gr"),
            (Confirmed, true, true, "rr rr rr"),
        ] {
            let claim = Claim::Mac { placement, is_expected, is_keyed, is_pinned: false };
            assert_eq!(verdicts(claim), wanted, "{claim:?}");
        }
    }

    #[test]
    fn a_ticket_gets_a_secret_only_from_an_operator() {
        for (placement, ordered_by, wanted) in [
            (Confirmed, Orderer::Nobody, "gw ww gw"),
            (Unknown, Orderer::Nobody, "ww ww gw"),
            (Contradicted, Orderer::Nobody, "ww ww gw"),
            (Unknown, Orderer::Automation, "gw ww gw"),
            (Unknown, Orderer::Operator, "gg gg gg"),
        ] {
            let claim = Claim::Ticket { placement, ordered_by, is_pinned: false };
            assert_eq!(verdicts(claim), wanted, "{claim:?}");
        }
    }

    #[test]
    fn a_pinned_machine_gets_its_agent_with_no_approval_and_nothing_else() {
        let is_pinned = true;
        let by_mac =
            |placement| Claim::Mac { placement, is_expected: false, is_keyed: false, is_pinned };
        let ticket = Claim::Ticket { placement: Unknown, ordered_by: Orderer::Nobody, is_pinned };
        for (trust, claim, wanted) in [
            (Trust::Network, ticket, "wgw"),
            (Trust::Armed, ticket, "wgw"),
            (Trust::Network, by_mac(Unknown), "wgr"),
            (Trust::Network, by_mac(Contradicted), "rrr"),
            (Trust::Armed, by_mac(Confirmed), "rrr"),
        ] {
            let Credentials { token, enrolment, secrets } = credentials(trust, claim);
            let letters = [token, enrolment, secrets].map(|verdict| &verdict.name()[..1]);
            assert_eq!(letters.concat(), wanted, "{trust:?} {claim:?}");
        }
    }
}
