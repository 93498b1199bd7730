//! The programs on an interface's tcx hooks. Every call leaves those of other tools alone.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use libbpf_rs::libbpf_sys;

/// Where a frame meets a program.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hook {
    /// As it arrives.
    Ingress,
    /// As it leaves.
    Egress,
}

impl Hook {
    fn attach_type(self) -> libbpf_sys::bpf_attach_type {
        match self {
            Self::Ingress => libbpf_sys::BPF_TCX_INGRESS,
            Self::Egress => libbpf_sys::BPF_TCX_EGRESS,
        }
    }

    /// A link ends with its last descriptor. Ours runs first, since it passes on all that is not its
    /// own, and an earlier program might not.
    pub(crate) fn link(self, program: BorrowedFd<'_>, ifindex: u32) -> io::Result<OwnedFd> {
        let options = libbpf_sys::bpf_link_create_opts {
            sz: size_of::<libbpf_sys::bpf_link_create_opts>() as _,
            flags: libbpf_sys::BPF_F_BEFORE,
            ..Default::default()
        };
        let program = program.as_raw_fd();
        let hook = self.attach_type();
        // SAFETY: `options` is initialized, states its own size and outlives the call.
        owned(unsafe {
            libbpf_sys::bpf_link_create(program, ifindex as i32, hook, &raw const options)
        })
    }

    /// Puts a program first, or in one step in the place of `old`. It stays as long as the interface.
    pub(crate) fn attach(
        self,
        program: BorrowedFd<'_>,
        ifindex: u32,
        old: Option<BorrowedFd<'_>>,
    ) -> io::Result<()> {
        let mut options = libbpf_sys::bpf_prog_attach_opts {
            sz: size_of::<libbpf_sys::bpf_prog_attach_opts>() as _,
            flags: old.map_or(libbpf_sys::BPF_F_BEFORE, |_| libbpf_sys::BPF_F_REPLACE),
            ..Default::default()
        };
        options.__bindgen_anon_1.replace_fd = old.map_or(0, |old| old.as_raw_fd());
        let program = program.as_raw_fd();
        let hook = self.attach_type();
        // SAFETY: `options` is initialized, states its own size and outlives the call.
        checked(unsafe {
            libbpf_sys::bpf_prog_attach_opts(program, ifindex as i32, hook, &raw const options)
        })
    }

    pub(crate) fn detach(self, program: BorrowedFd<'_>, ifindex: u32) -> io::Result<()> {
        let program = program.as_raw_fd();
        let hook = self.attach_type();
        // SAFETY: the options may be null, and the call takes no other pointer.
        checked(unsafe {
            libbpf_sys::bpf_prog_detach_opts(program, ifindex as i32, hook, std::ptr::null())
        })
    }

    /// The ids of an interface's programs, in the order in which they run.
    pub fn programs(self, ifindex: u32) -> io::Result<Vec<u32>> {
        let mut ids = vec![0; MAX_PROGRAMS];
        let mut options = libbpf_sys::bpf_prog_query_opts {
            sz: size_of::<libbpf_sys::bpf_prog_query_opts>() as _,
            prog_ids: ids.as_mut_ptr(),
            ..Default::default()
        };
        options.__bindgen_anon_1.count = MAX_PROGRAMS as u32;
        // SAFETY: `options` states its own size and the length of `ids`, and both outlive the call.
        checked(unsafe {
            libbpf_sys::bpf_prog_query_opts(ifindex as i32, self.attach_type(), &raw mut options)
        })?;
        // SAFETY: both of the union's fields are the same integer.
        ids.truncate(unsafe { options.__bindgen_anon_1.count } as usize);
        Ok(ids)
    }
}

/// Puts another program in the place of a link's, in one step.
pub(crate) fn relink(link: BorrowedFd<'_>, program: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: the options may be null, and the call takes no other pointer.
    checked(unsafe {
        libbpf_sys::bpf_link_update(link.as_raw_fd(), program.as_raw_fd(), std::ptr::null())
    })
}

/// Takes over what a libbpf call gave: a new descriptor, or a negated error number.
pub(crate) fn owned(result: i32) -> io::Result<OwnedFd> {
    // SAFETY: the descriptor was just made, and nothing else holds it.
    checked(result).map(|()| unsafe { OwnedFd::from_raw_fd(result) })
}

fn checked(result: i32) -> io::Result<()> {
    if result < 0 { Err(io::Error::from_raw_os_error(-result)) } else { Ok(()) }
}

/// The kernel's own limit for a hook.
const MAX_PROGRAMS: usize = 64;
