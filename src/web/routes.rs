//! What every route works with.

use std::sync::Arc;

use tokio::sync::Mutex;

use super::{dashboard::DashboardCache, power_poll::PowerPoll, scrape::Scraper, viewers::Viewers};
use crate::{
    access::{Access, JsonCalls, Sessions},
    checks::Checker,
    configs::Turns,
    console::Consoles,
    inventory::Inventory,
    power::Power,
    records::Records,
    status::Status,
    transport::Shutdown,
};

pub struct Web {
    pub access: Arc<Access>,
    pub checker: Arc<Checker>,
    pub consoles: Arc<Consoles>,
    pub inventory: Arc<Inventory>,
    pub calls: Arc<dyn JsonCalls>,
    pub power: Arc<Power>,
    pub records: Arc<Records>,
    pub sessions: Arc<Sessions>,
    pub shutdown: Shutdown,
    pub status: Arc<Status>,
    pub scraper: Arc<Scraper>,
    /// Anyone may scrape.
    pub scrapes: Arc<Turns>,
    pub viewers: Arc<Viewers>,
    pub poll: Arc<PowerPoll>,
    pub board: Arc<Mutex<DashboardCache>>,
}
