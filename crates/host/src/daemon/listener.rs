//! The daemon's socket.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};

use socket2::{Domain, SockAddr, Socket, Type};

use crate::error::cannot;
use crate::{Address, Error};

/// Removes its file, if it has one, when dropped.
#[derive(Debug)]
pub(super) struct Listener {
    pub(super) socket: UnixListener,
    path: Option<String>,
}

impl Listener {
    pub(super) fn bind(address: &Address) -> Result<Self, Error> {
        match listen(address) {
            Ok(socket) => Ok(Self { socket, path: address.path().map(str::to_owned) }),
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => Err(Error::Refused(format!(
                "{address} is in use, perhaps by another manager; stop that one, or name another socket"
            ))),
            Err(error) => Err(cannot(format!("listen on {address}"))(error)),
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Some(path) = &self.path {
            // What is left behind is removed at the next start.
            let _ = fs::remove_file(path);
        }
    }
}

fn listen(address: &Address) -> io::Result<UnixListener> {
    if let Some(path) = address.path().filter(|path| is_abandoned(path)) {
        fs::remove_file(path)?;
    }
    let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    socket.bind(&SockAddr::unix(address.name())?)?;
    socket.listen(1024)?;
    if let Some(path) = address.path() {
        // Users are kept apart by their ids. The directory decides who may connect at all.
        fs::set_permissions(path, Permissions::from_mode(0o666))?;
    }
    Ok(socket.into())
}

/// Only a socket on which nobody listens, never a file of another kind.
fn is_abandoned(path: &str) -> bool {
    fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket())
        && UnixStream::connect(path)
            .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}
