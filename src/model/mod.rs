//! The nouns that every other module shares.

mod access;
mod action;
mod agent;
mod architecture;
mod bmc;
mod bmc_address;
mod delivery;
mod disk_selector;
mod event;
mod firmware;
mod group;
mod hardware;
mod image;
pub mod kernel_modules;
mod labels;
mod loader;
mod mac;
mod machine;
mod name;
mod named_agent;
pub mod network;
mod physical_disk;
mod profile;
pub mod quotations;
pub mod ramdisk;
pub mod screen;
mod sensitive;
pub mod text;
mod time;

pub use access::{AuditEntry, AuditResult, ClientCertificate, Role};
pub use action::MachineAction;
pub use agent::{AgentConfig, DEFAULT_AGENT, Disk, Facts, Hook, Hooks, Identifier, Phase, Trust};
pub use architecture::{Architecture, Firmware};
pub use bmc::{
    BmcConfig, BootDevice, BootMode, IpmiInterface, PowerAction, PowerState, Privilege, Workaround,
};
pub use bmc_address::{BmcAddress, BmcScheme, IPMI_PORT};
pub use delivery::{DeliveredBoard, find_board};
pub use disk_selector::DiskSelector;
pub use event::{Event, EventKind, Outcome, Stage, Topic};
pub use firmware::{BootClient, SystemUuid, firmware_text, identifies_nobody};
pub use group::{AGENT_KEY, Group, GroupOptions};
pub use hardware::{
    BmcInfo, FirmwareInfo, Hardware, MemoryModule, Nic, Processor, Storage, memory_in_words,
};
pub use image::{
    ImageArch, ImageConfigs, ImageFormat, ImageLayout, ImageSource, ImageStream, SEED_BYTES,
    SEED_LABEL,
};
pub use labels::{GROUP_LABEL, Labels};
pub use loader::{BootOptions, Loader, LocalBoot};
pub use mac::MacAddr;
pub use machine::Machine;
pub use name::{check_name, check_path, host_name};
pub use named_agent::{Algorithm, Audience, NamedAgent, NamedAgents, SERVER_AUDIENCE, TEXT_OR_MAP};
pub use physical_disk::{Bus, PhysicalDisk, Volume, size_in_words};
pub use profile::{NetBoot, Profile, ProfileOptions, TemplateKind};
pub use sensitive::Sensitive;
pub use time::{Timestamp, parse_milliseconds};
