//! Reaching the daemon.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use falcon_runtime::{clock, wait_readable};
use nix::sys::socket::{getsockopt, sockopt};
use socket2::{Domain, SockAddr, Socket, Type};

use crate::Address;
use crate::protocol::{Command, Notice, Wire};

/// A daemon that takes longer than this over a greeting or a ping counts as dead.
pub(super) const REPLY_TIMEOUT: Duration = Duration::from_secs(2);

/// Connects and exchanges greetings.
pub(crate) fn connect(address: &Address) -> io::Result<Wire> {
    dial(address)?.greet()
}

/// The part of that which never waits.
pub(super) fn dial(address: &Address) -> io::Result<Wire> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    socket.connect(&SockAddr::unix(address.name())?)?;
    // Anybody can take an abstract name, and a false manager could stall this process's traffic.
    let owner = getsockopt(&socket, sockopt::PeerCredentials)?.uid();
    if address.path().is_none() && owner != 0 && owner != nix::unistd::geteuid().as_raw() {
        let message = format!("it is run by user {owner}, who is neither root nor this user");
        return Err(io::Error::other(message));
    }
    Wire::new(socket.into())
}

impl Wire {
    pub(super) fn greet(mut self) -> io::Result<Self> {
        self.await_notices(|wire, _| wire.is_greeted()).map(|_| self)
    }

    /// Sends a command, and waits for its reply.
    pub(crate) fn ask(&mut self, command: &Command) -> io::Result<Notice> {
        self.push(command);
        Ok(self.await_notices(|_, notices| !notices.is_empty())?.remove(0))
    }

    /// Writes and reads until `is_done`, and gives the notices that have come.
    fn await_notices(
        &mut self,
        is_done: impl Fn(&Self, &[Notice]) -> bool,
    ) -> io::Result<Vec<Notice>> {
        let deadline = clock::now() + REPLY_TIMEOUT;
        let mut notices = Vec::new();
        while !is_done(self, &notices) {
            if clock::now() >= deadline {
                return Err(io::Error::new(io::ErrorKind::TimedOut, "it does not answer"));
            }
            // A daemon that refuses us has closed its end, and has left its reason to be read.
            let flushed = self.flush();
            let _ = wait_readable([self.socket.as_fd()], Some(deadline - clock::now()));
            let mut faults = self.receive(&mut notices)?;
            faults.extend(notices.iter().filter_map(|notice| {
                if let Notice::Fault(fault) = notice { Some(fault.clone()) } else { None }
            }));
            if let Some(fault) = faults.pop() {
                return Err(io::Error::other(fault));
            }
            flushed?;
        }
        Ok(notices)
    }
}
