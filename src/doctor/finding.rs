//! The result of one check.

use crate::snapshot::Severity;

pub struct Finding {
    pub check: &'static str,
    /// `None` if all is well.
    pub severity: Option<Severity>,
    pub message: String,
}

impl Finding {
    pub fn ok(check: &'static str, message: impl ToString) -> Self {
        Self { check, severity: None, message: message.to_string() }
    }

    pub fn warning(check: &'static str, message: impl ToString) -> Self {
        Self { severity: Some(Severity::Warning), ..Self::ok(check, message) }
    }

    pub fn error(check: &'static str, message: impl ToString) -> Self {
        Self { severity: Some(Severity::Error), ..Self::ok(check, message) }
    }
}
