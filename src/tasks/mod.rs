//! Work that must not run on the threads that serve requests.

use std::sync::Arc;

use crate::boot::{Refusal, Result};

pub trait Blocking<Part> {
    /// Runs work that waits for a disk, or is long.
    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Part) -> Result<T> + Send + 'static,
    ) -> Result<T>;
}

impl<Part: Send + Sync + 'static> Blocking<Part> for Arc<Part> {
    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Part) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let part = self.clone();
        tokio::task::spawn_blocking(move || work(&part)).await.map_err(Refusal::broken)?
    }
}
