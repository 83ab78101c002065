//! The programs that take a machine's config: the distribution's own Ignition and cloud-init.

mod cloud_init;
mod fixture;
mod ignition;

pub use self::fixture::{Lab, kernel_arguments};

const MAC: &str = "52:54:00:00:00:01";
const MACHINE: (&str, &str) =
    ("machines/node1.yaml", "macs: [\"52:54:00:00:00:01\"]\nip: 127.0.0.1\n");
const GROUP: (&str, &str) = ("groups/all.yaml", "profile: os\nselector: {}\n");
