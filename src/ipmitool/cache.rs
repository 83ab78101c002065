//! Each BMC's sensor records, kept in a file from one run to the next. A run does without one that
//! cannot be read or written.

use std::{fs, io::Write, path::PathBuf};

use ring::digest::{SHA256, digest};

use crate::{
    bmc::{SdrCache, ipmi::Ipmi},
    host::user_directory,
};

pub struct CacheFile {
    path: PathBuf,
    loaded: SdrCache,
}

fn checksum(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}

impl CacheFile {
    /// Gives the login what is remembered of the BMC at this address.
    pub fn load(address: &str, ipmi: &Ipmi) -> Option<Self> {
        let dir = user_directory("XDG_CACHE_HOME", ".cache")?.join("rackboot/sdr");
        let path = dir.join(checksum(address.as_bytes()));
        // A damaged file could still parse, and would then give wrong readings.
        let loaded = fs::read_to_string(&path).ok().and_then(|text| {
            let (sum, json) = text.split_once('\n')?;
            serde_json::from_str(json).ok().filter(|_| sum == checksum(json.as_bytes()))
        });
        let loaded: SdrCache = loaded.unwrap_or_default();
        ipmi.set_sdr_cache(loaded.clone());
        Some(Self { path, loaded })
    }

    pub fn save(self, ipmi: &Ipmi) -> Option<()> {
        let cache = Some(ipmi.sdr_cache()).filter(|cache| *cache != self.loaded)?;
        let (dir, json) = (self.path.parent()?, serde_json::to_string(&cache).ok()?);
        fs::create_dir_all(dir).ok()?;
        let mut file = tempfile::NamedTempFile::new_in(dir).ok()?;
        file.write_all(format!("{}\n{json}", checksum(json.as_bytes())).as_bytes()).ok()?;
        file.persist(&self.path).ok().map(drop)
    }
}
