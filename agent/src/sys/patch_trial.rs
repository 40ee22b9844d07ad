//! A child of the agent that calls a function with room for a patch.

use std::arch::global_asm;
use std::io::{self, PipeWriter, Read};
use std::os::fd::AsRawFd;

use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{ForkResult, Pid, fork};

/// The function is a `ret`, and then breakpoint instructions up to this length.
pub(crate) const CODE_BYTES: usize = 1024;

global_asm!(
    ".pushsection .text",
    ".balign 16",
    ".globl profdrain_trial",
    ".hidden profdrain_trial",
    "profdrain_trial:",
    "ret",
    ".org profdrain_trial + {bytes}, 0xcc",
    ".popsection",
    bytes = const CODE_BYTES,
);

// SAFETY: it is defined above, and only returns.
unsafe extern "C" {
    safe fn profdrain_trial(argument: u64);
}

pub(crate) fn function_address() -> u64 {
    profdrain_trial as *const () as u64
}

/// Once it gets a byte, the child calls the function with 0 and then with `argument`, and ends.
pub(crate) fn fork_child(argument: u64) -> io::Result<(Pid, PipeWriter)> {
    let (mut wait, go) = io::pipe()?;
    // SAFETY: the child makes only async-signal-safe calls, and leaves by `_exit`.
    match unsafe { fork() }? {
        ForkResult::Parent { child } => Ok((child, go)),
        // SAFETY: as above.
        ForkResult::Child => unsafe {
            libc::close(go.as_raw_fd());
            libc::setrlimit(libc::RLIMIT_CORE, &std::mem::zeroed());
            if SigSet::all().thread_block().is_ok() && wait.read_exact(&mut [0]).is_ok() {
                // The stub starts a thread the first time, and sends the signal the second.
                profdrain_trial(0);
                let _ = SigSet::from(Signal::SIGURG).thread_unblock();
                profdrain_trial(argument);
            }
            libc::_exit(0)
        },
    }
}
