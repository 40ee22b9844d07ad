//! Going on with an `io_uring_enter` that was woken after it had submitted.
//!
//! That call does not fail: it returns how much it has submitted. So it must be made again with
//! nothing to submit, and then still return that number, whether or not the agent lives that long. The
//! thread is therefore moved to a few instructions in the unused end of its vDSO. They make the call,
//! take the number from a register's upper half, which Linux ignores, and jump back.

use std::sync::mpsc;
use std::time::Duration;

use libc::user_regs_struct as Registers;

use super::ptrace;
use crate::process::Thread;

const PAGE: u64 = 4096;
const SYSCALL_BYTES: u64 = 2;
/// `syscall; bswap rsi; mov rax, rsi; jmp [rip + 2]` and padding. The way back follows.
const CODE: [u64; 2] = [
    u64::from_le_bytes([0x0f, 0x05, 0x48, 0x0f, 0xce, 0x48, 0x89, 0xf0]),
    u64::from_le_bytes([0xff, 0x25, 0x02, 0x00, 0x00, 0x00, 0xcc, 0xcc]),
];
const SLOT_BYTES: u64 = 24;
/// For reading where the vDSO is.
const PATIENCE: Duration = Duration::from_millis(250);

/// Whether a thread returns from a wait for completions, with no sign of whether they have come.
pub(super) fn may_be_cut_short(registers: &Registers) -> bool {
    const IORING_ENTER_GETEVENTS: u64 = 1;
    let (to_submit, least_completions) = (registers.rsi as u32, registers.rdx as u32);
    ptrace::call_number(registers) == Some(libc::SYS_io_uring_enter)
        && registers.r10 & IORING_ENTER_GETEVENTS != 0
        && least_completions > 0
        && registers.rax == u64::from(to_submit)
}

/// Turns such a call into one that has submitted nothing and failed with EINTR, which can be
/// restarted. If the completions have come, the restarted call returns at once.
pub(super) fn make_restartable(thread: Thread, mut registers: Registers) -> Option<Registers> {
    let first_word = ptrace::word(thread, registers.rip.wrapping_sub(SYSCALL_BYTES));
    if first_word != Some(CODE[0]) {
        (registers.rsi == registers.rax).then_some(())?;
        registers.rip = slot_for(thread, registers.rip)? + SYSCALL_BYTES;
        registers.rsi = registers.rsi.swap_bytes();
    }
    registers.rax = (-i64::from(libc::EINTR)).cast_unsigned();
    ptrace::set_registers(thread, registers).then_some(registers)
}

/// Where the code is that goes back to `place`. It is written once, and stays.
fn slot_for(thread: Thread, place: u64) -> Option<u64> {
    let wanted = [CODE[0], CODE[1], place];
    let start = end_of_vdso(thread)?.checked_next_multiple_of(8)?;
    let slots = (start.checked_next_multiple_of(PAGE)? - start) / SLOT_BYTES;
    (0..slots).map(|it| start + it * SLOT_BYTES).find(|&slot| {
        let addresses = [slot, slot + 8, slot + 16];
        let found = addresses.map(|address| ptrace::word(thread, address));
        let write = |(address, word)| ptrace::set_word(thread, address, word);
        found == wanted.map(Some)
            || found == [Some(0); 3] && addresses.into_iter().zip(wanted).all(write)
    })
}

/// Its section headers come last.
fn end_of_vdso(thread: Thread) -> Option<u64> {
    const MAGIC: u32 = u32::from_le_bytes(object::elf::ELFMAG);
    const SECTION_HEADER_BYTES: u64 = 64;
    // Before Linux 5.7 this waits for an exec, which may be waiting for the tracer.
    let (sender, answer) = mpsc::channel();
    let look_up = move || sender.send(thread.auxiliary_value(libc::AT_SYSINFO_EHDR));
    std::thread::Builder::new().spawn(look_up).ok()?;
    let start = answer.recv_timeout(PATIENCE).ok()?.ok()?;
    let word = |offset| ptrace::word(thread, start.checked_add(offset)?);
    (word(0)? as u32 == MAGIC).then_some(())?;
    let (offset, count) = (word(0x28)? as u16, (word(0x38)? >> 32) as u16);
    start.checked_add(u64::from(offset) + u64::from(count) * SECTION_HEADER_BYTES)
}
