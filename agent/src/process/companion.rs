//! The small processes that the agent starts from its own executable. Each reads a socket or a
//! pipe from the agent as its input, and so ends when the agent does.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::sys::signal::SigSet;

/// It takes no signal but SIGKILL and SIGSTOP, and keeps no folder or stream in use.
pub(crate) fn companion(name: &str, subcommand: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command
        .arg0(name)
        .arg(subcommand)
        .current_dir("/")
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let prepare = || {
        // A descriptor that the agent was given, such as a pipe that somebody waits on, must not
        // stay open after the agent's end.
        // SAFETY: the call takes three integers, and closes nothing before the exec.
        unsafe {
            libc::syscall(
                libc::SYS_close_range,
                3,
                u32::MAX,
                libc::CLOSE_RANGE_CLOEXEC,
            )
        };
        Ok(SigSet::all().thread_block()?)
    };
    // SAFETY: both calls are async-signal-safe.
    unsafe { command.pre_exec(prepare) };
    command
}
