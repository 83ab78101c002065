//! A file's contents, a piece at a time.

use std::{
    fs::{File, Metadata},
    io, mem,
    os::unix::fs::FileExt,
    sync::Arc,
};

use tokio::sync::Semaphore;

use crate::service::network::Contents;

const PIECE: u64 = 128 << 10;

/// However many transfers there are, only a few threads wait for the disk.
pub static READERS: Semaphore = Semaphore::const_new(4);

pub enum Source {
    File { file: Arc<File>, opened: Metadata, offset: u64 },
    Generated(Vec<u8>),
}

impl Source {
    pub fn new(contents: Contents) -> Self {
        match contents {
            Contents::File(file, opened) => Self::File { file: Arc::new(file), opened, offset: 0 },
            Contents::Generated(text) => Self::Generated(text.into()),
        }
    }

    /// The next piece, which is empty at the end.
    pub async fn read(&mut self) -> io::Result<Vec<u8>> {
        let (file, opened, offset) = match self {
            Self::Generated(bytes) => return Ok(mem::take(bytes)),
            Self::File { file, opened, offset } => (file.clone(), opened, offset),
        };
        let (start, length) = (*offset, PIECE.min(opened.len() - *offset));
        let stamp = |it: &Metadata| (it.len(), it.modified().ok());
        let expected = stamp(opened);
        *offset += length;
        let _reader = READERS.acquire().await;
        let read = move || {
            let mut piece = vec![0; length as usize];
            let read = file.read_exact_at(&mut piece, start);
            // TFTP has no checksum, so the client would boot half of each version.
            if stamp(&file.metadata()?) != expected {
                return Err(io::Error::other("it was overwritten; replace files by renaming"));
            }
            read.map(|()| piece)
        };
        tokio::task::spawn_blocking(read).await?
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
