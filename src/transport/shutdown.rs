//! Stopping without cutting a download short.

use std::time::Duration;

use tokio_util::{sync::CancellationToken, task::TaskTracker};

#[derive(Clone, Default)]
pub struct Shutdown {
    begun: CancellationToken,
    tasks: TaskTracker,
}

impl Shutdown {
    /// Resolves when listeners should take no new work, and streams with no end should end.
    pub fn begun(&self) -> impl Future<Output = ()> + use<> {
        self.begun.clone().cancelled_owned()
    }

    /// Runs a task that a stop waits for.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(task);
    }

    /// Returns whether every task ended in time.
    pub async fn drain(&self, limit: Duration) -> bool {
        self.begun.cancel();
        self.tasks.close();
        tokio::time::timeout(limit, self.tasks.wait()).await.is_ok()
    }
}
