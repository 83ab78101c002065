//! The operator's terminal.

mod keyboard;
mod notes;

pub use keyboard::{Key, Keyboard, Mode, ask_secret, signalled};
pub use notes::{Progress, note};
