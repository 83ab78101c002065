//! What several layers need of the host: its name, its addresses, randomness and private files.

mod directories;

use std::{
    fs::File,
    io::{self, ErrorKind, Write},
    net::IpAddr,
    path::Path,
};

use ring::rand::{SecureRandom, SystemRandom};

pub use directories::{default_data_path, require_directory, user_directory};

pub fn name() -> Option<String> {
    nix::unistd::gethostname().ok()?.into_string().ok()
}

/// Those of every interface, loopback included.
pub fn addresses() -> impl Iterator<Item = IpAddr> {
    nix::ifaddrs::getifaddrs().into_iter().flatten().filter_map(|interface| {
        let address = interface.address?;
        let v4 = address.as_sockaddr_in().map(|it| IpAddr::from(it.ip()));
        v4.or(address.as_sockaddr_in6().map(|it| it.ip().into()))
    })
}

/// The source of every key, nonce, password and session id.
pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    fill_random(&mut bytes);
    bytes
}

pub fn fill_random(buffer: &mut [u8]) {
    // Linux waits until it is seeded, and then never fails.
    SystemRandom::new().fill(buffer).expect("the kernel gives random bytes");
}

#[derive(Clone, Copy, PartialEq)]
pub enum IfThere {
    Replace,
    /// Another process made it first, and that is the one to use.
    Keep,
}

/// Writes a file whole and durably, with mode 0600.
pub fn write_private(path: &Path, contents: &[u8], if_there: IfThere) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let dir = path.parent().ok_or(ErrorKind::InvalidInput)?;
    let mut file = tempfile::NamedTempFile::new_in(dir)?;
    file.write_all(contents)?;
    file.as_file().sync_all()?;
    let placed = match if_there {
        IfThere::Replace => file.persist(&path),
        IfThere::Keep => file.persist_noclobber(&path),
    };
    match placed.map_err(io::Error::from) {
        Err(error) if if_there == IfThere::Replace || error.kind() != ErrorKind::AlreadyExists => {
            Err(error)
        }
        _ => File::open(dir)?.sync_all(),
    }
}
