//! Users and groups.

use super::{Checked, Checker, refuse};
use crate::render::tree::Node;

impl Checker<'_> {
    pub(super) fn accounts(&mut self, passwd: &Node) -> Checked {
        for account in passwd.get("users").items().iter().chain(passwd.get("groups").items()) {
            self.warn(
                !account.get("name").is_set(),
                account,
                "a user or group has no name; add one",
            );
            if !account.has("create") {
                continue;
            }
            for (key, value) in account.entries() {
                let beside = ["name", "password_hash", "ssh_authorized_keys", "create"];
                let clashes = !beside.contains(&&**key) && (value.is_set() || key == "uid");
                refuse(
                    clashes,
                    value,
                    "a user has settings both in and beside create; move them all out of it",
                )?;
            }
        }
        Ok(())
    }
}
