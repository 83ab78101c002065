//! What both protocols can be asked to do with the power.

/// The power commands whose effect can be seen. A cycle is two of them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Switch {
    On,
    Off,
    Soft,
}
