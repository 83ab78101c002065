//! The six thresholds that a sensor may have.

use Threshold::{
    LowerCritical, LowerNonCritical, LowerNonRecoverable, UpperCritical, UpperNonCritical,
    UpperNonRecoverable,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Threshold {
    LowerNonRecoverable,
    LowerCritical,
    LowerNonCritical,
    UpperNonCritical,
    UpperCritical,
    UpperNonRecoverable,
}

impl Threshold {
    /// From the lowest value to the highest.
    pub const ALL: [Self; 6] = [
        LowerNonRecoverable,
        LowerCritical,
        LowerNonCritical,
        UpperNonCritical,
        UpperCritical,
        UpperNonRecoverable,
    ];

    /// Whether the two must stay in order: they are on one side, or face each other.
    pub fn bounds(self, other: Self) -> bool {
        let [own, other] = [self as usize, other as usize];
        own != other && (own / 3 == other / 3 || own.abs_diff(other) == 1)
    }

    /// Its place in a mask, and in a list of values.
    pub(super) fn bit(self) -> usize {
        [2, 1, 0, 3, 4, 5][self as usize]
    }
}

#[derive(Clone, Copy)]
pub struct ThresholdSet(pub(super) u8);

impl ThresholdSet {
    pub fn contains(self, threshold: Threshold) -> bool {
        self.0 >> threshold.bit() & 1 == 1
    }

    pub fn worst(self) -> Option<Threshold> {
        let worst_first = [
            LowerNonRecoverable,
            UpperNonRecoverable,
            LowerCritical,
            UpperCritical,
            LowerNonCritical,
            UpperNonCritical,
        ];
        worst_first.into_iter().find(|threshold| self.contains(*threshold))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_worst_crossing_is_the_gravest_on_either_side() {
        // The bits are those of Get Sensor Reading's third byte, whose top two are reserved.
        let cases = [
            (0xc0, None),
            (0x01, Some(LowerNonCritical)),
            (0x03, Some(LowerCritical)),
            (0x07, Some(LowerNonRecoverable)),
            (0x08, Some(UpperNonCritical)),
            (0x19, Some(UpperCritical)),
            (0x3b, Some(UpperNonRecoverable)),
        ];
        for (bits, worst) in cases {
            assert_eq!(ThresholdSet(bits).worst(), worst, "{bits:#04x}");
        }
    }
}
