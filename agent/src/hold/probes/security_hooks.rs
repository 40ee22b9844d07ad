//! Attaching programs to the hooks of the security module `bpf`.

use std::os::fd::OwnedFd;

use anyhow::{Context, ensure};
use aya::maps::{Array, MapData};
use collector_common::watch::HOOKS_RUN;
use memmap2::MmapMut;

use super::kernel_types::KernelTypes;
use super::object::Object;
use crate::sys::bpf;

pub(super) struct SecurityHooks<'a> {
    pub(super) object: &'a Object,
    pub(super) types: &'a KernelTypes,
    pub(super) flags: &'a Array<MapData, u32>,
}

impl SecurityHooks<'_> {
    /// Takes the names of programs and of their hooks, and gives the programs and their links. One must be
    /// at `mmap_file`, and raise [`HOOKS_RUN`].
    pub(super) fn attach(
        &self,
        names: [(&str, &str); 2],
    ) -> anyhow::Result<(Vec<OwnedFd>, Vec<OwnedFd>)> {
        ensure!(
            !self.types.hooks_can_hang_this_namespace(),
            "a program there could not be detached safely"
        );
        let attach = |(name, hook)| {
            let program = self.object.program(name, self.types.security_hook(hook)?)?;
            let link = bpf::attach(&program, None);
            anyhow::Ok((program, link.context(format!("the security hook {hook}"))?))
        };
        let attached = names.into_iter().map(attach).collect::<Result<_, _>>()?;
        // The kernel attaches them even if it never calls them.
        MmapMut::map_anon(1)?;
        ensure!(
            self.flags.get(&HOOKS_RUN, 0)? != 0,
            "`bpf` is not among the kernel's security modules"
        );
        Ok(attached)
    }
}
