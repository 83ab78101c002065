//! Cancels and switch-offs that the state could not store.
//!
//! Every read sees them at once, and no write commits without them. They are also kept in a file
//! whose room was taken beforehand, so that a full disk and a restart together lose none.
//! If that takes no write either, they go to shared memory, which lasts until the host restarts.

use std::{
    fs,
    io::{self, BufRead, Read},
    os::unix::{
        ffi::OsStrExt,
        fs::{FileExt, MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
};

use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use super::{Result, StateError, directory::private_file};
use crate::{
    boot::{self, Cancellation, MachineEvent, MachineRecord, Operation},
    host::{self, IfThere},
    model::{AuditEntry, Timestamp},
};

const FILE: &str = "deferred";
const FILE_BYTES: usize = 1 << 20;
const MOST: usize = 50_000;

#[derive(Clone, Serialize, Deserialize)]
pub struct DeferredEvent {
    pub(super) machine: i64,
    pub(super) at: Timestamp,
    kind: Kind,
}

/// Each names what it ends, so that it ends nothing that began later.
#[derive(Clone, Serialize, Deserialize)]
enum Kind {
    Cancelled { operation: String, by_power_off: bool, reason: String },
    PoweredOff { boot: i64 },
}

impl DeferredEvent {
    /// `None` for an event that cannot wait, or that ends nothing.
    pub fn new(record: &MachineRecord, event: MachineEvent, at: Timestamp) -> Option<Self> {
        let kind = match event {
            MachineEvent::Cancelled { how, reason, .. } => Kind::Cancelled {
                operation: record.machine().operation.as_ref()?.id.clone(),
                by_power_off: how == Cancellation::PowerOff,
                reason,
            },
            MachineEvent::PoweredOff => Kind::PoweredOff { boot: record.machine().boots },
            _ => return None,
        };
        Some(Self { machine: record.id(), at, kind })
    }

    pub(super) fn event_for(&self, record: &MachineRecord) -> Option<MachineEvent> {
        match self.kind.clone() {
            Kind::Cancelled { operation, by_power_off, reason } => {
                let how = if by_power_off { Cancellation::PowerOff } else { Cancellation::Ordered };
                Some(MachineEvent::Cancelled { operation: Some(operation), how, reason })
            }
            Kind::PoweredOff { boot } => {
                (record.machine().boots == boot).then_some(MachineEvent::PoweredOff)
            }
        }
    }
}

struct Waiting {
    events: Vec<DeferredEvent>,
    audit: Vec<AuditEntry>,
    is_in_memory_only: bool,
}

pub struct Deferred {
    path: PathBuf,
    /// In shared memory.
    spare: PathBuf,
    waiting: Mutex<Waiting>,
}

/// How many events and entries a transaction took in.
pub(super) type Taken = (usize, usize);

/// Anyone can put a file beside it, so only this user's own counts.
fn read_spare(path: &Path) -> Option<Vec<u8>> {
    let flags = nix::fcntl::OFlag::O_NOFOLLOW | nix::fcntl::OFlag::O_NONBLOCK;
    let mut file = fs::File::options().read(true).custom_flags(flags.bits()).open(path).ok()?;
    let is_own = file.metadata().ok()?.uid() == nix::unistd::geteuid().as_raw();
    let mut bytes = Vec::new();
    (is_own && file.read_to_end(&mut bytes).is_ok()).then_some(bytes)
}

impl Deferred {
    pub(super) fn open(dir: &Path) -> Self {
        let path = dir.join(FILE);
        let stored = fs::read(&path).unwrap_or_default();
        let name = hex::encode(&digest(&SHA256, dir.as_os_str().as_bytes()).as_ref()[..16]);
        let spare = Path::new("/dev/shm").join(format!("rackboot-{name}"));
        let later = read_spare(&spare);
        let used =
            later.as_ref().unwrap_or(&stored).split(|byte| *byte == 0).next().unwrap_or_default();
        let lines = used.lines().map_while(io::Result::ok);
        let events = lines.flat_map(|line| serde_json::from_str(&line)).collect();
        let room = vec![0; FILE_BYTES.saturating_sub(stored.len())];
        // Without it, a caller is told that its cancel is in memory only.
        drop(private_file(&path).and_then(|file| file.write_all_at(&room, stored.len() as u64)));
        let waiting = Waiting { events, audit: Vec::new(), is_in_memory_only: later.is_some() };
        Self { path, spare, waiting: Mutex::new(waiting) }
    }

    fn save(&self, waiting: &mut Waiting) {
        let lines = waiting.events.iter().flat_map(serde_json::to_string).map(|line| line + "\n");
        let text = lines.collect::<String>() + "\0";
        let saved = private_file(&self.path)
            .and_then(|file| file.write_all_at(text.as_bytes(), 0).and_then(|()| file.sync_all()));
        waiting.is_in_memory_only = saved.is_err();
        drop(match saved {
            Ok(()) => fs::remove_file(&self.spare),
            Err(_) => host::write_private(&self.spare, text.as_bytes(), IfThere::Replace),
        });
    }

    /// It blocks.
    pub fn add(&self, events: Vec<DeferredEvent>) -> Result<()> {
        let mut waiting = self.waiting.lock();
        if waiting.events.len() + events.len() > MOST {
            return Err(StateError::Overloaded);
        }
        waiting.events.extend(events);
        self.save(&mut waiting);
        Ok(())
    }

    /// It is lost in a restart, so the caller logs it too.
    pub fn add_audit(&self, entry: AuditEntry) {
        let audit = &mut self.waiting.lock().audit;
        audit.extend((audit.len() < MOST).then_some(entry));
    }

    /// `None` if no event waits. Otherwise, whether a restart of the host would lose them.
    pub(super) fn is_in_memory_only(&self) -> Option<bool> {
        let waiting = self.waiting.lock();
        (!waiting.events.is_empty()).then_some(waiting.is_in_memory_only)
    }

    pub(super) fn concerns(&self, machine: i64) -> bool {
        self.waiting.lock().events.iter().any(|event| event.machine == machine)
    }

    /// A record as it will be once these are stored, and the operations that they end.
    pub(super) fn apply_to(&self, mut record: MachineRecord) -> (MachineRecord, Vec<Operation>) {
        let (id, mut ended) = (record.id(), Vec::new());
        for deferred in self.waiting.lock().events.iter().filter(|event| event.machine == id) {
            let Some(event) = deferred.event_for(&record) else { continue };
            if let Ok(applied) = boot::apply(&record, event, deferred.at) {
                ended.extend(applied.operations().cloned());
                record = applied.record;
            }
        }
        (record, ended)
    }

    pub(super) fn all(&self) -> (Vec<DeferredEvent>, Vec<AuditEntry>) {
        let waiting = self.waiting.lock();
        (waiting.events.clone(), waiting.audit.clone())
    }

    /// Once their transaction has committed.
    pub(super) fn forget(&self, (events, audit): Taken) {
        let mut waiting = self.waiting.lock();
        waiting.audit.drain(..audit);
        if events > 0 {
            waiting.events.drain(..events);
            self.save(&mut waiting);
        }
    }
}
