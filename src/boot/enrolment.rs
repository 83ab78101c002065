//! An agent's key: how it is enrolled, what it earns, and what ends it.

use std::{net::IpAddr, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Arming, Boot, History, Lifecycle, NewBoot, Refusal, Request};
use crate::{model::Timestamp, token::Purpose};

/// From the start of an install to the disk's first boot.
const DISK_INVITATION: Duration = Duration::from_secs(24 * 3600);

/// An operator's word that secrets may go to a boot or a key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Clearance {
    /// Whose secrets. No request has a say in it.
    pub group: Option<String>,
}

impl From<&Arming> for Clearance {
    fn from(arming: &Arming) -> Self {
        Self { group: arming.group.clone() }
    }
}

/// Where an agent's hooks and names come from, and whether it gets secrets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Posting {
    pub group: String,
    pub profile: String,
    pub cleared: Option<Clearance>,
}

/// Lets one key enrol for a disk.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Invitation {
    pub purpose: Purpose,
    pub id: String,
    pub until: Timestamp,
    pub role: Posting,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Enrolment {
    /// The SHA-256 of the public key.
    pub fingerprint: String,
    pub role: Posting,
    /// It outlives a reboot.
    pub on_disk: bool,
    /// The address that enrolled it.
    pub claimant: Option<IpAddr>,
    pub kernel_boot: String,
    /// The id, number and start of the boot that its tokens are for.
    pub boot: String,
    pub number: i64,
    pub started: Timestamp,
    /// Its start hooks have succeeded in this boot.
    pub ready: bool,
    /// Its machine has shut down.
    pub ended: bool,
}

/// An agent at the door. TLS has proved that it holds the key.
#[derive(Clone, Debug)]
pub struct Visit {
    pub fingerprint: String,
    pub kernel_boot: String,
    pub peer: IpAddr,
}

impl Boot {
    fn role(&self) -> Posting {
        let (group, profile) = (self.group.clone(), self.profile.clone());
        Posting { group, profile, cleared: self.armed.as_ref().map(Clearance::from) }
    }
}

impl History {
    pub fn invitation(&self, purpose: Purpose, now: Timestamp) -> Option<&Invitation> {
        self.machine.invitations.iter().find(|it| it.purpose == purpose && now < it.until)
    }

    /// Replaces the invitation of the same purpose.
    pub fn invite(&mut self, invitation: Invitation) {
        self.machine.invitations.retain(|it| it.purpose != invitation.purpose);
        self.machine.invitations.push(invitation);
    }

    /// Invites the disk that the latest boot is installing.
    pub(super) fn invite_disk(&mut self) {
        let Some(boot) = self.boot.as_ref().filter(|boot| boot.install) else { return };
        let (id, until) = (boot.id.clone(), boot.started + DISK_INVITATION);
        self.invite(Invitation { purpose: Purpose::Disk, id, until, role: boot.role() });
    }

    /// Invites a disk whose config is fetched by MAC, unless one of that group is invited.
    pub fn invite_disk_by_mac(&mut self, role: Posting, id: String, now: Timestamp) {
        let purpose = Purpose::DiskByMac;
        if self.invitation(purpose, now).is_none_or(|it| it.role != role) {
            self.invite(Invitation { purpose, id, until: now + DISK_INVITATION, role });
        }
    }

    /// Whether only a key, or a boot that an operator starts, can earn its tokens.
    pub fn is_keyed(&self) -> bool {
        self.machine.key.as_ref().is_some_and(|key| key.on_disk)
    }

    /// Trades a genuine credential for a key. `occupied` says that the present key is in use.
    pub fn enrol(
        &mut self,
        (purpose, id): (Purpose, &str),
        visit: &Visit,
        occupied: bool,
        new: NewBoot,
    ) -> Result<(), Refusal> {
        let now = new.now;
        let on_disk = !matches!(purpose, Purpose::Boot | Purpose::BootByMac);
        let role = match on_disk {
            true => {
                self.invitation(purpose, now).filter(|it| it.id == id).map(|it| it.role.clone())
            }
            false => {
                let is_it = |boot: &&Boot| boot.id == id && !boot.install && !boot.ticket_spent;
                let boot = self.open_boot(now).filter(is_it);
                boot.filter(|boot| self.is_current(boot)).map(Boot::role)
            }
        };
        let mut role = role.ok_or_else(|| {
            Refusal::denied(
                "its enrolment token was used, has expired, or was replaced; provision the machine, or use `rackboot machine join-token`",
            )
        })?;
        if matches!(purpose, Purpose::BootByMac | Purpose::DiskByMac) {
            role.cleared = None;
        }
        match &self.machine.key {
            // The key itself is proof enough to keep what was approved for it.
            Some(old) if old.fingerprint == visit.fingerprint => {
                role.cleared = role.cleared.or(old.role.cleared.clone());
            }
            Some(_) if role.cleared.is_some() || purpose == Purpose::Disk => {}
            Some(old) if old.on_disk => {
                return Err(Refusal::denied(
                    "the machine already has a key; provision it, or use `rackboot machine join-token`",
                ));
            }
            Some(old) if occupied && !old.ended => {
                return Err(Refusal::unavailable(
                    "another agent of this machine is still checking in; if the machine did not just restart, one of the two is an impostor",
                ));
            }
            _ => {}
        }

        if on_disk {
            // What anyone could fetch must not use up what only the installer could.
            let by_mac = purpose == Purpose::DiskByMac;
            self.machine.invitations.retain(|it| by_mac && it.purpose != purpose);
            let machine = &mut self.machine;
            if machine.lifecycle != Lifecycle::Installed || machine.unconfirmed {
                machine.enter(Lifecycle::Installed, "its agent checked in from the disk", now);
            }
            machine.profile = None;
            self.begin(&role.group, &role.profile, &request_of(visit), new);
        }
        self.machine.key = Some(Enrolment {
            fingerprint: visit.fingerprint.clone(),
            role,
            on_disk,
            claimant: Some(visit.peer),
            kernel_boot: visit.kernel_boot.clone(),
            boot: String::new(),
            number: 0,
            started: now,
            ready: false,
            ended: false,
        });
        self.give_boot_to_key();
        Ok(())
    }

    /// Whether a visit by the enrolled key must begin a boot before it gets tokens.
    pub fn needs_boot(&self, visit: &Visit) -> Result<bool, Refusal> {
        let machine = &self.machine;
        let key = machine.key.as_ref().filter(|key| key.fingerprint == visit.fingerprint);
        let key = key.ok_or_else(unknown_key)?;
        let restarted = key.kernel_boot != visit.kernel_boot;
        if !key.on_disk && (restarted || key.ended) {
            return Err(Refusal::denied(
                "its key was for one boot; boot it from the network, or if it has a disk, use `rackboot machine join-token`",
            ));
        }
        // A key that still speaks outranks a boot that anyone could have begun with its MAC.
        Ok(restarted || key.number <= machine.revoked || key.number < machine.presented)
    }

    pub fn begin_for_key(&mut self, visit: &Visit, new: NewBoot) {
        let Some(key) = &mut self.machine.key else { return };
        key.ready &= key.kernel_boot == visit.kernel_boot;
        (key.kernel_boot, key.ended) = (visit.kernel_boot.clone(), false);
        let Posting { group, profile, .. } = key.role.clone();
        self.begin(&group, &profile, &request_of(visit), new);
        self.give_boot_to_key();
    }

    /// A check-in ends the boot's ticket, and counts as presenting its token.
    fn give_boot_to_key(&mut self) {
        let (Some(key), Some(boot)) = (&mut self.machine.key, &mut self.boot) else { return };
        (key.boot, key.number, key.started) = (boot.id.clone(), boot.number, boot.started);
        (self.machine.presented, boot.ticket_spent) = (boot.number, true);
    }

    /// The machine was switched off, or says that it is shutting down.
    pub fn went_down(&mut self) {
        if let Some(key) = &mut self.machine.key {
            (key.ready, key.ended) = (false, true);
        }
    }

    /// The open boot that an approval would arm.
    pub fn unapproved_boot(&self, now: Timestamp) -> Option<&Boot> {
        let boot = self.open_boot(now).filter(|boot| self.is_current(boot));
        boot.filter(|boot| boot.scripted && boot.armed.is_none() && !boot.ticket_spent)
    }

    /// Approves the boot or the key whose id starts with `id`, and says which it was. A key that was
    /// approved before moves to the new role.
    pub fn approve(
        &mut self,
        id: &str,
        role: Posting,
        occupied: bool,
        token_lifetime: Duration,
        now: Timestamp,
    ) -> Result<String, Refusal> {
        let from =
            |claimant: Option<IpAddr>| claimant.map_or("nowhere".into(), |it| it.to_string());
        let boot = self.unapproved_boot(now).filter(|boot| boot.id.starts_with(id));
        let boot = boot.map(|boot| format!("boot {} from {}", boot.id, from(boot.claimant)));
        let key = self.machine.key.as_ref().filter(|key| {
            // While a key is in use, a newer boot is the likelier impostor.
            let is_asked_for = occupied || boot.is_none();
            is_asked_for && (key.on_disk || !key.ended) && key.fingerprint.starts_with(id)
        });
        let key = key.map(|key| format!("key {:.16} from {}", key.fingerprint, from(key.claimant)));
        match (boot, key, &mut self.boot, &mut self.machine.key) {
            (Some(boot), Some(key), ..) => Err(Refusal::invalid(format!(
                "both {boot} and {key} could be approved, and one may be an impostor; choose with --id"
            ))),
            (Some(said), None, Some(boot), _) => {
                // A boot that was kept waiting has had no token yet, so its token starts now.
                if boot.waiting_since.take().is_some() && !boot.config_fetched {
                    (boot.started, boot.tokens_expire) = (now, now + token_lifetime);
                }
                boot.armed =
                    Some(Arming { until: now, group: role.cleared.and_then(|it| it.group) });
                self.invite_disk();
                Ok(said)
            }
            (None, Some(said), _, Some(key)) => {
                match key.role.cleared {
                    None => key.role.cleared = role.cleared,
                    Some(_) => key.role = role,
                }
                Ok(said)
            }
            _ => Err(Refusal::absent("it has no such boot or key; see `rackboot machine show`")),
        }
    }

    /// Ends every token so far. A key that is kept earns new ones.
    pub fn revoke(&mut self, keep_key: bool) {
        self.machine.revoked = self.machine.boots;
        self.close_boot();
        if !keep_key {
            self.drop_key();
        }
    }

    pub(super) fn drop_key(&mut self) {
        self.machine.key = None;
        self.machine.invitations.clear();
    }
}

pub fn unknown_key() -> Refusal {
    Refusal::denied(
        "its key is not enrolled; provision the machine, or use `rackboot machine join-token`",
    )
}

fn request_of(visit: &Visit) -> Request {
    Request { peer: Some(visit.peer), ..Request::default() }
}
