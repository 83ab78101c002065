//! Rendering a config for one machine, with its tokens and secrets.

mod context;
mod credentials;
mod network;
mod render;
mod turns;

use std::sync::Arc;

pub use context::{RenderContext, uses_agent};
pub use credentials::{Grant, Needs};
pub use turns::Turns;

use crate::{identity::Identity, keys::Keys, secrets::Secrets};

pub struct Renderer {
    pub identity: Arc<Identity>,
    pub keys: Arc<Keys>,
    pub secrets: Arc<Secrets>,
    pub turns: Turns,
}
