use std::collections::BTreeMap;

/// Facts about a machine that selectors match: `mac`, `uuid`, `rack` and so on.
pub type Labels = BTreeMap<String, String>;

/// In a command's selector, the machine's group.
pub const GROUP_LABEL: &str = "rackboot.group";
