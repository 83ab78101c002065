//! One login from start to end: retries, matching replies to requests, keep-alive and closing.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use super::{
    Ignored, Login, Random, Reply, Request, Suite,
    handshake::{Handshake, Progress},
    wire::{self, Envelope},
};
use crate::bmc::Cause;

/// A BMC forgets a login after about a minute of silence.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// How far back a BMC accepts a sequence number that it has not seen (section 6.12.13).
const WINDOW: u8 = 16;
const RESTARTS: u8 = 3;

#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    Send(Vec<u8>),
    /// Logged in, with this suite under IPMI 2.0.
    Ready(Option<Suite>),
    /// The outcome of the oldest request that has none yet.
    Answer(Result<Reply, Cause>),
    Sol(Vec<u8>),
    /// Nothing follows. There is no cause if the end was asked for.
    Ended(Option<Cause>),
}

enum Purpose {
    Elevate,
    Caller,
    KeepAlive,
    /// One of the harmless requests that push a stray power command out of the BMC's window.
    Flush,
    Close,
}

enum Phase {
    Handshake(Box<Handshake>),
    Open(Envelope),
    Ended,
}

pub struct Session {
    login: Login,
    random: Random,
    phase: Phase,
    restarts: u8,
    /// Only the first is in flight.
    queue: VecDeque<(Request, Purpose)>,
    /// How often the message in flight was sent.
    sent: u8,
    deadline: Instant,
    number: u8,
    outbound: u32,
    inbound: Option<u32>,
    saw_bad_checksum: bool,
    closing: bool,
    failure: Option<Cause>,
    events: VecDeque<Event>,
}

impl Session {
    pub fn new(login: Login, random: Random, now: Instant) -> Self {
        let mut session = Self {
            phase: Phase::Handshake(Box::new(Handshake::new(login.clone(), random))),
            login,
            random,
            restarts: 0,
            queue: VecDeque::new(),
            sent: 0,
            deadline: now,
            number: 0,
            outbound: 0,
            inbound: None,
            saw_bad_checksum: false,
            closing: false,
            failure: None,
            events: VecDeque::new(),
        };
        session.transmit(now);
        session
    }

    pub fn poll(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// When `tick` is due.
    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Queues a request. Call it only after `Event::Ready`.
    pub fn request(&mut self, request: Request, now: Instant) {
        self.enqueue(request, Purpose::Caller, now);
    }

    pub fn send_sol(&mut self, payload: &[u8]) {
        let datagram = self.seal(wire::SOL, payload);
        self.events.extend(datagram.map(Event::Send));
    }

    /// Logs out, after `last` if there is one. Requests that have no answer yet never get one.
    pub fn close(&mut self, last: Option<Request>, now: Instant) {
        if std::mem::replace(&mut self.closing, true) {
            return;
        }
        match &self.phase {
            // The surest way to free the slot is to finish the handshake and then log out.
            Phase::Handshake(handshake) if handshake.holds_slot() => {}
            Phase::Handshake(_) => self.end(),
            Phase::Open(_) => self.log_out(last, now),
            Phase::Ended => {}
        }
    }

    /// The datagram that logs out, for a driver that cannot wait for its answer.
    pub fn last_words(&mut self) -> Option<Vec<u8>> {
        let request = self.close_request()?;
        self.seal(wire::IPMI, &request.encode((self.number + 1) % 64))
    }

    pub fn receive(&mut self, datagram: &[u8], now: Instant) -> Result<(), Ignored> {
        let result = match &mut self.phase {
            Phase::Handshake(handshake) => {
                handshake.receive(datagram).map(|progress| self.advance(progress, now))
            }
            _ => self.receive_open(datagram, now),
        };
        self.saw_bad_checksum |= result == Err(Ignored::BadChecksum);
        result
    }

    pub fn tick(&mut self, now: Instant) {
        if now < self.deadline {
            return;
        }
        // Someone who is leaving should not wait long on a BMC that has gone.
        let tries = if self.closing { self.login.tries.min(2) } else { self.login.tries };
        let silence = if self.saw_bad_checksum { Cause::BadChecksum } else { Cause::NoAnswer };
        match (&mut self.phase, self.queue.front()) {
            (Phase::Ended, _) => {}
            (Phase::Open(_), None) => self.enqueue(Request::device_id(), Purpose::KeepAlive, now),
            (Phase::Open(_), Some((request, _))) if !request.is_repeatable() => {
                self.finish(Err(Cause::Unconfirmed), now);
            }
            _ if self.sent < tries => self.transmit(now),
            (Phase::Open(_), _) => self.finish(Err(silence), now),
            (Phase::Handshake(handshake), _) => {
                let progress = handshake.silence();
                let checksums = self.saw_bad_checksum.then_some(Progress::Failed(silence));
                self.advance(checksums.unwrap_or(progress), now);
            }
        }
    }

    fn receive_open(&mut self, datagram: &[u8], now: Instant) -> Result<(), Ignored> {
        let Phase::Open(envelope) = &self.phase else { return Err(Ignored::Stale) };
        let packet = envelope.open(datagram)?;
        if matches!(envelope, Envelope::Legacy { id, .. } if *id != packet.id) {
            return Err(Ignored::Stale);
        }
        // Request numbers wrap at 64, so they alone would let a very late reply through.
        let is_old = |last: u32| (packet.sequence.wrapping_sub(last) as i32) <= 0;
        if packet.sequence != 0 && self.inbound.is_some_and(is_old) {
            return Err(Ignored::Stale);
        }
        match (packet.kind, self.queue.front()) {
            (wire::SOL, _) => self.events.push_back(Event::Sol(packet.payload)),
            (wire::IPMI, Some((request, _))) => {
                let lax = self.login.ignore_checksums;
                self.finish(Ok(request.answer(self.number, &packet.payload, lax)?), now);
            }
            _ => return Err(Ignored::Stale),
        }
        self.inbound = Some(packet.sequence).filter(|it| *it != 0).or(self.inbound);
        Ok(())
    }

    fn advance(&mut self, progress: Progress, now: Instant) {
        if let Phase::Handshake(handshake) = &mut self.phase {
            self.events.extend(handshake.farewell.take().map(Event::Send));
        }
        self.sent = 0;
        match progress {
            Progress::Next => self.transmit(now),
            Progress::Restart(_) if self.restarts < RESTARTS && !self.closing => {
                self.restarts += 1;
                let handshake = Handshake::new(self.login.clone(), self.random);
                self.phase = Phase::Handshake(Box::new(handshake));
                self.transmit(now);
            }
            Progress::Restart(cause) | Progress::Failed(cause) => {
                self.failure = Some(cause);
                self.end();
            }
            Progress::Unusable { envelope, cause } => {
                (self.phase, self.outbound) = (Phase::Open(envelope), 1);
                self.fail(cause, now);
            }
            Progress::Done { envelope, sequence } => {
                (self.phase, self.outbound) = (Phase::Open(envelope), sequence);
                // Every login starts at user level at most, whatever was asked for.
                let level = [self.login.privilege as u8];
                if self.closing {
                    self.log_out(None, now);
                } else if level[0] <= 2 {
                    self.ready();
                    self.transmit(now);
                } else {
                    let request = Request::app("Set Session Privilege Level", 0x3b, &level);
                    self.enqueue(request, Purpose::Elevate, now);
                }
            }
        }
    }

    fn ready(&mut self) {
        self.events.push_back(Event::Ready(match &self.phase {
            Phase::Open(Envelope::Plus { keys, .. }) => Some(keys.suite),
            _ => None,
        }));
    }

    /// Ends the request in flight, and starts the next.
    fn finish(&mut self, outcome: Result<Reply, Cause>, now: Instant) {
        let Some((request, purpose)) = self.queue.pop_front() else { return };
        let repeated = std::mem::take(&mut self.sent) > 1;
        self.saw_bad_checksum = false;
        match (purpose, outcome) {
            (Purpose::Close, _) if self.queue.is_empty() => return self.end(),
            (Purpose::Close, _) | (Purpose::KeepAlive | Purpose::Flush, Ok(_)) => {}
            (Purpose::Caller, outcome) => {
                // An "off" that is still on its way must not land after the "on" that follows.
                if (request.netfn, request.command) == (0, 2) && (repeated || outcome.is_err()) {
                    (0..WINDOW).for_each(|_| {
                        self.queue.push_front((Request::device_id(), Purpose::Flush))
                    });
                }
                self.events.push_back(Event::Answer(outcome));
            }
            (_, Err(cause)) => return self.fail(cause, now),
            (Purpose::Elevate, Ok(Reply { code: 0, .. })) => self.ready(),
            (Purpose::Elevate, Ok(Reply { code, .. })) => {
                let busy = Some(Cause::Refused { what: request.what, code }).filter(Cause::is_busy);
                let cause = busy.unwrap_or_else(|| Cause::Privilege(self.login.username.clone()));
                return self.fail(cause, now);
            }
        }
        self.transmit(now);
    }

    fn fail(&mut self, cause: Cause, now: Instant) {
        (self.failure, self.closing) = (Some(cause), true);
        self.log_out(None, now);
    }

    fn log_out(&mut self, last: Option<Request>, now: Instant) {
        let requests = last.into_iter().chain(self.close_request());
        self.queue = requests.map(|request| (request, Purpose::Close)).collect();
        self.sent = 0;
        self.transmit(now);
    }

    fn close_request(&self) -> Option<Request> {
        let Phase::Open(Envelope::Legacy { id, .. } | Envelope::Plus { theirs: id, .. }) =
            &self.phase
        else {
            return None;
        };
        Some(Request::app("Close Session", 0x3c, &id.to_le_bytes()))
    }

    fn end(&mut self) {
        self.phase = Phase::Ended;
        self.events.push_back(Event::Ended(self.failure.take()));
    }

    fn enqueue(&mut self, request: Request, purpose: Purpose, now: Instant) {
        if self.closing {
            return;
        }
        self.queue.push_back((request, purpose));
        if self.queue.len() == 1 {
            self.transmit(now);
        }
    }

    /// Sends the message in flight, for the first time or again, and sets the timer.
    fn transmit(&mut self, now: Instant) {
        let mut patience = u32::from(self.sent) + 1;
        let datagram = match (&mut self.phase, self.queue.front()) {
            (Phase::Handshake(handshake), _) => Some(handshake.datagram(self.sent > 0)),
            (_, Some((request, _))) => {
                if self.sent == 0 {
                    self.number = (self.number + 1) % 64;
                }
                if !request.is_repeatable() {
                    patience = self.login.tries.into();
                }
                self.seal(wire::IPMI, &request.encode(self.number))
            }
            _ => {
                self.deadline = now + KEEP_ALIVE;
                return;
            }
        };
        self.sent = self.sent.saturating_add(1);
        self.deadline = now + self.login.timeout * if self.closing { 1 } else { patience };
        self.events.extend(datagram.map(Event::Send));
    }

    fn seal(&mut self, kind: u8, payload: &[u8]) -> Option<Vec<u8>> {
        let Phase::Open(envelope) = &self.phase else { return None };
        let datagram = envelope.seal(kind, self.outbound, payload, self.random);
        self.outbound = self.outbound.wrapping_add(1).max(1);
        Some(datagram)
    }
}
