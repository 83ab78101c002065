//! The kinds of field that several commands have.

use std::fmt;

use super::names::{nth, or_unknown};
use crate::model::text::one_line;

/// A privilege level. A BMC may report one that the standard does not have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Privilege(pub u8);

impl Privilege {
    pub const ADMINISTRATOR: Self = Self(4);
    pub const NO_ACCESS: Self = Self(0x0f);
}

impl fmt::Display for Privilege {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = nth("|CALLBACK|USER|OPERATOR|ADMINISTRATOR|OEM", self.0);
        f.write_str(&or_unknown(name.or((*self == Self::NO_ACCESS).then_some("NO ACCESS")), self.0))
    }
}

/// Whether someone is in the middle of changing a group of parameters.
#[derive(Clone, Copy)]
pub enum Progress {
    Complete,
    Changing,
    Committing,
    Reserved,
}

impl Progress {
    pub(super) fn of(byte: u8) -> Self {
        [Self::Complete, Self::Changing, Self::Committing, Self::Reserved][usize::from(byte & 3)]
    }
}

/// Text that fits a field of `N` bytes.
pub struct Padded<const N: usize>(pub(super) [u8; N]);

impl<const N: usize> Padded<N> {
    pub fn new(text: &str) -> Option<Self> {
        let mut bytes = [0; N];
        bytes.get_mut(..text.len())?.copy_from_slice(text.as_bytes());
        Some(Self(bytes))
    }

    /// As a BMC will give it back.
    pub fn text(&self) -> String {
        latin1(&self.0)
    }
}

/// A BMC's text up to its first NUL, made safe to print.
pub fn latin1(bytes: &[u8]) -> String {
    let text: String =
        bytes.iter().take_while(|byte| **byte != 0).map(|byte| char::from(*byte)).collect();
    one_line(&text).into_owned()
}

/// The little-endian number at `at`, in a reply whose length is known.
pub fn u16_at<const N: usize>(bytes: &[u8; N], at: usize) -> u16 {
    u16::from_le_bytes([bytes[at], bytes[at + 1]])
}

pub fn u32_at<const N: usize>(bytes: &[u8; N], at: usize) -> u32 {
    u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}

/// The same for text that an operator wrote, which may be UTF-8.
pub fn utf8_or_latin1(bytes: &[u8]) -> String {
    let bytes = bytes.split(|byte| *byte == 0).next().unwrap_or_default();
    str::from_utf8(bytes).map_or_else(|_| latin1(bytes), |text| one_line(text).into_owned())
}
