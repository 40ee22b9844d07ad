//! What the registers of a stopped thread say of the call that it is at.

use collector_common::linker::{LinkerSteps, Step};
use libc::user_regs_struct as Registers;

use super::ptrace;
use crate::hold::{Call, SiteKind};
use crate::module::StubFrame;
use crate::process::{Address, Thread};
use crate::sys::stub::STUB_MARK;

/// The stub cannot tell `prctl` from `syscall`, whose first arguments overlap.
pub(super) fn restricts_system_calls(call: Call) -> bool {
    let [first, second] = call.arguments.map(|it| it as u32);
    match first {
        _ if first == libc::SYS_seccomp as u32 => second <= libc::SECCOMP_SET_MODE_FILTER,
        _ => (libc::SECCOMP_MODE_STRICT..=libc::SECCOMP_MODE_FILTER).contains(&second),
    }
}

/// Whether a thread is at one of the two stops of a patch's stub, or is the one that it starts.
pub(super) fn is_at_patch(registers: &Registers) -> bool {
    let stops = [libc::SYS_rt_sigprocmask, libc::SYS_clone].map(Some);
    registers.r8 == STUB_MARK && stops.contains(&ptrace::call_number(registers))
}

/// The call that a stopped thread is in a patch's stub for. It has just written to that stack.
pub(in crate::hold) fn call_in_stub(thread: Thread, registers: &Registers) -> Option<Call> {
    is_at_patch(registers).then_some(())?;
    let frame = StubFrame::read(registers.rsp, |address| ptrace::word(thread, address))?;
    // The function may have set up its frame before the patch.
    let frame_pointer = match registers.rbp == frame.stack.wrapping_sub(8) {
        true => ptrace::word(thread, registers.rbp).unwrap_or(0),
        false => registers.rbp,
    };
    Some(Call {
        kind: frame.kind,
        address: Address::new(frame.function),
        stack: Address::new(frame.stack),
        frame_pointer: Address::new(frame_pointer),
        arguments: frame.arguments,
    })
}

/// For a thread at a patch. The linker has just written its state, so reading that does not block.
pub(super) fn step_at(steps: &mut LinkerSteps, thread: Thread, call: Call) -> Step {
    match call.kind {
        SiteKind::HostLoader if call.address.get() == steps.notifier => {
            ptrace::word(thread, steps.state).map_or(Step::Hold, |state| steps.take(state as u32))
        }
        SiteKind::Unmap => {
            steps.note_unmap();
            Step::Hold
        }
        _ => Step::Hold,
    }
}

pub(super) fn call(kind: SiteKind, registers: &Registers) -> Call {
    Call {
        kind,
        address: Address::new(registers.rip),
        stack: Address::new(registers.rsp),
        frame_pointer: Address::new(registers.rbp),
        arguments: [registers.rdi, registers.rsi],
    }
}
