//! The files that commands read and write.

use tokio::{fs, io::AsyncReadExt};

/// Far more than a BMC holds of anything.
const MOST: u64 = 16 << 20;

pub async fn read(path: &str) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let read = async { fs::File::open(path).await?.take(MOST + 1).read_to_end(&mut bytes).await };
    match read.await {
        Ok(length) if length as u64 > MOST => Err(format!("{path} is too large; check the name")),
        Ok(_) => Ok(bytes),
        Err(error) => Err(format!("cannot read {path}: {error}")),
    }
}

pub async fn read_text(path: &str) -> Result<String, String> {
    String::from_utf8(read(path).await?).map_err(|_| format!("{path} is not text; check the name"))
}

pub async fn write(path: &str, bytes: &[u8]) -> Result<(), String> {
    fs::write(path, bytes).await.map_err(|error| format!("cannot write {path}: {error}"))
}
