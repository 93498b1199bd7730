//! Which programs an interface gets, and the links that hold them there.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use super::Role;
use crate::netlink::Link;
use crate::tcx::{self, Hook};

#[derive(Debug)]
pub(super) struct Hooks {
    /// By whether they guard, whether the link lacks Ethernet framing, and hook.
    programs: [[[OwnedFd; 2]; 2]; 2],
    for_ifbs: OwnedFd,
    /// By ifindex.
    attached: HashMap<u32, Attached>,
}

#[derive(Debug, Default)]
struct Attached {
    role: Option<Role>,
    /// By hook.
    links: [Option<OwnedFd>; 2],
}

impl Hooks {
    pub(super) fn new(programs: [[[OwnedFd; 2]; 2]; 2], for_ifbs: OwnedFd) -> Self {
        Self { programs, for_ifbs, attached: HashMap::new() }
    }

    pub(super) fn program(&self, role: Role, is_ethernet: bool, hook: Hook) -> BorrowedFd<'_> {
        if (role, hook) == (Role::Ifb, Hook::Egress) {
            return self.for_ifbs.as_fd();
        }
        let guards = matches!(role, Role::Outside | Role::Parent);
        self.programs[usize::from(guards)][usize::from(!is_ethernet)][hook as usize].as_fd()
    }

    pub(super) fn role_of(&self, ifindex: u32) -> Option<Role> {
        self.attached.get(&ifindex)?.role
    }

    /// An interface that changes its role is never without a program meanwhile.
    pub(super) fn attach(&mut self, link: &Link, role: Role) -> io::Result<()> {
        if self.role_of(link.index) == Some(role) {
            return Ok(());
        }
        let mut attached = self.attached.remove(&link.index).unwrap_or_default();
        // Egress first, or a probe could get an entry that is never completed.
        let result = [Hook::Egress, Hook::Ingress].into_iter().try_for_each(|hook| {
            let program = self.program(role, link.is_ethernet, hook);
            let is_needed =
                hook == Hook::Egress || !matches!(role, Role::Port | Role::Passage | Role::Ifb);
            if role == Role::Boundary {
                // A new link comes before the filter, which keeps the interface closed meanwhile.
                attached.links[hook as usize] = None;
            }
            match &mut attached.links[hook as usize] {
                held if !is_needed => *held = None,
                Some(held) => tcx::relink(held.as_fd(), program)?,
                held => *held = Some(hook.link(program, link.index)?),
            }
            Ok(())
        });
        attached.role = result.is_ok().then_some(role);
        self.attached.insert(link.index, attached);
        result
    }

    pub(super) fn retain(&mut self, mut is_kept: impl FnMut(u32) -> bool) {
        self.attached.retain(|&ifindex, _| is_kept(ifindex));
    }
}
