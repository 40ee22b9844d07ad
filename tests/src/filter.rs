//! Seccomp filters that stand in for an old kernel and for a strict container.

use std::mem::offset_of;
use std::{panic, thread};

use libc::{EINVAL, EIO, ENOSYS, ENOTTY, EPERM, seccomp_data, sock_filter};

/// The first of the calls that came after Linux 4.18.
const FIRST_LATER_CALL: u32 = libc::SYS_pidfd_send_signal as u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filter {
    /// Later calls fail with ENOSYS, and later requests to earlier calls as they did then.
    Linux418,
    /// EPERM for later calls, and for all that some container engine keeps from its containers,
    /// short of ptrace itself.
    Container,
}

impl Filter {
    pub const BOTH: [Self; 2] = [Self::Linux418, Self::Container];

    /// Runs `test` on a thread that is under the filter, as all that it starts will be.
    pub fn around(self, test: impl FnOnce() + Send) {
        let filtered = || {
            eprintln!("under the filter {self:?}");
            self.install();
            test();
        };
        if let Err(cause) = thread::scope(|scope| scope.spawn(filtered).join()) {
            panic::resume_unwind(cause);
        }
    }

    /// Puts the calling thread under the filter for good.
    pub fn install(self) {
        let mut rules = self.rules().concat();
        rules.push(statement(libc::BPF_RET, libc::SECCOMP_RET_ALLOW));
        let program = libc::sock_fprog {
            len: rules.len() as u16,
            filter: rules.as_mut_ptr(),
        };
        // SAFETY: the kernel only reads the program, which outlives the calls.
        unsafe {
            let install = || libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program);
            // Root need not give up set-user-id programs for it.
            if install() != 0 {
                libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
                assert_eq!(install(), 0, "{}", std::io::Error::last_os_error());
            }
        }
    }

    fn rules(self) -> Vec<Vec<sock_filter>> {
        const PROCMAP_QUERY: u32 = 0xc068_6611;
        const PTRACE_GET_SYSCALL_INFO: u32 = 0x420e;
        let call = |number: i64| is(offset_of!(seccomp_data, nr), libc::BPF_JEQ, number as u32);
        let argument = |index: usize| offset_of!(seccomp_data, args) + 8 * index;
        let equal = |index, value| is(argument(index), libc::BPF_JEQ, value);
        let from = |index, value| is(argument(index), libc::BPF_JGE, value);
        let later = is(
            offset_of!(seccomp_data, nr),
            libc::BPF_JGE,
            FIRST_LATER_CALL,
        );
        match self {
            Self::Linux418 => vec![
                refuse(&[later], ENOSYS),
                refuse(&[call(libc::SYS_bpf)], EINVAL),
                refuse(&[call(libc::SYS_ioctl), equal(1, PROCMAP_QUERY)], ENOTTY),
                refuse(&[call(libc::SYS_waitid), from(0, libc::P_PIDFD)], EINVAL),
                refuse(
                    &[call(libc::SYS_ptrace), from(0, PTRACE_GET_SYSCALL_INFO)],
                    EIO,
                ),
                refuse(
                    &[call(libc::SYS_madvise), from(2, libc::MADV_COLD as u32)],
                    EINVAL,
                ),
            ],
            Self::Container => vec![
                // After any other answer glibc starts no thread.
                refuse(&[call(libc::SYS_clone3)], ENOSYS),
                refuse(&[later], EPERM),
                refuse(&[call(libc::SYS_bpf)], EPERM),
                refuse(&[call(libc::SYS_perf_event_open)], EPERM),
                refuse(&[call(libc::SYS_kcmp)], EPERM),
                refuse(&[call(libc::SYS_process_vm_readv)], EPERM),
                refuse(&[call(libc::SYS_process_vm_writev)], EPERM),
            ],
        }
    }
}

/// Loads a word of the call's description, and compares it.
pub(crate) fn is(offset: usize, comparison: u32, value: u32) -> [sock_filter; 2] {
    [
        statement(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset as u32),
        statement(libc::BPF_JMP | comparison, value),
    ]
}

fn refuse(conditions: &[[sock_filter; 2]], error: i32) -> Vec<sock_filter> {
    answer(conditions, libc::SECCOMP_RET_ERRNO | error as u32)
}

/// Answers with `action` if all conditions hold, and otherwise goes on to the next rule.
pub(crate) fn answer(conditions: &[[sock_filter; 2]], action: u32) -> Vec<sock_filter> {
    let mut rule = conditions.concat();
    for (following, jump) in (1..).step_by(2).zip(rule.iter_mut().rev().step_by(2)) {
        jump.jf = following;
    }
    rule.push(statement(libc::BPF_RET, action));
    rule
}

pub(crate) fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter {
        code: code as u16,
        jt: 0,
        jf: 0,
        k,
    }
}
