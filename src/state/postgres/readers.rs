//! The connections that read.

use std::{
    thread,
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};

use super::Connection;
use crate::state::{Result, StateError};

const READERS: usize = 8;
/// Each caller that waits holds a thread. So none waits once no read has ended for this long.
const STALLED: Duration = Duration::from_secs(1);

pub struct Readers {
    /// A place for each that is not in use, where `None` has yet to connect; and when one last moved.
    free: Mutex<(Vec<Option<Connection>>, Instant)>,
    freed: Condvar,
}

impl Default for Readers {
    fn default() -> Self {
        let places = (0..READERS).map(|_| None).collect();
        Self { free: Mutex::new((places, Instant::now())), freed: Condvar::new() }
    }
}

/// Gives its place back, even after a panic.
pub struct Reader<'a> {
    readers: &'a Readers,
    pub place: Option<Connection>,
}

impl Readers {
    pub fn take(&self) -> Result<Reader<'_>> {
        let mut free = self.free.lock();
        loop {
            if let Some(place) = free.0.pop() {
                free.1 = Instant::now();
                return Ok(Reader { readers: self, place });
            }
            let limit = free.1 + STALLED;
            if limit <= Instant::now() {
                return Err(StateError::Away("it has stopped answering".into()));
            }
            self.freed.wait_until(&mut free, limit);
        }
    }
}

impl Drop for Reader<'_> {
    fn drop(&mut self) {
        self.readers.free.lock().0.push(self.place.take().filter(|_| !thread::panicking()));
        self.readers.freed.notify_one();
    }
}
