//! Inventory data (the Platform Management FRU Information Storage Definition, version 1.0).

use super::{
    Ipmi, latin1,
    multirecord::Multirecord,
    route::BMC,
    sdr::{self, Record},
};
use crate::bmc::{Cause, rmcp::Request};

const END_OF_FIELDS: u8 = 0xc1;
/// A board's date counts minutes from the start of 1996.
const EPOCH: u32 = 820_454_400;

/// The chassis, board or product area.
pub struct Area {
    /// What comes before the text: the chassis type, or a language and the board's date.
    fixed: Vec<u8>,
    pub fields: Vec<String>,
}

impl Area {
    pub fn chassis_type(&self) -> Option<u8> {
        let [kind] = self.fixed[..] else { return None };
        Some(kind)
    }

    /// A board's date in seconds since 1970, or `u32::MAX` if it was left out.
    pub fn made(&self) -> Option<u32> {
        let [_, low, middle, high] = self.fixed[..] else { return None };
        let minutes = u32::from_le_bytes([low, middle, high, 0]);
        Some(if minutes == 0 { u32::MAX } else { EPOCH + minutes * 60 })
    }
}

pub struct Device {
    pub id: u8,
    pub name: String,
    /// The record that says whose it is. With none, it is that of the controller that is asked.
    locator: Option<Record>,
}

impl Device {
    pub fn numbered(id: u8) -> Self {
        Self { id, name: "Builtin FRU Device".into(), locator: None }
    }

    /// `None` unless the record locates a device that is read through its owner's commands.
    pub fn located_by(record: &Record) -> Option<Self> {
        let device =
            || Self { id: record.address(), name: record.name(), locator: Some(record.clone()) };
        (record.kind() == sdr::FRU_LOCATOR && record.is_logical()).then(device)
    }
}

pub struct Inventory {
    /// Those of the chassis, the board and the product.
    pub areas: [Option<Area>; 3],
    pub multirecords: Vec<Multirecord>,
}

impl Ipmi {
    pub async fn fru_devices(&mut self) -> Result<Vec<Device>, Cause> {
        let [.., roles] = self.fetch::<6>(Request::device_id()).await?;
        let builtin = (roles & 0x08 != 0).then(|| Device::numbered(0));
        let own = self.addressing.target.map_or(BMC, |target| target.address);
        let records = self.records_until(|kind| kind == sdr::FRU_LOCATOR, |_| false).await?;
        let others = records.iter().filter(|record| (record.owner(), record.address()) != (own, 0));
        Ok(builtin.into_iter().chain(others.filter_map(Device::located_by)).collect())
    }

    pub async fn inventory(
        &mut self,
        device: &Device,
        with_multirecords: bool,
    ) -> Result<Inventory, Cause> {
        let read = async |ipmi: &mut Self| {
            let mut reader = Reader::open(ipmi, device.id).await?;
            let [1, _, chassis, board, product, more, ..] = reader.read(0, 8).await?[..] else {
                let id = device.id;
                return Err(Cause::Other(format!("FRU {id} is blank or in an unknown format")));
            };
            let areas = [
                reader.area(chassis, 1).await?,
                reader.area(board, 4).await?,
                reader.area(product, 1).await?,
            ];
            let multirecords = match more {
                1.. if with_multirecords => reader.multirecords(more).await?,
                _ => Vec::new(),
            };
            Ok(Inventory { areas, multirecords })
        };
        match &device.locator {
            Some(record) => self.as_owner_of(record, read).await,
            None => read(self).await,
        }
    }

    /// All that a device holds.
    pub async fn read_fru(&mut self, device: u8) -> Result<Vec<u8>, Cause> {
        Reader::open(self, device).await?.read(0, usize::MAX).await
    }

    /// Writes from the start of a device, and returns the device's size.
    pub async fn write_fru(&mut self, device: u8, bytes: &[u8]) -> Result<usize, Cause> {
        let Reader { size, unit, .. } = Reader::open(self, device).await?;
        if bytes.len() > size || !bytes.len().is_multiple_of(unit) {
            return Err(Cause::Other(format!(
                "{} bytes do not fit FRU {device}, which holds {size} in units of {unit}; check the file",
                bytes.len()
            )));
        }
        let (what, mut done) = ("Write FRU Data", 0);
        while done < bytes.len() {
            let [low, high] = ((done / unit) as u16).to_le_bytes();
            let data = [&[device, low, high], &bytes[done..bytes.len().min(done + 16)]].concat();
            let [count @ 1..=16] = self.fetch(Request::storage(what, 0x12, &data)).await? else {
                return Err(Cause::Malformed(what));
            };
            done += usize::from(count) * unit;
        }
        Ok(size)
    }
}

struct Reader<'a> {
    ipmi: &'a mut Ipmi,
    device: u8,
    size: usize,
    /// Some devices are addressed in words.
    unit: usize,
    chunk: usize,
}

impl<'a> Reader<'a> {
    async fn open(ipmi: &'a mut Ipmi, device: u8) -> Result<Self, Cause> {
        let info = Request::storage("Get FRU Inventory Area Info", 0x10, &[device]);
        let [low, high, access] = ipmi.fetch(info).await?;
        let size = u16::from_le_bytes([low, high]).into();
        Ok(Self { ipmi, device, size, unit: 1 << (access & 1), chunk: 32 })
    }

    async fn multirecords(&mut self, start: u8) -> Result<Vec<Multirecord>, Cause> {
        let (mut records, mut at) = (Vec::new(), usize::from(start) * 8);
        while let [kind, flags, length, _, _] = self.read_exactly(at, 5).await?[..] {
            records.extend(Multirecord::of(kind, &self.read_exactly(at + 5, length.into()).await?));
            at += 5 + usize::from(length);
            if flags & 0x80 != 0 {
                break;
            }
        }
        Ok(records)
    }

    /// As `read`, for a part that may begin or end in the middle of a word.
    async fn read_exactly(&mut self, start: usize, length: usize) -> Result<Vec<u8>, Cause> {
        let before = start % self.unit;
        let bytes = self.read(start - before, before + length).await?;
        Ok(bytes.into_iter().skip(before).take(length).collect())
    }

    async fn area(&mut self, start: u8, fixed: usize) -> Result<Option<Area>, Cause> {
        if start == 0 {
            return Ok(None);
        }
        let start = usize::from(start) * 8;
        let length = self.read(start, 2).await?.get(1).map_or(0, |it| usize::from(*it) * 8);
        Ok(parse_area(&self.read(start, length).await?, fixed))
    }

    /// Reads `length` bytes, or as many as the device holds.
    async fn read(&mut self, start: usize, length: usize) -> Result<Vec<u8>, Cause> {
        let length = length.min(self.size.saturating_sub(start));
        let mut bytes = Vec::new();
        while bytes.len() < length {
            let [low, high] = (((start + bytes.len()) / self.unit) as u16).to_le_bytes();
            let count = (length - bytes.len()).min(self.chunk).div_ceil(self.unit) as u8;
            let request = Request::storage("Read FRU Data", 0x11, &[self.device, low, high, count]);
            match self.ipmi.call(request).await.as_deref() {
                Ok([_, part @ ..]) if !part.is_empty() => bytes.extend(part),
                Ok(_) => return Err(Cause::Malformed("Read FRU Data")),
                Err(Cause::Refused { code: 0xc7 | 0xc8 | 0xca, .. }) if self.chunk > 4 => {
                    self.chunk /= 2
                }
                Err(cause) => return Err(cause.clone()),
            }
        }
        Ok(bytes)
    }
}

fn parse_area(bytes: &[u8], fixed: usize) -> Option<Area> {
    let (fixed, mut rest) = bytes.get(2..)?.split_at_checked(fixed)?;
    let mut fields = Vec::new();
    while let Some((&head, tail)) = rest.split_first().filter(|it| *it.0 != END_OF_FIELDS) {
        let Some((field, tail)) = tail.split_at_checked((head & 0x3f).into()) else { break };
        fields.push(decode(head >> 6, field));
        rest = tail;
    }
    Some(Area { fixed: fixed.to_vec(), fields })
}

fn decode(encoding: u8, bytes: &[u8]) -> String {
    match encoding {
        0 => hex::encode(bytes),
        1 => {
            let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 0x0f]);
            digits.map(|digit| char::from(b"0123456789 -.:,_"[usize::from(digit)])).collect()
        }
        // Four six-bit characters to three bytes, lowest bits first.
        2 => {
            let groups = bytes
                .chunks(3)
                .map(|it| it.iter().rfold(0, |all, byte| all << 8 | u32::from(*byte)));
            let codes =
                groups.flat_map(|group| [0, 6, 12, 18].map(|shift| (group >> shift) as u8 & 0x3f));
            codes.map(|code| char::from(code + b' ')).collect()
        }
        _ => latin1(bytes),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn any_area_gives_printable_fields(bytes: Vec<u8>) {
            for field in parse_area(&bytes, 4).map_or(Vec::new(), |area| area.fields) {
                prop_assert!(!field.contains(char::is_control));
            }
        }
    }
}
