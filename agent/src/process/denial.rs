//! Why a process cannot be read or traced. The kernel says only "not permitted".

use std::{fs, io};

use nix::unistd::{Pid, getpid, getuid};

use super::advice::{Place, to_pass_yama, to_trace_anything};
use super::{Thread, shortage};
use crate::text::Text;

const CAP_SYS_PTRACE: u32 = 19;

#[derive(Debug, thiserror::Error)]
pub(crate) enum AccessError {
    #[error("there is no process {0}; `profdrain inspect` lists those that can be collected")]
    NoProcess(Pid),
    #[error("process {0} has ended or is a kernel thread, so it has no counters to read")]
    NoMemory(Pid),
    #[error("{thread} is a thread; give its process, {process}")]
    NotAProcess { thread: Pid, process: i32 },
    #[error(
        "process {pid} belongs to user {owner}; run profdrain as that user{}",
        match Place::here().has_sudo() {
            true => " or with sudo".into(),
            false => format!(", or {}", to_trace_anything()),
        }
    )]
    OtherUser { pid: Pid, owner: u32 },
    #[error(
        "cannot reach process {0}: root lacks the SYS_PTRACE capability here; {advice}",
        advice = to_trace_anything()
    )]
    NoCapability(Pid),
    #[error(
        "cannot reach process {pid}: kernel.yama.ptrace_scope is {scope}; {}",
        match scope {
            1 => format!("start it with `profdrain run`, or {}", to_pass_yama()),
            2 => to_pass_yama(),
            _ => "only a reboot with a lower value allows it".into(),
        }
    )]
    PtraceScope { pid: Pid, scope: u8 },
    #[error(
        "process {pid} is already traced by {name} (pid {tracer}); \
         detach that, or use `profdrain snapshot` or `--no-trace`"
    )]
    Traced { pid: Pid, tracer: i32, name: String },
    #[error(
        "cannot reach process {0}: it is not dumpable (set-user-id, or PR_SET_DUMPABLE), \
         or a security policy protects it; allow ptrace in the policy{advice}",
        advice = match may_trace_anything() {
            true => String::new(),
            false => format!(", or {}", to_trace_anything()),
        }
    )]
    Protected(Pid),
    #[error("cannot trace process {0}, whose exec does not come to an end; try again later")]
    InExec(Pid),
    #[error("cannot reach process {pid}: {cause}")]
    Other { pid: Pid, cause: io::Error },
}

impl AccessError {
    /// The cause behind an error from opening or reading the process.
    pub(crate) fn explain(pid: Pid, cause: io::Error) -> Self {
        // An agent that is out of descriptors cannot tell whether the process is there.
        let Ok(status) = shortage::or_fail(|| Thread(pid).status()) else {
            return Self::Other { pid, cause };
        };
        // One that is reaped while its status is being read shows no pid there.
        let Some(status) = status.ok().filter(|it| it.tgid != 0) else {
            return Self::NoProcess(pid);
        };
        if status.tgid != pid.as_raw() {
            return Self::NotAProcess {
                thread: pid,
                process: status.tgid,
            };
        }
        if status.vmsize.is_none() && !has_thread_with_memory(pid) {
            return Self::NoMemory(pid);
        }
        if cause.kind() != io::ErrorKind::PermissionDenied {
            return Self::Other { pid, cause };
        }
        let scope = ptrace_scope();
        let privileged = may_trace_anything();
        if scope >= 3 {
            Self::PtraceScope { pid, scope }
        } else if privileged {
            Self::Protected(pid)
        } else if getuid().is_root() {
            Self::NoCapability(pid)
        } else if status.ruid != getuid().as_raw() {
            Self::OtherUser {
                pid,
                owner: status.ruid,
            }
        } else if scope > 0 {
            Self::PtraceScope { pid, scope }
        } else {
            Self::Protected(pid)
        }
    }

    /// Whether the process has ended, or is about to.
    pub(crate) fn has_vanished(&self) -> bool {
        matches!(self, Self::NoProcess(_) | Self::NoMemory(_))
    }

    /// The cause behind a refusal to trace `thread` of the process.
    pub(crate) fn explain_tracing(pid: Pid, thread: Thread, cause: io::Error) -> Self {
        match thread.status() {
            Ok(status) if status.tracerpid != 0 => {
                let tracer = Thread(Pid::from_raw(status.tracerpid));
                let name = fs::read(tracer.path("comm")).unwrap_or_default();
                Self::Traced {
                    pid,
                    tracer: status.tracerpid,
                    name: Text(name.trim_ascii_end()).to_string(),
                }
            }
            _ => Self::explain(pid, cause),
        }
    }
}

/// The threads of a process that is ending are still counted after they have given up their memory.
fn has_thread_with_memory(pid: Pid) -> bool {
    let mut threads = Thread(pid).siblings().into_iter().flatten();
    threads.any(|thread| thread.status().is_ok_and(|it| it.vmsize.is_some()))
}

/// Whether the agent has the SYS_PTRACE capability.
pub(crate) fn may_trace_anything() -> bool {
    has_capability(CAP_SYS_PTRACE)
}

/// Yama's setting; 0 where the kernel has no Yama.
pub(crate) fn ptrace_scope() -> u8 {
    fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope")
        .ok()
        .and_then(|text| text.trim().parse().ok())
        .unwrap_or(0)
}

/// Whether the agent has the capability of this number in its own user namespace.
pub(crate) fn has_capability(number: u32) -> bool {
    Thread(getpid())
        .status()
        .is_ok_and(|status| status.capeff >> number & 1 == 1)
}
