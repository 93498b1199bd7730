//! The filter on a domain's outer interfaces (F31). It is attached without a link, so it outlives its
//! daemon, and ends only with its interface or when it is detached.

use std::collections::HashMap;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use falcon_proto::{Counters, Reason};
use falcon_wire::{Block, Dscp, Namespace};
use ipnet::Ipv6Net;
use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{MapHandle, Program, ProgramHandle};

use self::skeleton::types::verdict;
use crate::dataplane::{TestRun, test_run};
use crate::netlink::Link;
use crate::tcx::Hook;
use crate::{Context, Error, maps};

#[allow(clippy::all, clippy::undocumented_unsafe_blocks, unreachable_pub, unsafe_op_in_unsafe_fn)]
mod skeleton {
    include!(concat!(env!("OUT_DIR"), "/boundary.skel.rs"));
}

/// What the filter did to a packet. All but the first are drops.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// It was in transit in a reply class, and went on as best effort.
    Remarked,
    /// It had a FALCON option.
    FalconOption,
    /// It had IOAM data of the domain's namespace.
    Ioam,
    /// It had an SRH.
    Srh,
    /// It was addressed to a SID.
    Sid,
    /// It ended within its headers, as a first fragment may not.
    Truncated,
    /// It had more tags, headers or options than are looked at.
    TooDeep,
}

impl Verdict {
    fn name_and_key(self) -> (&'static str, verdict) {
        match self {
            Self::Remarked => ("remarked", verdict::VERDICT_REMARKED),
            Self::FalconOption => ("falcon_option", verdict::VERDICT_FALCON_OPTION),
            Self::Ioam => ("ioam", verdict::VERDICT_IOAM),
            Self::Srh => ("srh", verdict::VERDICT_SRH),
            Self::Sid => ("sid", verdict::VERDICT_SID),
            Self::Truncated => ("truncated", verdict::VERDICT_TRUNCATED),
            Self::TooDeep => ("too_deep", verdict::VERDICT_TOO_DEEP),
        }
    }
}

impl Reason for Verdict {
    const ALL: &'static [Self] = {
        use Verdict::*;
        &[Remarked, FalconOption, Ioam, Srh, Sid, Truncated, TooDeep]
    };

    fn name(self) -> &'static str {
        self.name_and_key().0
    }

    fn index(self) -> usize {
        self as usize
    }
}

/// The loaded filter.
#[derive(Debug)]
pub struct Filter {
    /// By whether the link is Ethernet, and then by hook. Each has its id.
    programs: [[(u32, OwnedFd); 2]; 2],
    policies: MapHandle,
    other_blocks: MapHandle,
    counters: MapHandle,
    /// The [mark](crate::dataplane::DataPlane::own_mark) of packets that may come in, from the next
    /// [`Self::enforce`] on. 0 for none.
    pub own_mark: u32,
}

/// The filters of any daemon, living or not, by program id.
#[derive(Debug, Default)]
pub struct Attached(HashMap<u32, OwnedFd>);

impl Filter {
    /// Loads it for a domain. It knows no reply class yet.
    pub fn load(block: Block, namespace: Namespace) -> Result<Self, Error> {
        maps::load(|| {
            let mut object = MaybeUninit::uninit();
            let mut open = skeleton::BoundarySkelBuilder::default().open(&mut object)?;
            let constants = open.maps.rodata_data.as_deref_mut();
            constants.ok_or_else(|| io::Error::other("no settings section"))?.settings =
                skeleton::types::settings { block: block.0, ioam_namespace: namespace.0.into() };
            let loaded = open.load()?;
            let programs = &loaded.progs;
            let maps = &loaded.maps;
            let keep = |program: &Program<'_>| {
                Ok::<_, libbpf_rs::Error>((
                    Program::id_from_fd(program.as_fd())?,
                    program.as_fd().try_clone_to_owned()?,
                ))
            };
            Ok(Self {
                programs: [
                    [keep(&programs.falcon_edge_ip_in)?, keep(&programs.falcon_edge_ip_out)?],
                    [keep(&programs.falcon_edge_in)?, keep(&programs.falcon_edge_out)?],
                ],
                policies: MapHandle::try_from(&maps.policies)?,
                other_blocks: MapHandle::try_from(&maps.other_blocks)?,
                counters: MapHandle::try_from(&maps.counters)?,
                own_mark: 0,
            })
        })
    }

    /// Names the reply classes, and up to 64 further blocks of SIDs.
    pub fn enforce(&self, return_classes: &[Dscp], other_blocks: &[Ipv6Net]) -> Result<(), Error> {
        let entry = |block: &Ipv6Net| {
            let bits = u32::from(block.prefix_len()).to_ne_bytes();
            ([&bits[..], &block.network().octets()].concat(), vec![0])
        };
        maps::replace(&self.other_blocks, &other_blocks.iter().map(entry).collect())?;
        let policy =
            [maps::class_bits(return_classes), other_blocks.len() as u64, self.own_mark.into()];
        maps::update(&self.policies, &[0; 4], policy.map(u64::to_ne_bytes).as_flattened())
    }

    /// Sees that both hooks of an interface have it, in the place of any `earlier` filter. Says whether
    /// that changed anything.
    pub fn attach(&self, link: &Link, earlier: &Attached) -> Result<bool, Error> {
        let attach = |(hook, (id, program)): (Hook, &(u32, OwnedFd))| {
            let present = hook.programs(link.index)?;
            if present.contains(id) {
                return Ok(false);
            }
            let old = present.iter().find_map(|id| earlier.0.get(id)).map(AsFd::as_fd);
            hook.attach(program.as_fd(), link.index, old).map(|()| true)
        };
        (self
            .hooks(link)
            .try_fold(false, |has_changed, hook| Ok::<_, io::Error>(attach(hook)? | has_changed)))
        .cannot(format!("attach the boundary filter to {}", link.name))
    }

    /// Takes it off an interface, which may have gone.
    pub fn detach(&self, link: &Link) {
        for (hook, (_, program)) in self.hooks(link) {
            // It fails only if the filter is not there.
            let _ = hook.detach(program.as_fd(), link.index);
        }
    }

    /// What it has done so far, on all interfaces.
    pub fn counters(&self) -> Result<Counters<Verdict>, Error> {
        maps::counters(&self.counters, |counted: Verdict| counted.name_and_key().1.0)
    }

    /// As [`DataPlane::test_run`](crate::dataplane::DataPlane::test_run).
    pub fn test_run(
        &self,
        hook: Hook,
        ifindex: u32,
        frame: &[u8],
        repeat: u32,
    ) -> io::Result<TestRun> {
        test_run(self.programs[1][hook as usize].1.as_fd(), ifindex, frame, repeat)
    }

    fn hooks(&self, link: &Link) -> impl Iterator<Item = (Hook, &(u32, OwnedFd))> {
        HOOKS.into_iter().zip(&self.programs[usize::from(link.is_ethernet)])
    }
}

impl Attached {
    /// Takes hold of the filters on an interface, and says whether it has any. Telling one program from
    /// another needs CAP_SYS_ADMIN.
    pub fn find_on(&mut self, link: &Link) -> Result<bool, Error> {
        let mut has_any = false;
        for hook in HOOKS {
            // An interface or a program that has just gone is no filter.
            for id in hook.programs(link.index).unwrap_or_default() {
                match ProgramHandle::from_prog_id(id) {
                    Ok(program) if program.name().as_encoded_bytes().starts_with(NAME) => {
                        self.0.insert(
                            id,
                            program.as_fd().try_clone_to_owned().cannot("hold a program")?,
                        );
                        has_any = true;
                    }
                    Err(error) if error.kind() == libbpf_rs::ErrorKind::PermissionDenied => {
                        let (task, missing) =
                            ("finding an earlier boundary filter", "CAP_SYS_ADMIN".to_owned());
                        return Err(Error::MissingCapability { task, missing });
                    }
                    _ => {}
                }
            }
        }
        Ok(has_any)
    }

    /// Takes those that have been found off an interface.
    pub fn detach(&self, link: &Link) -> Result<(), Error> {
        let detach = |hook: Hook| {
            let present = hook.programs(link.index)?;
            let mut filters = present.iter().filter_map(|id| self.0.get(id));
            filters.try_for_each(|program| hook.detach(program.as_fd(), link.index))
        };
        HOOKS.into_iter().try_for_each(detach).cannot(format!("detach from {}", link.name))
    }
}

const HOOKS: [Hook; 2] = [Hook::Ingress, Hook::Egress];
const NAME: &[u8] = b"falcon_edge_";
