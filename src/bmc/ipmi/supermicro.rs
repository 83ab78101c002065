//! What Supermicro's boards mean by the bytes of an event that the standard leaves to them.

/// Its two enterprise numbers.
pub(super) const SUPERMICRO: [u32; 2] = [10876, 47488];
pub(super) const MEMORY: u8 = 0x0c;
/// The type of the sensor that reports the BMC's own resets.
pub(super) const BMC_RESET: u8 = 0xd0;

/// A board, by its id, which is 0 if it would not say.
#[derive(Clone, Copy)]
pub struct Supermicro(pub(super) u16);

impl Supermicro {
    /// What it adds to an event whose meaning depends on the sensor's type.
    pub(super) fn detail(self, sensor_type: u8, data: [u8; 3]) -> Option<String> {
        Some(match (sensor_type, data) {
            (MEMORY, _) if self.0 == 0 => return None,
            (MEMORY, [_, place, socket]) => format!("@DIMM{}", self.slot(place, socket)),
            (BMC_RESET, [0x80, kind @ 0..=2, 0xff]) => {
                format!("BMC {} reset", ["unexpected", "cold", "warm"][usize::from(kind)])
            }
            _ => String::new(),
        })
    }

    /// The slot's name, as it is printed on the board.
    fn slot(self, place: u8, socket: u8) -> String {
        let (channel, position, cpu) = (place >> 4, place & 0x0f, socket & 3);
        let digit = char::from(b'1' + position - 0x0a);
        let letter = |per_cpu: u8| char::from(b'@' + channel + cpu * per_cpu);
        let lettered = |per_cpu, cpu: u8| format!("{}{digit}(CPU{})", letter(per_cpu), cpu + 1);
        match self.0 {
            // Four sockets, with the slots on risers.
            0x0726 | 0x083a => {
                let (riser, number) = (if channel > 4 { 2 } else { 1 }, i16::from(position) - 9);
                format!("{}{number}(P{}M{riser})", letter(0), (socket & 0x0f) + 1)
            }
            // Eight sockets.
            0x0923 => lettered(0, socket & 7),
            // The letters run on from one socket to the next, with three or four for each.
            0x0635 | 0x0637 | 0x0651 | 0x0703 | 0x0716 | 0x0721 | 0x0722 | 0x0733 => {
                lettered(3, cpu)
            }
            id if has_four_channels(id) => lettered(4, cpu),
            id if gives_only_a_number(id) => format!("{place:2X}(CPU{})", cpu + 1),
            _ => lettered(0, cpu),
        }
    }
}

/// Most of the X9 and X10 generations' boards with two sockets.
#[rustfmt::skip]
fn has_four_channels(id: u16) -> bool {
    matches!(id,
        0x0625..=0x0626 | 0x0628..=0x062c | 0x062f..=0x0630 | 0x0636 | 0x0660..=0x066a
        | 0x066c..=0x066f | 0x0700..=0x0720 | 0x0723..=0x0732 | 0x0801..=0x0807 | 0x0810
        | 0x0812..=0x0819 | 0x0821..=0x0822 | 0x0824..=0x0827 | 0x0830..=0x0838 | 0x083b | 0x083e
        | 0x0840..=0x0846 | 0x084b | 0x0852 | 0x0854 | 0x0857..=0x0859 | 0x085b..=0x085c
        | 0x0860..=0x0861 | 0x0864..=0x0865 | 0x086b..=0x086f | 0x0877 | 0x0879 | 0x087d
        | 0x087f..=0x0882 | 0x0889 | 0x0892..=0x0893 | 0x0899 | 0x089d | 0x0916 | 0x0919 | 0x091e
        | 0x0921..=0x0922 | 0x0924 | 0x092b | 0x092d | 0x0932 | 0x093e | 0x0946 | 0x0950)
}

/// The other boards from before the X11 generation.
#[rustfmt::skip]
fn gives_only_a_number(id: u16) -> bool {
    let is_recent = matches!(id,
        0x0853 | 0x0872 | 0x0884..=0x0886 | 0x0888 | 0x0890..=0x0891 | 0x0894..=0x0896 | 0x0898
        | 0x089a..=0x089c | 0x089f | 0x0901 | 0x0907..=0x0909 | 0x090d | 0x0917 | 0x091c..=0x091d
        | 0x0927..=0x0928 | 0x092a | 0x092e | 0x0930..=0x0931 | 0x0937..=0x093a | 0x0941
        | 0x0951..=0x0953 | 0x0955 | 0x0958);
    let has_old_form =
        matches!(id.to_be_bytes(), [0x10..=0x19 | 0x20..=0xff, 0x11] | [0x59..=0xff, 0x80]);
    (id <= 0x0959 && !is_recent) || has_old_form
}
