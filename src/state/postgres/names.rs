//! The names and lock keys that all replicas agree on.

pub const CHANNEL: &str = "rackboot";
/// Advisory locks with two keys. Named locks have one, which PostgreSQL keeps apart from these.
pub const LOCK_CLASS: i32 = i32::from_be_bytes(*b"rack");
pub const WRITING: i32 = 1;
/// Every replica holds it, shared.
pub const PRESENT: i32 = 2;

/// The setting that tells one installation's database from another's.
pub const INSTALLATION: &str = "installation";
