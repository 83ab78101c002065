//! What DCMI lets a data centre set: limits, names and discovery (DCMI 1.5, chapter 6).

use super::{
    Ipmi,
    dcmi::request,
    fields::{u16_at, u32_at, utf8_or_latin1},
};
use crate::bmc::{Cause, rmcp::Reply};

const GET_LIMIT: &str = "Get Power Limit";
/// How much of a name one request carries.
const PART: usize = 16;

#[derive(Clone, Copy, Default)]
pub struct PowerLimit {
    /// It is not changed by setting the others.
    pub is_active: bool,
    /// If the limit cannot be kept: 0 is nothing, 1 power off, and 0x11 an event.
    pub action: u8,
    pub watts: u16,
    pub correction_ms: u32,
    pub sample_seconds: u16,
}

pub struct ThermalLimit {
    pub is_stored: bool,
    pub powers_off: bool,
    pub logs: bool,
    pub degrees: u8,
    pub seconds: u16,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Label {
    AssetTag,
    ControllerName,
}

impl Label {
    /// A controller's name needs one more for its end.
    pub fn most_bytes(self) -> usize {
        if self == Self::AssetTag { 64 } else { 63 }
    }
}

/// How the BMC asks DHCP for its address. The times are in seconds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DhcpParameter {
    Restart = 1,
    Options,
    FirstTimeout,
    ServerTimeout,
    RetryInterval,
}

impl DhcpParameter {
    pub fn bytes(self) -> usize {
        if matches!(self, Self::ServerTimeout | Self::RetryInterval) { 2 } else { 1 }
    }
}

impl Ipmi {
    /// For a reply whose data is good under some codes besides 0.
    async fn call_allowing(
        &mut self,
        (what, command, data): (&'static str, u8, &[u8]),
        allowed: &[u8],
    ) -> Result<Reply, Cause> {
        let reply = self.exchange(&request(what, command, data)).await?;
        match reply.code {
            code if code == 0 || allowed.contains(&code) => Ok(reply),
            code => Err(Cause::Refused { what, code }),
        }
    }

    pub async fn power_limit(&mut self) -> Result<PowerLimit, Cause> {
        let reply = self.call_allowing((GET_LIMIT, 0x03, &[0, 0]), &[0x80]).await?;
        let is_active = reply.code == 0;
        let Some(data) = reply.data.first_chunk::<14>() else {
            // Some BMCs say no more than that none is active.
            return (!is_active).then(PowerLimit::default).ok_or(Cause::Malformed(GET_LIMIT));
        };
        Ok(PowerLimit {
            is_active,
            action: data[3],
            watts: u16_at(data, 4),
            correction_ms: u32_at(data, 6),
            sample_seconds: u16_at(data, 12),
        })
    }

    pub async fn set_power_limit(&mut self, limit: PowerLimit) -> Result<(), Cause> {
        let data = [
            &[0, 0, 0, limit.action][..],
            &limit.watts.to_le_bytes(),
            &limit.correction_ms.to_le_bytes(),
            &[0, 0],
            &limit.sample_seconds.to_le_bytes(),
        ];
        let field = match self.call(request("Set Power Limit", 0x04, &data.concat())).await {
            Err(Cause::Refused { code: 0x84, .. }) => "limit",
            Err(Cause::Refused { code: 0x85, .. }) => "correction time",
            Err(Cause::Refused { code: 0x89, .. }) => "sampling period",
            outcome => return outcome.map(drop),
        };
        Err(Cause::Other(format!("the {field} is out of this BMC's range; give another")))
    }

    pub async fn activate_power_limit(&mut self, on: bool) -> Result<(), Cause> {
        self.call(request("Activate Power Limit", 0x05, &[on.into(), 0, 0])).await.map(drop)
    }

    /// `entity` is a kind of part, and which one.
    pub async fn thermal_limit(&mut self, entity: [u8; 2]) -> Result<ThermalLimit, Cause> {
        let data: [u8; 5] = self.fetch(request("Get Thermal Limit", 0x0c, &entity)).await?;
        let [is_stored, powers_off, logs] = [0x80, 0x40, 0x20].map(|bit| data[1] & bit != 0);
        Ok(ThermalLimit {
            is_stored,
            powers_off,
            logs,
            degrees: data[2],
            seconds: u16_at(&data, 3),
        })
    }

    pub async fn set_thermal_limit(
        &mut self,
        [id, instance]: [u8; 2],
        ThermalLimit { is_stored, powers_off, logs, degrees, seconds }: ThermalLimit,
    ) -> Result<(), Cause> {
        let flags = u8::from(is_stored) << 7 | u8::from(powers_off) << 6 | u8::from(logs) << 5;
        let [low, high] = seconds.to_le_bytes();
        let data = [id, instance, flags, degrees, low, high];
        self.call(request("Set Thermal Limit", 0x0b, &data)).await.map(drop)
    }

    pub async fn label(&mut self, label: Label) -> Result<String, Cause> {
        // An asset tag's codes name its encoding in the inventory.
        let (what, command, allowed, mut count): (_, _, &[u8], _) = match label {
            Label::AssetTag => ("Get Asset Tag", 0x06, &[0x80, 0x81, 0x82, 0x83], 0),
            Label::ControllerName => ("Get Management Controller Identifier", 0x09, &[], 1),
        };
        let mut bytes = Vec::new();
        loop {
            let place = [bytes.len() as u8, count as u8];
            let reply = self.call_allowing((what, command, &place), allowed).await?;
            let [_, total, ref part @ ..] = reply.data[..] else {
                return Err(Cause::Malformed(what));
            };
            let left = usize::from(total).saturating_sub(bytes.len());
            if part.is_empty() && count.min(left) > 0 {
                return Err(Cause::Malformed(what));
            }
            bytes.extend(part.iter().take(count.min(left)));
            count = usize::from(total).saturating_sub(bytes.len()).min(PART);
            if count == 0 {
                return Ok(utf8_or_latin1(&bytes));
            }
        }
    }

    /// `text` has at most [`Label::most_bytes`].
    pub async fn set_label(&mut self, label: Label, text: &str) -> Result<(), Cause> {
        let (what, command, end): (_, _, &[u8]) = match label {
            Label::AssetTag => ("Set Asset Tag", 0x08, &[]),
            Label::ControllerName => ("Set Management Controller Identifier", 0x0a, &[0]),
        };
        let bytes = [text.as_bytes(), end].concat();
        // An empty one takes a request too.
        for at in (0..bytes.len().max(1)).step_by(PART) {
            let part = &bytes[at..bytes.len().min(at + PART)];
            let data = [&[at as u8, part.len() as u8], part].concat();
            self.call(request(what, command, &data)).await?;
        }
        Ok(())
    }

    pub async fn dhcp_parameter(&mut self, parameter: DhcpParameter) -> Result<u16, Cause> {
        let what = "Get DCMI Configuration Parameters";
        let reply = self.call(request(what, 0x13, &[parameter as u8, 0])).await?;
        let value = reply.get(4..4 + parameter.bytes()).ok_or(Cause::Malformed(what))?;
        Ok(value.iter().rfold(0, |all, byte| all << 8 | u16::from(*byte)))
    }

    pub async fn set_dhcp_parameter(
        &mut self,
        parameter: DhcpParameter,
        value: u16,
    ) -> Result<(), Cause> {
        let data = [&[parameter as u8, 0], &value.to_le_bytes()[..parameter.bytes()]].concat();
        self.call(request("Set DCMI Configuration Parameters", 0x12, &data)).await.map(drop)
    }
}
