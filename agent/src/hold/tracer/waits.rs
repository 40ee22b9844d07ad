//! Hides the interruptions that tracing causes.
//!
//! A traced thread is woken even by a signal that it ignores, and a few system calls then fail with
//! EINTR. Their result is changed to the code by which the kernel restarts a call unless a handler
//! runs. A restart begins its timeout again, so such a call is watched, and ended when it is due.
//! Where a socket's timeout cannot be learnt, the call is restarted only so many times.
//!
//! Other calls go on by themselves, as `restart_syscall`. A filter that the program has written for
//! its own calls may kill for that one, so there they are restarted in the same way.

use std::collections::{BTreeSet, HashMap};
use std::os::fd::RawFd;
use std::time::Duration;

use libc::user_regs_struct as Registers;
use nix::sys::socket::{GetSockOpt, getsockopt, sockopt};
use nix::sys::time::{TimeVal, TimeValLike};
use nix::unistd::Pid;
use tokio::time::Instant;

use super::{ptrace, uring};
use crate::hold::filters::thread_has_filter_of_its_own;
use crate::process::{Process, Thread};

const INTERRUPTED: i64 = -libc::EINTR as i64;
/// ERESTARTNOHAND.
const RESTART_UNLESS_HANDLED: i64 = -514;
/// ERESTART_RESTARTBLOCK.
const CONTINUE_UNLESS_HANDLED: i64 = -516;
/// An interrupt is spent on whichever stop comes next, so it is repeated until the call has ended.
const INTERRUPT_AGAIN: Duration = Duration::from_millis(5);
/// For a call whose timeout is unknown, which could otherwise be kept from ever ending.
const MOST_RESTARTS: u32 = 100;

/// A restarted call that has a timeout.
struct Wait {
    place: [u64; 3],
    limit: Limit,
    next_interrupt: Option<Instant>,
}

#[derive(Clone, Copy)]
enum Limit {
    /// The call has no timeout, so it need not be watched.
    None,
    /// When its time is up, and what it returns then.
    Due(Instant, i64),
    /// How many more interruptions are hidden.
    Restarts(u32),
    /// The program gets this interruption, however many stops it passes on its way.
    Spent,
}

impl Limit {
    fn after(timeout: Option<Duration>, error: i32) -> Self {
        let due = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        due.map_or(Self::None, |due| Self::Due(due, (-error).into()))
    }
}

pub(super) struct Waits {
    may_write_code: bool,
    of_thread: HashMap<Thread, Wait>,
    interrupts: BTreeSet<(Instant, Pid)>,
}

impl Waits {
    pub(super) fn new(may_write_code: bool) -> Self {
        Self {
            may_write_code,
            of_thread: HashMap::new(),
            interrupts: BTreeSet::new(),
        }
    }

    /// Whether the thread's system calls must be watched.
    pub(super) fn has(&self, thread: Thread) -> bool {
        self.of_thread.contains_key(&thread)
    }

    pub(super) fn forget(&mut self, thread: Thread) {
        self.interrupt_at(thread, None);
        self.of_thread.remove(&thread);
    }

    /// At a stop for a signal or an interrupt, from which the kernel goes on to restart calls.
    pub(super) fn hide_interruption(
        &mut self,
        thread: Thread,
        pid: Pid,
        signal: i32,
        registers: Registers,
    ) {
        let is_cut_short = self.may_write_code
            && uring::may_be_cut_short(&registers)
            && (signal == 0 || ignores(thread, signal));
        let restartable_call = is_cut_short.then(|| uring::make_restartable(thread, registers));
        let registers = &restartable_call.flatten().unwrap_or(registers);
        let is_known = self.is_at_its_wait(thread, registers);
        match registers.rax as i64 {
            INTERRUPTED | RESTART_UNLESS_HANDLED | CONTINUE_UNLESS_HANDLED if is_known => {}
            result @ (INTERRUPTED | CONTINUE_UNLESS_HANDLED) => {
                self.forget(thread);
                let limit = match result {
                    INTERRUPTED => restartable(thread, pid, registers),
                    _ => continuable(thread, registers)
                        .filter(|_| thread_has_filter_of_its_own(thread)),
                };
                match limit {
                    None => return,
                    Some(Limit::None) => {}
                    Some(limit) => {
                        let wait = Wait {
                            place: place(registers),
                            limit,
                            next_interrupt: None,
                        };
                        self.of_thread.insert(thread, wait);
                    }
                }
            }
            _ => return,
        }
        let mut result = RESTART_UNLESS_HANDLED;
        if let Some(wait) = self.of_thread.get_mut(&thread) {
            match wait.limit {
                Limit::Due(due, at_its_end) if due <= Instant::now() => {
                    result = at_its_end;
                    self.forget(thread);
                }
                Limit::Due(due, _) => self.interrupt_at(thread, Some(due)),
                Limit::Restarts(0) | Limit::Spent => {
                    wait.limit = Limit::Spent;
                    result = INTERRUPTED;
                }
                Limit::Restarts(left) if registers.rax as i64 == INTERRUPTED => {
                    wait.limit = Limit::Restarts(left - 1);
                }
                Limit::Restarts(_) | Limit::None => {}
            }
        }
        ptrace::set_result(thread, result);
    }

    /// At a system call's entry or exit.
    pub(super) fn note_call(&mut self, thread: Thread, registers: &Registers) {
        let is_interrupted = matches!(registers.rax as i64, INTERRUPTED | CONTINUE_UNLESS_HANDLED);
        if is_interrupted {
            // Another thread may have taken the signal, and then there would be no further stop.
            ptrace::interrupt(thread);
        }
        let is_spent = |wait: &Wait| matches!(wait.limit, Limit::Spent);
        let is_restart =
            ptrace::is_at_entry(registers) && !self.of_thread.get(&thread).is_some_and(is_spent);
        let may_go_on = is_interrupted || is_restart || uring::may_be_cut_short(registers);
        if !(self.is_at_its_wait(thread, registers) && may_go_on) {
            self.forget(thread);
        }
    }

    /// The thread has stopped with its process, and cannot be made to return.
    pub(super) fn note_group_stop(&mut self, thread: Thread) {
        self.interrupt_at(thread, None);
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.interrupts.first().map(|&(time, _)| time)
    }

    pub(super) fn interrupt_due(&mut self) {
        let now = Instant::now();
        while let Some(&(_, tid)) = self.interrupts.first().filter(|(time, _)| *time <= now) {
            ptrace::interrupt(Thread(tid));
            self.interrupt_at(Thread(tid), Some(now + INTERRUPT_AGAIN));
        }
    }

    fn interrupt_at(&mut self, thread: Thread, time: Option<Instant>) {
        if let Some(wait) = self.of_thread.get_mut(&thread) {
            if let Some(before) = std::mem::replace(&mut wait.next_interrupt, time) {
                self.interrupts.remove(&(before, thread.0));
            }
            self.interrupts.extend(time.map(|time| (time, thread.0)));
        }
    }

    fn is_at_its_wait(&self, thread: Thread, registers: &Registers) -> bool {
        let wait = self.of_thread.get(&thread);
        wait.is_some_and(|wait| wait.place == place(registers))
    }
}

/// Whether the signal would not have woken the thread if that were not traced.
pub(super) fn ignores(thread: Thread, signal: i32) -> bool {
    let by_default = [libc::SIGCHLD, libc::SIGCONT, libc::SIGURG, libc::SIGWINCH].contains(&signal);
    let has = |set: u64| set >> (signal - 1) & 1 == 1;
    (thread.status()).is_ok_and(|it| has(it.sigign) || by_default && !has(it.sigcgt))
}

fn place(registers: &Registers) -> [u64; 3] {
    [registers.orig_rax, registers.rip, registers.rsp]
}

/// For a call that has done nothing when it fails with EINTR.
fn restartable(thread: Thread, pid: Pid, registers: &Registers) -> Option<Limit> {
    const IORING_ENTER_EXT_ARG: u64 = 1 << 3;
    const IORING_ENTER_ABS_TIMER: u64 = 1 << 5;
    const IORING_ENTER_EXT_ARG_REG: u64 = 1 << 6;
    let word = |address: u64, offset| ptrace::word(thread, address.wrapping_add(offset));
    let timespec = |address| timespec_at(thread, address);
    let socket = registers.rdi as RawFd;
    let (timeout, error) = match ptrace::call_number(registers)? {
        libc::SYS_epoll_wait | libc::SYS_epoll_pwait => {
            let millis = u64::try_from(registers.r10 as i32).ok();
            (millis.map(Duration::from_millis), 0)
        }
        libc::SYS_epoll_pwait2 => (timespec(registers.r10), 0),
        libc::SYS_io_getevents => (timespec(registers.r8), 0),
        libc::SYS_rt_sigtimedwait => (timespec(registers.rdx), libc::EAGAIN),
        libc::SYS_semop => (None, 0),
        libc::SYS_semtimedop => (timespec(registers.r10), libc::EAGAIN),
        libc::SYS_io_uring_enter => {
            let kind = IORING_ENTER_EXT_ARG | IORING_ENTER_ABS_TIMER | IORING_ENTER_EXT_ARG_REG;
            let is_relative = registers.r10 & kind == IORING_ENTER_EXT_ARG;
            let address = word(registers.r8, 16).filter(|_| is_relative);
            (address.and_then(timespec), libc::ETIME)
        }
        libc::SYS_read
        | libc::SYS_readv
        | libc::SYS_recvfrom
        | libc::SYS_recvmsg
        | libc::SYS_recvmmsg
        | libc::SYS_accept
        | libc::SYS_accept4 => return of_socket(thread, pid, socket, sockopt::ReceiveTimeout),
        libc::SYS_write
        | libc::SYS_writev
        | libc::SYS_sendto
        | libc::SYS_sendmsg
        | libc::SYS_sendmmsg => return of_socket(thread, pid, socket, sockopt::SendTimeout),
        _ => return None,
    };
    Some(Limit::after(timeout, error))
}

/// For a call that the kernel would continue as `restart_syscall`.
fn continuable(thread: Thread, registers: &Registers) -> Option<Limit> {
    const WALL_CLOCKS: [i32; 3] = [
        libc::CLOCK_REALTIME,
        libc::CLOCK_MONOTONIC,
        libc::CLOCK_BOOTTIME,
    ];
    let timespec = |address| timespec_at(thread, address);
    // The kernel has just stored what is left, if the program has given a place for that.
    let rest = |whole, left| timespec(left).or_else(|| timespec(whole));
    let (timeout, error) = match ptrace::call_number(registers)? {
        libc::SYS_nanosleep => (rest(registers.rdi, registers.rsi), 0),
        libc::SYS_clock_nanosleep if WALL_CLOCKS.contains(&(registers.rdi as i32)) => {
            (rest(registers.rdx, registers.r10), 0)
        }
        libc::SYS_poll => {
            let millis = u64::try_from(registers.rdx as i32).ok();
            (millis.map(Duration::from_millis), 0)
        }
        // The other waits on a futex have a deadline, which a restart keeps.
        libc::SYS_futex => {
            let is_relative = registers.rsi as i32 & libc::FUTEX_CMD_MASK == libc::FUTEX_WAIT;
            (
                timespec(registers.r10).filter(|_| is_relative),
                libc::ETIMEDOUT,
            )
        }
        _ => return None,
    };
    Some(Limit::after(timeout, error))
}

fn timespec_at(thread: Thread, address: u64) -> Option<Duration> {
    let word = |offset| ptrace::word(thread, address.wrapping_add(offset));
    let seconds = Duration::from_secs(word(0).filter(|_| address != 0)?);
    seconds.checked_add(Duration::from_nanos(word(8)?))
}

fn of_socket(
    thread: Thread,
    pid: Pid,
    descriptor: RawFd,
    option: impl GetSockOpt<Val = TimeVal>,
) -> Option<Limit> {
    let Ok(socket) = Process::open(pid).ok()?.borrow_descriptor(descriptor) else {
        let name = thread.path(&format!("fd/{descriptor}")).read_link().ok()?;
        let is_socket = name.to_str()?.starts_with("socket:");
        return is_socket.then_some(Limit::Restarts(MOST_RESTARTS));
    };
    let micros = u64::try_from(getsockopt(&socket, option).ok()?.num_microseconds()).ok();
    let timeout = micros.filter(|&micros| micros > 0);
    Some(Limit::after(
        timeout.map(Duration::from_micros),
        libc::EAGAIN,
    ))
}
