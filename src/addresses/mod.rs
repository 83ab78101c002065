//! Which card has which address, from every source but an operator's word.

mod neighbours;
mod sightings;

use std::{net::IpAddr, sync::Arc, time::Instant};

use neighbours::Neighbours;
use parking_lot::Mutex;
pub use sightings::Sighting;
use sightings::Sightings;

use crate::{
    boot::{AddressSource, CardAddress, MachineRef, Whereabouts},
    leases::Leases,
    model::MacAddr,
    replicas::Replicas,
    snapshot::Snapshot,
};

pub struct Addresses {
    leases: Arc<Leases>,
    replicas: Replicas,
    neighbours: Mutex<Neighbours>,
    sightings: Mutex<Sightings>,
}

impl Addresses {
    pub fn new(leases: &Arc<Leases>, replicas: &Replicas) -> Arc<Self> {
        let (neighbours, sightings) = Default::default();
        Arc::new(Self { leases: leases.clone(), replicas: replicas.clone(), neighbours, sightings })
    }

    /// What is known of a machine's cards, and of the address that `peer` asks from. DHCP must not
    /// call it, since it holds the leases.
    pub fn whereabouts(
        &self,
        snapshot: &Snapshot,
        subject: &MachineRef,
        peer: Option<IpAddr>,
    ) -> Whereabouts {
        let (macs, now) = (&subject.macs[..], Instant::now());
        let from = |source| move |(card, address)| CardAddress { card, address, source };
        let neighbours = self.neighbours.lock().find(macs, peer, now);
        let on_link = neighbours.iter().find(|(_, address)| Some(*address) == peer);
        if let Some(&(card, address)) = on_link.filter(|(card, _)| macs.contains(card))
            && self.replicas.exist()
        {
            self.share(Sighting { card, address, by_dhcp: false });
        }
        let mut known = self.sightings.lock().find(macs, peer, now);
        // Our own kernel knows better than it did, or than another replica's did.
        known.retain(|seen| {
            seen.source == AddressSource::Dhcp || on_link.is_none_or(|(_, at)| *at != seen.address)
        });
        known.extend(neighbours.into_iter().map(from(AddressSource::Neighbours)));
        known.extend(self.leases.bound(macs, peer).into_iter().map(from(AddressSource::Lease)));
        known.extend(reservations(snapshot, subject, peer).map(from(AddressSource::Reservation)));
        Whereabouts::new(macs, known)
    }

    /// The card that has an address, by our leases or on our own link.
    pub fn card_at(&self, address: IpAddr) -> Option<MacAddr> {
        let on_link = || self.neighbours.lock().find(&[], Some(address), Instant::now()).pop();
        self.leases.bound(&[], Some(address)).pop().or_else(on_link).map(|(card, _)| card)
    }

    /// Remembers what this replica saw, and tells the others.
    pub fn share(&self, sighting: Sighting) {
        if self.hear(sighting) {
            self.replicas.say("Sighting", || sighting);
        }
    }

    /// Returns whether it was news.
    pub fn hear(&self, sighting: Sighting) -> bool {
        self.sightings.lock().insert(sighting, Instant::now())
    }
}

/// The machine's own reservations, and `peer` if any machine declares that. A static address counts
/// only in that way, since the machine boots from another.
fn reservations<'a>(
    snapshot: &'a Snapshot,
    subject: &'a MachineRef,
    peer: Option<IpAddr>,
) -> impl Iterator<Item = (MacAddr, IpAddr)> + 'a {
    let own =
        subject.declared.iter().flat_map(|own| [true, false].map(|ipv4| own.reservation(ipv4)));
    own.chain([peer]).flatten().filter_map(|address| match snapshot.machines.claiming_ip(address) {
        [machine] => Some((*machine.macs.first()?, address)),
        // An address that two machines claim is neither's.
        _ => None,
    })
}
