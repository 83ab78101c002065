//! Taking one file from an ISO 9660 image (ECMA-119), by its plain names.

use std::{
    fs::File,
    io::{self, Read, Seek},
    os::unix::fs::FileExt,
    path::Path,
};

use anyhow::{Context, ensure};

const SECTOR: usize = 2048;
/// The root's record, in the primary volume descriptor.
const ROOT: u64 = 16 * SECTOR as u64 + 156;
const NAME: usize = 33;

/// The offset and the length of what a directory record describes.
fn extent(record: &[u8]) -> Option<(u64, u64)> {
    let number = |at: usize| Some(u64::from(u32::from_le_bytes(*record.get(at..)?.first_chunk()?)));
    Some((number(2)? * SECTOR as u64, number(10)?))
}

fn find(image: &File, (start, length): (u64, u64), name: &str) -> Option<(u64, u64)> {
    let mut sector = [0; SECTOR];
    for offset in (start..start + length).step_by(SECTOR) {
        image.read_exact_at(&mut sector, offset).ok()?;
        let mut rest = &sector[..];
        while let Some((record, more)) = rest
            .first()
            .and_then(|size| rest.split_at_checked((*size).into()))
            .filter(|it| it.0.len() > NAME)
        {
            let spelt =
                String::from_utf8_lossy(record.get(NAME..NAME + usize::from(record[NAME - 1]))?);
            if spelt.split(';').next()?.trim_end_matches('.').eq_ignore_ascii_case(name) {
                return extent(record);
            }
            rest = more;
        }
    }
    None
}

/// Returns whether the image holds such a file.
pub fn extract(image: &Path, path: &str, to: &Path) -> anyhow::Result<bool> {
    let (mut image, mut root) = (File::open(image)?, [0; NAME]);
    image.read_exact_at(&mut root, ROOT).ok().context("it is not an ISO image")?;
    let found = extent(&root)
        .and_then(|root| path.split('/').try_fold(root, |dir, name| find(&image, dir, name)));
    let Some((start, length)) = found else { return Ok(false) };
    image.seek(io::SeekFrom::Start(start))?;
    ensure!(
        io::copy(&mut image.take(length), &mut File::create(to)?)? == length,
        "it is cut short"
    );
    Ok(true)
}
