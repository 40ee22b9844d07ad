//! Why a GPU's cache cannot be flushed.

use std::io;

use nix::errno::Errno;

use crate::process::AccessError;
use crate::sys::kfd::DEVICE;

#[derive(Debug, thiserror::Error)]
pub(crate) enum FlushError {
    #[error(
        "cannot open {DEVICE}: {0}{advice}",
        advice = match .0.kind() {
            io::ErrorKind::PermissionDenied => "; join the group that owns it",
            _ => "",
        }
    )]
    NoDevice(io::Error),
    #[error(
        "the driver's interface is version {0}.{1}, and the debugger came with 1.13 (Linux 6.5)"
    )]
    OldDriver(u32, u32),
    #[error("{name} (pid {tracer}) traces it, and the driver obeys only the tracer")]
    Traced { name: String, tracer: i32 },
    #[error(transparent)]
    Untraceable(AccessError),
    #[error("it has a GPU debugger already")]
    OtherDebugger,
    #[error("its first thread has ended")]
    NoLeader,
    #[error(
        "its HSA runtime or the GPU's firmware has no support for debuggers, or the runtime has shut down"
    )]
    NoRuntime,
    #[error(
        "the GPU cannot be debugged now: another process is, or this one uses cooperative launches or CU masks"
    )]
    Busy,
    #[error("on {0}, debug mode would make the program's cooperative launches or CU masks fail")]
    WouldDisturb(String),
    #[error("the driver could not suspend every queue")]
    NotSuspended,
    #[error("it took too long")]
    TooSlow,
    #[error("the driver refused: {}", .0.desc())]
    Refused(#[from] Errno),
    #[error(transparent)]
    Agent(io::Error),
}
