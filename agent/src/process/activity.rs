//! The system call that a thread sleeps in, from `/proc/TID/syscall`.

use super::{Address, Thread};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activity {
    Running,
    InCall(SystemCall),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SystemCall {
    pub(crate) number: i64,
    pub(crate) arguments: [u64; 6],
    pub(crate) stack: Address,
    pub(crate) instruction: Address,
}

impl SystemCall {
    pub(crate) fn is_exec(&self) -> bool {
        matches!(self.number, libc::SYS_execve | libc::SYS_execveat)
    }
}

impl Thread {
    /// None if it is gone, or rests outside any system call.
    pub(crate) fn activity(self) -> Option<Activity> {
        let line = String::from_utf8(self.read("syscall").ok()?).ok()?;
        let mut words = line.split_whitespace();
        let number = match words.next()? {
            "running" => return Some(Activity::Running),
            number => number.parse().ok()?,
        };
        let words = words.map(|it| u64::from_str_radix(it.trim_start_matches("0x"), 16).ok());
        let words: [u64; 8] = words.collect::<Option<Vec<_>>>()?.try_into().ok()?;
        let [arguments @ .., stack, instruction] = words;
        Some(Activity::InCall(SystemCall {
            number,
            arguments,
            stack: Address::new(stack),
            instruction: Address::new(instruction),
        }))
    }

    pub(crate) fn system_call(self) -> Option<SystemCall> {
        match self.activity()? {
            Activity::InCall(call) => Some(call),
            Activity::Running => None,
        }
    }
}
