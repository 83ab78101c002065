//! The hosts that were given the ramdisk in a search for a machine, and turned out to be others.

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::model::{BmcInfo, MacAddr, Timestamp};

const MOST: usize = 10_000;

#[derive(Default)]
pub struct OtherHosts(Mutex<HashMap<MacAddr, (Timestamp, Option<BmcInfo>)>>);

impl OtherHosts {
    /// When it was looked at, and the BMC that it showed.
    pub fn get(&self, mac: MacAddr) -> Option<(Timestamp, Option<BmcInfo>)> {
        self.0.lock().get(&mac).cloned()
    }

    pub fn insert(&self, mac: MacAddr, bmc: Option<BmcInfo>) {
        let mut all = self.0.lock();
        if all.len() >= MOST {
            all.clear();
        }
        all.insert(mac, (Timestamp::now(), bmc.filter(BmcInfo::is_well_formed)));
    }
}
