//! What a client tells the task that talks to the BMC.

use tokio::sync::{mpsc, oneshot};

use crate::bmc::{
    Cause,
    rmcp::{Reply, Request, Sol, SolInput},
};

pub enum Command {
    Request(Request, oneshot::Sender<Result<Reply, Cause>>),
    Attach(Box<Serial>),
    Detach,
}

/// The driver's ends of a Serial-over-LAN stream.
pub struct Serial {
    pub sol: Sol,
    pub input: mpsc::Receiver<SolInput>,
    pub output: mpsc::Sender<Vec<u8>>,
    pub dropped: oneshot::Sender<Cause>,
}

pub fn deactivation() -> Request {
    Request::app("Deactivate Payload", 0x49, &[1, 1, 0, 0, 0, 0])
}
