//! profdrain's eBPF programs. `cargo xtask probes` builds them into the object that the agent
//! embeds.

#![no_std]
#![no_main]
#![feature(core_intrinsics)]
#![expect(
    internal_features,
    reason = "`AtomicU64` has no addition on this target"
)]

mod events;
mod hold;
mod resume;
mod stack;
mod start;
mod turns;
mod untraced;
mod watch;

/// The kernel offers its helpers for reading a task's memory only to GPL-compatible programs.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that could get here.
    loop {
        core::hint::spin_loop();
    }
}
