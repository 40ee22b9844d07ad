//! Where a stopped thread is.

use super::Address;

/// The registers that a stack is unwound from.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Registers {
    /// A byte of the instruction that the thread is at.
    pub(crate) instruction: Address,
    pub(crate) stack: Address,
    pub(crate) frame_pointer: Address,
    /// It was stopped from outside, at no instruction in particular.
    pub(crate) is_interrupted: bool,
}

/// Where the threads of a process are.
#[derive(Clone, Debug, Default)]
pub(crate) struct Standstill {
    pub(crate) threads: Vec<Registers>,
    /// It has threads besides these.
    pub(crate) is_partial: bool,
}
