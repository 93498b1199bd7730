//! Receives from every interface, and tells the members of a bond apart (F28).
//!
//! `PACKET_ORIGDEV` names the interface at the bottom of a stack. That is right for a bond, but an
//! answer sent there would lose a VLAN's tag. So the bonds have a socket of their own.

use std::os::fd::{AsFd, BorrowedFd};

use falcon_wire::Namespace;
use falcon_wire::header::Kind;
use ipnet::Ipv6Net;
use socket2::SockFilter;

use super::filter::Family;
use super::stamped::Stamp;
use super::{Batch, PacketSocket, filter};
use crate::netlink::Link;
use crate::{Context, Error};

/// Like [`PacketSocket::listen`], but a neighbour on a bond is on the member that its packet came by,
/// and each packet has its [`Batch::arrival`].
#[derive(Debug)]
pub struct Listener {
    kind: Kind,
    namespace: Namespace,
    direct: PacketSocket,
    /// Open only while there are bonds, since every packet runs its filter.
    bonded: Option<PacketSocket>,
    bonds: Vec<u32>,
    is_bonds_turn: bool,
    /// Prefixes, and whether it takes the sources among them or the others.
    sources: (Vec<Ipv6Net>, bool),
}

impl Listener {
    /// Listens for one kind of FALCON packet from the sources `among` these prefixes, or else from all
    /// others. It knows of no bond yet.
    pub fn open(
        kind: Kind,
        namespace: Namespace,
        prefixes: &[Ipv6Net],
        among: bool,
    ) -> Result<Self, Error> {
        let direct = PacketSocket::sender()?.bound(|_| filter::nothing().into())?;
        Stamp::switch_on(&direct)?;
        let bonds = Vec::new();
        let sources = (Vec::new(), among);
        let mut listener =
            Self { kind, namespace, direct, bonded: None, bonds, is_bonds_turn: false, sources };
        listener.set_prefixes(prefixes).map(|()| listener)
    }

    /// Replaces those prefixes.
    pub fn set_prefixes(&mut self, prefixes: &[Ipv6Net]) -> Result<(), Error> {
        self.sources.0 = prefixes.to_vec();
        self.direct.filter(self.filter(false))?;
        self.bonded.iter().try_for_each(|bonded| bonded.filter(self.filter(true)))
    }

    /// Takes note of the bonds among `links`, which are all of the host's.
    pub fn follow_bonds(&mut self, links: &[Link]) -> Result<(), Error> {
        let bonds = links.iter().filter(|link| link.is_bond).map(|link| link.index);
        let bonds: Vec<_> = bonds.take(MAX_BONDS).collect();
        if bonds == self.bonds {
            return Ok(());
        }
        self.bonds = bonds;
        self.direct.filter(self.filter(false))?;
        match &self.bonded {
            _ if self.bonds.is_empty() => self.bonded = None,
            Some(bonded) => bonded.filter(self.filter(true))?,
            None => {
                let socket = PacketSocket::sender()?;
                socket
                    .switch_on(libc::SOL_PACKET, PACKET_ORIGDEV)
                    .cannot("tell a bond's members apart")?;
                Stamp::switch_on(&socket)?;
                self.bonded = Some(socket.bound(self.filter(true))?);
            }
        }
        Ok(())
    }

    /// One of these is readable while packets wait.
    pub fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.direct.as_fd(), self.bonded.as_ref().unwrap_or(&self.direct).as_fd()]
    }

    /// Replaces `batch` with packets that are waiting, if any. The sockets take turns to go first.
    pub fn receive(&mut self, batch: &mut Batch) -> Result<(), Error> {
        let mut sockets = [Some(&self.direct), self.bonded.as_ref()];
        sockets.rotate_left(self.is_bonds_turn.into());
        self.is_bonds_turn = !self.is_bonds_turn;
        for socket in sockets.into_iter().flatten() {
            socket.receive(batch)?;
            if batch.iter().len() > 0 {
                break;
            }
        }
        Ok(())
    }

    /// As [`PacketSocket::send`].
    pub fn send(&self, batch: &mut Batch) -> usize {
        self.direct.send(batch)
    }

    /// As [`PacketSocket::take_overruns`].
    pub fn take_overruns(&self) -> u64 {
        self.bonded.iter().chain([&self.direct]).map(PacketSocket::take_overruns).sum()
    }

    fn filter(&self, on_bonds: bool) -> impl Fn(Family) -> Vec<SockFilter> {
        move |family| {
            // Ordinary packets fail the first test.
            let mut program = filter::likely_probes(family);
            program.extend(filter::by_interface(&self.bonds, on_bonds));
            program.extend(filter::by_source(&self.sources.0, self.sources.1, family));
            program.extend(filter::only(self.kind, self.namespace, family));
            program
        }
    }
}

const PACKET_ORIGDEV: libc::c_int = 9;
/// Keeps a filter within the memory that a socket may have. Further bonds count as one link each.
const MAX_BONDS: usize = 128;
