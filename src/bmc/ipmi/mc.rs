//! The management controller itself (IPMI 2.0, chapter 20 and section 22.14).

use super::{
    Ipmi,
    fields::{u16_at, u32_at},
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
    /// BMCs use three byte orders. The right one shows a version, and for version 1 a past time.
    pub fn decode(&self, now: i64) -> Option<Guid> {
        let swapped = [3, 2, 1, 0, 5, 4, 7, 6, 8, 9, 10, 11, 12, 13, 14, 15].map(|at| self.0[at]);
        let readings = [
            Guid { order: ByteOrder::Rfc4122, value: u128::from_be_bytes(self.0) },
            Guid { order: ByteOrder::Ipmi, value: u128::from_le_bytes(self.0) },
            Guid { order: ByteOrder::Smbios, value: u128::from_be_bytes(swapped) },
        ];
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
}
