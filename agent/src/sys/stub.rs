//! The code that makes a thread stop for its tracer, and does nothing if there is none.
//!
//! A tracer hears even of a signal that is ignored, so the thread sends itself SIGURG. That would be
//! noticed where SIGURG has a handler or is blocked. There the stub starts a thread that ends at
//! once, which a tracer hears of too. Only the thread itself changes its signal mask, and it puts
//! that back, so nothing depends on the agent being alive.

use std::arch::global_asm;

use collector_common::{POOL_MODE, SiteKind};

/// In `r8` while a thread is at one of the stub's two stops.
pub(crate) const STUB_MARK: u64 = 0x7072_6466;
/// The bytes below the stack pointer that a function may be using.
pub(crate) const RED_ZONE: u64 = 128;
const STUB_BYTES: usize = 384;

global_asm!(
    ".pushsection .rodata",
    ".globl profdrain_stub",
    ".hidden profdrain_stub",
    "profdrain_stub:",
    "pushfq",
    // Most calls of `prctl`, `syscall` and `fdopen` are of no interest.
    "cmp byte ptr [rsp + 16], {sandbox}",
    "jne 5f",
    "cmp edi, {set_seccomp}",
    "je 6f",
    "cmp edi, {no_new_privileges}",
    "je 6f",
    "cmp edi, {seccomp}",
    "jne 7f",
    "5:",
    "cmp byte ptr [rsp + 16], {pool_open}",
    "jne 6f",
    "cmp word ptr [rsi], {pool_mode}",
    "jne 7f",
    "6:",
    "push rcx",
    "push rdx",
    "push r8",
    "push r10",
    "push r11",
    "push rsi",
    "push rdi",
    "push rax",
    // SIGURG's action, at 32 the thread's own mask, and at 40 the stub's.
    "sub rsp, 48",
    "or qword ptr [rsp + 40], -1",
    "push 8",
    "pop r10",
    "mov eax, {sigprocmask}",
    "mov edi, {set_mask}",
    "lea rsi, [rsp + 40]",
    "lea rdx, [rsp + 32]",
    "syscall",
    "mov eax, {sigaction}",
    "mov edi, {signal}",
    "xor esi, esi",
    "mov rdx, rsp",
    "syscall",
    "mov r8d, {mark}",
    "cmp qword ptr [rsp], {ignore}",
    "ja 2f",
    "test byte ptr [rsp + 32 + {signal_byte}], {signal_bit}",
    "jz 3f",
    "2:",
    "mov eax, {clone}",
    "mov edi, {thread}",
    "syscall",
    "mov esi, eax",
    "test eax, eax",
    // With no thread to be had, the signal is better than an unseen merge.
    "js 3f",
    "jg 8f",
    "mov eax, {exit}",
    "xor edi, edi",
    "syscall",
    // Until that thread is quite gone, `unshare` and `setns` would fail.
    "8:",
    "mov eax, {getpid}",
    "syscall",
    "mov edi, eax",
    "mov eax, {tgkill}",
    "xor edx, edx",
    "syscall",
    "test eax, eax",
    "jnz 4f",
    "mov eax, {sched_yield}",
    "syscall",
    "jmp 8b",
    "3:",
    "mov eax, {getpid}",
    "syscall",
    "mov edi, eax",
    "mov eax, {gettid}",
    "syscall",
    "mov esi, eax",
    "mov edx, {signal}",
    "mov eax, {tgkill}",
    "syscall",
    "xor byte ptr [rsp + 40 + {signal_byte}], {signal_bit}",
    "mov eax, {sigprocmask}",
    "mov edi, {set_mask}",
    "lea rsi, [rsp + 40]",
    "xor edx, edx",
    "syscall",
    "4:",
    "xor r8d, r8d",
    "mov eax, {sigprocmask}",
    "mov edi, {set_mask}",
    "lea rsi, [rsp + 32]",
    "xor edx, edx",
    "syscall",
    "add rsp, 56",
    "pop rdi",
    "pop rsi",
    "pop r11",
    "pop r10",
    "pop r8",
    "pop rdx",
    "pop rcx",
    "7:",
    "popfq",
    "mov rax, [rsp + 16]",
    "ret 16 + {red_zone}",
    ".org profdrain_stub + {bytes}, 0xcc",
    ".popsection",
    sigprocmask = const libc::SYS_rt_sigprocmask,
    sigaction = const libc::SYS_rt_sigaction,
    clone = const libc::SYS_clone,
    exit = const libc::SYS_exit,
    getpid = const libc::SYS_getpid,
    gettid = const libc::SYS_gettid,
    tgkill = const libc::SYS_tgkill,
    sched_yield = const libc::SYS_sched_yield,
    seccomp = const libc::SYS_seccomp,
    set_seccomp = const libc::PR_SET_SECCOMP,
    no_new_privileges = const libc::PR_SET_NO_NEW_PRIVS,
    sandbox = const SiteKind::Sandbox as u8,
    pool_open = const SiteKind::PoolOpen as u8,
    pool_mode = const u16::from_le_bytes([POOL_MODE[0], POOL_MODE[1]]),
    set_mask = const libc::SIG_SETMASK,
    ignore = const libc::SIG_IGN,
    signal = const libc::SIGURG,
    signal_byte = const (libc::SIGURG - 1) / 8,
    signal_bit = const 1 << ((libc::SIGURG - 1) % 8),
    thread = const libc::CLONE_VM
        | libc::CLONE_FS
        | libc::CLONE_FILES
        | libc::CLONE_SIGHAND
        | libc::CLONE_THREAD
        | libc::CLONE_SYSVSEM
        | libc::CLONE_VFORK,
    mark = const STUB_MARK,
    red_zone = const RED_ZONE,
    bytes = const STUB_BYTES,
);

// SAFETY: it is defined above, with this size, and never changes.
unsafe extern "C" {
    #[link_name = "profdrain_stub"]
    pub(crate) safe static STUB: [u8; STUB_BYTES];
}

/// Runs test code that starts with a function of two integers, which touches only it and its stack.
#[cfg(test)]
pub(crate) fn call(code: &memmap2::Mmap, [first, second]: [u64; 2]) -> u64 {
    // SAFETY: the one caller, a test, generates such code.
    let function: extern "C" fn(u64, u64) -> u64 = unsafe { std::mem::transmute(code.as_ptr()) };
    function(first, second)
}
