//! Requests that one program makes and another sends.

use tokio::sync::mpsc;

use super::{Ipmi, Link, command::Command};
use crate::bmc::{
    Cause,
    rmcp::{Reply, Request},
};

/// Someone else's login to a BMC.
pub trait Relay: Send + 'static {
    fn send(&mut self, request: Request) -> impl Future<Output = Result<Reply, Cause>> + Send;
    fn close(self) -> impl Future<Output = ()> + Send;
}

impl Ipmi {
    pub fn through(mut relay: impl Relay) -> Self {
        let (commands, mut receiver) = mpsc::channel(1);
        let task = tokio::spawn(async move {
            while let Some(Command::Request(request, mut answer)) = receiver.recv().await {
                tokio::select! {
                    reply = relay.send(request) => drop(answer.send(reply)),
                    // Its reply would be taken for the next one's.
                    () = answer.closed() => return,
                }
            }
            relay.close().await;
        });
        Self::new(None, Some(Link { commands, task }))
    }

    /// Lets other commands have the BMC during a wait.
    pub async fn stand_aside<T>(&self, wait: impl Future<Output = T>) -> Result<T, Cause> {
        self.lock.stand_aside(wait).await
    }

    /// Sends a request by its own route.
    pub async fn forward(&mut self, request: Request) -> Result<Reply, Cause> {
        self.lock.check()?;
        if request.power_control().is_some() {
            self.lock.memory().power.clear();
        }
        self.send_routed(request).await
    }
}
