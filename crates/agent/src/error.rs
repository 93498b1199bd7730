use std::net::IpAddr;

/// Why a service cannot start or go on. Each message is one sentence with the cause and the fix.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Linux refused something.
    #[error(transparent)]
    Linux(#[from] falcon_linux::Error),
    /// The metrics cannot be served.
    #[error(transparent)]
    Metrics(#[from] falcon_metrics::Error),
    /// An interface name is wrong.
    #[error("there is no interface `{}`; give {flag} one of: {known}", name.escape_debug())]
    NoSuchInterface {
        /// Where it was asked for.
        flag: &'static str,
        /// What was asked for.
        name: String,
        /// The Ethernet interfaces that there are.
        known: String,
    },
    /// An interface's packets cannot be parsed.
    #[error(
        "{name} carries neither Ethernet frames nor bare IP packets, so the node cannot read it; leave it out of {flag}"
    )]
    Unreadable {
        /// The flag that names it.
        flag: &'static str,
        /// Its name.
        name: String,
    },
    /// An interface has a node already.
    #[error("a falcon node already serves {0}; stop that one, or name the interface only once")]
    InterfaceTaken(String),
    /// The domain has a node in this network namespace already.
    #[error(
        "a falcon node with this --block or --namespace already runs here, and each would stop the other's probes; give all the interfaces to one node"
    )]
    DomainTaken,
    /// A running node guards an interface.
    #[error(
        "a falcon node still guards {0}, and would attach its filter again; stop that one first"
    )]
    StillGuarded(String),
    /// A reload would change what is fixed at the start.
    #[error("a change of {0} needs a restart")]
    NeedsRestart(&'static str),
    /// The responder's port is taken.
    #[error(
        "UDP port {0} is in use, perhaps by another falcon responder; stop that one, or choose another --port"
    )]
    PortTaken(u16),
    /// The prober's host cannot send to the destination.
    #[error("this host has no route to {0}; check the address, or add one with `ip route add`")]
    NoRoute(IpAddr),
    /// A file of the provisioned table is wrong.
    #[error(transparent)]
    Table(#[from] falcon_config::Error),
    /// A router to be described has no id.
    #[error("the kernel's IOAM has no id from 1 to 65535 here; give this router's with --id")]
    NoRouterId,
    /// A router to be described has no SIDs.
    #[error("this router has no seg6local route with the action End.X; install those first")]
    NoEndX,
    /// The flow to follow has sent nothing.
    #[error(
        "no packet of that flow to {0} has left this machine in {1:?}; check its ports, or raise --timeout"
    )]
    SilentFlow(IpAddr, std::time::Duration),
}

impl From<falcon_linux::RuntimeError> for Error {
    fn from(error: falcon_linux::RuntimeError) -> Self {
        falcon_linux::Error::from(error).into()
    }
}

impl Error {
    /// The key of the setting that is at fault, if one is.
    pub fn key(&self) -> Option<&'static str> {
        match self {
            Self::NoSuchInterface { flag, .. } | Self::Unreadable { flag, .. } => {
                flag.strip_prefix("--")
            }
            Self::Metrics(_) => Some("metrics"),
            Self::PortTaken(_) => Some("port"),
            _ => None,
        }
    }
}
