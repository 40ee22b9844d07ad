//! Where the watch runs: at execs and `mmap` alone if the kernel allows that, and otherwise at the end
//! of every system call.

use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};

use anyhow::Context;
use tracing::debug;

use super::keeper::{Keeper, LinkId};
use super::kernel_types::KernelTypes;
use super::object::Object;
use crate::sys::bpf::{self, Hook};

/// The names of the programs that make up a watch.
pub(super) struct Programs {
    at_execs: &'static str,
    /// The first that the kernel accepts is used.
    at_calls: &'static [&'static str],
}

pub(super) const REPORTING: Programs = Programs {
    at_execs: "exec",
    at_calls: &["watch", "watch_by_copy"],
};
pub(super) const DEFERRING: Programs = Programs {
    at_execs: "exec_and_defer",
    at_calls: &["watch_and_defer"],
};

/// A watch that runs at execs and `mmap` alone.
pub(super) struct AtMappings {
    links: LinkId,
    at_mmap: OwnedFd,
    at_all_calls: OwnedFd,
}

impl Programs {
    /// None if the watch runs at every system call.
    pub(super) fn attach(
        &self,
        object: &Object,
        types: &KernelTypes,
        keeper: &Keeper,
    ) -> anyhow::Result<Option<AtMappings>> {
        let at_all_calls = self.load(object, Hook::Tracepoint)?;
        let at_mappings = || {
            let at_mmap = self.load(object, types.end_of_mmap()?)?;
            let exec = object.program(self.at_execs, Hook::Tracepoint)?;
            let at_exec = bpf::attach(&exec, Some(c"sched_process_exec"))?;
            anyhow::Ok((vec![at_exec, bpf::attach(&at_mmap, None)?], at_mmap))
        };
        match at_mappings() {
            Ok((links, at_mmap)) => {
                debug!("the watch runs at execs and mappings");
                Ok(Some(AtMappings {
                    links: keeper.keep(links)?,
                    at_mmap,
                    at_all_calls,
                }))
            }
            Err(cause) => {
                debug!("the watch cannot run at `mmap` alone: {cause:#}");
                attach_to_all_calls(&at_all_calls, keeper).map(|()| None)
            }
        }
    }

    fn load(&self, object: &Object, hook: Hook) -> anyhow::Result<OwnedFd> {
        let (last, preferred) = self.at_calls.split_last().expect("there is one");
        let accepted = (preferred.iter()).find_map(|name| object.try_program(name, hook).ok());
        accepted.map_or_else(|| object.program(last, hook), Ok)
    }
}

pub(super) fn attach_to_all_calls(program: &OwnedFd, keeper: &Keeper) -> anyhow::Result<()> {
    let link = bpf::attach(program, Some(c"sys_exit"));
    keeper.keep(vec![link.context("the watch over new processes")?])?;
    debug!("the watch runs at every system call");
    Ok(())
}

impl AtMappings {
    /// A kernel that preempts a thread in the program skips it for that CPU's other threads meanwhile.
    pub(super) fn was_skipped(&self) -> bool {
        let about = fs::read_to_string(format!("/proc/self/fdinfo/{}", self.at_mmap.as_raw_fd()));
        let is_news = |line: &str| {
            (line.strip_prefix("recursion_misses:")).is_some_and(|it| it.trim() != "0")
        };
        about.is_ok_and(|text| text.lines().any(is_news))
    }

    pub(super) fn move_to_all_calls(&self, keeper: &Keeper) -> anyhow::Result<()> {
        attach_to_all_calls(&self.at_all_calls, keeper).map(|()| keeper.close(self.links))
    }
}
