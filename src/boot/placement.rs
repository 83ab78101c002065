//! Where a machine is known to be, and what that says of the address that a request comes from.

use std::{fmt, net::IpAddr};

use crate::model::MacAddr;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Placement {
    /// A source names this address for one of the machine's cards.
    Confirmed,
    /// The sources name only another address, of either IP family, or another card.
    Contradicted,
    #[default]
    Unknown,
}

impl Placement {
    pub fn name(self) -> &'static str {
        match self {
            Self::Confirmed => "confirmed",
            Self::Contradicted => "contradicted",
            Self::Unknown => "unknown",
        }
    }
}

/// No HTTP request can write to any of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AddressSource {
    Lease,
    Reservation,
    /// An exchange with another DHCP server.
    Dhcp,
    Neighbours,
    Approval,
}

impl fmt::Display for AddressSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Lease => "a lease",
            Self::Reservation => "a machine's `ip`",
            Self::Dhcp => "a DHCP exchange",
            Self::Neighbours => "the neighbour table",
            Self::Approval => "an approval",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CardAddress {
    pub card: MacAddr,
    pub address: IpAddr,
    pub source: AddressSource,
}

/// What the sources say of one machine, and of one address.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Whereabouts {
    own: Vec<(IpAddr, AddressSource)>,
    /// Another card, which has the address that was asked about.
    holder: Option<CardAddress>,
}

impl Whereabouts {
    /// `known` has what the sources say of the machine's cards, and of the address in question.
    pub fn new(macs: &[MacAddr], known: impl IntoIterator<Item = CardAddress>) -> Self {
        let (own, others): (Vec<_>, Vec<_>) =
            known.into_iter().partition(|entry| macs.contains(&entry.card));
        let holder = others.into_iter().min_by_key(|entry| entry.source);
        // An address that we have leased to another card is not yet, or no longer, the machine's.
        let leased = holder.filter(|holder| holder.source == AddressSource::Lease);
        let own = own.into_iter().filter(|own| leased.is_none_or(|to| to.address != own.address));
        Self { own: own.map(|entry| (entry.address, entry.source)).collect(), holder }
    }

    /// Each of the machine's addresses, once for each source that names it.
    pub fn addresses<'a>(
        &'a self,
        approved: &'a [IpAddr],
    ) -> impl Iterator<Item = (IpAddr, AddressSource)> + 'a {
        let approved = approved.iter().map(|address| (*address, AddressSource::Approval));
        self.own.iter().copied().chain(approved)
    }

    pub fn place(&self, approved: &[IpAddr], address: IpAddr) -> Placement {
        if self.addresses(approved).any(|(own, _)| own == address) {
            Placement::Confirmed
        } else if self.holder.is_some() || self.elsewhere(approved, address).is_some() {
            Placement::Contradicted
        } else {
            Placement::Unknown
        }
    }

    fn elsewhere(&self, approved: &[IpAddr], address: IpAddr) -> Option<(IpAddr, AddressSource)> {
        self.addresses(approved).min_by_key(|(own, _)| own.is_ipv4() != address.is_ipv4())
    }

    /// Whether all that speaks against an address is that the machine is known in the other IP
    /// family. It may well be the machine's, and so waits for an operator's word.
    pub fn is_only_of_other_family(&self, approved: &[IpAddr], address: IpAddr) -> bool {
        let elsewhere = self.elsewhere(approved, address);
        self.holder.is_none()
            && elsewhere.is_some_and(|(own, _)| own.is_ipv4() != address.is_ipv4())
    }

    /// What speaks against an address that is not confirmed.
    pub fn objection(&self, approved: &[IpAddr], address: IpAddr) -> String {
        let elsewhere = self.elsewhere(approved, address);
        let reasons = [
            elsewhere.map(|(own, source)| format!("{source} puts the machine at {own}")),
            self.holder.map(|CardAddress { card, source, .. }| {
                format!("{source} gives {address} to the card {card}, which is not among its MACs")
            }),
        ];
        match Vec::from_iter(reasons.into_iter().flatten()) {
            reasons if reasons.is_empty() => "another address has its boot".into(),
            reasons => reasons.join(", and "),
        }
    }
}

#[cfg(test)]
mod tests {
    use AddressSource::*;
    use Placement::*;

    use super::*;

    #[test]
    fn an_address_is_placed_by_every_source_of_either_family() {
        const HERE: &str = "192.0.2.1";
        const THERE: &str = "192.0.2.2";
        // Cards 1 and 2 are the machine's.
        type Known = (u8, &'static str, AddressSource);
        let table: [(&[Known], &[&str], Placement); 16] = [
            (&[], &[], Unknown),
            (&[(1, HERE, Reservation)], &[], Confirmed),
            (&[(1, THERE, Reservation), (2, HERE, Lease)], &[], Confirmed),
            (&[(1, THERE, Dhcp), (1, HERE, Neighbours)], &[], Confirmed),
            (&[(1, THERE, Lease)], &[], Contradicted),
            (&[(2, THERE, Neighbours)], &[], Contradicted),
            (&[(1, "2001:db8::1", Lease)], &[], Contradicted),
            (&[(1, "2001:db8::1", Lease), (2, HERE, Neighbours)], &[], Confirmed),
            (&[(9, HERE, Neighbours)], &[], Contradicted),
            (&[(9, HERE, Reservation)], &[], Contradicted),
            // A bond has a MAC of its own, and so has a router that answers ARP for its hosts.
            (&[(1, HERE, Reservation), (9, HERE, Neighbours)], &[], Confirmed),
            (&[(1, HERE, Reservation), (9, HERE, Neighbours), (9, HERE, Lease)], &[], Contradicted),
            (&[(1, HERE, Dhcp), (9, HERE, Lease)], &[], Contradicted),
            (&[(9, HERE, Lease)], &[HERE], Confirmed),
            (&[], &[THERE], Contradicted),
            (&[], &["2001:db8::1"], Contradicted),
        ];
        let card = |number| MacAddr([2, 0, 0, 0, 0, number]);
        for (known, approved, wanted) in table {
            let entries = known.iter().map(|&(number, address, source)| CardAddress {
                card: card(number),
                address: address.parse().unwrap(),
                source,
            });
            let approved = Vec::from_iter(approved.iter().map(|text| text.parse().unwrap()));
            let whereabouts = Whereabouts::new(&[card(1), card(2)], entries);
            let placed = whereabouts.place(&approved, HERE.parse().unwrap());
            assert_eq!(placed, wanted, "{known:?}, {approved:?}");
        }
    }
}
