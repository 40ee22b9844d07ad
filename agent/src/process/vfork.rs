//! Whether a process runs in its parent's memory, as between `vfork` and exec.

use nix::unistd::Pid;

use super::{Address, HostMemory, Memory, Process, Thread};
use crate::sys::{offered, tasks};

pub(crate) fn borrows_memory(process: &Process) -> bool {
    let shares_with = |parent| shares_memory(process.pid(), Pid::from_raw(parent));
    process.is_unexeced_fork() && (process.leader().stat()).is_ok_and(|it| shares_with(it.ppid))
}

fn shares_memory(child: Pid, parent: Pid) -> bool {
    match tasks::share_memory(child, parent) {
        // Containers allow the call only with SYS_PTRACE.
        Err(cause) if offered::is_refusal(cause) => (Process::open(parent).iter())
            .flat_map(|parent| parent.threads().unwrap_or_default())
            .any(|thread| waits_in_vfork(thread, child) == Some(true)),
        shares => shares == Ok(true),
    }
}

/// Whether `thread` is still in the call that made `child`, and lent it its memory.
fn waits_in_vfork(thread: Thread, child: Pid) -> Option<bool> {
    const VFORK: u64 = (libc::CLONE_VM | libc::CLONE_VFORK) as u64;
    let children =
        String::from_utf8(thread.read(&format!("task/{}/children", thread.0)).ok()?).ok()?;
    if children.split_whitespace().last()? != child.to_string() {
        return Some(false);
    }
    let call = thread.system_call()?;
    let [first, ..] = call.arguments;
    let flags = match call.number {
        libc::SYS_vfork => VFORK,
        libc::SYS_clone => first,
        libc::SYS_clone3 => {
            let mut flags = [0; 8];
            HostMemory(thread)
                .read(Address::new(first), &mut flags)
                .ok()?;
            u64::from_ne_bytes(flags)
        }
        _ => 0,
    };
    // One that a tracer has stopped at the call's entry has not made its child yet.
    Some(flags & VFORK == VFORK && thread.stat().ok()?.state == 'D')
}
