//! What can go wrong, in words for the person at the rack.

use crate::model::text::one_line;

/// A failure, with the BMC that it happened on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("BMC {}: {}", one_line(.address), one_line(&.cause.to_string()))]
pub struct BmcError {
    pub address: String,
    pub cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    #[error("{0}")]
    Config(String),
    #[error("no answer; check the address and the cabling, and that the BMC's LAN access is on")]
    NoAnswer,
    #[error("no answer ({0}); check the address and the port")]
    Unreachable(String),
    #[error("wrong password for user {0:?}; check the password")]
    WrongPassword(String),
    #[error("unknown user {0:?}; check the name and its case, and that the user is enabled")]
    UnknownUser(String),
    /// A login that is refused with no exact reason.
    #[error("{0}")]
    Denied(String),
    #[error("the password is right but the BMC key (Kg) is wrong or missing; check the key")]
    WrongKg,
    #[error("no shared cipher suite (tried {0}); enable one on the BMC, or name another")]
    NoCipher(String),
    #[error("no free login slot; close another login, or wait a minute for one to expire")]
    NoSlot,
    #[error(
        "user {0:?} may not have this privilege level; ask for a lower one, or raise its limit"
    )]
    Privilege(String),
    #[error("its replies have wrong checksums; turn on the ignore_checksums workaround")]
    BadChecksum,
    #[error(
        "no answer to a command that is unsafe to repeat; it may have run, so check before you retry"
    )]
    Unconfirmed,
    #[error("{what} failed: {} (code {code:#04x}); {}", completion_text(*.code), advice(*.code))]
    Refused { what: &'static str, code: u8 },
    #[error("the reply to {0} is malformed; try again, or update the BMC's firmware")]
    Malformed(&'static str),
    /// A Redfish service will not take the request as it is.
    #[error("{0}")]
    Rejected(String),
    /// A Redfish service cannot do it just now.
    #[error("{0}")]
    NotNow(String),
    /// The BMC accepted a change that did not happen.
    #[error("{0}")]
    NotDone(String),
    #[error("Serial-over-LAN is in use by another login; close that one, or take it over")]
    SolInUse,
    #[error("the Serial-over-LAN link dropped ({0}); connect again")]
    SolDropped(&'static str),
    #[error("licence required for {0}; activate the BMC's licence, or use an ipmi:// address")]
    Licence(String),
    #[error("{0}")]
    Other(String),
}

impl Cause {
    pub fn at(self, address: &str) -> BmcError {
        BmcError { address: address.to_owned(), cause: self }
    }

    /// Whether trying again would only meet the same refusal, and perhaps lock the user out.
    pub fn is_lasting(&self) -> bool {
        use Cause::*;
        matches!(
            self,
            Config(_)
                | WrongPassword(_)
                | UnknownUser(_)
                | Denied(_)
                | WrongKg
                | NoCipher(_)
                | Privilege(_)
                | BadChecksum
                | Refused { code: 0xc1 | 0xd4, .. }
        )
    }

    /// Whether the BMC only asks for time: it is busy, full or starting up.
    pub fn is_busy(&self) -> bool {
        matches!(self, Self::NoSlot | Self::Refused { code: 0xc0 | 0xc3 | 0xc4 | 0xd2, .. })
    }

    /// Whether a refusal may be over in a moment, as just after a change of power.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::NotNow(_) | Self::Refused { code: 0xce | 0xd5 | 0xff, .. })
    }

    /// Whether the link failed, as it may for a while when a shared NIC resets.
    pub fn is_silence(&self) -> bool {
        matches!(self, Self::NoAnswer | Self::Unreachable(_))
    }
}

fn advice(code: u8) -> &'static str {
    match code {
        0xc0 | 0xc3 | 0xc4 | 0xd0..=0xd2 => "try again later, or reset the BMC",
        0xc1 | 0xc2 | 0xd6 => "this BMC lacks the command, or has it turned off",
        0xd3 => "check the controller's address and channel",
        0xd4 => "log in with a higher privilege level, or raise the user's limit",
        0xd5 => "check the machine's power state",
        _ => "check what was asked for against the BMC's manual",
    }
}

/// The meaning of an IPMI completion code (IPMI 2.0, table 5-2).
pub fn completion_text(code: u8) -> &'static str {
    match code {
        0xc0 => "Node busy",
        0xc1 => "Invalid command",
        0xc2 => "Invalid command on LUN",
        0xc3 => "Timeout",
        0xc4 => "Out of space",
        0xc5 => "Reservation cancelled or invalid",
        0xc6 => "Request data truncated",
        0xc7 => "Request data length invalid",
        0xc8 => "Request data field length limit exceeded",
        0xc9 => "Parameter out of range",
        0xca => "Cannot return number of requested data bytes",
        0xcb => "Requested sensor, data, or record not found",
        0xcc => "Invalid data field in request",
        0xcd => "Command illegal for specified sensor or record type",
        0xce => "Command response could not be provided",
        0xcf => "Cannot execute duplicated request",
        0xd0 => "SDR Repository in update mode",
        0xd1 => "Device firmware in update mode",
        0xd2 => "BMC initialization in progress",
        0xd3 => "Destination unavailable",
        0xd4 => "Insufficient privilege level",
        0xd5 => "Command not supported in present state",
        0xd6 => "Cannot execute command, command disabled",
        0xff => "Unspecified error",
        _ => "The BMC refused",
    }
}
