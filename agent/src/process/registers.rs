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

impl Registers {
    /// From a thread's instruction, stack and frame pointers.
    pub(crate) fn of_stopped(pointers: [Address; 3], is_in_call: bool, has_faulted: bool) -> Self {
        let [instruction, stack, frame_pointer] = pointers;
        Self {
            // A system call's instruction has been passed.
            instruction: Address::new(instruction.get().wrapping_sub(is_in_call.into())),
            stack,
            frame_pointer,
            is_interrupted: !is_in_call && !has_faulted,
        }
    }
}

/// Where the threads of a process are.
#[derive(Clone, Debug, Default)]
pub(crate) struct Standstill {
    pub(crate) threads: Vec<Registers>,
    /// It has threads besides these.
    pub(crate) is_partial: bool,
}

impl Standstill {
    const MAX_THREADS: usize = 1024;

    /// None for a thread that has ended unseen.
    pub(crate) fn add(&mut self, thread: Option<Registers>) {
        match thread.filter(|_| self.threads.len() < Self::MAX_THREADS) {
            Some(registers) => self.threads.push(registers),
            None => self.is_partial = true,
        }
    }
}
