//! Set User Password, which also tests one and enables a user (IPMI 2.0, section 22.30).

use super::Ipmi;
use crate::{
    bmc::{Cause, rmcp::Request},
    host,
};

const DISABLE: u8 = 0;
const ENABLE: u8 = 1;
const SET: u8 = 2;
const TEST: u8 = 3;

/// The bytes that a BMC keeps of a password.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PasswordSize {
    Short = 16,
    /// IPMI 1.5 cannot log in with it.
    Long = 20,
}

impl PasswordSize {
    pub fn fitting(text: &str) -> Self {
        if text.len() > Self::Short as usize { Self::Long } else { Self::Short }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the password is longer than {0} bytes; choose a shorter one")]
pub struct TooLong(usize);

pub struct Password {
    text: String,
    size: PasswordSize,
}

impl Password {
    /// A password that was cut to fit would lock its owner out, so a long one is refused.
    pub fn new(text: String, size: PasswordSize) -> Result<Self, TooLong> {
        if text.len() > size as usize {
            Err(TooLong(size as usize))
        } else {
            Ok(Self { text, size })
        }
    }

    /// Sixteen bytes fit every BMC. Some want a digit and both cases, and some refuse punctuation.
    pub fn random() -> Self {
        let kinds = [u8::is_ascii_digit, u8::is_ascii_lowercase, u8::is_ascii_uppercase];
        loop {
            let bytes = std::iter::repeat_with(host::random_bytes::<64>).flatten();
            let password: String =
                bytes.filter(u8::is_ascii_alphanumeric).take(16).map(char::from).collect();
            if kinds.iter().all(|is_of_kind| password.as_bytes().iter().any(is_of_kind)) {
                return Self { text: password, size: PasswordSize::Short };
            }
        }
    }

    pub fn expose(&self) -> &str {
        &self.text
    }

    pub fn size(&self) -> PasswordSize {
        self.size
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Correct,
    Incorrect,
    WrongSize,
}

fn request(id: u8, operation: u8, text: &str, size: PasswordSize) -> Request {
    let is_long = size == PasswordSize::Long;
    let mut data = [&[id | u8::from(is_long) << 7, operation], text.as_bytes()].concat();
    data.resize(2 + size as usize, 0);
    Request::app("Set User Password", 0x47, &data)
}

/// A change that can end a user's logins.
pub enum UserChange {
    Name(String),
    Disable,
    /// `None` if it is not text that fits.
    Password(Option<Password>),
}

impl Request {
    /// With the user's id.
    pub fn user_change(&self) -> Option<(u8, UserChange)> {
        let text = |bytes: &[u8]| {
            let text = str::from_utf8(bytes).ok()?.trim_end_matches('\0');
            (!text.contains('\0')).then(|| text.to_owned())
        };
        if let Some([id, name @ ..]) = self.data_of(0x06, 0x45) {
            return Some((id & 0x3f, UserChange::Name(text(name).unwrap_or_default())));
        }
        let [id, operation, password @ ..] = self.data_of(0x06, 0x47)? else { return None };
        let size = if id & 0x80 == 0 { PasswordSize::Short } else { PasswordSize::Long };
        let change = match operation & 3 {
            DISABLE => UserChange::Disable,
            SET => UserChange::Password(text(password).and_then(|it| Password::new(it, size).ok())),
            _ => return None,
        };
        Some((id & 0x3f, change))
    }
}

impl Ipmi {
    pub async fn set_user_enabled(&mut self, id: u8, enabled: bool) -> Result<(), Cause> {
        let operation = if enabled { ENABLE } else { DISABLE };
        self.call(request(id, operation, "", PasswordSize::Short)).await.map(drop)
    }

    /// Sets a password, and has the BMC test it, if it can.
    pub async fn set_password(&mut self, id: u8, password: &Password) -> Result<(), Cause> {
        self.call(request(id, SET, &password.text, password.size)).await?;
        match self.test_password(id, password).await {
            Ok(Verdict::Correct) => Ok(()),
            Ok(_) => Err(Cause::NotDone(format!(
                "it accepted user {id}'s password but does not recognise it; keep the old one to hand, and set one of up to 16 bytes"
            ))),
            Err(cause @ Cause::Refused { .. }) if !cause.is_busy() => Ok(()),
            Err(cause) => Err(cause),
        }
    }

    pub async fn test_password(&mut self, id: u8, password: &Password) -> Result<Verdict, Cause> {
        match self.call(request(id, TEST, &password.text, password.size)).await {
            Err(Cause::Refused { code: 0x80, .. }) => Ok(Verdict::Incorrect),
            Err(Cause::Refused { code: 0x81, .. }) => Ok(Verdict::WrongSize),
            outcome => outcome.map(|_| Verdict::Correct),
        }
    }
}
