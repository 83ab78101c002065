//! Which boots may download an image now.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

/// A ramdisk reports every few seconds, so one that has not for this long has lost its power.
const SILENCE: Duration = Duration::from_secs(30);

pub struct Streams {
    most: usize,
    /// When each boot that has a place was last heard from.
    heard: Mutex<HashMap<String, Instant>>,
}

impl Streams {
    pub fn new(most: usize) -> Self {
        Self { most, heard: Mutex::default() }
    }

    /// Gives a boot a place if one is free, or if it `is_writing`, as through a restart of the server.
    pub fn take(&self, boot: &str, is_writing: bool, now: Instant) -> bool {
        let mut heard = self.heard.lock();
        heard.retain(|other, at| other != boot && now.duration_since(*at) < SILENCE);
        let has_place = is_writing || heard.len() < self.most;
        heard.extend(has_place.then(|| (boot.into(), now)));
        has_place
    }

    pub fn leave(&self, boot: &str) {
        self.heard.lock().remove(boot);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_is_kept_by_reporting_and_lost_by_silence() {
        let (streams, start) = (Streams::new(1), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        assert!(streams.take("a", false, at(0)) && !streams.take("b", false, at(1)));
        assert!(streams.take("a", true, at(20)) && !streams.take("b", false, at(49)));
        assert!(streams.take("b", false, at(50)) && !streams.take("c", false, at(51)));
        streams.leave("b");
        assert!(streams.take("c", false, at(52)));
    }
}
