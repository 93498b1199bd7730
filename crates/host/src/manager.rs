use std::io;
use std::net::Ipv6Addr;
use std::sync::{Arc, Mutex, PoisonError};

use falcon_cm::Config;
use falcon_runtime::fork::{INHERITED, PerProcess};

use crate::client::{self, Client, Shared};
use crate::protocol::{Command, Notice, Wire};
use crate::{Address, Error, ErrorKind, MacroflowStatus, Stream, StreamOptions};

/// A process's handle on a Congestion Manager. Clones are the same manager, which has one thread and
/// lasts as long as any clone or stream. A child of `fork` cannot use its parent's, but can have its own.
#[derive(Debug, Clone)]
pub struct Manager(Arc<Running>);

#[derive(Debug)]
struct Running {
    shared: Arc<Shared>,
    /// Whether a stream that asks for `falcon` makes it look for the host's daemon.
    is_automatic: bool,
}

impl Manager {
    /// The one manager of this process, so that all its libraries share macroflows.
    ///
    /// It is embedded until a stream asks for `falcon`. From then on it uses the host's daemon whenever
    /// that runs. If the `FALCON_MANAGER` environment variable names a daemon's socket or is `default`, it
    /// uses that one from the start, and if that is `none`, never any.
    pub fn global() -> Result<Self, Error> {
        static GLOBAL: PerProcess<Mutex<Option<Manager>>> = PerProcess::new();
        let global = GLOBAL.get_or_init(|_| Mutex::default());
        let mut global = global.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(manager) = &*global {
            return Ok(manager.clone());
        }
        let manager = match Address::from_env() {
            Some(address) if address == "none".into() => Self::embedded(Config::default())?,
            Some(address) => Self::of_daemon(&address)?,
            None => Self::start(Client::embedded(Config::default())?, true)?,
        };
        Ok(global.insert(manager).clone())
    }

    /// A manager of its own within this process. It sends no probes, so `falcon` behaves as CUBIC
    /// unless a stream probes in-band.
    pub fn embedded(config: Config) -> Result<Self, Error> {
        Self::start(Client::embedded(config)?, false)
    }

    /// A client of `falcon manager`, which must be running now.
    ///
    /// If the daemon dies or hangs later, the streams go on with a conservative embedded manager, and
    /// rejoin when it is back. Macroflows keep their ids and the streams that have joined them.
    pub fn connect(address: &Address) -> Result<Self, Error> {
        Self::start(Client::of_daemon(address.clone(), Ok(with_daemon(address, Ok)?)), false)
    }

    /// The same for a daemon that may start later.
    pub fn of_daemon(address: &Address) -> Result<Self, Error> {
        Self::start(Client::of_daemon(address.clone(), client::connect(address)), false)
    }

    /// The macroflows and streams of the daemon at `address`. Other users' are listed only to root
    /// and to the daemon's own user.
    pub fn status(address: &Address) -> Result<Vec<MacroflowStatus>, Error> {
        let (macroflows, details) =
            with_daemon(address, |mut wire| match wire.ask(&Command::FullStatus)? {
                Notice::FullStatus(listing) => Ok(*listing),
                _ => Err(io::Error::other("its reply is not a status")),
            })?;
        Ok(macroflows.into_iter().zip(details).map(|(it, detail)| it.with_detail(detail)).collect())
    }

    /// The peers that the daemon at `address` does not probe, since its `--probe` leaves them out: those
    /// of open streams and of the latest closed ones, up to [`crate::MAX_LEFT_OUT`]. Users see what
    /// they do in [`Self::status`].
    pub fn left_out(address: &Address) -> Result<Vec<Ipv6Addr>, Error> {
        with_daemon(address, |mut wire| {
            // An earlier daemon probes every peer.
            if wire.version < 3 {
                return Ok(Vec::new());
            }
            match wire.ask(&Command::LeftOut)? {
                Notice::LeftOut(peers) => Ok(peers),
                _ => Err(io::Error::other("its reply is not a list of peers")),
            }
        })
    }

    /// Whether the daemon is in use at this moment.
    pub fn is_shared(&self) -> bool {
        self.shared().lock().is_shared()
    }

    /// `cm_open`. Dropping the stream is `cm_close`.
    pub async fn open(&self, options: &StreamOptions) -> Result<Stream, Error> {
        self.check_owner()?;
        if self.0.is_automatic && options.controller.as_deref() == Some("falcon") {
            self.shared().seek(Address::default());
        }
        Stream::open(self.clone(), options).await
    }

    pub(crate) fn check_owner(&self) -> Result<(), Error> {
        let is_own = self.shared().owner.is_current();
        is_own.then_some(()).ok_or_else(|| Error::failed(ErrorKind::NoStream, INHERITED))
    }

    #[inline]
    pub(crate) fn shared(&self) -> &Shared {
        &self.0.shared
    }

    fn start(client: Client, is_automatic: bool) -> Result<Self, Error> {
        Ok(Self(Arc::new(Running { shared: Shared::start(client)?, is_automatic })))
    }
}

fn with_daemon<T>(address: &Address, call: impl FnOnce(Wire) -> io::Result<T>) -> Result<T, Error> {
    let unreachable = |cause| Error::Unreachable { address: address.clone(), cause };
    client::connect(address).and_then(call).map_err(unreachable)
}

impl Drop for Running {
    fn drop(&mut self) {
        self.shared.end();
    }
}
