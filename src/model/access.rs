//! Who may do what, and the record of who did.

use std::{fmt, str::FromStr};

use super::Timestamp;

/// What a client of the API or the web page may do. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    ReadOnly,
    /// Drives machines, but does not choose what they run.
    Operator,
    Admin,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::ReadOnly => "read-only",
            Self::Operator => "operator",
            Self::Admin => "admin",
        }
    }
}

impl FromStr for Role {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found =
            [Self::ReadOnly, Self::Operator, Self::Admin].into_iter().find(|it| it.name() == name);
        found.ok_or_else(|| {
            format!("there is no role called {name:?}; choose admin, operator or read-only")
        })
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClientCertificate {
    /// The SHA-256 of its public key. A hash of the whole would not do, since whoever holds an
    /// ECDSA signature can make another that is as valid.
    pub key: String,
    pub name: String,
    pub role: Role,
    pub expires: Timestamp,
    pub revoked: Option<Timestamp>,
}

impl ClientCertificate {
    /// The audit log's word for making one.
    pub const ISSUE: &str = "issue certificate";
    /// The digits of a key that are shown to people.
    pub const ID_DIGITS: usize = 12;
    /// How long before its end any certificate is warned of.
    pub const NOTICE: std::time::Duration = std::time::Duration::from_secs(30 * 24 * 3600);

    pub fn expiry_warning(&self, now: Timestamp) -> Option<String> {
        let Self { name, expires, .. } = self;
        let verb = if *expires < now { "expired" } else { "expires" };
        (*expires < now + Self::NOTICE).then(|| {
            format!("the certificate of {name:?} {verb} at {expires}; get a new one from `rackboot cert issue`")
        })
    }

    /// Those that are not revoked, and that no later one of the same name has replaced.
    pub fn in_use(mut all: Vec<Self>) -> Vec<Self> {
        all.retain(|certificate| certificate.revoked.is_none());
        all.sort_by(|one, two| (&one.name, two.expires).cmp(&(&two.name, one.expires)));
        all.dedup_by(|later, first| later.name == first.name);
        all
    }
}

impl fmt::Display for ClientCertificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}, {:.digits$})", self.name, self.role, self.key, digits = Self::ID_DIGITS)
    }
}

/// One line of the audit log. It never holds a credential, or what a file contains.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AuditEntry {
    pub at: Timestamp,
    pub who: String,
    pub action: String,
    pub target: String,
    pub result: AuditResult,
    /// Why it failed or was denied.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AuditResult {
    /// It is under way, or its caller or the server went before it ended.
    Begun,
    Done,
    /// An order for machines, whose timelines say what became of each.
    Accepted,
    Failed,
    Denied,
}

impl AuditResult {
    pub fn name(self) -> &'static str {
        match self {
            Self::Begun => "begun",
            Self::Done => "done",
            Self::Accepted => "accepted",
            Self::Failed => "failed",
            Self::Denied => "denied",
        }
    }

    pub fn from_name(name: &str) -> Self {
        let ends = [Self::Done, Self::Accepted, Self::Failed, Self::Denied];
        ends.into_iter().find(|it| it.name() == name).unwrap_or(Self::Begun)
    }
}

impl AuditEntry {
    /// The one action that a read-only caller can take.
    pub const SIGN_IN: &str = "make a sign-in link";
    /// Stands for whoever edited a file by hand.
    pub const DATA_DIRECTORY: &str = "the data directory";
    const FIELD_CHARS: usize = 1000;

    pub fn new(at: Timestamp, who: &str, action: &str, target: &str, result: AuditResult) -> Self {
        let [who, action, target] = [who, action, target].map(Self::field);
        Self { at, who, action, target, result, detail: String::new() }
    }

    /// A caller chooses this text, but not its size.
    pub fn field(text: &str) -> String {
        let mut kept: String = text.chars().take(Self::FIELD_CHARS).collect();
        if kept.len() < text.len() {
            kept.push_str("...");
        }
        super::text::one_line(&kept).into()
    }
}
