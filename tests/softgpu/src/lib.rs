//! The preloaded half of the soft GPU. A request flows through the modules in this order:
//! `interpose` takes it from libc, `topology` or `driver` answers it, `queue` runs the packets
//! that the runtime then writes, and `isa` interprets the kernels that they dispatch.

mod cache;
mod driver;
mod fault;
mod interpose;
mod isa;
mod memory;
mod outside_reads;
mod queue;
mod settings;
mod shared;
mod topology;
mod view;

/// The field of `word` that is `width` bits wide and starts at bit `low`.
fn bits(word: u32, low: u32, width: u32) -> u32 {
    (word >> low) & ((1 << width) - 1)
}

fn bit(word: u32, index: u32) -> bool {
    bits(word, index, 1) == 1
}

/// The one clock, in nanoseconds, behind every timestamp.
fn clock() -> u64 {
    let now = nix::time::ClockId::CLOCK_MONOTONIC
        .now()
        .expect("Linux has a monotonic clock");
    std::time::Duration::from(now).as_nanos() as u64
}
