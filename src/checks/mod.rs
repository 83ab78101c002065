//! What would go wrong at a boot, found beforehand: `rackboot check`, `explain` and `render`.

mod advice;
mod catalog;
mod cloud_warnings;
mod evidence;
mod explain;
mod faults;
mod trial;

use std::sync::Arc;

pub use evidence::Unplaced;

use crate::{
    assets::{Assets, Binaries},
    configs::Renderer,
    records::Records,
    secrets::Secrets,
    settings::Settings,
};

pub struct Checker {
    pub assets: Arc<Assets>,
    pub binaries: Arc<Binaries>,
    pub records: Arc<Records>,
    pub renderer: Arc<Renderer>,
    pub secrets: Arc<Secrets>,
    pub settings: Arc<Settings>,
}
