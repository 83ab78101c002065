//! What every route works with.

use std::sync::Arc;

use tokio::sync::Mutex;

use super::{dashboard::DashboardCache, power_poll::PowerPoll, scrape::Scraper};
use crate::{
    access::{Access, Sessions},
    checks::Checker,
    configs::Turns,
    console::Consoles,
    inventory::Inventory,
    operations::Operations,
    records::Records,
    status::Status,
    transport::Shutdown,
};

pub struct Web {
    pub access: Arc<Access>,
    pub checker: Arc<Checker>,
    pub consoles: Arc<Consoles>,
    pub inventory: Arc<Inventory>,
    pub operations: Arc<Operations>,
    pub records: Arc<Records>,
    pub sessions: Arc<Sessions>,
    pub shutdown: Shutdown,
    pub status: Arc<Status>,
    pub scraper: Arc<Scraper>,
    /// Anyone may scrape.
    pub scrapes: Arc<Turns>,
    pub poll: Arc<PowerPoll>,
    pub board: Arc<Mutex<DashboardCache>>,
}
