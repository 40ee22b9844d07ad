//! The kernel's two ways to put a program at places in a file.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use anyhow::{Context, anyhow};

use super::ProbesError;
use super::object::{Object, check_hook};
use super::stalls::Opening;
use super::truce;
use crate::process::Thread;
use crate::sys::bpf::{self, Hook};

const PERF_EVENT_TYPE: &str = "/sys/bus/event_source/devices/uprobe/type";

/// Whom the links of a program are to name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    OneProcess,
    AllProcesses,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Way {
    MultiLinks,
    /// One event for each place. It belongs to a thread, and serves that thread's process for as
    /// long as the thread lives.
    PerfEvents {
        event_type: u32,
    },
}

impl Way {
    /// Tries each with requests that the kernel must refuse, since a link that was made would be
    /// slow to close. Which refusal comes tells how far the request got.
    pub(super) fn choose(reach: Reach) -> Result<Self, ProbesError> {
        let program = check_hook(Hook::MultiUprobe)?;
        let refusal = |pid| {
            let refused = bpf::multi_link(&program, c"/", &[(0, 0)], pid).err()?;
            refused.raw_os_error()
        };
        // At first a link's pid meant one thread. The change that made it mean the process also
        // began to refuse a negative pid before it looks at the path.
        if refusal(0) == Some(libc::EBADF)
            && (reach == Reach::AllProcesses || refusal(-1) == Some(libc::EINVAL))
        {
            return Ok(Self::MultiLinks);
        }

        let event_type = fs::read_to_string(PERF_EVENT_TYPE)
            .and_then(|text| text.trim().parse().map_err(io::Error::other))
            .with_context(|| format!("the kernel offers no uprobes at {PERF_EVENT_TYPE}"))?;
        let tid = (reach == Reach::OneProcess).then_some(0);
        let Err(cause) = bpf::open_uprobe(event_type, c"/", 0, tid) else {
            return Ok(Self::PerfEvents { event_type });
        };
        match cause.raw_os_error() {
            Some(libc::EINVAL) => Ok(Self::PerfEvents { event_type }),
            Some(libc::EACCES) => Err(ProbesError::NoRights {
                needed: &["BPF", "PERFMON", "SYS_ADMIN"],
            }),
            _ => Err(anyhow!("this kernel's uprobes need perf_event_open: {cause}").into()),
        }
    }

    pub(super) fn load(self, object: &Object, name: &str) -> anyhow::Result<Uprobe> {
        let hook = match self {
            Self::MultiLinks => Hook::MultiUprobe,
            Self::PerfEvents { .. } => Hook::PerfUprobe,
        };
        let program = object.program(name, hook)?;
        Ok(Uprobe { program, way: self })
    }
}

/// A sleepable program for uprobes.
pub(super) struct Uprobe {
    program: OwnedFd,
    way: Way,
}

impl Uprobe {
    pub(super) fn uses_perf_events(&self) -> bool {
        self.way != Way::MultiLinks
    }

    /// Puts the program at offsets of `file`, each with its cookie, in the process of `thread` or
    /// in all. For a multi-link the thread must be the leader.
    pub(super) fn link(
        &self,
        file: &File,
        places: &[(u64, u64)],
        thread: Option<Thread>,
    ) -> io::Result<Vec<OwnedFd>> {
        let path = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
        let tid = thread.map(|thread| thread.0.as_raw());
        match self.way {
            Way::MultiLinks => {
                let link = bpf::multi_link(&self.program, &path, places, tid.unwrap_or(0))?;
                Ok(vec![link])
            }
            Way::PerfEvents { event_type } => {
                let _opening = Opening::begin();
                let _announced = truce::for_opening();
                // All are opened first: a thread that waited at one could keep the next from
                // being opened, and so itself from being let go.
                let open =
                    |&(offset, _): &(u64, u64)| bpf::open_uprobe(event_type, &path, offset, tid);
                let events = places.iter().map(open).collect::<io::Result<Vec<_>>>()?;
                (events.iter().zip(places))
                    .map(|(event, &(_, cookie))| bpf::perf_link(&self.program, event, cookie))
                    .collect()
            }
        }
    }
}
