//! Work that must not run on the threads that serve requests.

use std::sync::Arc;

use crate::boot::{Refusal, Result};

pub trait Blocking<Shared> {
    /// Runs work that waits for a disk, or is long.
    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Shared) -> Result<T> + Send + 'static,
    ) -> Result<T>;
}

impl<Shared: Send + Sync + 'static> Blocking<Shared> for Arc<Shared> {
    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Shared) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let shared = self.clone();
        tokio::task::spawn_blocking(move || work(&shared)).await.map_err(Refusal::broken)?
    }
}
