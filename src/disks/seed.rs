//! The filesystem in which cloud-init finds its seed.

use std::io::{self, Cursor, Write};

use fatfs::{FileSystem, FormatVolumeOptions, FsOptions};

use crate::{
    host,
    model::{SEED_BYTES, SEED_LABEL},
};

/// Linux mounts a FAT only if its sectors are at least as large as the disk's.
pub fn volume(files: &[(String, Vec<u8>)], sector: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; SEED_BYTES as usize];
    let label = format!("{SEED_LABEL:11}").into_bytes();
    let options = FormatVolumeOptions::new()
        .bytes_per_sector(sector as u16)
        .bytes_per_cluster(8192)
        .volume_id(u32::from_le_bytes(host::random_bytes()))
        .volume_label(std::array::from_fn(|at| label[at]));
    fatfs::format_volume(Cursor::new(&mut bytes[..]), options)?;
    let filesystem = FileSystem::new(Cursor::new(&mut bytes[..]), FsOptions::new())?;
    for (name, contents) in files {
        filesystem.root_dir().create_file(name)?.write_all(contents)?;
    }
    filesystem.unmount()?;
    Ok(bytes)
}
