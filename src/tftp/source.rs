//! A file's contents, a piece at a time. Transfers that want the same piece share one copy.

use std::{
    collections::HashMap,
    fs::{File, Metadata},
    io, mem,
    os::unix::fs::{FileExt, MetadataExt},
    sync::{Arc, LazyLock, Weak},
};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore};

use crate::netboot::Contents;

const PIECE: u64 = 128 << 10;

/// However many transfers there are, only a few threads wait for the disk.
pub static READERS: Semaphore = Semaphore::const_new(4);
/// A piece stays only while a transfer holds it, so this needs no limit of its own.
static PIECES: LazyLock<Mutex<HashMap<Key, Weak<Piece>>>> = LazyLock::new(Mutex::default);

/// One place in one version of one file.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    file: (u64, u64),
    /// Unlike the time of modification, no program can set this back.
    changed: (i64, i64),
    size: u64,
    offset: u64,
}

struct Piece {
    key: Key,
    bytes: OnceCell<Vec<u8>>,
}

impl Piece {
    fn share(opened: &Metadata, offset: u64) -> Arc<Self> {
        let (file, changed) = ((opened.dev(), opened.ino()), (opened.ctime(), opened.ctime_nsec()));
        let key = Key { file, changed, size: opened.len(), offset };
        let mut pieces = PIECES.lock();
        pieces.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let piece = Arc::new(Self { key, bytes: OnceCell::new() });
            pieces.insert(key, Arc::downgrade(&piece));
            piece
        })
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        let mut pieces = PIECES.lock();
        // A successor may have taken the place already.
        if pieces.get(&self.key).is_some_and(|it| it.strong_count() == 0) {
            pieces.remove(&self.key);
        }
    }
}

struct Held(Arc<Piece>);

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        self.0.bytes.get().map_or(&[], Vec::as_slice)
    }
}

pub enum Source {
    File { file: Arc<File>, opened: Metadata, offset: u64 },
    Generated(Bytes),
}

impl Source {
    pub fn new(contents: Contents) -> Self {
        match contents {
            Contents::File(file, opened) => Self::File { file: Arc::new(file), opened, offset: 0 },
            Contents::Generated(text) => Self::Generated(text.into()),
        }
    }

    /// The next piece, which is empty at the end.
    pub async fn read(&mut self) -> io::Result<Bytes> {
        let (file, opened, offset) = match self {
            Self::Generated(bytes) => return Ok(mem::take(bytes)),
            Self::File { opened, offset, .. } if *offset == opened.len() => return Ok(Bytes::new()),
            Self::File { file, opened, offset } => (file.clone(), opened, offset),
        };
        let (start, length) = (*offset, PIECE.min(opened.len() - *offset));
        let stamp = |it: &Metadata| (it.len(), it.modified().ok());
        let (expected, piece) = (stamp(opened), Piece::share(opened, start));
        *offset += length;
        let read = move || {
            let mut bytes = vec![0; length as usize];
            let read = file.read_exact_at(&mut bytes, start);
            // TFTP has no checksum, so the client would boot half of each version.
            if stamp(&file.metadata()?) != expected {
                return Err(io::Error::other("it was overwritten; replace files by renaming"));
            }
            read.map(|()| bytes)
        };
        let in_turn = || async {
            let _reader = READERS.acquire().await;
            tokio::task::spawn_blocking(read).await?
        };
        piece.bytes.get_or_try_init(in_turn).await?;
        Ok(Bytes::from_owner(Held(piece)))
    }
}

/// Line ends as RFC 764 has them. tftp-hpa asks for this unless it is told otherwise.
pub fn to_netascii(bytes: &[u8]) -> Vec<u8> {
    let mut text = Vec::with_capacity(bytes.len());
    for byte in bytes {
        match byte {
            b'\n' => text.extend(b"\r\n"),
            b'\r' => text.extend(b"\r\0"),
            _ => text.push(*byte),
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use std::{fs, path::Path};

    use super::*;

    async fn first_piece(path: &Path) -> Bytes {
        let (file, opened) = (File::open(path).unwrap(), path.metadata().unwrap());
        Source::new(Contents::File(file, opened)).read().await.unwrap()
    }

    #[tokio::test]
    async fn a_piece_is_shared_until_its_file_changes_and_kept_only_while_it_is_held() {
        let dir = tempfile::tempdir().unwrap();
        let (path, other) = (dir.path().join("loader"), dir.path().join("other"));
        fs::write(&path, "first").unwrap();
        let (before, first) = (path.metadata().unwrap(), first_piece(&path).await);
        assert_eq!(first_piece(&path).await.as_ptr(), first.as_ptr());

        // In place, with the same size and the same time of modification, as `cp -p` might.
        let changed = |it: &Metadata| (it.ctime(), it.ctime_nsec());
        while changed(&path.metadata().unwrap()) == changed(&before) {
            fs::write(&path, "again").unwrap();
            File::open(&path).unwrap().set_modified(before.modified().unwrap()).unwrap();
        }
        let second = first_piece(&path).await;
        fs::write(&other, "third").unwrap();
        fs::rename(other, &path).unwrap();
        assert_eq!([first, second, first_piece(&path).await], ["first", "again", "third"]);
        assert!(PIECES.lock().keys().all(|key| key.file != (before.dev(), before.ino())));
    }
}
