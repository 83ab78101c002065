//! Reading sensors, and judging them (IPMI 2.0, chapter 35).

use super::{
    Ipmi, event_names,
    sdr::Record,
    thresholds::{Threshold, ThresholdSet},
};
use crate::bmc::{
    Cause,
    rmcp::{Reply, Request},
};

pub struct Reading {
    pub raw: u8,
    /// The asserted states, or the thresholds that are crossed.
    pub states: [u8; 2],
    /// In the sensor's unit, if it measures something.
    pub value: Option<f64>,
    /// The worst threshold that is crossed.
    pub crossed: Option<Threshold>,
}

impl Reading {
    /// The names of the asserted states, for a sensor that measures nothing.
    pub fn asserted(&self, record: &Record) -> Vec<String> {
        let states = if self.value.is_none() { u16::from_le_bytes(self.states) } else { 0 };
        event_names::asserted(record, states)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unread {
    Disabled,
    Absent,
}

/// A reply about a sensor's events.
#[derive(Clone, Copy)]
pub struct EventMasks {
    pub is_unavailable: bool,
    pub sends_messages: bool,
    /// The assertions, then the deassertions.
    pub masks: [u16; 2],
}

fn sensor_request(record: &Record, what: &'static str, command: u8, extra: &[u8]) -> Request {
    let data = [&[record.number()], extra].concat();
    Request { lun: record.lun(), ..Request::new(what, 0x04, command, &data) }
}

impl Ipmi {
    /// Asks about one sensor. `None` if the BMC has nothing to say, as for an empty socket.
    async fn ask_sensor(
        &mut self,
        record: &Record,
        what: &'static str,
        command: u8,
        extra: &[u8],
    ) -> Result<Option<Vec<u8>>, Cause> {
        let Some(owner) = record.controller().filter(|owner| !self.silent.contains(owner)) else {
            return Ok(None);
        };
        let addressing = self.addressing.of_owner(owner);
        match self.send_to(addressing, &sensor_request(record, what, command, extra)).await {
            // Such as a Management Engine while its host is off.
            Err(Cause::NoAnswer) if addressing.route() != self.addressing.route() => {
                self.silent.push(owner);
                Ok(None)
            }
            outcome => outcome.map(|Reply { code, data }| (code == 0).then_some(data)),
        }
    }

    pub async fn set_threshold(
        &mut self,
        record: &Record,
        threshold: Threshold,
        raw: u8,
    ) -> Result<(), Cause> {
        let mut data = [0; 7];
        (data[0], data[1 + threshold.bit()]) = (1 << threshold.bit(), raw);
        let request = sensor_request(record, "Set Sensor Thresholds", 0x26, &data);
        self.as_owner_of(record, async |ipmi| ipmi.call(request).await.map(drop)).await
    }

    /// Runs commands on the controller that owns a record.
    pub(super) async fn as_owner_of<T>(
        &mut self,
        record: &Record,
        work: impl AsyncFnOnce(&mut Self) -> Result<T, Cause>,
    ) -> Result<T, Cause> {
        let no_owner =
            || Cause::Other("it belongs to the host's software, and to no controller".into());
        let addressing = self.addressing.of_owner(record.controller().ok_or_else(no_owner)?);
        let usual = std::mem::replace(&mut self.addressing, addressing);
        let outcome = work(self).await;
        self.addressing = usual;
        outcome
    }

    pub async fn read_sensor(&mut self, record: &Record) -> Result<Result<Reading, Unread>, Cause> {
        let reply = self.ask_sensor(record, "Get Sensor Reading", 0x2d, &[]).await?;
        let Some(&[raw, flags, ref states @ ..]) = reply.as_deref() else {
            return Ok(Err(Unread::Absent));
        };
        if flags & 0x40 == 0 {
            return Ok(Err(Unread::Disabled));
        } else if flags & 0x20 != 0 {
            return Ok(Err(Unread::Absent));
        }
        let mut value = record.convert(raw);
        if record.is_non_linear() {
            let reply = self.ask_sensor(record, "Get Sensor Reading Factors", 0x23, &[raw]).await?;
            let factors = reply.and_then(|data| data.get(1..)?.first_chunk().copied());
            let Some(record) = factors.and_then(|factors| record.with_factors(factors)) else {
                return Ok(Err(Unread::Absent));
            };
            value = record.convert(raw);
        }
        let states = [0, 1].map(|at| states.get(at).copied().unwrap_or(0));
        let crossed = ThresholdSet(states[0]).worst().filter(|_| record.has_thresholds());
        Ok(Ok(Reading { raw, states, value, crossed }))
    }

    /// The raw thresholds, in the order of [`Threshold::ALL`].
    pub async fn thresholds(&mut self, record: &Record) -> Result<Option<[Option<u8>; 6]>, Cause> {
        let reply = self.ask_sensor(record, "Get Sensor Thresholds", 0x27, &[]).await?;
        let Some([given, values @ ..]) = reply.as_deref() else { return Ok(None) };
        let is_given = |threshold| ThresholdSet(*given).contains(threshold);
        Ok(Some(
            Threshold::ALL.map(|threshold| {
                values.get(threshold.bit()).copied().filter(|_| is_given(threshold))
            }),
        ))
    }

    /// The events that a sensor has raised, and those that it may raise.
    pub async fn sensor_events(
        &mut self,
        record: &Record,
    ) -> Result<[Option<EventMasks>; 2], Cause> {
        let raised = self.ask_sensor(record, "Get Sensor Event Status", 0x2b, &[]).await?;
        let enabled = self.ask_sensor(record, "Get Sensor Event Enable", 0x29, &[]).await?;
        Ok([raised, enabled].map(|reply| {
            let (&flags, rest) = reply.as_deref()?.split_first()?;
            let byte = |at: usize| rest.get(at).copied().unwrap_or(0);
            Some(EventMasks {
                is_unavailable: flags & 0x20 != 0,
                sends_messages: flags & 0x80 != 0,
                masks: [0, 2].map(|at| u16::from_le_bytes([byte(at), byte(at + 1)])),
            })
        }))
    }
}
