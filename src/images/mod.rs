//! Disk images: checking each once, keeping it in the form that the ramdisk takes, and limiting streams.

mod prepare;
mod streams;

use std::{
    collections::HashMap,
    fs::File,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use prepare::{Prepared, Stamp};
pub use streams::Streams;
use tokio::{
    sync::{Semaphore, watch},
    time::{Instant, timeout_at},
};

use crate::{
    assets::Assets,
    boot::{Cause, Refusal, Result},
    model::{ImageSource, ImageStream},
};

/// A failure may have been the host's, such as a full disk, so it is not believed for long.
const RETRY_AFTER: Duration = Duration::from_secs(30);

#[derive(Clone)]
struct Entry {
    stamp: Stamp,
    began: Instant,
    outcome: watch::Receiver<Option<(Result<Arc<Prepared>>, Instant)>>,
}

pub struct Images {
    assets: Assets,
    cache: PathBuf,
    entries: Mutex<HashMap<ImageSource, Entry>>,
    /// One at a time, so that boots keep a processor.
    turn: Arc<Semaphore>,
    pub streams: Streams,
}

impl Images {
    pub fn new(assets: Assets, state_dir: Option<&Path>, most_streams: usize) -> Self {
        let cache = state_dir.unwrap_or(Path::new("/nonexistent")).join("images");
        let (turn, streams) = (Arc::new(Semaphore::new(1)), Streams::new(most_streams));
        Self { assets, cache, entries: Mutex::default(), turn, streams }
    }

    fn open_source(&self, source: &ImageSource) -> Result<File> {
        let opened = self.assets.open(source.asset()).ok().filter(|(_, found)| found.is_file());
        opened.map(|(file, _)| file).ok_or_else(|| {
            let cause = self.assets.file_fault("image", source.asset()).unwrap_or_default();
            Refusal::broken(cause).because(Cause::MissingAsset)
        })
    }

    /// Begins to prepare the file as it is now, unless that has begun.
    fn entry(&self, source: &ImageSource) -> Result<Entry> {
        let file = self.open_source(source)?;
        let (stamp, mut entries) =
            (Stamp::of(&file).map_err(Refusal::broken)?, self.entries.lock());
        let stands = |entry: &&Entry| match &*entry.outcome.borrow() {
            _ if entry.stamp != stamp => false,
            Some((Ok(prepared), _)) => prepared.keep(),
            Some((Err(_), at)) => at.elapsed() < RETRY_AFTER,
            None => true,
        };
        if let Some(entry) = entries.get(source).filter(stands) {
            return Ok(entry.clone());
        }
        let (sender, outcome) = watch::channel(None);
        let entry = Entry { stamp, began: Instant::now(), outcome };
        entries.insert(source.clone(), entry.clone());
        let (source, cache, turn) = (source.clone(), self.cache.clone(), self.turn.clone());
        tokio::spawn(async move {
            let (_turn, name) = (turn.acquire().await, source.asset().to_owned());
            let prepared = tokio::task::spawn_blocking(move || prepare::run(file, &source, &cache));
            let prepared = prepared.await.unwrap_or_else(|error| Err(error.into()));
            let refusal = |cause| Refusal::invalid(format!("the image {name} {cause:#}"));
            sender.send_replace(Some((prepared.map(Arc::new).map_err(refusal), Instant::now())));
        });
        Ok(entry)
    }

    async fn prepared(
        &self,
        source: &ImageSource,
        patience: Duration,
    ) -> Result<Option<Arc<Prepared>>> {
        let Entry { began, mut outcome, .. } = self.entry(source)?;
        drop(timeout_at(began + patience, outcome.wait_for(Option::is_some)).await);
        let outcome = outcome.borrow().clone();
        outcome.map(|(prepared, _)| prepared).transpose()
    }

    /// `None` if it is still being prepared, once `patience` has passed since that began.
    pub async fn stream(
        &self,
        source: &ImageSource,
        patience: Duration,
    ) -> Result<Option<ImageStream>> {
        Ok(self.prepared(source, patience).await?.map(|prepared| prepared.stream.clone()))
    }

    /// The bytes of the stream.
    pub async fn open(&self, source: &ImageSource) -> Result<File> {
        let prepared = self.prepared(source, Duration::ZERO).await?;
        match &prepared.ok_or_else(|| Refusal::unavailable("the image is being prepared"))?.copy {
            Some(path) => File::open(path).map_err(Refusal::unavailable),
            None => self.open_source(source),
        }
    }
}
