//! The agent's binaries: this server's own, and those of the assets directory.

use std::{
    collections::HashMap,
    env::consts::ARCH,
    fs::{self, File},
    io::{self, Read, Seek, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::LazyLock,
    time::{Duration, SystemTime},
};

use elf::{ElfStream, abi, endian::AnyEndian};
use parking_lot::Mutex;
use ring::digest;

use super::directory::Assets;

/// As `uname -m` names them, with their ELF machine.
const ARCHITECTURES: [(&str, u16); 2] = [("x86_64", abi::EM_X86_64), ("aarch64", abi::EM_AARCH64)];
const OWN: &str = "/proc/self/exe";
/// A disk's config names a binary by its hash, and may first boot after the server was upgraded.
const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

/// Changes when a file does.
type Stamp = (u64, u64, i64, i64);

pub struct Binaries {
    assets: Assets,
    /// Holds copies, under their hashes.
    dir: PathBuf,
    hashes: Mutex<HashMap<&'static str, (Stamp, String)>>,
}

/// Why a file cannot run on any Linux of this architecture, if it cannot.
fn flaw(file: &File, machine: u16) -> Option<&'static str> {
    let Ok(elf) = ElfStream::<AnyEndian, _>::open_stream(file) else {
        return Some("is not a whole Linux program");
    };
    if elf.ehdr.e_machine != machine {
        return Some("is for another architecture");
    }
    elf.segments().iter().any(|it| it.p_type == abi::PT_INTERP).then_some("is dynamically linked")
}

/// `arch` is in the spelling of iPXE, GRUB or Linux. If it is not known, it is taken to be ours.
fn linux_name(arch: Option<&str>) -> &'static str {
    match arch {
        Some("arm64" | "aarch64") => "aarch64",
        // A BIOS loader is a 32-bit program on any PC.
        Some("x86_64" | "amd64" | "i386") => "x86_64",
        _ => ARCH,
    }
}

impl Binaries {
    pub fn new(assets: Assets, state_dir: Option<&Path>) -> Self {
        let dir = state_dir.unwrap_or(Path::new("/nonexistent")).join("agents");
        Self { assets, dir, hashes: Mutex::default() }
    }

    /// Why `find` would fail. An order asks for each of its machines, and our own binary cannot change.
    pub fn fault(&self, arch: Option<&str>) -> Option<String> {
        static OWN_WILL_DO: LazyLock<bool> = LazyLock::new(|| {
            let machine = ARCHITECTURES.iter().find(|it| it.0 == ARCH).zip(File::open(OWN).ok());
            machine.is_some_and(|((_, machine), file)| flaw(&file, *machine).is_none())
        });
        if linux_name(arch) == ARCH && *OWN_WILL_DO { None } else { self.find(arch).err() }
    }

    pub fn find(&self, arch: Option<&str>) -> Result<File, String> {
        let arch = linux_name(arch);
        let known = ARCHITECTURES.iter().find(|it| it.0 == arch);
        let (_, machine) =
            *known.ok_or(format!("there is no agent for {arch}; turn `rackboot.agent` off"))?;
        let own = match File::open(OWN) {
            Ok(file) => match flaw(&file, machine) {
                None => return Ok(file),
                Some(flaw) => flaw,
            },
            Err(_) => "cannot be read",
        };
        let name = format!("agent/rackboot-{arch}");
        let cause = match self.assets.open(&name) {
            Ok((file, _)) => match flaw(&file, machine) {
                None => return Ok(file),
                Some(flaw) => flaw,
            },
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => "is not readable",
            Err(_) => "is missing",
        };
        let path = self.assets.root().unwrap_or(Path::new("assets")).join(name);
        Err(format!(
            "there is no agent for {arch}: this server's binary {own}, and {} {cause}; put a static rackboot for {arch} there",
            path.display()
        ))
    }

    /// The hash for each architecture that has an agent. It blocks.
    pub fn publish(&self) -> Result<Vec<(&'static str, String)>, String> {
        let (mut hashes, mut published) = (self.hashes.lock(), Vec::new());
        for (arch, _) in ARCHITECTURES {
            let Ok(file) = self.find(Some(arch)) else { continue };
            let copy = || {
                let found = file.metadata()?;
                let stamp = (found.ino(), found.len(), found.mtime(), found.mtime_nsec());
                // A copy's date says when a config last named it.
                let touch =
                    |hash: &str| File::open(self.dir.join(hash))?.set_modified(SystemTime::now());
                match hashes.get(arch) {
                    Some((known, hash)) if *known == stamp && touch(hash).is_ok() => {
                        Ok((stamp, hash.clone()))
                    }
                    _ => self.keep(&file).map(|hash| (stamp, hash)),
                }
            };
            let (stamp, hash) = copy().map_err(|error| {
                format!("cannot copy the agent to {}: {error}", self.dir.display())
            })?;
            hashes.insert(arch, (stamp, hash.clone()));
            published.push((arch, hash));
        }
        if published.is_empty() {
            self.find(None)?;
        }
        Ok(published)
    }

    fn keep(&self, mut file: &File) -> io::Result<String> {
        fs::create_dir_all(&self.dir)?;
        for entry in fs::read_dir(&self.dir)?.flatten() {
            if entry.metadata()?.modified()?.elapsed().is_ok_and(|age| age > KEPT_FOR) {
                fs::remove_file(entry.path())?;
            }
        }
        let mut copy = tempfile::NamedTempFile::new_in(&self.dir)?;
        let (mut hash, mut chunk) = (digest::Context::new(&digest::SHA256), vec![0; 1 << 20]);
        file.rewind()?;
        while let read @ 1.. = file.read(&mut chunk)? {
            hash.update(&chunk[..read]);
            copy.write_all(&chunk[..read])?;
        }
        let hash = hex::encode(hash.finish());
        copy.as_file().sync_all()?;
        copy.persist(self.dir.join(&hash))?;
        Ok(hash)
    }

    pub fn open(&self, hash: &str) -> Option<File> {
        let is_hash = hash.len() == 64 && hash.bytes().all(|it| it.is_ascii_hexdigit());
        is_hash.then(|| File::open(self.dir.join(hash)).ok())?
    }
}
