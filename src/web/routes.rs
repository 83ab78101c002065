//! What every route works with.

use std::{sync::Arc, time::Duration};

use tokio::sync::Mutex;

use crate::service::{Board, PowerPoll, Service};

pub struct Web {
    pub(super) service: Arc<Service>,
    pub(super) poll: Arc<PowerPoll>,
    pub(super) board: Arc<Mutex<Board>>,
}

impl Web {
    /// `power_poll` is how old a reading may grow while a page is open. With none, no BMC is asked.
    pub fn new(service: Arc<Service>, power_poll: Option<Duration>) -> Self {
        let poll = PowerPoll::new(service.clone(), power_poll);
        let board = Arc::new(Mutex::new(Board::new(service.clone(), poll.clone())));
        Self { service, poll, board }
    }
}
