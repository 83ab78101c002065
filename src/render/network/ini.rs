//! The format that systemd's and NetworkManager's files share.

use std::fmt::Display;

#[derive(Default)]
pub struct Ini(pub String);

impl Ini {
    pub fn section(&mut self, name: &str) -> &mut Self {
        self.0 += &format!("{}[{name}]\n", if self.0.is_empty() { "" } else { "\n" });
        self
    }

    pub fn set(&mut self, key: &str, value: impl Display) -> &mut Self {
        self.0 += &format!("{key}={value}\n");
        self
    }

    /// One line for each value, and so none for `None`.
    pub fn each(&mut self, key: &str, values: impl IntoIterator<Item = impl Display>) -> &mut Self {
        values.into_iter().fold(self, |ini, value| ini.set(key, value))
    }
}

/// A path, its mode and its text.
pub type File = (String, u32, String);
