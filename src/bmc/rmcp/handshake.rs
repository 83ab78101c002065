//! The handshakes of IPMI 2.0 (sections 13.17 to 13.23) and IPMI 1.5 (section 22.16).

use super::{
    AuthType, Ignored, Login, Random, Reply, Request, Suite,
    crypto::{Keys, same},
    wire::{self, Envelope, Packet, word},
};
use crate::{bmc::Cause, model::IpmiInterface};

enum Step {
    Capabilities { extended: bool },
    Open,
    Rakp1 { suite: Suite, theirs: u32 },
    Rakp3 { suite: Suite, theirs: u32, their_nonce: [u8; 16], guid: [u8; 16] },
    Challenge { auth: AuthType, optional: bool },
    Activate { envelope: Envelope, auth: AuthType, challenge: [u8; 16] },
}

/// What an answer, or the lack of one, leads to.
pub enum Progress {
    /// There is a new message to send.
    Next,
    /// The handshake lost its way through a lost or repeated packet; a new one may work.
    Restart(Cause),
    Failed(Cause),
    Done {
        envelope: Envelope,
        sequence: u32,
    },
    /// The BMC counts this as a login, so it must be closed before the failure is reported.
    Unusable {
        envelope: Envelope,
        cause: Cause,
    },
}

pub struct Handshake {
    login: Login,
    random: Random,
    step: Step,
    /// The suites that the BMC has not refused.
    suites: Vec<Suite>,
    ours: u32,
    nonce: [u8; 16],
    /// Tells the answer to the latest message from those to earlier ones.
    tag: u8,
    /// A last datagram that frees the BMC's slot.
    pub farewell: Option<Vec<u8>>,
}

impl Handshake {
    pub fn new(login: Login, random: Random) -> Self {
        let (mut id, mut nonce) = ([0; 4], [0; 16]);
        random(&mut id);
        random(&mut nonce);
        let (ours, suites) = (u32::from_le_bytes(id) >> 1 | 1, login.suites.clone());
        let step = Step::Capabilities { extended: login.interface == IpmiInterface::Lanplus };
        Self { login, random, step, suites, ours, nonce, tag: 1, farewell: None }
    }

    /// Whether the BMC may have set a slot aside for us.
    pub fn holds_slot(&self) -> bool {
        !matches!(self.step, Step::Capabilities { .. })
    }

    /// The datagram to send now. `again` says that the last one went unanswered.
    pub fn datagram(&mut self, again: bool) -> Vec<u8> {
        // Each RAKP 1 makes the BMC pick a new nonce, so only the answer to the last is of use.
        if !again || matches!(self.step, Step::Rakp1 { .. }) {
            self.tag = self.tag % 63 + 1;
        }
        let (kind, payload) = match &self.step {
            Step::Open => {
                // Some BMCs meet a suite that they lack with silence, so the suites take turns.
                if again {
                    self.suites.rotate_left(1);
                }
                let suite = self.suites[0];
                // The tag names the suite, since a refusal says nothing else. The privilege is
                // explicit because Supermicro X8 boards hash this one in place of RAKP 1's.
                let mut payload = vec![suite.id, self.login.privilege as u8, 0, 0];
                payload.extend(self.ours.to_le_bytes());
                for (kind, algorithm) in (0..).zip(suite.algorithms) {
                    payload.extend([kind, 0, 0, 8, algorithm, 0, 0, 0]);
                }
                (wire::OPEN_SESSION, payload)
            }
            Step::Rakp1 { theirs, .. } => {
                let (head, name) = ([self.tag, 0, 0, 0], self.login.username.as_bytes());
                let role = [self.role(), 0, 0, name.len() as u8];
                (
                    wire::RAKP_1,
                    [&head[..], &theirs.to_le_bytes(), &self.nonce, &role, name].concat(),
                )
            }
            Step::Rakp3 { suite, theirs, their_nonce, .. } => {
                let parts = [their_nonce, &self.ours.to_le_bytes()[..], &self.identity()];
                let proof = suite.mac(&self.login.password, &parts);
                (wire::RAKP_3, [&[self.tag, 0, 0, 0][..], &theirs.to_le_bytes(), &proof].concat())
            }
            _ => (wire::IPMI, self.request().map(|it| it.encode(self.tag)).unwrap_or_default()),
        };
        self.envelope().seal(kind, 0, &payload, self.random)
    }

    pub fn receive(&mut self, datagram: &[u8]) -> Result<Progress, Ignored> {
        let packet = self.envelope().open(datagram)?;
        match self.request() {
            Some(request) if packet.kind == wire::IPMI => {
                let lax = self.login.ignore_checksums;
                self.answered(request.what, request.answer(self.tag, &packet.payload, lax)?)
            }
            Some(_) => Err(Ignored::Stale),
            None => self.exchanged(&packet),
        }
    }

    /// Every try of the current message went unanswered.
    pub fn silence(&mut self) -> Progress {
        match &self.step {
            Step::Capabilities { .. } | Step::Challenge { .. } => Progress::Failed(Cause::NoAnswer),
            Step::Open if self.suites.len() < self.login.suites.len() => {
                Progress::Failed(Cause::NoAnswer)
            }
            Step::Open => Progress::Failed(Cause::Other(format!(
                "no answer to a login with cipher suite {}; name another suite",
                self.tried()
            ))),
            // Some BMCs say nothing to a name that they do not know.
            Step::Rakp1 { theirs, .. } => {
                self.abort(*theirs, 0x01);
                Progress::Failed(Cause::Other(format!(
                    "no answer to a login as {:?}, which may be an unknown user; check the name",
                    self.login.username
                )))
            }
            // The BMC may have let us in, and ignored the repeats for that very reason.
            Step::Rakp3 { suite, theirs, their_nonce, .. } => {
                let key = self.integrity_key(*suite, their_nonce, &self.login.kg);
                let close = Request::app("Close Session", 0x3c, &theirs.to_le_bytes()).encode(0);
                let envelope = self.plus(*suite, *theirs, &key);
                self.farewell = Some(envelope.seal(wire::IPMI, 1, &close, self.random));
                Progress::Restart(Cause::NoAnswer)
            }
            // IPMI 1.5 drops a request whose signature is wrong.
            Step::Activate { .. } => Progress::Failed(Cause::Denied(format!(
                "no answer to the login, which in IPMI 1.5 usually means a wrong password for \
                 user {:?}; check the password",
                self.login.username
            ))),
        }
    }

    fn envelope(&self) -> &Envelope {
        match &self.step {
            Step::Activate { envelope, .. } => envelope,
            _ => &Envelope::Bare,
        }
    }

    /// The current message, in the steps where that is an ordinary command.
    fn request(&self) -> Option<Request> {
        let privilege = self.login.privilege as u8;
        Some(match &self.step {
            Step::Capabilities { extended } => {
                let channel = if *extended { 0x8e } else { 0x0e };
                Request::app("Get Channel Authentication Capabilities", 0x38, &[channel, privilege])
            }
            Step::Challenge { auth, .. } => {
                let data = [&[*auth as u8][..], &padded(self.login.username.as_bytes())].concat();
                Request::app("Get Session Challenge", 0x39, &data)
            }
            Step::Activate { auth, challenge, .. } => {
                let data = [&[*auth as u8, privilege][..], challenge, &self.ours.to_le_bytes()];
                Request::app("Activate Session", 0x3a, &data.concat())
            }
            _ => return None,
        })
    }

    fn answered(&mut self, what: &'static str, reply: Reply) -> Result<Progress, Ignored> {
        let user = self.login.username.clone();
        let no_plus = || Cause::Config("it lacks IPMI 2.0; use the lan interface".into());
        let cause = match (&self.step, reply.code, &reply.data[..]) {
            (_, 0xc0 | 0xc4, _) | (Step::Activate { .. }, 0x81..=0x83, _) => Cause::NoSlot,
            (Step::Capabilities { extended: true }, 0, [_, types, _, versions, ..]) => {
                if types & 0x80 != 0 && versions & 2 != 0 {
                    return Ok(self.go(Step::Open));
                }
                no_plus()
            }
            (Step::Capabilities { extended: true }, 0xcc, _) => no_plus(),
            (Step::Capabilities { .. }, 0, [_, types, flags, ..]) => {
                let offered = |auth: &AuthType| types & (1 << *auth as u8) != 0;
                let open = self.login.password.is_empty().then_some(AuthType::None);
                let unasked = Some(AuthType::Md5).filter(offered).or(open);
                if let Some(auth) = self.login.auth_type.or(unasked).filter(offered) {
                    return Ok(self.go(Step::Challenge { auth, optional: flags & 0x18 != 0 }));
                }
                let fault = "no shared IPMI 1.5 authentication type; use the lanplus interface";
                Cause::Config(fault.into())
            }
            (Step::Challenge { .. }, 0x81 | 0x82, _) => Cause::UnknownUser(user),
            (&Step::Challenge { auth, optional }, 0, data @ [_, _, _, _, rest @ ..]) => {
                let challenge = *rest.first_chunk().ok_or(Ignored::Malformed)?;
                let password = padded(&self.login.password);
                let envelope = Envelope::Legacy { id: word(data, 0), auth, password, optional };
                return Ok(self.go(Step::Activate { envelope, auth, challenge }));
            }
            (Step::Activate { .. }, 0x86, _) => Cause::Privilege(user),
            (Step::Activate { envelope, .. }, 0, data) if data.len() >= 9 => {
                let mut envelope = envelope.clone();
                if let Envelope::Legacy { id, auth, optional, .. } = &mut envelope {
                    *id = word(data, 1);
                    if *optional && data[0] == AuthType::None as u8 {
                        *auth = AuthType::None;
                    }
                }
                return Ok(Progress::Done { envelope, sequence: word(data, 5).max(1) });
            }
            (_, 0, _) => return Err(Ignored::Malformed),
            (_, code, _) => Cause::Refused { what, code },
        };
        Ok(Progress::Failed(cause))
    }

    fn exchanged(&mut self, packet: &Packet) -> Result<Progress, Ignored> {
        let body = &packet.payload[..];
        let &[tag, status, ..] = body else { return Err(Ignored::Malformed) };
        // A refusal may leave our id out.
        let id = if body.len() >= 8 { word(body, 4) } else { 0 };
        if id != self.ours && (status == 0 || id != 0) {
            return Err(Ignored::Stale);
        }
        match (&self.step, packet.kind.wrapping_sub(1)) {
            (Step::Open, wire::OPEN_SESSION) if status != 0 => {
                let suite = self.suites.iter().find(|suite| suite.id == tag);
                Ok(self.refused(*suite.ok_or(Ignored::Stale)?, status))
            }
            (Step::Open, wire::OPEN_SESSION) => {
                let body = body.first_chunk::<36>().ok_or(Ignored::Malformed)?;
                let (theirs, chosen) = (word(body, 8), [body[16], body[24], body[32]]);
                // Some BMCs answer with the one suite that they have, whichever was asked for.
                let Some(&suite) = self.suites.iter().find(|it| it.algorithms == chosen) else {
                    self.abort(theirs, 0x11);
                    return Ok(self.refused(self.suites[0], 0x11));
                };
                Ok(self.go(Step::Rakp1 { suite, theirs }))
            }
            _ if tag != self.tag => Err(Ignored::Stale),
            (&Step::Rakp1 { suite, theirs }, wire::RAKP_1) if status != 0 => {
                self.abort(theirs, status);
                Ok(self.refused(suite, status))
            }
            (&Step::Rakp1 { suite, theirs }, wire::RAKP_1) => self.challenged(suite, theirs, body),
            (&Step::Rakp3 { suite, .. }, wire::RAKP_3) if status != 0 => {
                Ok(self.refused(suite, status))
            }
            (&Step::Rakp3 { suite, theirs, their_nonce, guid }, wire::RAKP_3) => {
                let proof = body.get(8..8 + suite.short_mac_len()).ok_or(Ignored::Malformed)?;
                let agreed = |kg: &[u8]| {
                    let key = self.integrity_key(suite, &their_nonce, kg);
                    let mac = suite.mac(&key, &[&self.nonce, &theirs.to_le_bytes(), &guid]);
                    same(&mac[..proof.len()], proof).then(|| self.plus(suite, theirs, &key))
                };
                Ok(match (agreed(&self.login.kg), agreed(&[])) {
                    (Some(envelope), _) => Progress::Done { envelope, sequence: 1 },
                    (_, Some(envelope)) => Progress::Unusable { envelope, cause: Cause::WrongKg },
                    _ => Progress::Failed(Cause::WrongKg),
                })
            }
            _ => Err(Ignored::Stale),
        }
    }

    /// Checks RAKP 2, in which the BMC proves that it knows the password.
    fn challenged(&mut self, suite: Suite, theirs: u32, body: &[u8]) -> Result<Progress, Ignored> {
        let (head, proof) = body.split_first_chunk::<40>().ok_or(Ignored::Malformed)?;
        let (their_nonce, guid) = (padded(&head[8..24]), padded(&head[24..]));
        let ids = [self.ours.to_le_bytes(), theirs.to_le_bytes()].concat();
        let parts = [&ids[..], &self.nonce, &their_nonce, &guid, &self.identity()];
        let proof = proof.get(..suite.mac(&[], &[]).len()).ok_or(Ignored::Malformed)?;
        let is_known = |password: &[u8]| same(&suite.mac(password, &parts), proof);
        let known = match &self.login.candidates {
            Some(candidates) => candidates.find(is_known),
            None => Some(self.login.password.clone()).filter(|it| is_known(it)),
        };
        let Some(password) = known else {
            self.abort(theirs, 0x0f);
            return Ok(Progress::Failed(Cause::WrongPassword(self.login.username.clone())));
        };
        self.login.password = password;
        Ok(self.go(Step::Rakp3 { suite, theirs, their_nonce, guid }))
    }

    /// Acts on an RMCP+ status code (table 13-15).
    fn refused(&mut self, suite: Suite, status: u8) -> Progress {
        let user = self.login.username.clone();
        let other =
            || Cause::Other(format!("the login failed with RMCP+ status {status:#04x}; try again"));
        Progress::Failed(match status {
            0x01 | 0x0b => Cause::NoSlot,
            0x0c | 0x0d => Cause::UnknownUser(user),
            0x0a => Cause::Privilege(user),
            // The password is proved by now, so a repeated RAKP 1 changed the BMC's nonce.
            0x02 | 0x08 | 0x0f => return Progress::Restart(other()),
            // BMCs have many ways to say that they lack a suite, "invalid role" among them.
            0x04..=0x07 | 0x09 | 0x10..=0x12 => {
                if self.suites.len() > 1 {
                    self.suites.retain(|it| *it != suite);
                    return self.go(Step::Open);
                }
                if status == 0x09 && !matches!(self.step, Step::Open) {
                    Cause::Privilege(user)
                } else {
                    Cause::NoCipher(self.tried())
                }
            }
            _ => other(),
        })
    }

    fn go(&mut self, step: Step) -> Progress {
        self.step = step;
        Progress::Next
    }

    /// A RAKP 3 with an error status is how a half-made login is given back.
    fn abort(&mut self, theirs: u32, status: u8) {
        let payload = [[self.tag, status, 0, 0], theirs.to_le_bytes()].concat();
        self.farewell = Some(Envelope::Bare.seal(wire::RAKP_3, 0, &payload, self.random));
    }

    fn tried(&self) -> String {
        let ids: Vec<_> = self.login.suites.iter().map(|suite| suite.id.to_string()).collect();
        ids.join(" and ")
    }

    /// The privilege, and the flag that has the user looked up by name alone.
    fn role(&self) -> u8 {
        self.login.privilege as u8 | 0x10
    }

    fn identity(&self) -> Vec<u8> {
        let name = self.login.username.as_bytes();
        [&[self.role(), name.len() as u8], name].concat()
    }

    fn integrity_key(&self, suite: Suite, their_nonce: &[u8], kg: &[u8]) -> Vec<u8> {
        // Only a key that is zero throughout means "none": its first byte may well be zero.
        let key = if kg.iter().any(|byte| *byte != 0) { kg } else { &self.login.password };
        suite.mac(key, &[&self.nonce, their_nonce, &self.identity()])
    }

    fn plus(&self, suite: Suite, theirs: u32, integrity_key: &[u8]) -> Envelope {
        Envelope::Plus { ours: self.ours, theirs, keys: Keys::derive(suite, integrity_key) }
    }
}

fn padded(bytes: &[u8]) -> [u8; 16] {
    std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0))
}
