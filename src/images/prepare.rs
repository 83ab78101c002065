//! Verifying an image, and converting it unless it is raw under zstd already.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Seek, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::{
    disks::{self, Compression, Hashing, Qcow2},
    model::{ImageFormat, ImageSource, ImageStream},
};

/// A copy that no provision has asked for in this long is deleted.
const KEPT_FOR: Duration = Duration::from_secs(14 * 24 * 3600);
/// The database shares the disk, and must never find it full.
const RESERVE: u64 = 256 << 20;

/// Changes when a file does.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Stamp(u64, u64, i64, i64);

impl Stamp {
    pub fn of(file: &File) -> io::Result<Self> {
        file.metadata().map(|it| Self(it.ino(), it.len(), it.ctime(), it.ctime_nsec()))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Prepared {
    pub stream: ImageStream,
    /// `None` if the stream is the file itself.
    pub copy: Option<PathBuf>,
    of: Stamp,
}

impl Prepared {
    /// Notes that it is still wanted. Returns whether it is still there.
    pub fn keep(&self) -> bool {
        let touch = |path| File::open(path)?.set_modified(SystemTime::now());
        self.copy.iter().all(|path| touch(path).is_ok())
    }
}

/// A file in the cache, which stops short of filling the disk.
struct Bounded<'a>(&'a File, &'a Path);

impl Write for Bounded<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let disk = nix::sys::statvfs::fstatvfs(self.0)?;
        if disk.blocks_available().saturating_mul(disk.fragment_size()) < RESERVE {
            let cause = format!("{} is nearly full; make room there", self.1.display());
            return Err(io::Error::other(cause));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn from_start(mut file: &File) -> io::Result<BufReader<&File>> {
    file.rewind().map(|()| BufReader::with_capacity(1 << 20, file))
}

fn hash(file: &File) -> io::Result<String> {
    let mut hashing = Hashing::new(from_start(file)?);
    io::copy(&mut hashing, &mut io::sink()).map(|_| hashing.finish())
}

/// It blocks. The errors are words that follow "the image".
pub fn run(file: File, source: &ImageSource, cache: &Path) -> anyhow::Result<Prepared> {
    let (of, wanted) = (Stamp::of(&file)?, source.checksum());
    let name =
        format!("{wanted}-{}", if source.format == ImageFormat::Raw { "raw" } else { "qcow2" });
    let note = cache.join(format!("{name}.json"));
    let earlier =
        fs::read(&note).ok().and_then(|text| serde_json::from_slice::<Prepared>(&text).ok());
    if let Some(earlier) = earlier.filter(|earlier| earlier.of == of && earlier.keep()) {
        return Ok(earlier);
    }
    match hash(&file).context("cannot be read")? {
        found if found == wanted => {}
        found if wanted.is_empty() => bail!(
            "has no sha256 in its profile; check the file against its publisher's, and then set `sha256: {found}`"
        ),
        found => bail!(
            "has the SHA-256 {found}, and its profile says {wanted}; fetch it again, or correct the profile"
        ),
    }
    // Read as the ramdisk would, since any of its frames may need more memory than that has.
    let as_it_is = || disks::scan(disks::stream_decoder(from_start(&file)?)?, |_| Ok(()));
    let prepared = if source.format == ImageFormat::Raw
        && let Ok(layout) = as_it_is()
    {
        Prepared { stream: ImageStream { layout, sha256: wanted, length: of.1 }, copy: None, of }
    } else {
        let copy = cache.join(format!("{name}.zst"));
        Prepared { stream: convert(&file, source.format, cache, &copy)?, copy: Some(copy), of }
    };
    ensure!(Stamp::of(&file)? == of, "changed while it was being checked; try again");
    // It only saves the work after a restart.
    drop(fs::create_dir_all(cache).and_then(|()| fs::write(note, serde_json::to_vec(&prepared)?)));
    Ok(prepared)
}

fn convert(
    file: &File,
    format: ImageFormat,
    cache: &Path,
    to: &Path,
) -> anyhow::Result<ImageStream> {
    let cannot = || format!("cannot be converted in {}", cache.display());
    fs::create_dir_all(cache).with_context(cannot)?;
    for entry in fs::read_dir(cache).with_context(cannot)?.flatten() {
        let age = entry.metadata().ok().and_then(|found| found.modified().ok()?.elapsed().ok());
        // A crash leaves a file whose name starts with a dot.
        if age > Some(KEPT_FOR) || entry.file_name().as_encoded_bytes().starts_with(b".") {
            drop(fs::remove_file(entry.path()));
        }
    }
    let raw: Box<dyn Read> = match (format, Compression::of(from_start(file)?.fill_buf()?)) {
        (ImageFormat::Raw, _) => Compression::open(from_start(file)?)?,
        (ImageFormat::Qcow2, Compression::None) => {
            Box::new(Qcow2::open(from_start(file)?.into_inner())?)
        }
        // Its tables may point anywhere, so it must be whole before it is read.
        (ImageFormat::Qcow2, _) => {
            let mut plain = tempfile::tempfile_in(cache).with_context(cannot)?;
            let mut writer = io::BufWriter::with_capacity(1 << 20, Bounded(&plain, cache));
            let copied = io::copy(&mut Compression::open(from_start(file)?)?, &mut writer);
            copied.and_then(|_| writer.flush()).context("cannot be unpacked")?;
            drop(writer);
            plain.rewind()?;
            Box::new(Qcow2::open(plain)?)
        }
    };
    let copy = tempfile::NamedTempFile::new_in(cache).with_context(cannot)?;
    let mut encoder = zstd::Encoder::new(Bounded(copy.as_file(), cache), 3)?;
    let layout = disks::scan(raw, |piece| encoder.write_all(piece).with_context(cannot))?;
    encoder.finish().and_then(|_| copy.as_file().sync_all()).with_context(cannot)?;
    let (sha256, length) = (hash(copy.as_file())?, copy.as_file().metadata()?.len());
    copy.persist(to).with_context(cannot)?;
    Ok(ImageStream { layout, sha256, length })
}
