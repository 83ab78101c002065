//! The consoles that pages have open, so that a later request can type in one.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::mpsc::Sender;

use crate::{console::ConsoleKeys, host};

/// Each has a connection of its own, which bounds them.
#[derive(Default)]
pub struct Viewers(Mutex<HashMap<String, Sender<ConsoleKeys>>>);

/// Its id is told only to the page that opened the console, and counts until this is dropped.
pub struct Registration {
    viewers: Arc<Viewers>,
    pub id: String,
}

impl Viewers {
    pub fn register(self: &Arc<Self>, keys: Sender<ConsoleKeys>) -> Registration {
        let id = hex::encode(host::random_bytes::<16>());
        self.0.lock().insert(id.clone(), keys);
        Registration { viewers: self.clone(), id }
    }

    pub fn keys(&self, id: &str) -> Option<Sender<ConsoleKeys>> {
        self.0.lock().get(id).cloned()
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.viewers.0.lock().remove(&self.id);
    }
}
