//! The management controller itself (IPMI 2.0, chapter 20 and section 22.14).

use super::{
    Ipmi,
    fields::{u16_at, u32_at, utf8_or_latin1},
};
use crate::bmc::{Cause, rmcp::Request};

pub struct DeviceId {
    pub id: u8,
    pub revision: u8,
    pub firmware: String,
    pub ipmi_version: String,
    /// IANA's enterprise number.
    pub manufacturer: u32,
    pub product: u16,
    pub is_available: bool,
    pub has_device_records: bool,
    /// What else it can be, as the bits of table 20-2.
    pub roles: u8,
    pub auxiliary_firmware: Option<[u8; 4]>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ByteOrder {
    Rfc4122,
    Ipmi,
    Smbios,
}

/// A system's GUID, as its BMC sends it.
pub struct RawGuid(pub [u8; 16]);

#[derive(Clone, Copy)]
pub struct Guid {
    pub order: ByteOrder,
    pub value: u128,
}

impl Guid {
    pub fn version(self) -> usize {
        (self.value >> 76) as usize & 0xf
    }

    /// When one of version 1 was made, in seconds since 1970.
    pub fn made(self) -> Option<i64> {
        let value = self.value;
        let ticks = (value >> 64 & 0xfff) << 48 | (value >> 80 & 0xffff) << 32 | value >> 96;
        (self.version() == 1).then(|| (ticks / 10_000_000) as i64 - 12_219_292_800)
    }
}

impl RawGuid {
    pub fn read_as(&self, order: ByteOrder) -> Guid {
        let swapped = [3, 2, 1, 0, 5, 4, 7, 6, 8, 9, 10, 11, 12, 13, 14, 15].map(|at| self.0[at]);
        let value = match order {
            ByteOrder::Rfc4122 => u128::from_be_bytes(self.0),
            ByteOrder::Ipmi => u128::from_le_bytes(self.0),
            ByteOrder::Smbios => u128::from_be_bytes(swapped),
        };
        Guid { order, value }
    }

    /// BMCs use three byte orders. The right one shows a version, and for version 1 a past time.
    pub fn decode(&self, now: i64) -> Option<Guid> {
        let orders = [ByteOrder::Rfc4122, ByteOrder::Ipmi, ByteOrder::Smbios];
        let readings = orders.map(|order| self.read_as(order));
        let is_past = |guid: &Guid| guid.made().is_some_and(|made| (0..now).contains(&made));
        let has_version = |guid: &Guid| (1..=5).contains(&guid.version());
        readings.into_iter().find(is_past).or(readings.into_iter().rfind(has_version))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reset {
    Cold = 0x02,
    Warm = 0x03,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SelfTest {
    Passed,
    NotImplemented,
    /// A bit for each part that is corrupt or out of reach (table 20-5).
    Faulty(u8),
    Fatal(u8),
    /// The two bytes of a result that a vendor defines.
    Other(u8, u8),
}

/// How much of a system's description fits the four blocks that every BMC has.
pub const SYSTEM_INFO_BYTES: usize = 62;

impl Ipmi {
    pub async fn device_id(&mut self) -> Result<DeviceId, Cause> {
        let data = self.call(Request::device_id()).await?;
        let (id, rest) = data.split_first_chunk::<11>().ok_or(Cause::Malformed("Get Device ID"))?;
        Ok(DeviceId {
            id: id[0],
            revision: id[1] & 0x0f,
            firmware: format!("{}.{:02x}", id[2] & 0x7f, id[3]),
            ipmi_version: format!("{:x}.{:x}", id[4] & 0x0f, id[4] >> 4),
            manufacturer: u32_at(id, 6) & 0x0f_ffff,
            product: u16_at(id, 9),
            is_available: id[2] & 0x80 == 0,
            has_device_records: id[1] & 0x80 != 0,
            roles: id[5],
            auxiliary_firmware: rest.try_into().ok(),
        })
    }

    pub async fn system_guid(&mut self) -> Result<RawGuid, Cause> {
        self.fetch(Request::app("Get System GUID", 0x37, &[])).await.map(RawGuid)
    }

    pub async fn reset_bmc(&mut self, reset: Reset) -> Result<(), Cause> {
        match self.call(Request::app("The BMC's reset", reset as u8, &[])).await {
            // A cold reset often comes before its own reply.
            Err(Cause::Unconfirmed) if reset == Reset::Cold => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    pub async fn self_test(&mut self) -> Result<SelfTest, Cause> {
        Ok(match self.fetch(Request::app("Get Self Test Results", 0x04, &[])).await? {
            [0x55, _] => SelfTest::Passed,
            [0x56, _] => SelfTest::NotImplemented,
            [0x57, parts] => SelfTest::Faulty(parts),
            [0x58, code] => SelfTest::Fatal(code),
            [first, second] => SelfTest::Other(first, second),
        })
    }

    /// The bits of table 22-3.
    pub async fn global_enables(&mut self) -> Result<u8, Cause> {
        let [bits] = self.fetch(Request::app("Get BMC Global Enables", 0x2f, &[])).await?;
        Ok(bits)
    }

    pub async fn set_global_enables(&mut self, bits: u8) -> Result<(), Cause> {
        self.call(Request::app("Set BMC Global Enables", 0x2e, &[bits])).await.map(drop)
    }

    /// A text that describes the host, by its number in table 22-16c.
    pub async fn system_info(&mut self, parameter: u8) -> Result<String, Cause> {
        let (what, mut bytes) = ("Get System Info Parameters", Vec::<u8>::new());
        // The blocks begin with the text's encoding and its length.
        for block in 0..=16 {
            let reply = self.call(Request::app(what, 0x59, &[0, parameter, block, 0])).await?;
            bytes.extend(reply.iter().skip(2).take(16));
            let [_, length, ref text @ ..] = bytes[..] else { break };
            if text.len() >= length.into() || reply.len() < 18 {
                return Ok(utf8_or_latin1(&text[..text.len().min(length.into())]));
            }
        }
        Err(Cause::Malformed(what))
    }

    /// `text` has at most [`SYSTEM_INFO_BYTES`].
    pub async fn set_system_info(&mut self, parameter: u8, text: &str) -> Result<(), Cause> {
        let bytes = [&[u8::from(!text.is_ascii()), text.len() as u8], text.as_bytes()].concat();
        for (block, part) in (0..).zip(bytes.chunks(16)) {
            let mut data = [&[parameter, block], part].concat();
            data.resize(18, 0);
            self.call(Request::app("Set System Info Parameters", 0x58, &data)).await?;
        }
        Ok(())
    }
}
