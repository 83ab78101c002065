//! The console of each machine's latest provision, kept in the state directory.

use std::{future::pending, io, path::PathBuf, sync::Arc, time::Duration};

use tokio::{fs, io::AsyncWriteExt, time::sleep};

use super::{
    Consoles,
    screens::last_screen,
    stream::{ConsoleOutput, Relayed, Viewer},
};
use crate::{
    boot::{MachineRef, Refusal, Result},
    model::{Outcome, Role, Stage},
};

/// The size of each of a log's two files. When the newer fills, it replaces the older.
const FILE_SIZE: usize = 256 * 1024;
const HOUR: Duration = Duration::from_secs(3600);
/// A boot stays open for an hour, and an install may take this many.
const INSTALL_HOURS: u32 = 6;

impl Consoles {
    /// The older file, then the newer.
    fn console_files(&self, name: &str) -> Result<[PathBuf; 2]> {
        let dir = self.records.store()?.dir().join("consoles");
        Ok(["old", "log"].map(|extension| dir.join(format!("{name}.{extension}"))))
    }

    /// Starts the machine's log afresh, on every replica. A console that cannot be had never fails
    /// a provision. Only this replica reports what it shows, so that it is reported once.
    pub fn record_console(self: &Arc<Self>, name: &str) {
        self.record_here(name, true);
        self.relay(name, Relayed::Record);
    }

    pub(super) fn record_here(self: &Arc<Self>, name: &str, reports_stops: bool) {
        let Ok(files) = self.console_files(name) else { return };
        let (consoles, machine, viewer) =
            (self.clone(), name.to_owned(), self.join_console(name, false));
        let watcher = reports_stops.then(|| self.join_console(name, false));
        let recorder = tokio::spawn(async move {
            let watch = async {
                if let Some(watcher) = watcher {
                    consoles.watch_for_stops(&machine, watcher).await;
                }
                pending::<()>().await
            };
            let time_up = async {
                for _ in 0..INSTALL_HOURS {
                    sleep(HOUR).await;
                    if !consoles.is_installing(&machine) {
                        break;
                    }
                }
            };
            tokio::select! {
                Err(error) = record(viewer, files) => consoles.timeline.record_for(
                    &machine,
                    Stage::Power,
                    Outcome::Warning,
                    format_args!("its console is not recorded: {error}"),
                ),
                () = watch => {}
                () = time_up => {}
            }
        });
        let mut recorders = self.open.recorders.lock();
        recorders.retain(|_, recorder| !recorder.is_finished());
        recorders.insert(name.into(), recorder.abort_handle()).inspect(|earlier| earlier.abort());
    }

    pub fn stop_recording(&self, name: &str) {
        self.stop_recording_here(name);
        self.relay(name, Relayed::StopRecording);
    }

    pub(super) fn stop_recording_here(&self, name: &str) {
        self.open.recorders.lock().remove(name).inspect(|recorder| recorder.abort());
    }

    /// A log that cannot be moved is only missed.
    pub async fn rename_console_log(&self, old: &str, new: &str) {
        let (Ok(old), Ok(new)) = (self.console_files(old), self.console_files(new)) else { return };
        for (old, new) in old.iter().zip(&new) {
            drop(fs::remove_file(new).await);
            drop(fs::rename(old, new).await);
        }
    }

    pub async fn console_log(&self, name: &str) -> Result<Vec<u8>> {
        let name = MachineRef::find(&self.records.snapshot(), name)?.name;
        let mut parts = Vec::new();
        for path in self.console_files(&name)? {
            let read = unless_absent(fs::read(&path).await);
            parts.extend(read.map_err(|error| {
                Refusal::broken(format!("cannot read {}: {error}", path.display()))
            })?);
        }
        if parts.is_empty() {
            return Err(Refusal::absent(format!(
                "{name} has no console log; `rackboot machine provision` records one"
            )));
        }
        Ok(parts.concat())
    }
}

fn unless_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

async fn record(mut viewer: Viewer, [older, newer]: [PathBuf; 2]) -> io::Result<()> {
    fs::create_dir_all(newer.parent().unwrap_or(&newer)).await?;
    for path in [&older, &newer] {
        unless_absent(fs::remove_file(path).await)?;
    }
    // The kernel prints its command line, which holds the boot's ticket.
    let mut private = fs::OpenOptions::new();
    private.write(true).create(true).truncate(true).mode(0o600);
    let (mut file, mut size) = (private.open(&newer).await?, 0);
    loop {
        let text = match viewer.next().await {
            ConsoleOutput::Text(text) => text,
            ConsoleOutput::Connected => "\r\n[rackboot: connected]\r\n".into(),
            ConsoleOutput::Notice(notice) => format!("\r\n[rackboot: {notice}]\r\n").into(),
            ConsoleOutput::Failed(refusal) => return Err(io::Error::other(refusal)),
        };
        if size + text.len() > FILE_SIZE {
            fs::rename(&newer, &older).await?;
            (file, size) = (private.open(&newer).await?, 0);
        }
        size += text.len();
        file.write_all(&text).await?;
        file.flush().await?;
    }
}

impl Consoles {
    /// The last screen since the machine was provisioned, if the reader's role may see consoles.
    pub async fn last_screen(&self, name: &str, reader: Role) -> Vec<String> {
        match reader >= Role::Operator {
            true => last_screen(&self.console_log(name).await.unwrap_or_default()),
            false => Vec::new(),
        }
    }
}
