//! Making one of the agent's system calls fail, and none of its target's.
//!
//! Both run under a seccomp filter that asks this process before each call of the chosen kinds.

use std::mem::{self, offset_of};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::filter::{answer, is, statement};
use crate::{Process, Start};

#[derive(Clone, Debug)]
pub struct Fault {
    pub calls: &'static [i64],
    pub error: i32,
    /// Which of the agent's calls of those kinds fail, counted from 0.
    pub failing: std::ops::Range<usize>,
}

impl Fault {
    /// Starts the agent. The number says how many such calls it has made so far.
    pub fn start(&self, agent: &mut Command) -> (Process, Arc<AtomicUsize>) {
        let made = Arc::new(AtomicUsize::new(0));
        let (sender, listener) = mpsc::channel();
        let (fault, counter) = (self.clone(), made.clone());
        thread::spawn(move || fault.serve(&listener.recv().unwrap(), &counter));
        let start = || {
            sender.send(self.install()).unwrap();
            agent.start()
        };
        (
            thread::scope(|scope| scope.spawn(start).join().unwrap()),
            made,
        )
    }

    fn install(&self) -> OwnedFd {
        let number = offset_of!(libc::seccomp_data, nr);
        let ask = |&call: &i64| {
            answer(
                &[is(number, libc::BPF_JEQ, call as u32)],
                libc::SECCOMP_RET_USER_NOTIF,
            )
        };
        let mut rules: Vec<_> = self.calls.iter().flat_map(ask).collect();
        rules.push(statement(libc::BPF_RET, libc::SECCOMP_RET_ALLOW));
        let program = libc::sock_fprog {
            len: rules.len() as u16,
            filter: rules.as_mut_ptr(),
        };
        let (mode, flags) = (
            libc::SECCOMP_SET_MODE_FILTER,
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER,
        );
        // SAFETY: the kernel only reads the program, and returns a new descriptor.
        unsafe {
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
            let listener = libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program);
            assert!(listener >= 0, "{}", std::io::Error::last_os_error());
            OwnedFd::from_raw_fd(listener as i32)
        }
    }

    /// Until nothing is left under the filter.
    fn serve(&self, listener: &OwnedFd, made: &AtomicUsize) {
        let mut asked = [PollFd::new(listener.as_fd(), PollFlags::POLLIN)];
        while poll(&mut asked, PollTimeout::NONE).is_err()
            || asked[0].revents() != Some(PollFlags::POLLHUP)
        {
            // SAFETY: zeros are valid for both structs, and each request takes the one that it gets.
            unsafe {
                let mut call: libc::seccomp_notif = mem::zeroed();
                if libc::ioctl(
                    listener.as_raw_fd(),
                    libc::SECCOMP_IOCTL_NOTIF_RECV,
                    &raw mut call,
                ) != 0
                {
                    continue;
                }
                let mut reply: libc::seccomp_notif_resp = mem::zeroed();
                reply.id = call.id;
                if is_agents(call.pid)
                    && self.failing.contains(&made.fetch_add(1, Ordering::SeqCst))
                {
                    reply.error = -self.error;
                } else {
                    reply.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
                }
                libc::ioctl(
                    listener.as_raw_fd(),
                    libc::SECCOMP_IOCTL_NOTIF_SEND,
                    &raw mut reply,
                );
            }
        }
    }
}

/// The agent is the only child of this process under the filter, once that has come to its exec.
fn is_agents(thread: u32) -> bool {
    let stat = procfs::process::Process::new(thread as i32).and_then(|it| it.stat());
    let program = std::fs::read_link(format!("/proc/{thread}/exe"));
    stat.is_ok_and(|stat| stat.ppid == std::process::id() as i32)
        && program.is_ok_and(|it| it.ends_with("profdrain"))
}
