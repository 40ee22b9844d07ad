//! The small processes that the agent starts from its own executable. Each reads a socket or a
//! pipe from the agent as its input, and so ends when the agent does.

use std::fs;
use std::os::fd::RawFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::sys::signal::SigSet;

use super::offered;

const AFTER_STREAMS: RawFd = 3;

/// It takes no signal but SIGKILL and SIGSTOP, and keeps no folder or stream in use.
pub(crate) fn companion(name: &str, subcommand: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command
        .arg0(name)
        .arg(subcommand)
        .current_dir("/")
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    // A descriptor that the agent was given, such as a pipe that somebody waits on, must not stay
    // open after the agent's end.
    let listed = (!*offered::CLOSE_RANGE_CLOEXEC).then(open_descriptors);
    let prepare = move || {
        // SAFETY: the calls take integers, and close nothing before the exec.
        unsafe {
            match &listed {
                Some(descriptors) => descriptors.iter().for_each(|&descriptor| {
                    libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC);
                }),
                None => {
                    let flag = libc::CLOSE_RANGE_CLOEXEC;
                    libc::syscall(libc::SYS_close_range, AFTER_STREAMS, u32::MAX, flag);
                }
            }
        }
        Ok(SigSet::all().thread_block()?)
    };
    // SAFETY: all its calls are async-signal-safe.
    unsafe { command.pre_exec(prepare) };
    command
}

fn open_descriptors() -> Vec<RawFd> {
    (fs::read_dir("/proc/self/fd").into_iter().flatten())
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .filter(|&descriptor| descriptor >= AFTER_STREAMS)
        .collect()
}
