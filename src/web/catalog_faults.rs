//! The catalog's faults as the page lists them, and the count on its badge.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::{
    checks::Checker,
    snapshot::{Fault, Severity},
};

/// An asset can come or go with no change to the catalog.
const RECHECK: Duration = Duration::from_secs(2);
/// A check rests this many times as long as it took, so that a large catalog is not checked without pause.
const REST: u32 = 20;

/// Errors first. An asset that a declared machine lacks is one, since it blocks a provision. It blocks.
pub fn listed(checker: &Checker) -> Vec<Fault> {
    let (mut faults, blocking) = (checker.check(), checker.assets_that_machines_lack());
    for fault in faults.iter_mut().filter(|fault| blocking.contains(&fault.message)) {
        fault.severity = Severity::Error;
    }
    faults.sort_by_key(|fault| fault.severity != Severity::Error);
    faults
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub errors: usize,
    /// It changes when any fault does.
    pub digest: u32,
}

#[derive(Default)]
struct Count {
    tally: Tally,
    catalog_version: u64,
    /// When the last check ended, and how long it took.
    checked: Option<(Instant, Duration)>,
    is_checking: bool,
}

#[derive(Clone, Default)]
pub struct ErrorCount(Arc<Mutex<Count>>);

impl ErrorCount {
    /// The last count. It starts another check if one is due.
    pub fn get(&self, checker: &Arc<Checker>, catalog_version: u64) -> Tally {
        let mut count = self.0.lock();
        let is_due = count.checked.is_none_or(|(ended, took)| {
            let is_stale = count.catalog_version != catalog_version || ended.elapsed() > RECHECK;
            is_stale && ended.elapsed() > took * REST
        });
        if is_due && !count.is_checking {
            count.is_checking = true;
            let (shared, checker) = (self.0.clone(), checker.clone());
            tokio::task::spawn_blocking(move || {
                let began = Instant::now();
                let faults = listed(&checker);
                let errors = faults.iter().filter(|it| it.severity == Severity::Error).count();
                let mut hasher = DefaultHasher::new();
                faults.iter().for_each(|fault| fault.message.hash(&mut hasher));
                let tally = Tally { errors, digest: hasher.finish() as u32 };
                let checked = Some((Instant::now(), began.elapsed()));
                *shared.lock() = Count { tally, catalog_version, checked, is_checking: false };
            });
        }
        count.tally
    }
}
