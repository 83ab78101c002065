//! The control socket in the state directory. Whoever may open it is an administrator.
//!
//! Where the directory takes no new file, it is an abstract socket that is named after the directory.
//! Anyone can reach such a one, so each end checks the other's user.

use std::{
    fs::{self, File, Permissions},
    io,
    os::{
        fd::AsRawFd,
        linux::net::SocketAddrExt,
        unix::{
            fs::{MetadataExt, PermissionsExt},
            net,
        },
    },
    path::{Path, PathBuf},
};

use tokio::net::{UnixListener, UnixStream};

const NAME: &str = "control.sock";
/// What `sockaddr_un` holds.
const MAX_PATH: usize = 107;

pub struct ControlSocket {
    listener: UnixListener,
    is_abstract: bool,
}

impl ControlSocket {
    pub fn bind(state_dir: &Path) -> io::Result<Self> {
        if let Ok(listener) = Self::bind_file(state_dir) {
            return Ok(Self { listener, is_abstract: false });
        }
        let listener = net::UnixListener::bind_addr(&abstract_name(state_dir)?)?;
        listener.set_nonblocking(true)?;
        Ok(Self { listener: UnixListener::from_std(listener)?, is_abstract: true })
    }

    pub async fn accept(&self) -> io::Result<UnixStream> {
        loop {
            let (stream, _) = self.listener.accept().await?;
            if !self.is_abstract || is_trusted(&stream, nix::unistd::geteuid().as_raw()) {
                return Ok(stream);
            }
        }
    }

    /// The caller holds the directory's lock, so a socket that is already there is a dead server's.
    fn bind_file(state_dir: &Path) -> io::Result<UnixListener> {
        let (_dir, path) = short_path(state_dir)?;
        // Renamed into place, so that it is never reachable with the umask's mode.
        let staged = path.with_extension("new");
        let _ = fs::remove_file(&staged);
        let listener = UnixListener::bind(&staged)?;
        fs::set_permissions(&staged, Permissions::from_mode(0o600))?;
        fs::rename(staged, path)?;
        Ok(listener)
    }
}

pub async fn connect_control(state_dir: &Path) -> io::Result<UnixStream> {
    let (_dir, path) = short_path(state_dir)?;
    UnixStream::connect(path).await.or_else(|error| connect_abstract(state_dir).ok_or(error))
}

fn connect_abstract(state_dir: &Path) -> Option<UnixStream> {
    let stream = net::UnixStream::connect_addr(&abstract_name(state_dir).ok()?).ok()?;
    stream.set_nonblocking(true).ok()?;
    let owner = fs::metadata(state_dir).ok()?.uid();
    UnixStream::from_std(stream).ok().filter(|stream| is_trusted(stream, owner))
}

fn abstract_name(state_dir: &Path) -> io::Result<net::SocketAddr> {
    let dir = fs::metadata(state_dir)?;
    net::SocketAddr::from_abstract_name(format!("rackboot/{}/{}", dir.dev(), dir.ino()))
}

fn is_trusted(stream: &UnixStream, user: u32) -> bool {
    stream.peer_cred().is_ok_and(|peer| [0, user].contains(&peer.uid()))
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
