//! The Serial-over-LAN payload: numbered, acknowledged packets of characters (section 15.9).

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use crate::bmc::Cause;

const NACK: u8 = 0x40;
const BREAK: u8 = 0x10;
const DEACTIVATING: u8 = 0x10;
const RESEND: Duration = Duration::from_millis(500);
const TRIES: u8 = 20;

pub enum SolInput {
    Bytes(Vec<u8>),
    Break,
}

struct Unacknowledged {
    packet: Vec<u8>,
    sent: u8,
    deadline: Instant,
}

pub struct Sol {
    /// The most characters in one packet.
    capacity: usize,
    waiting: VecDeque<u8>,
    break_waiting: bool,
    in_flight: Option<Unacknowledged>,
    number: u8,
    /// The number and length of the BMC's last packet, which it repeats until acknowledged.
    received: (u8, usize),
    outgoing: VecDeque<Vec<u8>>,
}

impl Sol {
    /// `size` is the payload size that the BMC says it accepts.
    pub fn new(size: u16) -> Self {
        // Supermicro X8 boards report nonsense here. The count in an acknowledgement is one byte.
        let capacity = if (5..=259).contains(&size) { usize::from(size) - 4 } else { 32 };
        Self {
            capacity,
            waiting: VecDeque::new(),
            break_waiting: false,
            in_flight: None,
            number: 1,
            received: (0, 0),
            // OpenIPMI keeps the last login's packet number, and would drop our first keys as a
            // repeat. This empty packet resets it, and needs no answer.
            outgoing: [vec![1, 0, 0, 0]].into(),
        }
    }

    /// The next payload to send.
    pub fn poll(&mut self) -> Option<Vec<u8>> {
        self.outgoing.pop_front()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.in_flight.as_ref().map(|packet| packet.deadline)
    }

    /// Whether the BMC has taken all input so far. `write` only when it has.
    pub fn is_idle(&self) -> bool {
        self.in_flight.is_none()
    }

    pub fn write(&mut self, input: SolInput, now: Instant) {
        match input {
            SolInput::Bytes(bytes) => self.waiting.extend(bytes),
            SolInput::Break => self.break_waiting = true,
        }
        self.send_next(now);
    }

    /// Takes a payload. `deliver` gets any new characters, and says whether it had room for them.
    pub fn receive(
        &mut self,
        payload: &[u8],
        now: Instant,
        deliver: impl FnOnce(&[u8]) -> bool,
    ) -> Result<(), Cause> {
        let &[number, acknowledged, accepted, status, ref text @ ..] = payload else {
            return Ok(());
        };
        let number = number & 0x0f;
        if number != 0 {
            // A repeat may have grown, if more characters came while it waited.
            let seen = if self.received.0 == number { self.received.1.min(text.len()) } else { 0 };
            // With no room, silence has the BMC send it again.
            if seen == text.len() || deliver(&text[seen..]) {
                self.received = (number, text.len());
                self.outgoing.push_back(vec![0, number, text.len().min(255) as u8, 0]);
            }
        }
        if status & DEACTIVATING != 0 {
            return Err(Cause::SolDropped("the BMC closed it"));
        }
        if let Some(flight) =
            self.in_flight.as_mut().filter(|it| it.packet[0] == acknowledged & 0x0f)
        {
            let length = flight.packet.len() - 4;
            // Some BMCs leave the count at zero when they take everything.
            let taken = match (status & NACK != 0, usize::from(accepted)) {
                (true, 0) => {
                    // The host is not reading, but the link is alive: offer it again later.
                    flight.sent = 0;
                    return Ok(());
                }
                (false, 0) => length,
                (_, count) => count.min(length),
            };
            self.waiting.drain(..taken);
            self.in_flight = None;
            self.send_next(now);
        }
        Ok(())
    }

    pub fn tick(&mut self, now: Instant) -> Result<(), Cause> {
        let Some(flight) = self.in_flight.as_mut().filter(|it| it.deadline <= now) else {
            return Ok(());
        };
        if flight.sent >= TRIES {
            return Err(Cause::SolDropped("the BMC stopped taking input"));
        }
        // After a refusal the BMC would take the old number for a repeat, and refuse it again.
        if flight.sent == 0 {
            self.number = self.number % 15 + 1;
            flight.packet[0] = self.number;
        }
        (flight.sent, flight.deadline) = (flight.sent + 1, now + RESEND);
        self.outgoing.push_back(flight.packet.clone());
        Ok(())
    }

    fn send_next(&mut self, now: Instant) {
        if self.in_flight.is_some() || (self.waiting.is_empty() && !self.break_waiting) {
            return;
        }
        self.number = self.number % 15 + 1;
        let operation = if std::mem::take(&mut self.break_waiting) { BREAK } else { 0 };
        let mut packet = vec![self.number, 0, 0, operation];
        packet.extend(self.waiting.iter().take(self.capacity));
        self.outgoing.push_back(packet.clone());
        self.in_flight = Some(Unacknowledged { packet, sent: 1, deadline: now + RESEND });
    }
}
