//! Patching a child of the agent, which shows that patches work here: that ptrace is allowed, that
//! the kernel lets code be written, and that no inherited filter forbids the stub's calls.

use std::io::{self, Write};

use nix::errno::Errno;
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::Pid;

use super::code::Code;
use crate::hold::SiteKind;
use crate::hold::tracer::call_in_stub;
use crate::module::{Function, PatchPlan};
use crate::process::Thread;
use crate::sys::patch_trial::{self, CODE_BYTES};

const ARGUMENT: u64 = 0x7472_6961;

#[derive(Debug, thiserror::Error)]
pub(crate) enum TrialError {
    #[error("not even a child of profdrain may be traced ({})", .0.desc())]
    NoTracing(Errno),
    #[error("the kernel or a security policy lets no process's code be written ({0})")]
    NoWriting(io::Error),
    #[error("a seccomp filter forbids the system calls that a patch makes")]
    NoStop,
    #[error("cannot try a patch: {0}")]
    Other(io::Error),
}

/// It is killed and reaped on drop.
struct Child(Pid);

impl Drop for Child {
    fn drop(&mut self) {
        let _ = kill(self.0, Signal::SIGKILL);
        let _ = waitpid(self.0, None);
    }
}

pub(crate) fn try_patches() -> Result<(), TrialError> {
    let (pid, mut go) = patch_trial::fork_child(ARGUMENT).map_err(TrialError::Other)?;
    let child = Child(pid);
    // Some kernels let only the tracing thread write, and a worker is not that.
    let written = patch(Thread(child.0));
    ptrace::seize(child.0, Options::PTRACE_O_EXITKILL).map_err(TrialError::NoTracing)?;
    written.map_err(TrialError::NoWriting)?;
    go.write_all(&[1]).map_err(TrialError::Other)?;
    loop {
        match waitpid(child.0, None) {
            Ok(WaitStatus::Stopped(_, Signal::SIGURG)) => {}
            Ok(WaitStatus::Exited(..) | WaitStatus::Signaled(..)) | Err(_) => {
                // Its pid may be another's by now.
                std::mem::forget(child);
                return Err(TrialError::NoStop);
            }
            Ok(WaitStatus::Stopped(_, signal)) if signal != Signal::SIGSTOP => {
                return Err(TrialError::NoStop);
            }
            Ok(_) => {}
        }
        let registers = ptrace::getregs(child.0).ok();
        let call = registers.and_then(|it| call_in_stub(Thread(child.0), &it));
        if call.is_some_and(|call| call.arguments[0] == ARGUMENT) {
            return Ok(());
        }
        let _ = ptrace::cont(child.0, None);
    }
}

fn patch(child: Thread) -> io::Result<()> {
    let function = Function {
        kind: SiteKind::Exit,
        address: patch_trial::function_address(),
    };
    let mut bytes = [0xcc; CODE_BYTES];
    bytes[0] = 0xc3;
    let plan = PatchPlan::of_code(&bytes, function);
    let jumps = plan.jumps_of(function).map_err(io::Error::other)?;
    let code = Code::open(child)?;
    (plan.stubs.iter().chain(jumps)).try_for_each(|edit| code.apply(0, edit))
}
