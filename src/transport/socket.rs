//! The control socket in the state directory. Whoever may open it is an administrator.

use std::{
    fs::{self, File, Permissions},
    io,
    os::{fd::AsRawFd, unix::fs::PermissionsExt},
    path::{Path, PathBuf},
};

use tokio::net::{UnixListener, UnixStream};

const NAME: &str = "control.sock";
/// What `sockaddr_un` holds.
const MAX_PATH: usize = 107;

pub struct ControlSocket(pub UnixListener);

impl ControlSocket {
    /// The caller holds the directory's lock, so a socket that is already there is a dead server's.
    pub fn bind(state_dir: &Path) -> io::Result<Self> {
        let (_dir, path) = short_path(state_dir)?;
        // Renamed into place, so that it is never reachable with the umask's mode.
        let staged = path.with_extension("new");
        let _ = fs::remove_file(&staged);
        let listener = UnixListener::bind(&staged)?;
        fs::set_permissions(&staged, Permissions::from_mode(0o600))?;
        fs::rename(staged, path)?;
        Ok(Self(listener))
    }
}

pub async fn connect_control(state_dir: &Path) -> io::Result<UnixStream> {
    let (_dir, path) = short_path(state_dir)?;
    UnixStream::connect(path).await
}

/// A path to the socket that fits, for as long as the returned directory stays open.
fn short_path(state_dir: &Path) -> io::Result<(Option<File>, PathBuf)> {
    let path = state_dir.join(NAME);
    if path.as_os_str().len() <= MAX_PATH {
        return Ok((None, path));
    }
    let dir = File::open(state_dir)?;
    let path = format!("/proc/self/fd/{}/{NAME}", dir.as_raw_fd());
    Ok((Some(dir), path.into()))
}
