//! Addresses that were not believed, and an operator's word on them.

use std::{net::IpAddr, time::Duration};

use super::{AddressApproval, Effect, draft::Draft};
use crate::{
    boot::{MOST_ADDRESSES, Refusal, RefusedAddress},
    model::{EventKind, Outcome, Stage},
};

/// So that a host which keeps asking costs one write in this time, and one line in all.
const QUIET_TIME: Duration = Duration::from_secs(60);
const ONE_BOOT: Duration = Duration::from_secs(3600);

pub fn refuse(draft: &mut Draft, address: IpAddr, waits: bool, why: String) {
    let (now, refused) = (draft.now, &mut draft.record.machine.addresses.refused);
    let is_fresh = |known: &RefusedAddress| now.is_within(known.last, QUIET_TIME);
    let known = refused.iter().find(|known| known.address == address && known.waits == waits);
    let is_full = refused.len() >= MOST_ADDRESSES && refused.iter().all(is_fresh);
    if known.map_or(is_full, is_fresh) {
        return;
    }
    let since = known.filter(|known| known.is_recent(now)).map(|known| known.since);
    refused.retain(|known| known.address != address);
    refused.insert(0, RefusedAddress { address, since: since.unwrap_or(now), last: now, waits });
    refused.truncate(MOST_ADDRESSES);
    if since.is_none() {
        let kind = if waits { EventKind::AwaitsApproval } else { EventKind::OtherAddress };
        draft.note(kind, Outcome::Warning, why);
    }
}

pub fn approve(draft: &mut Draft, approval: AddressApproval, by: &str) -> Result<(), Refusal> {
    let (now, addresses) = (draft.now, &mut draft.record.machine.addresses);
    let what = match approval {
        AddressApproval::Waiting => {
            let address = only(addresses.waiting(now))?;
            addresses.admit(address, now + ONE_BOOT);
            format!("the requests from {address}, for tokens and for an hour")
        }
        AddressApproval::Lasting(given) => {
            let address = given.map_or_else(|| only(addresses.refused.iter()), Ok)?.to_canonical();
            if address.is_unspecified() || address.is_multicast() {
                return Err(Refusal::invalid(format!(
                    "no request comes from {address}; `rackboot machine show` lists those that asked"
                )));
            }
            addresses.approved.retain(|known| *known != address);
            if addresses.approved.len() >= MOST_ADDRESSES {
                return Err(Refusal::invalid(format!(
                    "it already has {MOST_ADDRESSES} approved addresses; drop them with --forget-addresses"
                )));
            }
            addresses.approved.push(address);
            addresses.accept(Some(address));
            format!("{address} as its address")
        }
        AddressApproval::Forget => {
            *addresses = Default::default();
            "no address, and forgot those that it had".into()
        }
    };
    draft.note(Stage::Token, Outcome::Done, format_args!("{by} approved {what}"));
    draft.effect(Effect::Approved(what));
    draft.effect(Effect::WakeAgent);
    Ok(())
}

fn only<'a>(refused: impl Iterator<Item = &'a RefusedAddress>) -> Result<IpAddr, Refusal> {
    match Vec::from_iter(refused.map(|refused| refused.address))[..] {
        [address] => Ok(address),
        [] => Err(Refusal::absent("no address has been refused for it; name one with --address")),
        ref several => {
            let several = Vec::from_iter(several.iter().map(IpAddr::to_string)).join(" and ");
            Err(Refusal::invalid(format!(
                "{several} have asked by its MAC, and one may be an impostor; choose with --address"
            )))
        }
    }
}
