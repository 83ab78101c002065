//! Notices edits by hand: at once through inotify, and by polling where that hears nothing (NFS,
//! or the far end of a symbolic link).

use std::{
    collections::{HashMap, HashSet},
    io,
    os::{fd::AsFd, unix::fs::MetadataExt},
    sync::{Arc, Weak},
    thread,
    time::{Duration, Instant},
};

use inotify::{EventMask, Inotify, WatchDescriptor, WatchMask};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::{
    Catalog, Home,
    disk::{Disk, Stamp},
    key::{Key, TEMP_PREFIX},
    kind::Kind,
    stray::intended_kind,
};
use crate::model::{AuditEntry, AuditResult, Timestamp};

const POLL_EVERY: Duration = Duration::from_secs(2);
/// Editors and git remove a file and then write it again, so a removal waits this long.
const QUIET: Duration = Duration::from_millis(50);
/// A change that inotify did not report must hold still this long, as its writer may not be done.
const SETTLE: Duration = Duration::from_millis(500);
/// `truncate(2)` and `utimensat(2)` look like a write that is never closed, so waiting must end.
const STALLED: Duration = Duration::from_secs(30);

impl Catalog {
    /// Follows the directory until the catalog is dropped.
    pub fn watch(self: &Arc<Self>) -> io::Result<()> {
        let Home::Directory(disk) = &self.home else { return Ok(()) };
        let inotify = Inotify::init().inspect_err(|error| {
            tracing::warn!(
                "edits to the data directory will take seconds to count: inotify: {error}"
            );
        });
        let mut watcher = Watcher {
            disk: disk.clone(),
            inotify: inotify.ok(),
            dirs: HashMap::new(),
            writing: HashMap::new(),
            pending: HashMap::new(),
            rescan: Instant::now(),
            prompted: false,
            last_error: None,
        };
        // The watches must exist before the first request, or an early edit waits for a poll.
        watcher.scan(self);
        let catalog = Arc::downgrade(self);
        thread::Builder::new().name("catalog".into()).spawn(move || watcher.run(&catalog)).map(drop)
    }
}

struct Pending {
    due: Instant,
    /// For a change found by a scan: how the file looked then.
    seen: Option<Stamp>,
    /// It came whole, by a rename, so its stamp says whether it is one that was loaded.
    was_moved: bool,
}

struct Watcher {
    disk: Disk,
    inotify: Option<Inotify>,
    dirs: HashMap<WatchDescriptor, HashSet<String>>,
    /// When each file that is not yet closed was last written to.
    writing: HashMap<Key, Instant>,
    pending: HashMap<Key, Pending>,
    rescan: Instant,
    /// The next scan follows an event, and is no routine poll.
    prompted: bool,
    last_error: Option<String>,
}

impl Watcher {
    fn run(mut self, catalog: &Weak<Catalog>) {
        loop {
            self.sleep();
            let Some(catalog) = catalog.upgrade() else { return };
            self.drain();
            if self.rescan <= Instant::now() {
                self.scan(&catalog);
            }
            self.load_due(&catalog);
        }
    }

    fn sleep(&self) {
        let next = self.pending.values().map(|it| it.due).fold(self.rescan, Instant::min);
        let wait = next.saturating_duration_since(Instant::now()) + Duration::from_millis(1);
        let fds =
            self.inotify.iter().map(|inotify| PollFd::new(inotify.as_fd(), PollFlags::POLLIN));
        let _ = poll(
            &mut fds.collect::<Vec<_>>(),
            PollTimeout::try_from(wait).unwrap_or(PollTimeout::ZERO),
        );
    }

    /// Takes in every waiting event, and returns the keys that they touched.
    fn drain(&mut self) -> HashSet<Key> {
        let (mut buffer, mut heard) = ([0; 16_384], Vec::new());
        while let Some(Ok(events)) = self.inotify.as_mut().map(|it| it.read_events(&mut buffer)) {
            for event in events {
                let name = event.name.and_then(|name| name.to_str()).unwrap_or_default();
                match self.dirs.get(&event.wd) {
                    Some(dirs) => heard
                        .extend(dirs.iter().map(|dir| (dir.clone(), name.to_owned(), event.mask))),
                    None => heard.push((String::new(), String::new(), event.mask)),
                }
            }
        }
        heard.into_iter().filter_map(|(dir, name, mask)| self.hear(&dir, &name, mask)).collect()
    }

    fn hear(&mut self, dir: &str, name: &str, mask: EventMask) -> Option<Key> {
        let now = Instant::now();
        if mask.contains(EventMask::Q_OVERFLOW) {
            self.writing.clear();
        }
        if name.starts_with(TEMP_PREFIX) {
            return None;
        }
        let path = format!("{dir}/{name}");
        // A new link, hard or symbolic, is whole at once. A new file is empty.
        let is_link = || {
            let found = self.disk.root.join(&path).symlink_metadata();
            found.is_ok_and(|found| found.is_symlink() || found.nlink() > 1)
        };
        // A directory came or went, or a ConfigMap swapped its `..data` link.
        let structural = match dir {
            "" => name.is_empty() || intended_kind(name).is_some(),
            _ => name.is_empty() || mask.contains(EventMask::ISDIR),
        };
        if structural || name.starts_with("..") {
            (self.rescan, self.prompted) = (now, true);
            return None;
        }
        let key = self.disk.notice(&path)?;
        let created = mask.contains(EventMask::CREATE);
        if mask.contains(EventMask::MODIFY) || (created && !is_link()) {
            self.writing.insert(key.clone(), now);
            self.pending.remove(&key);
        } else if !(mask.contains(EventMask::ATTRIB) && self.writing.contains_key(&key)) {
            self.writing.remove(&key);
            let removed = mask.intersects(EventMask::DELETE | EventMask::MOVED_FROM);
            let was_moved = mask.contains(EventMask::MOVED_TO);
            let due = match key.kind {
                _ if removed => now + QUIET,
                // It may be an editor's temporary file. If it is a group that was renamed, it must
                // count before that group's removal does.
                Kind::Stray => now + QUIET / 2,
                _ => now,
            };
            self.pending.insert(key.clone(), Pending { due, seen: None, was_moved });
        }
        Some(key)
    }

    fn scan(&mut self, catalog: &Catalog) {
        let started = Instant::now();
        catalog.expire();
        let known = catalog.loader.lock().stamps.clone();
        let listing = self.disk.list();
        // A huge catalog is polled less often, so that polling stays a small share of one core.
        self.rescan = Instant::now() + POLL_EVERY.max(started.elapsed() * 10);
        let wait = if std::mem::take(&mut self.prompted) { QUIET } else { SETTLE };
        let listing = match listing {
            Ok(listing) => listing,
            Err(error) => {
                if self.last_error.replace(error.clone()).as_ref() != Some(&error) {
                    tracing::error!("{error}; the catalog stays as it was");
                }
                return;
            }
        };
        self.last_error = None;
        self.add_watches(listing.dirs);

        let gone =
            known.keys().filter(|key| !listing.stamps.contains_key(key)).map(|key| (key, &0));
        for (key, &stamp) in listing.stamps.iter().chain(gone) {
            if known.get(key) != Some(&stamp) {
                let due = Instant::now() + wait;
                self.pending.entry(key.clone()).or_insert(Pending {
                    due,
                    seen: Some(stamp),
                    was_moved: false,
                });
            }
        }
    }

    fn add_watches(&mut self, dirs: Vec<String>) {
        let Some(inotify) = &self.inotify else { return };
        let changes =
            WatchMask::CREATE | WatchMask::MODIFY | WatchMask::CLOSE_WRITE | WatchMask::ATTRIB;
        let mask = changes | WatchMask::MOVE | WatchMask::DELETE | WatchMask::MOVE_SELF;
        let before = std::mem::take(&mut self.dirs);
        for dir in dirs.into_iter().chain([String::new()]) {
            // A directory that cannot be watched is still polled.
            let Ok(watch) = inotify.watches().add(self.disk.root.join(&dir), mask) else {
                continue;
            };
            if !before.contains_key(&watch) && !before.is_empty() {
                // A file may have arrived between the listing and the watch.
                (self.rescan, self.prompted) = (Instant::now(), true);
            }
            self.dirs.entry(watch).or_default().insert(dir);
        }
        for stale in before.into_keys().filter(|watch| !self.dirs.contains_key(watch)) {
            let _ = inotify.watches().remove(stale);
        }
    }

    fn load_due(&mut self, catalog: &Catalog) {
        let now = Instant::now();
        let due: Vec<_> = self.pending.extract_if(|_, pending| pending.due <= now).collect();
        if due.is_empty() {
            return;
        }
        let mut loader = catalog.loader.lock();
        let mut read = Vec::new();
        for (key, Pending { seen, was_moved, .. }) in due {
            let stamp = self.disk.stamp(&key);
            if self.writing.get(&key).is_some_and(|last| now < *last + STALLED) {
                continue;
            }
            if seen.is_some_and(|seen| seen != stamp) {
                self.pending
                    .insert(key, Pending { due: now + SETTLE, seen: Some(stamp), was_moved });
            } else if !was_moved || loader.stamps.get(&key) != Some(&stamp) {
                read.push((self.disk.read(&key), stamp, key));
            }
        }
        if read.is_empty() {
            return;
        }
        // What was written to while we read it may be half of a file. Its next event brings it.
        let touched = self.drain();
        let mut edits = Vec::new();
        for (found, stamp, key) in read.into_iter().filter(|(.., key)| !touched.contains(key)) {
            self.writing.remove(&key);
            // A write through the API is heard too, but its stamp is known, and it has its entry.
            let is_new = loader.stamps.get(&key) != found.as_ref().map(|_| &stamp);
            if is_new && key.kind != Kind::Stray {
                let action = if found.is_some() { "put" } else { "delete" };
                let (now, target) = (Timestamp::now(), key.to_string());
                edits.push(AuditEntry::new(
                    now,
                    AuditEntry::DATA_DIRECTORY,
                    action,
                    &target,
                    AuditResult::Done,
                ));
            }
            loader.apply(&key, stamp, found);
        }
        if let Some(store) = catalog.store.as_ref().filter(|_| !edits.is_empty()) {
            store
                .write_behind(move |tx| edits.iter().try_for_each(|it| tx.add_audit(it).map(drop)));
        }
        catalog.publish(&mut loader);
    }
}
