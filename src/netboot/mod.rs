//! Answers to a booting machine: its boot file, its script and its configs.

mod boot_file;
mod by_mac;
mod configs;
mod dhcp;
mod files;
mod firmware_boot;
mod identify;
mod other_hosts;
mod ramdisk;
mod scripts;
mod strangers;
mod unknown_machines;
mod waiting;

use std::sync::Arc;

pub use boot_file::BootFile;
#[cfg(any(test, fuzzing))]
pub use boot_file::NoBoot;
pub use configs::Via;
pub use dhcp::{DhcpBackend, Notice};
pub use files::Contents;
use firmware_boot::FirmwareBoots;
use other_hosts::OtherHosts;

use crate::{
    assets::{Assets, Programs},
    catalog::Catalog,
    configs::Renderer,
    identity::Identity,
    images::Images,
    keys::Keys,
    metrics::Metrics,
    records::Records,
    settings::Settings,
    timeline::Timeline,
};

pub struct Netboot {
    pub assets: Arc<Assets>,
    pub catalog: Arc<Catalog>,
    pub identity: Arc<Identity>,
    pub images: Arc<Images>,
    pub keys: Arc<Keys>,
    pub metrics: Arc<Metrics>,
    pub programs: Arc<Programs>,
    pub records: Arc<Records>,
    pub renderer: Arc<Renderer>,
    pub settings: Arc<Settings>,
    pub timeline: Arc<Timeline>,
    pub firmware_boots: FirmwareBoots,
    pub other_hosts: OtherHosts,
}
